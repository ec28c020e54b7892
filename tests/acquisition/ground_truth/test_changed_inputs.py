"""What becomes of poses and reconstructions when a model, a pose or the field changes under them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.acquisition.ground_truth.rig import SCENE
from tests.viewsphere.dataset.boxes import contents
from viewsphere.acquisition.ground_truth.draft import revising
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.placements import StoredDisplacement
from viewsphere.acquisition.ground_truth.reconstruct import _still_views
from viewsphere.acquisition.ground_truth.store import annotations_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.geometry.transforms import apply, rigid, turn
from viewsphere.io.mesh_files import write_ply

Y_UP = turn((1, 0, 0), -90, (0, 7, 0))
SAMPLE = Path(__file__).parents[2] / "samples" / "annotation" / "annotations-2"


@pytest.fixture(scope="module")
def accepted(imported, tmp_path_factory):
    from viewsphere.acquisition.ground_truth.annotate import annotate_recording

    root = shutil.copytree(imported, tmp_path_factory.mktemp("accepted") / "lab")
    poses = [{"obj_id": part.obj_id, "pose": part.T_world_model.tolist()} for part in SCENE]
    (root / "poses.json").write_text(json.dumps(poses))
    annotate_recording(root / "scene-1", root / "models", poses=root / "poses.json")
    Editor(root / "scene-1").accept([1, 2, 3])
    return root


@pytest.fixture
def lab(accepted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(accepted, tmp_path / "lab"))
    return tmp_path / "lab"


def annotations():
    return annotations_of(Recording.open("scene-1"))


def first_part_in_the_world():
    return apply(annotations().placements[0].pose, annotations().mesh(1).vertices)


def rescale_field(factor):
    """As if the markers had lain so much further apart when the poses were made."""
    stored = json.loads((file := Path("scene-1/annotations/annotations.json")).read_text())

    def scaled(markers):
        return {i: (np.array(corners) * factor).tolist() for i, corners in markers.items()}

    fields = {f"{key}{factor}": scaled(markers) for key, markers in stored["fields"].items()}
    text = json.dumps(stored | {"markers": scaled(stored["markers"]), "fields": {}})
    for key in stored["fields"]:
        text = text.replace(key, f"{key}{factor}")
    file.write_text(json.dumps(json.loads(text) | {"fields": fields}))


def test_a_model_saved_with_y_up_keeps_its_accepted_poses_in_place_through_undo(lab, cli):
    true, bounds = first_part_in_the_world(), annotations().mesh(1).bounds
    write_ply(lab / "models/obj_01.ply", part_mesh(1).transformed(Y_UP))
    cli("annotate", "scene-1", "--models", "models", "--poses", "poses.json")
    assert not np.allclose(annotations().mesh(1).bounds, bounds) and annotations().placements[0].accepted
    assert np.abs(first_part_in_the_world() - true).max() < 0.01
    cli("edit", "undo", "scene-1")
    assert np.array_equal(annotations().mesh(1).bounds, bounds)
    assert np.abs(first_part_in_the_world() - true).max() < 0.01


def test_another_part_is_refused_under_accepted_poses_and_unconfirms_the_others(lab, cli):
    write_ply(lab / "others/obj_01.ply", part_mesh(5))
    write_ply(lab / "others/obj_02.ply", part_mesh(2))
    before, true = contents(lab / "scene-1/annotations"), first_part_in_the_world()
    refusal = cli("annotate", "scene-1", "--models", "others", "--poses", "poses.json", status=1).err
    assert "Object 1 has edited or accepted poses of another model" in refusal
    assert contents(lab / "scene-1/annotations") == before
    Editor("scene-1").accept([1], False)
    Editor("scene-1").load_models("others", [1])
    assert [obj_id for obj_id, _ in annotations().instances()] == [2, 2]
    cli("edit", "undo", "scene-1")
    assert np.array_equal(first_part_in_the_world(), true) and len(annotations().instances()) == 3


def test_each_change_of_the_field_ends_an_acceptance_and_small_ones_add_up(lab, cli):
    for _ in range(2):
        rescale_field(1.02)
        assert not annotations().instances()
        cli("edit", "accept", "scene-1", "all")
        assert len(annotations().instances()) == 3
    counts = []
    for _ in range(3):
        rescale_field(1.001)
        with revising(Recording.open("scene-1")):
            counts.append(len(annotations().instances()))
    assert (counts[0], counts[-1]) == (3, 0)


def test_a_reconstruction_goes_stale_with_its_flip_and_undo_restores_either(lab, cli):
    def reconstruct(mesh):
        with revising(Recording.open("scene-1")) as draft:
            draft.instances = [p.model_copy(update={"flipped": p.id == 3}) for p in draft.instances[-2:]]
            draft.models[2] = draft.models[2].model_copy(update={"cad": None})
            draft.use_reconstruction(2, mesh)

    reconstruct(part_mesh(2))
    cli("edit", "move", "scene-1", 3, "--turn", "0,0,20")
    assert "halves have been moved" in cli("build", "scene-1", "-o", "set", status=1).err
    reconstruct(part_mesh(5))
    assert not annotations().stale_reconstructions
    cli("edit", "undo", "scene-1")
    assert len(annotations().mesh(2).faces) == len(part_mesh(2).faces) != len(part_mesh(5).faces)
    cli("edit", "undo", "scene-1")
    assert not annotations().stale_reconstructions
    rescale_field(1.02)
    cli("edit", "accept", "scene-1", "all")
    assert "field's scale" in cli("build", "scene-1", "-o", "set", status=1).err


def test_views_in_which_an_instance_stood_elsewhere_are_not_fused_nor_given_a_moved_pose(lab):
    with revising(Recording.open("scene-1")) as draft:
        bumped = StoredDisplacement(first=7, last=8, T_world_model=rigid(None, (9, 0, 0)))
        draft.instances[0] = draft.instances[0].model_copy(update={"displacements": (bumped,)})
    assert [view.number for view in _still_views(Recording.open("scene-1"))[False]] == list(range(7))
    Editor("scene-1").nudge(1, shift=(1, 0, 0))
    assert [len(annotations().instances(view=number)) for number in (6, 7)] == [3, 2]


def test_build_writes_among_no_other_files_and_loses_none(lab, cli):
    assert "in the recording" in cli("build", "scene-1", "-o", "scene-1/set", status=1).err
    assert "holds models" in cli("build", "scene-1", "-o", "models", status=1).err
    assert "holds models" in cli("build", "scene-1", "-o", ".", "--format", "bop", status=1).err
    (lab / "set").mkdir()
    (lab / "set/report.html").write_text("<p>Our results")
    assert "report.html exists" in cli("build", "scene-1", "-o", "set", status=1).err
    assert list(contents(lab / "set")) == ["report.html"]
    (lab / "set/report.html").unlink()
    cli("build", "scene-1", "-o", "set")
    [table] = lab.glob("set/*/01/gt.yml")
    shutil.copytree("scene-1", "bare", ignore=shutil.ignore_patterns("annotations"))
    assert "gt.yml would be lost" in cli("build", "bare", "-o", "set", status=1).err
    table.write_text(table.read_text() + "# checked\n")
    before = contents(lab / "set")
    assert "gt.yml was changed" in cli("build", "scene-1", "-o", "set", status=1).err
    assert contents(lab / "set") == before


def test_the_sample_of_format_2_opens_with_its_history(lab):
    shutil.rmtree("scene-1/annotations")
    shutil.copytree(SAMPLE, "scene-1/annotations")
    assert [len(annotations().instances(view=number)) for number in (0, 7)] == [1, 0]
    assert set(annotations().models) == {"cad", "reconst"}
    Editor("scene-1").undo()
    assert set(annotations().models) == {"cad"}
