"""`check` on images that the project's simulator did not make, with true poses and with spoilt ones."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.pose_scenes import catalogue, write_scenes
from viewsphere.acquisition.export.build import build_dataset
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.dataset.checking.check import check_dataset
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.views import Instance, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.geometry.transforms import invert, rigid, turn


def built_with_true_poses(source, root):
    """The dataset, and the instances as `annotate --poses` judged them."""
    files, models = source / "recording", source / "recording/models"
    options = {"camera": files / "camera.yml", "field": files / "field.cfg"}
    import_folder(files, root / "recording", kind="scene", number=1, **options)
    things = json.loads((source / "truth.json").read_text())["objects"]
    poses = [
        {"obj_id": thing["obj_id"], "pose": thing["model_to_world"]}
        for thing in things
        if any(models.glob(f"obj_{thing['obj_id']:02d}.*"))
    ]
    (root / "poses.json").write_text(json.dumps(poses))
    annotations = annotate_recording(root / "recording", models, poses=root / "poses.json")
    build_dataset([root / "recording"], root / "dataset")
    return open_dataset(root / "dataset"), annotations.placements


@pytest.fixture(scope="module")
def exact(shared, tmp_path_factory):
    return built_with_true_poses(shared / "data/rendered/exact", tmp_path_factory.mktemp("exact"))[0]


def spoilt(dataset, root, format, motion, numbers, has_depth, instance=1, every=4):
    """Every few views, in which one instance is moved about its own origin along the world's axes."""
    (sequence,) = dataset.sequences
    models = {"cad": {obj_id: dataset.model(obj_id) for obj_id in sequence.obj_ids}}
    symmetries = {obj_id: dataset.model_info(obj_id) for obj_id in sequence.obj_ids}
    with SequenceWriter(root, format, SequenceId("test", "camera", 1), models, symmetries) as writer:
        for view in list(sequence)[::every]:
            instances = list(view.instances)
            if view.number in numbers:
                T = invert(view.T_camera_world) @ instances[instance].T_camera_model
                origin = rigid(None, T[:3, 3])
                moved = view.T_camera_world @ origin @ motion @ invert(origin) @ T
                instances[instance] = Instance(instances[instance].obj_id, moved)
            writer.add(replace(view, instances=tuple(instances), depth=view.depth if has_depth else None))
    return root


def test_the_unspoilt_dataset_passes(exact):
    result = check_dataset(exact)
    assert (result.faults, result.notices) == ([], []) and len(exact.sequences[0].obj_ids) == 3


@pytest.mark.parametrize(
    ("format", "motion", "numbers", "has_depth", "offset_mm"),
    [
        ("tless", rigid(None, (0, 4, 0)), range(24), True, 4),
        ("bop", rigid(None, (0, 0, -4)), range(24), False, 4),
        ("tless", rigid(None, (4, 0, 0)), range(8, 16), False, 4),
        ("bop", turn((0, 0, 1), 10), range(16, 24), True, None),
        ("tless", turn((1, 1, 0), 10), range(24), False, None),
        ("tless", rigid(None, (0, 0, 97)), range(24), False, None),
        ("tless", rigid(None, (0, 0, -157)), range(8, 9), True, None),
        ("tless", rigid(None, (2000, 0, 0)), range(24), False, None),
    ],
)
def test_a_misplaced_instance_is_named_with_its_views(
    exact, tmp_path, format, motion, numbers, has_depth, offset_mm
):
    result = check_dataset(spoilt(exact, tmp_path, format, motion, numbers, has_depth))
    assert not result.ok and {row["instance"] for row in result.wrong_poses} == {1}
    assert sorted(n for row in result.wrong_poses for n in row["views"]) == list(numbers[::4])
    if offset_mm:
        assert result.wrong_poses[0]["offset_mm"] == pytest.approx(offset_mm, abs=0.5)


@pytest.mark.slow
def test_poses_in_metres_all_fail_though_no_right_one_shows_the_sensors_noise(exact, tmp_path):
    (sequence,) = exact.sequences
    models = {"cad": {obj_id: exact.model(obj_id) for obj_id in sequence.obj_ids}}
    with SequenceWriter(tmp_path, "tless", sequence.id, models) as writer:
        for view in sequence:
            in_world = [
                (each.obj_id, invert(view.T_camera_world) @ each.T_camera_model) for each in view.instances
            ]
            piled = [
                Instance(i, view.T_camera_world @ rigid(T[:3, :3], T[:3, 3] / 1000)) for i, T in in_world
            ]
            writer.add(replace(view, instances=tuple(piled)))
    assert {wrong["obj_id"] for wrong in check_dataset(tmp_path).wrong_poses} == {1, 2, 3}


@pytest.mark.slow
def test_a_crowded_scene_with_true_poses_passes_though_two_views_mislead_one_fit(shared, tmp_path):
    write_scenes(tmp_path, catalogue(), [801], 48)
    assert check_dataset(tmp_path).faults == []


@pytest.mark.slow
def test_glass_and_metal_pass_and_a_flange_with_its_holes_turned_does_not(shared, tmp_path):
    dataset, placements = built_with_true_poses(shared / "data/traced/mixed", tmp_path)
    assert [(p.flags, p.displacements) for p in placements] == [((), ())] * 6
    assert check_dataset(dataset).ok
    turned = spoilt(dataset, tmp_path / "turned", "tless", turn((0, 0, 1), 10), range(24), True, every=3)
    assert {row["obj_id"] for row in check_dataset(turned).wrong_poses} == {2}


def test_the_published_poses_of_a_real_image_pass(shared):
    result = check_dataset(shared / "data/tless")
    assert not result.wrong_poses and 1 < result.tolerance_mm["test_primesense/20"] < 4


@pytest.mark.slow
def test_real_hand_held_views_are_judged_by_their_own_noise(shared):
    result = check_dataset(shared / "data/linemod")
    assert result.ok and np.all(np.array(list(result.tolerance_mm.values())) < 8)
