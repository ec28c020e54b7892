import re
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from tests.manual import blocks, commands
from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.errors import InputError
from viewsphere.evaluation.poses.evaluate import evaluate_poses
from viewsphere.evaluation.poses.results import read_results
from viewsphere.io.mesh_files import write_ply
from viewsphere.localization.localize import localize
from viewsphere.localization.methods import METHODS, LocalizerEntry
from viewsphere.localization.pairs import PairLocalizer
from viewsphere.localization.templates import TemplateLocalizer
from viewsphere.registration.search.explanation import Found

LEAST_RECALL = {"pairs": 1, "templates": 2 / 3}
"""One of the three parts lies under a ring."""


@pytest.fixture(scope="module", autouse=True)
def _learning_once():
    """Learning is most of the cost. What is learnt from training images is never shared."""
    learnt = {}

    def remembering(make):
        def learn(meshes, *training):
            views = [list(each) for each in training]
            key = make, tuple(meshes)
            if any(views):
                return make(meshes, *views)
            if key not in learnt:
                learnt[key] = make(meshes)
            return learnt[key]

        return learn

    with pytest.MonkeyPatch.context() as patch:
        for make in (PairLocalizer, TemplateLocalizer):
            patch.setattr(f"{make.__module__}.{make.__name__}", remembering(make))
        yield


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "dataset")


def add(root, sequence, views, format="tless", models=None):
    with SequenceWriter(root, format, SequenceId(*sequence), models) as writer:
        for view in views:
            writer.add(view)


def test_the_examples_in_the_docs(cli, copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    runs = [cli(*words) for words in commands("localize.md")]
    assert "Wrote 3 estimates for 1 images" in runs[0].out
    assert "Object 2: 160 of 160 template views are rendered" in runs[1].err
    for method, least in LEAST_RECALL.items():
        scores = evaluate_poses(copy, f"{method}.csv")
        assert scores.recall_add >= least and scores.ar > 0.9 * least and scores.seconds_per_image > 0
    exec(blocks("localize.md", "python")[0], names := {})
    assert sorted(estimate.obj_id for estimate in names["done"].estimates) == [2, 3, 3]


@pytest.mark.parametrize("method", ["pairs", "templates"])
def test_the_true_poses_cannot_reach_the_estimator(dataset, copy, method):
    """With every object and camera pose falsified, and the instances reordered, not a digit changes."""
    truth, info = (copy / "test_primesense/01" / name for name in ("gt.yml", "info.yml"))
    wrong = {"cam_R_m2c": [1, 0, 0, 0, 1, 0, 0, 0, 1], "cam_t_m2c": [0, 0, 3000], "obj_bb": [0, 0, 1, 1]}
    truth.write_text(
        yaml.safe_dump({0: [each | wrong for each in yaml.safe_load(truth.read_text())[0][::-1]]})
    )
    camera = yaml.safe_load(info.read_text())[0]
    info.write_text(yaml.safe_dump({0: {name: camera[name] for name in ("cam_K", "depth_scale")}}))
    honest, misled = (localize(root, method=method).estimates for root in (dataset, copy))
    assert evaluate_poses(dataset, misled).recall_add >= LEAST_RECALL[method]
    assert [(e.obj_id, e.score, e.T_camera_model.tolist()) for e in honest] == [
        (e.obj_id, e.score, e.T_camera_model.tolist()) for e in misled
    ]


def test_training_images_give_templates_unless_they_are_the_ones_searched(scene, copy):
    view = replace(scene.views[0], instances=scene.views[0].instances[:1])
    add(copy, ("test", "primesense", 1), [view])
    add(copy, ("train", "primesense", 2), [view])
    assert re.search(r"15\d of 160 template views", *localize(copy, method="templates").notices)
    assert "160 of 160 template views" in localize(copy, method="templates", split="train").notices[0]


def test_a_bop_dataset_is_searched_for_its_targets(cli, scene, tmp_path):
    root, out = tmp_path / "bop", tmp_path / "pairs.csv"
    add(root, ("test", "primesense", 1), scene.views, "bop", {"cad": scene.models})
    targets = '[{"scene_id": 1, "im_id": 0, "obj_id": 2, "inst_count": 1},'
    targets += ' {"scene_id": 1, "im_id": 0, "obj_id": 3, "inst_count": 1}]'
    (root / "test_targets_bop19.json").write_text(targets)
    cli("localize", root, "-o", out)
    assert sorted(estimate.obj_id for estimate in read_results(out)) == [2, 3]


@pytest.mark.parametrize("method", ["pairs", "templates"])
def test_images_without_depth_are_named_and_the_rest_go_on(scene, copy, method):
    view = scene.views[0]
    blank = replace(view, number=1, depth=lambda: np.zeros((360, 480), np.float32))
    add(copy, ("test", "primesense", 2), [view, blank])
    (copy / "test_primesense/02/depth/0000.png").unlink()
    done = localize(copy, method=method)
    assert {estimate.scene_id for estimate in done.estimates} == {1}
    assert "1 images have no depth" in done.notices[0] and "scene 2, image 1" in done.notices[-1]


def test_what_cannot_be_done_is_refused_and_nothing_is_lost(cli, scene, copy, tmp_path):
    out, truth = tmp_path / "out/results.csv", copy / "test_primesense/01/gt.yml"
    before = truth.read_bytes()
    assert "is kept" in cli("localize", copy, "-o", truth, status=1).err
    assert truth.read_bytes() == before
    assert "is a folder" in cli("localize", copy, "-o", tmp_path, status=1).err
    assert "no scene 7" in cli("localize", copy, "-o", out, "--scene", 7, status=1).err
    cli("localize", copy, "-o", out, "--method", "guess", status=2)
    with pytest.raises(InputError, match="not a method"):
        localize(copy, method="guess")
    add(copy, ("test", "canon", 1), [replace(scene.views[0], depth=None)])
    assert "depth sensor" in cli("localize", copy, "-o", out, "--sensor", "canon", status=1).err

    cli("localize", copy, "-o", out)
    earlier = out.read_bytes()
    (copy / "test_primesense/01/depth/0000.png").write_bytes(b"torn")
    assert "0000.png" in cli("localize", copy, "-o", out, status=1).err
    assert [path.read_bytes() for path in out.parent.iterdir()] == [earlier]
    (copy / "models_cad/obj_02.ply").unlink()
    assert "object 2 is missing" in cli("localize", copy, "-o", out, status=1).err


def test_a_model_in_metres_is_refused(cli, scene, copy, tmp_path):
    mesh = scene.models[2]
    write_ply(copy / "models_cad/obj_02.ply", replace(mesh, vertices=mesh.vertices / 1000))
    assert "millimetres" in cli("localize", copy, "-o", tmp_path / "results.csv", status=1).err


def test_a_new_estimator_needs_one_module_and_one_entry(dataset, monkeypatch):
    class AtTheCamera:
        def __init__(self, meshes, training):
            self.notices = [f"It learnt {len(meshes)} models."]

        def find(self, rgb, depth, K, counts):
            return [Found(obj_id, np.eye(4), count) for obj_id, count in counts.items()]

    monkeypatch.setitem(sys.modules, "viewsphere.localization.lazy", SimpleNamespace(AtTheCamera=AtTheCamera))
    monkeypatch.setitem(METHODS, "lazy", LocalizerEntry("AtTheCamera", "no search at all"))
    done = localize(dataset, method="lazy")
    assert [(estimate.obj_id, estimate.score) for estimate in done.estimates] == [(2, 1), (3, 2)]
    assert done.notices == ["It learnt 2 models."]
