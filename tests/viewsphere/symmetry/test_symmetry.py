import pytest
import trimesh

from tests.support.annotation_scenes import TLESS_IDS, symmetry_gap
from viewsphere.drivers.mock.parts import TURNS_ABOUT_Z, part_mesh
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid, turn
from viewsphere.io.cad import read_models
from viewsphere.symmetry.detection import Axis, Symmetries, find_symmetries, stored


@pytest.mark.parametrize("obj_id", [1, 4, 5, 12])
def test_turns_about_a_slanted_axis_off_the_origin(obj_id):
    order, T = TURNS_ABOUT_Z.get(obj_id, 1), rigid(None, (9, -4, 6)) @ turn((1, 2, 3), 50)
    turns = tuple(stored(turn((0, 0, 1), 360 * step / order)) for step in range(1, order))
    true = Symmetries(
        symmetries_discrete=turns, symmetries_continuous=() if order else (Axis(axis=(0, 0, 1)),)
    )
    found = find_symmetries(mesh := part_mesh(obj_id).transformed(T))
    assert (len(found.symmetries_discrete), len(found.symmetries_continuous)) == (len(turns), order == 0)
    assert symmetry_gap(mesh, found, true.transformed(T)) < 0.5


@pytest.mark.parametrize(
    ("solid", "discrete", "continuous"),
    [(trimesh.creation.box((40, 40, 40)), 23, 0), (trimesh.creation.cylinder(15, 50, sections=64), 1, 1)],
    ids=["cube", "cylinder"],
)
def test_plain_solids(solid, discrete, continuous):
    found = find_symmetries(Mesh(solid.vertices, solid.faces))
    assert (len(found.symmetries_discrete), len(found.symmetries_continuous)) == (discrete, continuous)


@pytest.mark.slow
def test_the_tless_models_have_their_published_symmetries(shared):
    for obj_id, model in read_models(shared / "data/tless/models_cad", TLESS_IDS).items():
        found, published = find_symmetries(model.mesh), model.symmetries
        assert len(found.transforms()) == len(published.transforms()), obj_id
        assert symmetry_gap(model.mesh, found, published) < 0.01 * model.mesh.diameter, obj_id
