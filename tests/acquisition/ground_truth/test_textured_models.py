"""A printed can goes from an OBJ file through `annotate`, `build` and `convert`."""

import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.acquisition.ground_truth.rig import write_frames
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.packaging import printed_can, random_label
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import angle_between, rigid, turn
from viewsphere.io.mesh_files import write_obj

LABEL = random_label(4)
CAN, POSE = printed_can(LABEL, 60, 70), rigid(None, (10, -5, 35)) @ turn((0, 0, 1), 123)
ANNOTATE = ("annotate", "scene", "--models", "cad", "--objects", 1, "--unit", "m")


def assert_holds_the_can(folder, label=LABEL):
    dataset = open_dataset(folder)
    file = dataset.model_file(1)
    theirs = trimesh.load_mesh(file, process=False)
    assert np.array_equal(theirs.visual.material.image, label)
    assert sorted(file.parent.glob("*.png")) == [file.with_suffix(".png")]
    assert np.allclose(theirs.triangles, CAN.vertices[CAN.faces], atol=1e-3)
    assert np.allclose(theirs.visual.uv[theirs.faces], CAN.texture.uv)
    assert not any("symm" in key for key in json.loads((file.parent / "models_info.json").read_text())["1"])
    view = dataset.sequences[0][0]
    return angle_between(view.instances[0].T_camera_model, view.T_camera_world @ POSE)


@pytest.mark.slow
def test_a_texture_is_kept_and_another_one_makes_another_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = tmp_path / "frames"
    import_folder(frames, "scene", kind="scene", number=1, **write_frames(frames, [Part(1, CAN, POSE)]))
    write_obj(tmp_path / "cad/obj_01.obj", CAN, "m")
    cli(*ANNOTATE)
    cli("build", "scene", "-o", "bop", "--format", "bop")
    cli("convert", "bop", "-o", "tless", "--format", "tless")
    cli("convert", "tless", "-o", "back", "--format", "bop")
    for folder in ("bop", "tless", "back"):
        assert assert_holds_the_can(tmp_path / folder) < 2
    cli("build", "scene", "-o", "back", "--format", "bop")
    cli("check", "back")

    Image.fromarray(shifted := np.roll(LABEL, LABEL.shape[1] // 4, axis=1)).save("cad/obj_01.png")
    cli(*ANNOTATE)
    assert "another texture" in cli("build", "scene", "-o", "bop", "--format", "bop", status=1).err
    (tmp_path / "bop/models/obj_000001.ply").unlink()
    cli("build", "scene", "-o", "bop", "--format", "bop")
    assert assert_holds_the_can(tmp_path / "bop", shifted) == pytest.approx(90, abs=2)

    Image.fromarray(LABEL).save("bop/models/obj_000001.png")
    assert "model" in str(cli("check", "bop", "--json", status=1).json)
