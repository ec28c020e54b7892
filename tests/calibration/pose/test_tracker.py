import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calibration.scenes import CAMERA, SENSOR, drawing, gap
from tests.support.halves import gaps_between_halves
from viewsphere.calibration import PoseTracker, predict_next, read_camera_file, read_field
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.pose.pnp import corner_poses
from viewsphere.calibration.pose.residuals import ALL_COLUMNS, LENS, NO_BIAS, TWIST, sighting_rows
from viewsphere.calibration.pose.tracker import moved_by
from viewsphere.drivers.mock.sensors import observe_rgb
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import angle_between, apply, is_rotation, orbit, turn
from viewsphere.io.images import read_grey, to_grey


@pytest.fixture(scope="module")
def tracker():
    return PoseTracker(drawing(), CAMERA)


@pytest.fixture(scope="module")
def picture():
    world = turntable_world(field=drawing())
    return lambda T: to_grey(observe_rgb(world, SENSOR, T))


@pytest.mark.parametrize("elevation", [15, 45, 89])
def test_pose_from_edges(tracker, picture, elevation):
    T = orbit(elevation, 20, 600)
    pose = tracker.locate(picture(T))
    assert gap(pose.T_camera_world, T) < 0.03
    assert pose.searched
    assert pose.residual_px < 0.1
    assert len(pose.marker_ids) > 15


def test_a_prediction_is_verified_and_a_wrong_one_is_not_believed(tracker, picture):
    T = orbit(45, 20, 600)
    near = tracker.locate(picture(T), T @ turn((0, 0, 1), 0.3))
    assert not near.searched
    assert gap(near.T_camera_world, T) < 0.03
    for degrees in (5, 15, 180):
        wrong = tracker.locate(picture(T), T @ turn((0, 0, 1), degrees))
        assert wrong.searched
        assert gap(wrong.T_camera_world, T) < 0.03


def test_predictions_stay_rigid_over_a_long_sequence():
    poses = [orbit(45, 0, 600), orbit(45, 5, 600)]
    for _ in range(500):
        poses.append(predict_next(*poses[-2:]))
    assert is_rotation(poses[-1][:3, :3], 1e-12)
    assert gap(poses[-1], orbit(45, 5 * 501, 600)) < 1e-6


def test_most_of_the_field_may_be_hidden(tracker, picture):
    T = orbit(45, 20, 600)
    grey = picture(T)
    grey[:, 230:] = 128
    assert gap(tracker.locate(grey).T_camera_world, T) < 0.15
    assert tracker.locate(np.full_like(grey, 128), T) is None


@given(st.integers(0, 10_000))
def test_pnp_survives_a_third_of_wrong_ids(seed):
    random, field = np.random.default_rng(seed), drawing()
    T = orbit(random.uniform(25, 88), random.uniform(0, 360), 600)
    chosen = random.choice(np.flatnonzero(field.T_world_marker[:, 2, 2] > 0.99), 12, replace=False)
    pixels = CAMERA.project(apply(T, field.corners[chosen])) + random.normal(0, 0.3, (12, 4, 2))
    ids = np.r_[np.roll(field.ids[chosen[:4]], 1), field.ids[chosen[4:]]]
    poses, agreeing = corner_poses(list(map(Detection, ids.tolist(), pixels)), field, CAMERA)
    assert {marker.id for marker in agreeing} == set(ids[4:])
    assert angle_between(poses[0], T) < 1


def test_the_two_readings_of_a_small_flat_field_are_told_apart(picture):
    field = drawing()
    flat = np.flatnonzero(field.T_world_marker[:, 2, 2] > 0.99)
    centres = field.T_world_marker[flat, :3, 3]
    pair = field.subset(
        np.isin(np.arange(len(field)), flat[np.argsort(np.linalg.norm(centres - centres[0], axis=1))[:2]])
    )
    for azimuth in range(0, 360, 90):
        T = orbit(55, azimuth, 600)
        assert angle_between(PoseTracker(pair, CAMERA).locate(picture(T)).T_camera_world, T) < 0.5


def test_derivatives_match_finite_differences(tracker, picture):
    T = orbit(40, 10, 600)
    seen = tracker.measure(picture(T), T)
    rows = sighting_rows(seen, tracker.planes, tracker.lens, T, NO_BIAS, ALL_COLUMNS)
    twist, lens = (
        np.array([1, -2, 3, 40, 50, -60]) * 1e-6,
        np.array([1, -2, 3, 4, 0.01, 0.02, 0.003, -0.001, 0.1]) * 1e-4,
    )
    moved = sighting_rows(
        seen, tracker.planes, tracker.lens + np.pad(lens, (0, 4)), moved_by(T, twist), NO_BIAS
    )
    assert np.allclose(moved[:, 0] - rows[:, 0], rows[:, TWIST] @ twist + rows[:, LENS] @ lens, atol=1e-7)


def test_narrow_blurred_cells_do_not_enlarge_the_markers():
    T, sensor = orbit(30, 10, 700), SENSOR.changed(blur_px=1.1)
    grey = observe_rgb(turntable_world(field=drawing()), sensor, T)
    pose = PoseTracker(drawing(), CAMERA).locate(grey)
    assert pose.residual_px < 0.14  # 0.19 with one bias for all edges
    assert gap(pose.T_camera_world, T) < 0.08


def test_halves_of_a_real_image_agree_three_times_as_well_as_arucos(shared):
    tless = shared / "data/tless"
    camera = read_camera_file(tless / "frame/recording/camera.yml").camera.model_copy(
        update={"cx": 371, "cy": 284}
    )
    grey, field = (
        read_grey(tless / "test_primesense/05/rgb/0173.png"),
        read_field(tless / "frame/recording/field.cfg"),
    )
    gaps = gaps_between_halves(grey, field, camera, splits=15)
    assert 3 * gaps["ours on ArUco's markers"] < gaps["ArUco, RANSAC"]
