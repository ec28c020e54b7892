"""`annotate`, `edit` and `reconstruct` on recordings, by the commands that the docs show."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.acquisition.ground_truth.rig import SCENE, write_frames
from tests.manual import blocks, commands
from tests.support.annotation_scenes import cube_error
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert, nearest_rotation, rigid, turn
from viewsphere.io.mesh_files import read_mesh
from viewsphere.symmetry.detection import Symmetries

PAGE = "ground-truth.md"


def errors(instances):
    """Of each instance, from the nearest true one."""
    poses = ((each["obj_id"], np.reshape(each["T_world_model"], (4, 4))) for each in instances)
    return [
        min(cube_error(T, p.T_world_model, Symmetries()) for p in SCENE if p.obj_id == i) for i, T in poses
    ]


def listed_after(run, T_then_now):
    """As if the poses had been fitted under a calibration with another world frame."""
    file = Path("scene-1/annotations/annotations.json")
    document = json.loads(original := file.read_text())
    document["markers"] = {i: apply(T_then_now, four).tolist() for i, four in document["markers"].items()}
    for each in document["instances"]:
        T = T_then_now @ np.reshape(each["T_world_model"], (4, 4))
        each["T_world_model"] = rigid(nearest_rotation(T[:3, :3]), T[:3, 3]).tolist()
    file.write_text(json.dumps(document))
    listed = run("edit", "list", "scene-1")
    file.write_text(original)
    return listed


@pytest.fixture
def run(cli, lab):
    (lab / "poses.yml").write_text(blocks(PAGE, "yaml")[0])
    return lambda *arguments: cli(*arguments, "--json").json["instances"]


@pytest.mark.slow
def test_poses_are_found_given_refined_and_corrected(run, cli):
    find, give, refine, complete, *edits = commands(PAGE, "scene-1")
    found = run(*find)
    assert len(found) == 3 and max(errors(found)) < 0.3
    # So small a field of markers leaves the cameras wide error bars.
    assert all(flag.startswith("uncertain") for each in found for flag in each["flags"])
    assert run(*give)[0]["T_world_model"][3::4] == [-38, 0, 19, 1]
    assert max(errors(run(*refine))) < 0.3
    assert [each["source"] for each in run(*complete)] == ["given", "given", "found"]

    listed, moved, snapped, stepped, undone, removed, added, accepted = (run(*edit) for edit in edits)
    assert max(errors(listed)) < 0.3 and errors(moved)[0] > 3 and errors(snapped)[0] < 0.3
    assert errors(stepped)[0] > 10 and stepped[0]["flags"] and undone == snapped
    assert len(removed) == 2 and errors(added)[2] < 0.3
    assert all(each["accepted"] for each in accepted) and run(*find) == accepted

    assert max(errors(listed_after(run, turn((0, 1, 1), 3, (20, 0, 0))))) < 0.3
    rescaled = listed_after(run, rigid(1.01 * np.eye(3)))
    assert all(each["doubtful"] and "scale" in each["flags"][-1] for each in rescaled)

    exec(blocks(PAGE, "python")[0], {})
    cli(*commands("models.md", "scene-1")[0])
    vertices = read_mesh("scene-1.ply").vertices
    assert vertices[:, 2].min() > 1 and np.hypot(*vertices[:, :2].T).max() < 95


@pytest.mark.slow
def test_without_depth_found_and_given_poses_are_fitted_to_contours(run, cli, lab):
    options = write_frames(lab / "frames", SCENE, depth=False)
    import_folder("frames", "stills", kind="scene", number=1, **options)
    listed = ",".join(str(part.obj_id) for part in SCENE)
    assert max(errors(run("annotate", "stills", "--models", "models", "--objects", listed))) < 0.3
    assert (
        max(errors(run("annotate", "stills", "--models", "models", "--poses", "poses.yml", "--refine"))) < 0.3
    )


@pytest.mark.slow
def test_a_flipped_object_is_modelled_without_a_hint_with_or_without_cad(cli, lab):
    cad = part_mesh(3)
    poses = {False: resting(cad, 3, -2, 20), True: resting(cad, -4, 1, 137, flipped=True)}
    for flipped, T in poses.items():
        options = write_frames(folder := lab / f"frames-{flipped}", [Part(3, cad, T)])
        import_folder(folder, "object-3", kind="object", number=3, flipped=flipped, **options)
    alone, with_cad = commands("models.md", "object-3")

    assert cli(*alone, "--json").json["flags"] == []
    mesh = read_mesh("object-3.ply")
    assert np.abs(mesh.bounds.mean(0)).max() < 0.01
    for instance in cli("edit", "list", "object-3", "--json").json["instances"]:
        T = invert(poses[instance["flipped"]]) @ np.reshape(instance["T_world_model"], (4, 4))
        assert distances_to(cad, apply(T, mesh.vertices)).mean() < 0.3

    reported = cli(*with_cad, "--json").json["distance_to_cad_mm"]
    cli("build", "object-3", "-o", "dataset")
    built = open_dataset("dataset").model(3, "reconst")
    assert distances_to(cad, built.vertices).mean() == pytest.approx(reported, abs=0.01) and reported < 0.3


@pytest.mark.slow
def test_the_glued_recording_is_annotated_within_a_third_of_a_millimetre(cli, shared, tmp_path):
    source, recording = shared / "data/rendered/glued/recording", tmp_path / "recording"
    files = ("--camera", source / "camera.yml", "--field", source / "field.cfg")
    cli("import", source, *files, "--scene", 1, "-o", recording)
    found = cli("annotate", recording, "--models", source / "models", "--objects", "1,2,3", "--json").json
    cli("build", recording, "-o", tmp_path / "dataset")
    truth = json.loads((source.parent / "truth.json").read_text())
    truth = {key: truth[key] for key in ("views", "objects")}
    score = runpy.run_path(str(shared / "score.py"))["score"](Path(tmp_path, "dataset/test_camera/01"), truth)
    assert score["object_mm"] <= 0.3 and not any(each["doubtful"] for each in found["instances"])


def test_mistakes_name_the_remedy_and_store_nothing(cli, lab):
    annotate = ("annotate", "scene-1", "--models", "models")
    assert "--objects 1,2,2" in cli(*annotate, status=1).err
    assert "commas" in cli(*annotate, "--objects", "1;2", status=2).err
    assert "commas" in cli(*annotate, "--objects", "1", "2", status=2).err
    assert "obj_04.ply" in cli(*annotate, "--objects", "1,4", status=1).err
    assert "CAD files" in cli("annotate", "scene-1", "--objects", "1", status=2).err
    assert "viewsphere annotate" in cli("edit", "list", "scene-1", status=1).err
    assert "FILE.ply" in cli("reconstruct", "scene-1", "-o", "mesh.stl", status=2).err
    assert not (lab / "scene-1" / "annotations").exists()
