"""Placing instances from clicks through the editor, in a recording without depth."""

import shutil

import numpy as np
import pytest

from tests.acquisition.ground_truth.rig import SCENE, write_frames
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.io.mesh_files import write_ply

pytestmark = pytest.mark.slow
PART = SCENE[0]
CORNERS = PART.mesh.vertices[
    np.argmax(PART.mesh.vertices @ [[1, 1, -1, -1], [1, -1, 1, -1], [2, 0, 0, 2]], 0)
]


@pytest.fixture(scope="module")
def _colour_only(tmp_path_factory):
    root = tmp_path_factory.mktemp("colour")
    write_ply(root / "models" / "obj_01.ply", PART.mesh)
    files = write_frames(root / "frames", SCENE, depth=False)
    import_folder(root / "frames", root / "scene-1", kind="scene", number=1, **files)
    Editor(root / "scene-1").load_models(root / "models", [1])
    assert Editor(root / "scene-1").scenes
    return root / "scene-1"


@pytest.fixture
def editor(_colour_only, tmp_path):
    return Editor(shutil.copytree(_colour_only, tmp_path / "scene-1"))


def clicked(editor, points, numbers):
    """Each point of the model in its view, missed by a pixel or two."""
    random, views = np.random.default_rng(1), editor.scenes[False].views
    pixels = (
        project_pinhole(views[n].K, apply(views[n].T_camera_world @ PART.T_world_model, point))
        for point, n in zip(points, numbers, strict=True)
    )
    return [(n, *(pixel + random.normal(0, 1, 2))) for pixel, n in zip(pixels, numbers, strict=True)]


def error_mm(editor, placement):
    return editor.model(1).apart(placement.pose, PART.T_world_model)


@pytest.mark.parametrize("numbers", [(0, 0, 0, 0), (0, 0, 5, 5)])
def test_four_pairs_in_one_view_or_two_give_the_pose(editor, numbers):
    wrong = editor.add(1, np.eye(4))
    placed = editor.place_by_pairs(1, CORNERS, clicked(editor, CORNERS, numbers), wrong.id)
    assert error_mm(editor, placed) < 0.3 and placed.in_ground_truth
    assert [each.id for each in editor.annotations.placements] == [wrong.id]


def test_a_click_in_two_views_gives_the_pose_and_the_command_takes_them_too(editor, cli):
    clicks = (f"--click={n},{x},{y}" for n, x, y in clicked(editor, np.zeros((2, 3)), (0, 5)))
    cli("edit", "place", editor.recording.path, 1, *clicks)
    assert error_mm(editor, editor.placement(1)) < 0.3


def test_clicks_that_cannot_give_a_pose_are_refused(editor):
    good = clicked(editor, CORNERS, (0, 0, 5, 5))
    with pytest.raises(InputError, match="at least 4 pairs"):
        editor.place_by_pairs(1, CORNERS[:3], good[:3])
    with pytest.raises(InputError, match="not on one line"):
        editor.place_by_pairs(1, np.outer(range(4), (9, 3, 0)), good)
    with pytest.raises(FitError, match="No pose fits"):
        editor.place_by_pairs(1, CORNERS, [*good[:3], (5, 10, 10)])
    with pytest.raises(InputError, match="15° apart"):
        editor.place_at_clicks(1, good[:2])
    with pytest.raises(InputError, match="cannot be on one part"):
        editor.place_at_clicks(1, [(4, 200, 10), (5, 200, 370)])
    with pytest.raises(InputError, match="no posed view 99"):
        editor.place_at_clicks(1, [good[0], (99, 1, 1)])
    with pytest.raises(InputError, match="outside view 5"):
        editor.place_at_clicks(1, [good[0], (5, float("nan"), 1)])
    assert editor.annotations.placements == ()


def test_the_worst_views_of_a_shifted_pose_are_those_that_look_across_the_shift(editor):
    editor.add(1, PART.T_world_model)
    assert editor.worst_views(1)[0].off_mm < 0.4
    editor.nudge(1, (2, 0, 0))
    misfits, views = editor.worst_views(1), editor.scenes[False].views
    along_sight = [abs(views[misfit.view].T_camera_world[2, 0]) for misfit in misfits]
    assert 1 < misfits[0].off_mm < 2.5 and along_sight[0] < along_sight[-1]
