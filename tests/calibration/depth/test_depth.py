import numpy as np
import pytest

from tests.calibration.scenes import CAMERA, SENSOR, drawing, rings
from viewsphere import FitError
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.fit import fit_depth
from viewsphere.calibration.depth.resampler import DepthResampler
from viewsphere.calibration.depth.samples import DepthSamples, sample_markers
from viewsphere.drivers.mock.sensors import observe_depth
from viewsphere.drivers.mock.world import turntable_world


def samples(measure, near=500, far=900, views=12):
    """Markers that face the camera at known depths; `measure(depth, view)` is the sensor."""
    random = np.random.default_rng(0)
    for view in range(views):
        z = random.uniform(near, far, 30)
        centres, normals = (
            np.column_stack([random.uniform(-150, 150, (30, 2)), z]),
            np.tile([0, 0, -1.0], (30, 1)),
        )
        yield DepthSamples(np.arange(30), centres, normals, measure(z, view) + random.normal(0, 0.1, 30))


def test_the_papers_line_is_recovered_among_outliers():
    fit = fit_depth(list(samples(lambda z, _: (z + 26.88) / 1.0266 - 40 * (np.arange(30) < 4))))
    assert fit.correction.model == "line"
    assert fit.correction.slope == pytest.approx(1.0266, abs=3e-4)
    assert fit.correction.offset == pytest.approx(-26.88, abs=0.2)
    assert not fit.notices


def test_a_cubic_is_chosen_only_where_depth_curves():
    fit = fit_depth(list(samples(lambda z, _: z + 2 * ((z - 700) / 200) ** 3)))
    assert fit.correction.model == "cubic"
    assert fit.after_mm < 0.1 < 0.4 < fit.before_mm


def test_a_narrow_range_gives_an_offset_and_says_so():
    fit = fit_depth(list(samples(lambda z, _: z + 4, 700, 740)))
    assert (fit.correction.model, fit.correction.slope) == ("offset", 1)
    assert fit.correction.offset == pytest.approx(-4, abs=0.05)
    assert "too narrow" in fit.notices[0]


def test_a_wall_of_markers_does_not_trade_the_slope_against_a_tilt():
    random, normal = np.random.default_rng(0), np.array([0.33, 0, -0.944])

    def view():
        x, y, misplaced = (
            random.uniform(-300, 300, 30),
            random.uniform(-200, 200, 30),
            random.normal(0, 8, 30),
        )
        centres = np.column_stack([x, y, 1050 + 0.35 * x + misplaced])
        measured = centres[:, 2] + 0.25 * misplaced + random.normal(0, 0.3, 30)
        return DepthSamples(np.arange(30), centres, np.tile(normal, (30, 1)), measured)

    assert fit_depth([view() for _ in range(12)]).correction.slope == pytest.approx(1, abs=0.05)


def test_drift_is_reported():
    fit = fit_depth(list(samples(lambda z, view: z + 3 * view / 11)))
    assert fit.drift_mm == pytest.approx(3, abs=0.1)
    assert "warm up" in fit.notices[0]


def test_depth_in_another_unit_is_refused():
    with pytest.raises(FitError, match="--depth-scale"):
        fit_depth(list(samples(lambda z, _: 10 * z)))


def test_depth_of_other_views_is_refused():
    with pytest.raises(FitError, match="taken with its colour image"):
        fit_depth(list(samples(lambda z, view: z + 30 * np.sin(z + view))))


def test_misregistered_depth_is_registered_again():
    world, field, poses = turntable_world(field=drawing()), drawing(), rings(step=90)
    plate = np.flatnonzero(field.T_world_marker[:, 2, 2] > 0.99)
    raw = [observe_depth(world, SENSOR.changed(depth_shift_px=(2, -2)), T, i) for i, T in enumerate(poses)]
    fit = fit_depth(
        [sample_markers(depth, CAMERA, field, T, plate) for depth, T in zip(raw, poses, strict=True)]
    )
    corrected = DepthResampler(CAMERA, fit.correction)(
        np.rint(raw[-1]).astype(np.uint16), 1.0, (0, 0, *CAMERA.size)
    )
    true = observe_depth(world, SENSOR.calibrated().noiseless(), poses[-1])
    centre = np.s_[210:330, 220:420]
    assert abs(np.median((raw[-1] - true)[centre])) > 3
    assert abs(np.median((corrected - true)[centre])) < 0.15


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_depth_is_never_interpolated_across_an_edge_or_a_hole(dtype):
    random = np.random.default_rng(1)
    raw = np.kron(random.choice([0, 600, 620, 900], (27, 32)), np.ones((20, 20))).astype(dtype)
    resample = DepthResampler(CAMERA, DepthCorrection(slope=1.5, offset=10))
    whole = resample(raw, 0.5, (0, 0, *CAMERA.size))
    assert set(np.unique(whole.round(2))) == {0, 460, 475, 685}
    assert np.array_equal(resample(raw, 0.5, (30, 50, 100, 70)), whole[50:120, 30:130])


def test_a_line_from_distant_markers_does_not_spoil_depth_close_by():
    """A stereo sensor errs by the square of the distance: here 27 mm at 1,050 mm, and 6 mm at 500."""

    def measure(depth, view=0):
        return depth + 27 * (depth / 1050) ** 2

    correction = fit_depth(samples(measure, near=920, far=1140)).correction
    for true, bound in ((1000.0, 0.3), (500.0, 4.0)):
        raw = np.full(CAMERA.size[::-1], measure(true), np.float32)
        corrected = DepthResampler(CAMERA, correction)(raw, 1.0, (0, 0, *CAMERA.size))
        assert corrected[270, 320] == pytest.approx(true, abs=bound)
    assert abs(correction.slope * measure(500.0) + correction.offset - 500) > 6


@pytest.mark.parametrize("seed", range(6))
def test_a_window_depends_only_on_what_it_says_it_reads(seed):
    random = np.random.default_rng(seed)
    raw = random.integers(0, 1500, CAMERA.size[::-1]).astype(np.uint16)
    camera = CAMERA.model_copy(update={"distortion": (*random.uniform(-1.5, 0.5, 2), 0.01, 0, 0)})
    moved = {"translation": (*random.uniform(-6, 6, 2), 0), "rotation": random.uniform(-1, 1, 3)}
    resample = DepthResampler(camera, DepthCorrection(**moved))
    window = (*random.integers(0, 240, 2).tolist(), 400, 300)
    left, top, width, height = resample.reads(window)
    part = np.zeros_like(raw)
    part[top : top + height, left : left + width] = raw[top : top + height, left : left + width]
    assert width * height < 0.8 * raw.size
    assert np.array_equal(resample(part, 1.0, window), resample(raw, 1.0, window))
