"""Masks and drawn depth for boxes of glass and metal, against rays that are cast at the true scene."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

from tests.viewsphere.dataset import boxes
from viewsphere import Instance, SequenceWriter, check_dataset, convert_dataset, open_dataset
from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.dataset.checking.pose_check import PoseCheck
from viewsphere.geometry.transforms import orbit, rigid
from viewsphere.registration.search.model import Model

COUNT, GLASS = 12, 2
FLOOR = np.array([200, 200, 1]), rigid(translation=(0, 0, -1))


def pose(number):
    return orbit(20 + 20 * (number % 3), 30 * number + 1, 600)


@cache
def layers(number):
    """The depth of each instance alone, then of the wall and the floor."""
    solids = [(boxes.HALVES[obj_id], T) for obj_id, T in boxes.PLACED] + [boxes.WALL, FLOOR]
    return np.array([boxes.cast(half, pose(number) @ T) for half, T in solids])


def finite(depth):
    return np.where(np.isfinite(depth), depth, 0).astype(np.float32)


def shown(number, index):
    return (layers(number).argmin(0) == index) & np.isfinite(layers(number)[index])


def measured(number, fault):
    true, on_glass = finite(layers(number).min(0)), shown(number, GLASS)
    through = finite(np.delete(layers(number), GLASS, 0).min(0))
    blotches = np.kron(np.random.default_rng(number).random((15, 20)) < 0.5, np.ones((8, 8), bool))
    false = {"sound": true, "missing": 0, "behind": through, "before": np.where(blotches, true - 30, through)}
    return np.where(on_glass, false[fault], true).astype(np.float32)


def view(number, fault):
    T = pose(number)
    return replace(
        boxes.view(number),
        depth=(lambda: measured(number, fault)) if fault else None,
        T_camera_world=T,
        instances=tuple(Instance(obj_id, T @ placed) for obj_id, placed in boxes.PLACED),
        fingerprint="",
    )


def written(root, fault, format="tless"):
    boxes.write(root, format, views=[view(number, fault) for number in range(COUNT)])
    dataset = open_dataset(root)
    return dataset, dataset.sequences[0]


def image(sequence, folder, number):
    return np.array(Image.open(sequence.folder / folder / sequence.layout.image_name(number, ".png")))


@pytest.mark.parametrize("fault", ["missing", "behind", "before"])
def test_glass_keeps_its_mask_and_hides_what_is_behind_it_and_a_wall_still_hides_it(tmp_path, fault):
    dataset, scene = written(tmp_path, fault)
    true = np.array([[shown(number, index) for index in range(3)] for number in range(COUNT)])
    found = np.array([dataset.masks(scene, number) for number in range(COUNT)])
    whole = np.array([np.isfinite(layers(number)[:3]) for number in range(COUNT)])
    assert found.sum(1).max() == 1
    assert (true & ~found)[:, GLASS].sum() < 0.01 * true[:, GLASS].sum()
    assert (whole & ~true)[:, GLASS].sum() > 0.1 * true[:, GLASS].sum()
    assert (found & ~true).sum() < 0.05 * (whole & ~true).sum()


def test_a_hand_in_one_view_hides_glass(tmp_path):
    views = [view(number, "behind") for number in range(COUNT)]
    covered = np.where(shown(5, GLASS), 450, measured(5, "behind")).astype(np.float32)
    views[5] = replace(views[5], depth=lambda: covered)
    boxes.write(tmp_path, "bop", views=views)
    fractions = open_dataset(tmp_path).sequences[0].visible_fractions
    assert fractions[5][GLASS] == 0 and fractions[4][GLASS] > 0.5
    targets = json.loads((tmp_path / "test_targets_bop19.json").read_text())
    assert {t["im_id"] for t in targets if t["obj_id"] == 2} & {4, 5} == {4}


def test_without_depth_a_sheet_hides_the_box_that_it_lies_on(tmp_path):
    sheet, T = np.array([15, 10, 0.75]), orbit(60, 10, 600)
    placed = (Instance(1, T), Instance(2, T @ rigid(translation=(0, 0, 12.75))))
    models = {1: boxes.MODELS[1], 2: boxes.box(sheet)}
    boxes.write(tmp_path, "bop", views=[replace(view(0, None), instances=placed)], models=models)
    dataset = open_dataset(tmp_path)
    under, over = dataset.masks(scene := dataset.sequences[0], 0)
    box, top = boxes.cast(boxes.HALVES[1], T), boxes.cast(sheet, placed[1].T_camera_model)
    assert np.array_equal(over, np.isfinite(top)) and np.array_equal(under, np.isfinite(box) & ~over)
    assert np.allclose(image(scene, "depth_gt", 0) / 10, finite(np.minimum(box, top)), atol=0.06)
    assert not scene.depth_files and not scene.missing


def test_drawn_depth_lies_beside_the_measured_and_follows_the_dataset(tmp_path):
    _, scene = written(tmp_path / "set", "behind")
    for number in (0, 7):
        assert np.allclose(image(scene, "depth", number) / 10, measured(number, "behind"), atol=0.06)
        wrong = np.abs(image(scene, "depth_gt", number) / 10 - finite(layers(number).min(0))) > 0.06
        assert wrong.sum() < 10 and (image(scene, "depth_gt_mask", number)[shown(number, GLASS)] == 255).all()
    assert "| test_primesense 1 | 2 | yes |" in (tmp_path / "set/dataset_info.md").read_text()
    convert_dataset(tmp_path / "set", tmp_path / "bop", "bop")
    copy = open_dataset(tmp_path / "bop").sequences[0]
    assert np.array_equal(image(copy, "depth_gt", 7), image(scene, "depth_gt", 7))

    truths = json.loads((copy.folder / "scene_gt.json").read_text())
    truths["7"][GLASS]["cam_t_m2c"][2] -= 3
    (copy.folder / "scene_gt.json").write_text(json.dumps(truths))
    (copy.folder / "depth_gt/000002.png").unlink()
    result = check_dataset(tmp_path / "bop")
    assert result.unseen_by_depth == {copy.name: [2]}
    assert any("depth_gt images were drawn for other poses" in fault for fault in result.faults)
    assert any("depth_gt is incomplete for view 2" in fault for fault in result.faults)
    convert_dataset(tmp_path / "bop", tmp_path / "again", "tless")
    redrawn = image(open_dataset(tmp_path / "again").sequences[0], "depth_gt", 7)
    assert np.median((image(scene, "depth_gt", 7) / 10 - redrawn / 10)[shown(7, GLASS)]) > 2


def test_sound_depth_gets_no_drawn_depth_unless_asked_and_loses_it_again(tmp_path):
    assert not written(tmp_path, "sound")[1].has_depth_gt
    with SequenceWriter(tmp_path, "tless", boxes.SCENE, {"cad": boxes.MODELS}, depth_gt=True) as writer:
        writer.add(view(0, "sound"))
    assert (writer.folder / "depth_gt/0000.png").exists()
    assert not (written(tmp_path, "sound")[1].folder / "depth_gt").exists()


@pytest.mark.parametrize(("factor", "is_fault"), [(1, False), (10, True), (0.001, True)])
def test_depth_far_behind_a_tall_glass_is_not_taken_for_another_unit(tmp_path, factor, is_fault):
    half, T_world_model, views = np.array([10, 10, 150]), rigid(translation=(0, 0, 150)), []
    for number in range(3):
        T = orbit(25, 100 * number + 1, 1000, (0, 0, 150))
        depth = finite(boxes.cast(np.array([2000, 2000, 1]), T @ FLOOR[1]))
        instances = (Instance(2, T @ T_world_model),)
        views.append(replace(view(number, None), depth=depth.view, T_camera_world=T, instances=instances))
    boxes.write(tmp_path, views=views, models={2: boxes.box(half)})
    table = tmp_path / "test_primesense/01/info.yml"
    table.write_text(table.read_text().replace("depth_scale: 0.1", f"depth_scale: {0.1 * factor:.4f}"))
    assert any("Check depth_scale" in fault for fault in check_dataset(tmp_path).faults) == is_fault


def faulty_views(scene, seen):
    """Judges a ring of 24 views in which the contour is plain, but for the observations in `seen`."""
    plain = Observation(Presence.PRESENT, True, information=100 * np.eye(6), contour_support=0.9)
    check = PoseCheck(scene, {2: Model(boxes.MODELS[2], boxes.SYMMETRIES[2])})
    for number in range(24):
        T = orbit(30, 15 * number, 600)
        one = replace(boxes.view(number), T_camera_world=T, instances=(Instance(2, T),))
        check.add(one, {0: seen.get(number, plain)})
    return [n for each in check.unconfirmed_poses(False) if each.is_fault for n in each.numbers]


@pytest.mark.slow
def test_a_part_that_depth_never_sees_is_judged_by_its_contour(tless):
    scene = open_dataset(tless).sequences[0]
    unclear, absent = Observation(Presence.UNCLEAR), Observation(Presence.ABSENT, True)
    assert faulty_views(scene, {9: absent}) == []
    assert faulty_views(scene, dict.fromkeys(range(19, 24), absent)) == [19, 20, 21, 22, 23]
    assert faulty_views(scene, dict.fromkeys([0, 1, *range(19, 24)], unclear)) == []
