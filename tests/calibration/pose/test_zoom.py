import numpy as np
import pytest

from viewsphere.calibration.pose.zoom import MeasuredZoom, zooms_of

NOISE, BIAS = 3e-4, 3e-4


def measured(true, seed, scatter=NOISE):
    noisy = true + np.random.default_rng(seed).normal(0, scatter, len(true))
    return [MeasuredZoom(change, NOISE, BIAS) for change in noisy]


@pytest.mark.parametrize("seed", range(8))
def test_a_stretch_of_any_length_gets_its_zoom_and_the_rest_none(seed):
    random, true = np.random.default_rng(seed), np.zeros(200)
    first = random.integers(0, 190)
    true[first : first + random.choice([1, 5, 80])] = random.choice([-1, 1]) * random.uniform(0.004, 0.01)
    found = np.array(zooms_of(measured(true, seed)))
    assert not found[true == 0].any()
    assert (np.abs(found[:, 0] - true) <= 3 * found[:, 1]).all()
    assert found[:, 1].max() < 2 * NOISE


@pytest.mark.parametrize("scatter", [NOISE, 3 * NOISE])
def test_noise_is_no_zoom_even_where_frames_scatter_more_than_they_promise(scatter):
    assert not np.array(zooms_of(measured(np.zeros(1200), 1, scatter))).any()


def test_a_frame_that_could_belong_to_either_stretch_has_a_bar_that_holds_both():
    frames = measured(np.repeat([0, 0.006], 20), 2)
    frames[20] = MeasuredZoom(0.003, 0.01, BIAS)
    assert zooms_of(frames)[20].sigma >= 0.0029
