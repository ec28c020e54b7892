import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.dataset.reader import open_dataset
from viewsphere.errors import InputError
from viewsphere.evaluation.poses import errors
from viewsphere.evaluation.poses.evaluate import compare_poses, evaluate_poses
from viewsphere.evaluation.poses.matching import match
from viewsphere.evaluation.poses.results import Estimate, write_results
from viewsphere.evaluation.poses.scores import average_precision
from viewsphere.geometry.transforms import from_vector, rigid, turn


def truth_of(root, sensor="primesense"):
    return [
        Estimate(scene.id.number, view.number, instance.obj_id, 1.0, instance.T_camera_model)
        for scene in open_dataset(root).select("test", sensor)
        for view in scene
        for instance in view.instances
    ]


def moved(estimate, shift, **changes):
    return replace(estimate, T_camera_model=rigid(translation=shift) @ estimate.T_camera_model, **changes)


def greedy(gaps, threshold):
    taken = []
    for row in gaps:
        free = [(gap, index) for index, gap in enumerate(row) if gap < threshold and index not in taken]
        taken.append(min(free)[1] if free else -1)
    return taken


def test_on_the_real_image_the_truth_scores_one_and_zero_when_moved_400_mm(real_image):
    truth = truth_of(real_image)
    methods = {"truth": truth, "all": [moved(e, (400, 400, 400)) for e in truth]}
    methods |= {f"{axis}": [moved(e, 400 * axis) for e in truth] for axis in np.eye(3)[:2]}
    right, *wrong = compare_poses(real_image, methods)
    assert (right.targets, right.recall_adi, right.ar, right.ap, right.notices) == (18, 1, 1, 1, [])
    assert [(each.recall_adi, each.ar) for each in wrong] == [(0, 0)] * 3


def test_recalls_equal_the_protocol_followed_step_by_step(bop):
    random, dataset = np.random.default_rng(1), open_dataset(bop)
    estimates = [
        replace(e, score=random.random(), T_camera_model=e.T_camera_model @ from_vector(size * step))
        for e in truth_of(bop)
        for size in random.uniform(0, 12, 2)
        for step in [random.normal(size=6) * np.repeat([0.02, 1], 3)]
    ]
    [scene], steps, targets = dataset.select("test", "primesense"), np.arange(1, 11), 0
    found = dict.fromkeys(["recall_adi", "recall_add", "ar_mssd", "ar_mspd", "ar_vsd"], 0)
    for view, obj_id in ((view, obj_id) for view in scene for obj_id in (1, 2)):
        mesh, info, depth = dataset.model(obj_id, "eval"), dataset.model_info(obj_id), view.depth()
        pairs = zip(view.instances, scene.visible_fractions[view.number], strict=True)
        truths = [i.T_camera_model for i, visible in pairs if i.obj_id == obj_id and visible >= 0.1]
        own = [e for e in estimates if (e.im_id, e.obj_id) == (view.number, obj_id)]
        best = sorted(own, key=lambda e: -e.score)[: len(truths)]
        grid = [[(e.T_camera_model, truth, mesh) for truth in truths] for e in best]
        targets, d = targets + len(truths), info.diameter
        for name, error, more, thresholds in (
            ("recall_adi", errors.adi, (), [0.1 * d]),
            ("recall_add", errors.add, (), [0.1 * d]),
            ("ar_mssd", errors.mssd, (info,), 0.05 * d * steps),
            ("ar_mspd", errors.mspd, (view.K, info), 5 * steps * 160 / 640),
            ("ar_vsd", errors.vsd, (view.K, depth, d), 0.05 * steps),
        ):
            gaps = np.atleast_3d([[error(*pair, *more) for pair in row] for row in grid])
            matches = [greedy(each, limit) for each in gaps.transpose(2, 0, 1) for limit in thresholds]
            found[name] += (np.array(matches) >= 0).sum() / len(matches) if truths else 0
    scores = evaluate_poses(dataset, estimates)
    assert scores.targets == targets
    for name, count in found.items():
        assert 0.1 < getattr(scores, name) < 0.95
        assert getattr(scores, name) == pytest.approx(count / targets)
        assert scores.intervals[name][0] < count / targets < scores.intervals[name][1]
    assert scores.ar == pytest.approx((scores.ar_vsd + scores.ar_mssd + scores.ar_mspd) / 3)


def test_symmetries_count_and_recalls_are_split_by_object_scene_and_visibility(tless):
    half_turned = [
        replace(e, T_camera_model=e.T_camera_model @ turn((0, 0, 1), 180)) for e in truth_of(tless)
    ]
    scores = evaluate_poses(tless, half_turned)
    assert (scores.recall_adi, scores.recall_add) == (1, 0)
    assert (scores.by_object[1]["ar_mssd"], scores.by_object[2]["ar_mssd"]) == (1, 0)
    assert scores.by_scene[1]["targets"] == sum(row["targets"] for row in scores.by_visibility.values())
    assert min(scores.by_visibility) < 50 and max(scores.by_visibility) == 90


def test_symmetries_and_diameters_are_found_where_the_dataset_lacks_them(tless):
    (tless / "models_cad/models_info.json").unlink()
    tumbled = [replace(e, T_camera_model=e.T_camera_model @ turn((1, 0, 0), 180)) for e in truth_of(tless)]
    assert evaluate_poses(tless, tumbled).ar == 1


def test_hidden_instances_are_no_targets_and_finding_them_does_no_harm(bop):
    path = bop / "test_primesense/000001/scene_gt_info.json"
    infos = json.loads(path.read_text())
    infos["2"][2]["visib_fract"] = 0.09
    path.write_text(json.dumps(infos))
    for targets in bop.glob("test_targets*"):
        targets.unlink()
    truth = truth_of(bop)
    scores = evaluate_poses(bop, truth)
    assert (scores.targets, scores.ar, scores.ap) == (17, 1, 1)
    # Of object 2, a confident miss comes before five hits: its precision is 5/6 at every recall.
    scores = evaluate_poses(bop, [*truth, moved(truth[2], (200, 0, 0), score=2)])
    assert (scores.recall_adi, scores.ap) == pytest.approx((16 / 17, (1 + 5 / 6) / 2))
    assert [miss.estimate.score for miss in scores.misses] == [2]


def test_unknown_images_and_metres_are_named(tless, tmp_path):
    first, second, *rest = truth_of(tless)
    metres = moved(second, -0.999 * second.T_camera_model[:3, 3])
    write_results(tmp_path / "results.csv", [replace(first, im_id=77), metres, *rest])
    unknown, small = evaluate_poses(tless, tmp_path / "results.csv").notices
    assert "not among the targets" in unknown and "line 2 (scene 1, image 77, object 1)" in unknown
    assert "look like metres" in small and "line 3 (scene 1, image 0, object 1)" in small


def test_the_files_name_chooses_the_sensor_even_one_without_depth(bop, tmp_path):
    write_results(results := tmp_path / "truth_bop-test-canon.csv", truth_of(bop, "canon"))
    scores = evaluate_poses(bop, results)
    assert (scores.sensor, scores.targets, scores.ar) == ("canon", 6, 1)
    assert "2 images have no depth" in scores.notices[0]
    with pytest.raises(InputError, match=r"no sensor 'kinect'\. Choose one of: canon, primesense"):
        evaluate_poses(bop, results, sensor="kinect")


@given(st.integers(0, 4), st.integers(0, 4), st.integers(0, 2**32 - 1).map(np.random.default_rng))
def test_matching_is_greedy_and_strict(estimates, truths, random):
    gaps, thresholds = random.integers(0, 5, (estimates, truths)).astype(float), np.arange(6)
    assert match(gaps, thresholds).tolist() == [greedy(gaps, limit) for limit in thresholds]


def test_average_precision_is_interpolated_at_101_recalls():
    # Precision is 1 up to recall 0.25, then 3/4 up to 0.75, and nothing reaches further.
    assert average_precision(np.array([1, 0, 1, 1, 0]), 4) == pytest.approx((26 + 50 * 0.75) / 101)
    assert average_precision(np.array([]), 4) == 0
