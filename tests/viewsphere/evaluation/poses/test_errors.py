import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from viewsphere.dataset.reader import open_dataset
from viewsphere.evaluation.poses import errors
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, from_vector, rigid, turn
from viewsphere.symmetry.detection import Symmetries, stored

K = np.array([[1075, 0, 360], [0, 1074, 270], [0, 0, 1]])
SYMMETRIES = Symmetries(
    symmetries_discrete=[stored(turn((1, 0, 0), 180))],
    symmetries_continuous=[{"axis": (0, 0, 1), "offset": (3, 0, 0)}],
)
TURNS = SYMMETRIES.transforms()


def test_every_error_of_bop_toolkit_on_the_real_image_is_reproduced(shared, real_image):
    dataset = open_dataset(real_image)
    [view] = dataset.views()
    depth, references = view.depth(), json.loads((shared / "data/tless/bop_reference.json").read_text())
    assert len(references["errors"]) == 18
    for known in references["errors"]:
        info = dataset.model_info(known["obj_id"])
        truth = view.instances[known["gt_index"]].T_camera_model
        pair = rigid(known["R"], known["t"]), truth, dataset.model(known["obj_id"])
        found = (
            errors.add(*pair),
            errors.adi(*pair),
            errors.mssd(*pair, info),
            errors.mspd(*pair, view.K, info),
        )
        assert found == pytest.approx([known[name] for name in ("add", "adi", "mssd", "mspd")], rel=1e-4)
        assert errors.vsd(*pair, view.K, depth, info.diameter) == pytest.approx(known["vsd"], abs=0.02)


@given(st.integers(0, 2**32 - 1).map(np.random.default_rng))
def test_the_shortcuts_give_what_brute_force_does(random):
    model = Mesh(random.normal(0, 20, (150, 3)), [0, 1, 2])
    truth = from_vector([*random.normal(size=3), 10, -20, 700])
    estimate = truth @ from_vector(random.normal(size=6) * [0.1, 0.1, 2, 3, 3, 3] * random.random())
    estimated, turned = apply(estimate, model.vertices), apply(truth @ TURNS, model.vertices[None])
    mssd = np.linalg.norm(estimated - turned, axis=2).max(1).min()
    mspd = np.linalg.norm(project_pinhole(K, estimated) - project_pinhole(K, turned), axis=2).max(1).min()
    adi = cdist(turned[0], estimated).min(1).mean()
    assert errors.mssd(estimate, truth, model, SYMMETRIES) == pytest.approx(mssd)
    assert errors.mspd(estimate, truth, model, K, SYMMETRIES) == pytest.approx(mspd)
    assert min(errors.mssd(estimate, truth, model, TURNS, cap=10), 10) == pytest.approx(min(mssd, 10))
    assert errors.adi(estimate, truth, model) == pytest.approx(adi)
    rough, bound = errors.rough_adi(estimate, truth, model)
    assert abs(rough - adi) <= bound
