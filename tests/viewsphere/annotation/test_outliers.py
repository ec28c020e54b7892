"""Which single views may be set aside as misled, and which are evidence of a move."""

import numpy as np
import pytest

from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.annotation.tracking.outliers import without_outliers
from viewsphere.annotation.tracking.sensor_noise import SensorNoise

GONE, GLIMPSED = (Observation(Presence.ABSENT, True, contour_support=support) for support in (0, 0.15))


def present(mm):
    return Observation(
        Presence.PRESENT, True, mm * np.eye(6)[3], 100 * np.eye(6), 0.8, contour_is_in_place=not mm
    )


def track(*views):
    """Each view is an observation, or the offset in millimetres at which it shows the part."""
    return {
        number: each if isinstance(each, Observation) else present(each) for number, each in enumerate(views)
    }


STILL = track(0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("instances", "set_aside"),
    [
        pytest.param([track(0, 0, 4, 0, 0), STILL], [2], id="a reflection"),
        pytest.param([track(0, 4, -4, 0, 0), STILL], [1, 2], id="two that disagree"),
        pytest.param([track(0, 0, 0, 0, 4), STILL], [], id="a bump before the last view"),
        pytest.param([track(0, 0, 4, 0, 4), STILL], [], id="a bump that one view looks along"),
        pytest.param([track(0, 0, 4, 0, 0), track(0, 0, 4, 0, 0)], [], id="a wrong camera pose"),
        pytest.param([track(0, 0, 4, 0, 0)], [], id="nothing vouches for the camera"),
        pytest.param([track(0, 0, GONE, 0, 0), STILL], [2], id="behind glass"),
        pytest.param([track(0, GLIMPSED, GLIMPSED, 0, 0), STILL], [1, 2], id="behind wide glass"),
        pytest.param([track(0, GONE, GONE, 0, 0), STILL], [], id="taken away and put back"),
        pytest.param([track(0, 0, 0, 0, GONE), STILL], [], id="taken away before the last view"),
        pytest.param([track(0, 0, GONE, 0, 0)] * 2, [], id="a frame of another scene"),
    ],
)
def test_only_a_view_that_nothing_bears_out_is_set_aside(instances, set_aside):
    kept = without_outliers(instances, SensorNoise())[0]
    assert [number for number, seen in kept.items() if seen.presence is Presence.HIDDEN] == set_aside
