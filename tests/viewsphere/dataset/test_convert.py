import json
import shutil
from itertools import groupby

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import KDTree

from tests.viewsphere.dataset import boxes
from tests.viewsphere.dataset.boxes import contents
from viewsphere.dataset.convert import convert_dataset
from viewsphere.dataset.formats.bop.labels import run_lengths
from viewsphere.dataset.formats.bop.remesh import evenly_sampled
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.tables import read_table
from viewsphere.errors import InputError
from viewsphere.geometry.masks import Patch
from viewsphere.geometry.mesh import Mesh


def load(path):
    return json.loads(path.read_text())


def test_tless_to_bop_gives_what_build_does_and_back_gives_every_byte(tless, bop, tmp_path):
    convert_dataset(tless, tmp_path / "there/bop", "bop")
    assert contents(tmp_path / "there/bop") == contents(bop)
    (tless / "LICENSE").write_text("CC BY 4.0")
    (tless / "test_primesense/01/notes.txt").write_text("the lamp flickered")
    (tmp_path / "other disk").mkdir()
    (tmp_path / "other disk/rig.txt").write_text("a linked folder")
    (tless / "docs").symlink_to(tmp_path / "other disk")
    (tless / "docs/up").symlink_to(tless)
    convert_dataset(tless, tmp_path / "noted", "bop", follow_links=True)
    convert_dataset(tmp_path / "noted", tmp_path / "back", "tless")
    assert contents(tmp_path / "back") == contents(tless) | {"docs/rig.txt": b"a linked folder"}
    assert boxes.write(tmp_path / "back").folder.joinpath("notes.txt").exists()


def test_the_real_image_has_the_toolkits_visibility_and_survives_the_round_trip(shared, real_image, tmp_path):
    convert_dataset(real_image, tmp_path / "bop", "bop")
    ours = load(tmp_path / "bop/test_primesense/000020/scene_gt_info.json")["13"]
    for found, reference in zip(ours, load(shared / "data/tless/bop_reference.json")["gt_info"], strict=True):
        assert found["visib_fract"] == pytest.approx(reference["visib_fract"], abs=0.02)
        assert found["px_count_all"] == pytest.approx(reference["px_count_all"], rel=0.01)
        assert found["bbox_obj"] == pytest.approx(reference["bbox_obj"], abs=2)
    convert_dataset(tmp_path / "bop", tmp_path / "back", "tless")
    before, after = contents(real_image), contents(tmp_path / "back")
    added = {"checksums.sfv", "test_primesense/20/checksums.sfv", "dataset_info.md", "viewsphere.json"}
    assert before.keys() | added == after.keys()
    for name in before:
        assert before[name] == after[name] or read_table(real_image / name) == read_table(
            tmp_path / "back" / name
        )


def test_labels_agree_with_the_mask_files(bop):
    scene = bop / "test_primesense/000001"
    infos, coco = load(scene / "scene_gt_info.json"), load(scene / "scene_gt_coco.json")
    assert [image["file_name"] for image in coco["images"]] == [f"rgb/00000{n}.png" for n in range(6)]
    annotations = iter(coco["annotations"])
    for number, index in np.ndindex(6, 3):
        whole, visible = (
            np.array(Image.open(scene / kind / f"{number:06d}_{index:06d}.png"))
            for kind in ("mask", "mask_visib")
        )
        info, (v, u) = infos[str(number)][index], np.nonzero(visible)
        assert set(np.unique(whole)) == {0, 255} and info["px_count_visib"] == len(u)
        if len(u):
            assert info["bbox_visib"] == [u.min(), v.min(), np.ptp(u), np.ptp(v)]
            annotation, (v, u) = next(annotations), np.nonzero(whole)
            assert annotation["bbox"] == [u.min(), v.min(), np.ptp(u) + 1, np.ptp(v) + 1]
            counts = annotation["segmentation"]["counts"]
            assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), visible.T.ravel() > 0)
            assert annotation["ignore"] == (info["visib_fract"] < 0.1)
    counted = sum(target["inst_count"] for target in load(bop / "test_targets_bop19.json"))
    assert counted == sum(info["visib_fract"] >= 0.1 for image in infos.values() for info in image)


def test_a_sensor_without_depth_is_hidden_by_the_fused_scene(bop):
    with_depth, without = (
        [info["visib_fract"] for info in load(bop / f"test_{sensor}/000001/scene_gt_info.json")["0"]]
        for sensor in ("primesense", "canon")
    )
    assert with_depth[2] < 0.5  # the wall, which no model describes
    assert without == pytest.approx(with_depth, abs=0.1)


def test_somebody_elses_bop_dataset_keeps_its_depth_targets_and_models(bop, tmp_path):
    (bop / "viewsphere.json").unlink()
    scene = bop / "test_primesense/000001"
    cameras = load(scene / "scene_camera.json")
    for number, scale in (("0", 1.0), ("1", 0.25)):
        cameras[number]["depth_scale"] = scale
        units = (boxes.view(int(number)).depth() / scale).round().astype(np.uint16)
        Image.fromarray(units).save(scene / f"depth/00000{number}.png")
    (scene / "scene_camera.json").write_text(json.dumps(cameras))
    (bop / "test_targets_bop19.json").write_text(
        '[{"scene_id": 1, "im_id": 2, "obj_id": 2, "inst_count": 1}]'
    )
    trimesh.creation.box(2 * boxes.HALVES[2]).export(bop / "models/obj_000002.ply")
    convert_dataset(bop, tmp_path / "tless", "tless")
    convert_dataset(tmp_path / "tless", tmp_path / "back", "bop")
    assert b"format ascii" in (tmp_path / "tless/models_cad/obj_02.ply").read_bytes()
    [converted], [source] = (open_dataset(p).select("test", "primesense") for p in (tmp_path / "tless", bop))
    assert [converted.cameras[n]["depth_scale"] for n in range(3)] == [0.1, 0.25, 0.1]
    assert all(np.allclose(a.depth(), b.depth(), atol=1e-3) for a, b in zip(converted, source, strict=True))
    for name in ("test_targets_bop19.json", "models_eval/obj_000001.ply", "models_eval/models_info.json"):
        assert (tmp_path / "back" / name).read_bytes() == (bop / name).read_bytes()


def test_masks_that_cannot_be_drawn_again_are_carried_along(bop, tmp_path):
    for name in ("models", "models_eval"):
        shutil.rmtree(bop / name)
    assert "The model of object 1 is missing." in convert_dataset(bop, tmp_path / "tless", "tless").missing
    convert_dataset(tmp_path / "tless", tmp_path / "back", "bop")
    assert contents(tmp_path / "back/test_primesense") == contents(bop / "test_primesense")


def test_a_refusal_leaves_nothing_behind(tless, tmp_path):
    with pytest.raises(InputError, match="lies inside"):
        convert_dataset(tless, tless / "bop", "bop")
    with pytest.raises(InputError, match="already exists"):
        convert_dataset(tless, tmp_path, "bop")
    (tless / "train_primesense/01/depth/0001.png").write_bytes(b"cut short")
    shutil.rmtree(tless / "test_canon")
    with pytest.raises(InputError, match=r"tless/train_primesense/01/depth/0001\.png: not an image"):
        convert_dataset(tless, tmp_path / "bop", "bop")
    assert list(tmp_path.iterdir()) == [tless]


def test_models_eval_covers_the_surface_evenly_and_stays_on_it():
    model, half = boxes.MODELS[1], boxes.HALVES[1]
    sampled = evenly_sampled(model)
    assert np.abs((np.abs(sampled.vertices) - half).max(1)).max() < 0.002 * model.diameter
    assert KDTree(sampled.vertices).query(model.sample(2000)[0])[0].max() < 0.025 * model.diameter
    top_and_bottom = (np.abs(sampled.vertices[:, 2]) > 11.99).mean()
    assert top_and_bottom == pytest.approx(60 * 40 / (60 * 40 + 60 * 24 + 40 * 24), abs=0.06)


def test_models_eval_of_a_pin_keeps_its_thickness():
    pin = trimesh.creation.cylinder(radius=0.75, height=100, sections=24)
    sampled = evenly_sampled(Mesh(pin.vertices, pin.faces))
    assert sampled.face_areas.sum() == pytest.approx(pin.area, rel=0.05)


@given(st.lists(st.integers(0, 4), min_size=4, max_size=4), st.integers(0, 1000))
def test_run_lengths_of_a_patch_are_those_of_the_whole_image(corners, seed):
    (left, right), (top, bottom) = sorted(corners[:2]), (corners[2] // 3, 4 - corners[3] // 3)
    patch = Patch(left, top, np.random.default_rng(seed).random((bottom - top, right - left)) < 0.7)
    flat = patch.within((0, 0, 4, 4)).T.ravel().tolist()
    assert run_lengths(patch, (4, 4)) == [0] * flat[0] + [len(list(run)) for _, run in groupby(flat)]
