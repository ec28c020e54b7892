import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.viewsphere.dataset import boxes
from viewsphere.dataset.checking.check import check_dataset
from viewsphere.dataset.views import Instance
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.io.images import write_image
from viewsphere.io.mesh_files import write_ply

IN_METRES = boxes.box(boxes.HALVES[2] / 1000)
LINE = Mesh([[0, 0, 0], [1, 0, 0], [2, 0, 0]], [0, 1, 2])


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def rewrite(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def smaller(path):
    write_image(path, np.ones((60, 80), np.uint16))


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_a_sound_dataset_passes(request, format):
    result = check_dataset(request.getfixturevalue(format))
    assert (result.faults, result.notices, sum(result.sequences.values())) == ([], [], 10)
    assert result.depth_by_sensor[0]["median_abs_mm"] <= 0.04  # the rounding to 0.1 mm


@pytest.mark.parametrize(
    ("format", "name", "spoil", "fault"),
    [
        ("tless", "test_primesense/01/rgb/0002.png", remove, "the colour image is missing for view 2"),
        ("tless", "test_primesense/01/rgb/0000.png", cut, "0000.png: the image is corrupt"),
        ("tless", "test_canon/01/rgb/0001.jpg", cut, "0001.jpg: the image is corrupt"),
        ("tless", "test_primesense/01/depth", remove, "the depth image is missing for views 0-5"),
        ("tless", "test_primesense/01/depth/0003.png", smaller, "0003.png: the image is 80×60, not 160×120"),
        ("tless", "test_primesense/01/info.yml", remove, "info.yml is missing"),
        ("tless", "test_primesense/01/info.yml", rewrite("scale: 0.1", "scale: 1.0"), "Check depth_scale"),
        ("tless", "test_primesense/01/info.yml", rewrite("[330.0", "[-330.0"), "not a camera matrix"),
        ("tless", "test_primesense/01/gt.yml", rewrite("\n5:", "\n7:"), "gt.yml is missing for view 5"),
        ("tless", "models_cad/obj_02.ply", cut, "obj_02.ply"),
        ("tless", "models_cad/obj_02.ply", lambda path: write_ply(path, IN_METRES), "Save it in millimetres"),
        ("tless", "models_cad/models_info.json", rewrite('"diameter": 76', '"diameter": 7'), "json says 7"),
        ("tless", "models_cad/obj_02.ply", lambda path: write_ply(path, LINE), "the model has no surface"),
        ("tless", "models_cad/models_info.json", rewrite("diameter", "d"), "diameter: Field required"),
        ("bop", "test_primesense/000001/mask/000004_000001.png", remove, "mask is incomplete for view 4"),
        ("bop", "test_primesense/000001/mask_visib/000004_000001.png", cut, "000004_000001.png"),
        ("bop", "test_primesense/000001/scene_gt_coco.json", cut, "not valid JSON"),
        ("bop", "models_eval/obj_000001.ply", cut, "obj_000001.ply"),
        ("bop", "test_targets_bop19.json", rewrite('"im_id": 3', '"im_id": 9'), "no image 9 in scene 1"),
    ],
)
def test_each_fault_is_named(request, format, name, spoil, fault):
    root = request.getfixturevalue(format)
    spoil(root / name)
    result = check_dataset(root)
    assert not result.ok and any(fault in line for line in result.faults), result.faults


def test_what_is_not_added_yet_is_a_notice(tless):
    remove(tless / "models_cad")
    remove(tless / "test_canon/01/gt.yml")
    boxes.write(tless, views=[boxes.view(1)], models={})
    result = check_dataset(tless)
    assert result.ok
    for notice in ("no ground truth yet", "object 2 is not added yet", "checker needs view 0"):
        assert any(notice in line for line in result.notices)


def test_the_depth_table_equals_the_differences_taken_directly(tmp_path):
    noise = np.random.default_rng(0).normal(1.5, 2, (120, 160)).astype(np.float32).round(1)
    clean = boxes.view(3)
    captured = np.where(clean.depth() > 0, clean.depth() + noise, 0).round(1)
    boxes.write(tmp_path, views=[replace(clean, depth=lambda: captured)])
    drawn = np.min([boxes.cast(boxes.HALVES[i.obj_id], i.T_camera_model) for i in clean.instances], axis=0)
    kept = (captured - drawn)[np.abs(captured - drawn) <= 50]
    [row] = check_dataset(tmp_path).depth_by_sensor
    expected = [kept.mean(), kept.std(), np.abs(kept).mean(), np.median(np.abs(kept)), len(kept)]
    found = [row[key] for key in ("mean_mm", "std_mm", "mean_abs_mm", "median_abs_mm", "pixels")]
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("nearer_mm", "cause"), [(4, "the images show it"), (60, "empty space"), (-90, "behind or inside")]
)
def test_a_misplaced_instance_is_a_fault_and_comes_first(tmp_path, nearer_mm, cause):
    def spoilt(view):
        first, second, third = view.instances
        moved = Instance(1, rigid(translation=(0, 0, -nearer_mm)) @ second.T_camera_model)
        return replace(view, instances=(first, moved, third))

    boxes.write(tmp_path, views=[spoilt(boxes.view(number)) for number in (2, 3)])
    result = check_dataset(tmp_path)
    assert result.depth_by_instance[0]["instance"] == 1
    assert {number for row in result.wrong_poses for number in row["views"]} == {2, 3}
    assert all("instance 1 (object 1) is not at its pose" in line and cause in line for line in result.faults)
    if nearer_mm == 4:
        assert result.depth_by_instance[0]["median_abs_mm"] == pytest.approx(4, abs=0.6)
        assert result.wrong_poses[0]["offset_mm"] == pytest.approx(4, abs=0.6)
