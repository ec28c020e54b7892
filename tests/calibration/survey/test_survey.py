from dataclasses import replace

import numpy as np
import pytest

from tests.calibration.scenes import CAMERA, SENSOR, drawing, gap, rings, shots_of
from viewsphere import FitError
from viewsphere.calibration import MeasuredLength, RigCalibration
from viewsphere.calibration.markers.field import scaled
from viewsphere.calibration.rig.scale import longest_length, marker_size
from viewsphere.calibration.rig.solve import locator_for, solve_rig
from viewsphere.calibration.rig.validation import misfit_of
from viewsphere.drivers.mock.sensors import KINECT
from viewsphere.drivers.mock.stage import FieldFaults
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import apply, fit_rigid, from_vector, invert, orbit, rigid, turn


def solved(shots, field=None, camera=CAMERA, **options):
    return solve_rig(shots, {"camera": camera}, drawing().family, field or drawing(), **options)


def errors_and_bars(calibration, shots, poses):
    locator = locator_for(calibration, "camera")
    found = [locator.locate(shot.grey, lambda shot=shot: shot.depth) for shot in shots]
    return np.array(
        [(gap(pose.T_camera_world, T), bar) for (pose, bar, _), T in zip(found, poses, strict=True)]
    ).T


def shape_error(field, truth):
    """RMS distance of the corners in mm, after one rigid motion."""
    ours, true = (
        field.corners.reshape(-1, 3),
        truth.corners[[truth.index_of[i] for i in field.ids]].reshape(-1, 3),
    )
    return np.sqrt(((apply(fit_rigid(ours, true), ours) - true) ** 2).sum(1).mean())


@pytest.fixture(scope="module")
def exact():
    shots = shots_of(turntable_world(field=drawing()), rings())
    return shots, solved(shots)


def test_an_exact_field_and_lens_are_left_as_they_are(exact):
    shots, calibration = exact
    errors, bars = errors_and_bars(calibration, shots, rings())
    assert calibration.sensors["camera"].camera == CAMERA
    assert not calibration.notices
    assert errors.max() < 0.04
    assert (errors < bars).all()


def test_a_crooked_bowed_field_is_measured():
    world = turntable_world(field=drawing(), faults=FieldFaults(shift_mm=0.6, turn_degrees=0.6, bow_mm=0.8))
    calibration = solved(shots_of(world, rings()))
    assert shape_error(drawing(), world.field) > 0.6
    assert shape_error(calibration.field, world.field) < 0.06
    assert calibration.sensors["camera"].camera == CAMERA
    assert not any(marker.fault for marker in calibration.markers)


def test_peeling_duplicated_and_misplaced_markers_are_named():
    world = turntable_world(field=drawing(), faults=FieldFaults(peeling=1, duplicates=1, seed=3))
    faulty = {*world.stage.peeling_ids, *world.stage.duplicated_ids}
    index = next(
        i
        for i in range(len(drawing()))
        if drawing().ids[i] in world.field.ids and drawing().ids[i] not in faulty
    )
    misdrawn = drawing().T_world_marker.copy()
    misdrawn[index] = misdrawn[index] @ rigid(translation=(12, 0, 0))
    shots = shots_of(world, rings())
    calibration = solved(shots, replace(drawing(), T_world_marker=misdrawn))
    assert {marker.id: marker.fault for marker in calibration.markers if marker.fault} == {
        world.stage.peeling_ids[0]: "peeling",
        world.stage.duplicated_ids[0]: "duplicated",
        drawing().ids[index]: "far from the drawing",
    }
    assert errors_and_bars(calibration, shots, rings())[0].max() < 0.1


def test_a_wrong_lens_is_refined(exact):
    wrong = CAMERA.model_copy(update={"fx": 707.0, "fy": 706.0, "cx": 329.0, "distortion": (0.0,) * 5})
    calibration = solved(exact[0], camera=wrong)
    errors, bars = errors_and_bars(calibration, exact[0], rings())
    assert np.abs(calibration.sensors["camera"].camera.K - CAMERA.K).max() < 1.5
    assert "the lens was refined" in calibration.notices[0]
    assert (errors < bars).all()


def test_a_misprint_lies_inside_the_bar_and_a_measured_length_mends_field_and_depth():
    sensor = SENSOR.changed(depth_slope=1, depth_offset_mm=0)
    world = turntable_world(field=drawing(), faults=FieldFaults(scale=0.98))
    shots = shots_of(world, rings(), sensor)
    unmended = solved(shots)
    assert abs(marker_size(unmended.field) / marker_size(world.field) - 1) < unmended.scale.error
    assert "Measure between two markers" in unmended.all_notices()[0]
    centres = world.field.T_world_marker[[0, 12], :3, 3]
    first, second = world.field.ids[[0, 12]].tolist()
    length = MeasuredLength(first=first, second=second, millimetres=np.linalg.norm(centres[0] - centres[1]))
    mended = solved(shots, length=length)
    assert shape_error(mended.field, world.field) < 0.05
    assert mended.sensors["camera"].depth.before_mm < 0.3
    assert errors_and_bars(mended, shots, rings())[0].max() < 0.1
    assert not mended.all_notices()
    assert mended.scale_statement().startswith("The field is 98.00% of its stated size")


def test_few_views_take_the_field_as_drawn(exact):
    calibration = solved(exact[0][:1])
    assert not calibration.surveyed
    assert calibration.sensors["camera"].depth.correction.model == "offset"
    assert any("only an offset" in notice for notice in calibration.all_notices())
    assert errors_and_bars(calibration, exact[0][:1], rings()[:1])[0] < 0.04


@pytest.mark.parametrize("size", [32, None])
def test_loose_markers_need_no_drawing(size):
    flat = drawing().subset(drawing().T_world_marker[:, 2, 2] > 0.99)
    world = turntable_world(field=flat.subset(np.arange(len(flat)) % 4 == 0))
    shots = shots_of(world, rings(step=90), SENSOR.changed(depth_slope=1, depth_offset_mm=0))
    calibration = solve_rig(shots, {"camera": CAMERA}, flat.family, None, size)
    assert len(calibration.field) == len(world.field)
    assert shape_error(calibration.field, world.field) < (0.15 if size else 0.4)
    assert np.allclose(calibration.field.T_world_marker[:, :3, 3].mean(0), 0, atol=1e-6)
    assert (calibration.field.T_world_marker[:, 2, 2] > 0.999).all()
    if size is None:
        assert calibration.sensors["camera"].depth.correction.slope == 1
        assert "The scale comes from depth" in calibration.scale_statement()
        with pytest.raises(FitError, match="--marker-size"):
            solve_rig([replace(shot, depth=None) for shot in shots], {"camera": CAMERA}, flat.family, None)


def test_the_error_draws_are_in_millimetres_whatever_size_the_survey_began_with():
    flat = drawing().subset(drawing().T_world_marker[:, 2, 2] > 0.99)
    world = turntable_world(field=flat.subset(np.arange(len(flat)) % 4 == 0))
    shots = shots_of(world, rings(step=120), SENSOR.changed(kind="still"))
    sized, measured = (
        solve_rig(shots, {"camera": CAMERA}, flat.family, None, size, length)
        for size, length in ((32, None), (None, longest_length(world.field)))
    )
    slides = [calibration.marker_samples[..., 3:].std() for calibration in (sized, measured)]
    assert slides[1] == pytest.approx(slides[0], rel=0.15)


def test_mountings_and_the_axis_are_found_and_a_moved_sensor_is_noticed():
    world, T_second_first = turntable_world(field=drawing()), from_vector([0.02, -0.1, 0.01, 60, 5, -10])
    axis = np.array([0.01, 0, 1]) / np.hypot(0.01, 1)
    poses = [orbit(e, 0, 600) @ turn(axis, angle, (3, -2, 0)) for e in (60, 35) for angle in (0, 100, 220)]
    first = shots_of(world, poses)

    def with_second(T):
        return first + shots_of(world, [T @ pose for pose in poses], KINECT.changed(camera=CAMERA), "second")

    cameras = {"camera": CAMERA, "second": CAMERA}
    calibration = solve_rig(with_second(T_second_first), cameras, drawing().family, drawing())
    a, b = (np.array(own.mounting.T_sensor_reference) for own in calibration.sensors.values())
    assert gap(b @ invert(a) @ poses[0], T_second_first @ poses[0]) < 0.03
    assert np.allclose(calibration.axis.direction, axis, atol=2e-4)
    assert np.allclose(calibration.axis.point[:2], (3, -2), atol=0.05)
    bumped = with_second(turn((0, 1, 0), 0.5) @ T_second_first)
    assert "second has moved against camera" in misfit_of(calibration, bumped, cameras, drawing())


def test_a_stored_calibration_notices_what_changed(exact, tmp_path):
    shots, calibration = exact
    calibration.write(tmp_path / "rig.json")
    stored, world, poses = (
        RigCalibration.read(tmp_path / "rig.json"),
        turntable_world(field=drawing()),
        rings(step=120),
    )

    def cause(world=world, sensor=SENSOR, field=None, camera=CAMERA):
        return misfit_of(stored, shots_of(world, poses, sensor), {"camera": camera}, field or drawing())

    assert cause() is None
    assert "another field" in misfit_of(stored, shots, {"camera": CAMERA}, scaled(drawing(), 1.01))
    assert "camera file" in cause(camera=CAMERA.model_copy(update={"fx": 710.0}))
    assert "depth is now" in cause(sensor=SENSOR.changed(depth_offset_mm=-3))
    moved = drawing().T_world_marker.copy()
    moved[5] = moved[5] @ rigid(translation=(1.5, 0, 0))
    assert f"marker {drawing().ids[5]} has moved" in cause(
        turntable_world(field=replace(drawing(), T_world_marker=moved))
    )
