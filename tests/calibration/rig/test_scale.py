"""Weighing the field's scale, from votes whose right answer is known."""

import numpy as np
import pytest

from tests.calibration.scenes import drawing
from viewsphere import FitError
from viewsphere.calibration.rig.scale import MeasuredLength, ModelSize, longest_length, weigh_scale

STATED = float(drawing().sizes[0])


def model(obj_id, *percent):
    return ModelSize(
        obj_id=obj_id,
        marker_mm=STATED * np.resize(percent, 3) / 100,
        covariance=np.eye(3) * 0.0005**2,
        shared=0.0008,
        extent_mm=(60, 45, 35),
    )


def length_at(percent):
    drawn = longest_length(drawing())
    return drawn.model_copy(update={"millimetres": drawn.millimetres * percent / 100})


def weighed(*models, length=None, depth=98.3):
    """The scale and its bar in percent, and its source."""
    found = weigh_scale(drawing(), STATED, length, {"camera": depth / 100}, models)
    return 100 * found.marker_mm / STATED, 100 * found.scale.error, found.source


@pytest.mark.parametrize("percent", [96, 98, 99.5, 100.5, 102, 104])
@pytest.mark.parametrize("count", [1, 3])
def test_models_outvote_a_misprint(percent, count):
    scale, bar, source = weighed(*(model(i, percent) for i in range(count)), depth=0.983 * percent)
    assert source == "models"
    assert abs(scale - percent) < min(0.1, bar)


def test_an_exact_print_is_kept_exactly_against_noise_and_a_sensors_usual_error():
    assert weighed(model(1, 100.1), model(2, 100.15, 100, 100.2), length=length_at(100.05))[::2] == (
        100,
        "markers",
    )
    assert weighed(depth=97.5)[0] == 100


def test_an_unchecked_print_has_a_wide_bar_and_models_or_a_length_narrow_it():
    assert weighed()[1] > 1.5
    assert weighed(model(1, 100), model(2, 100))[1] < 0.15
    assert weighed(length=length_at(100))[1] < 0.15


def test_a_model_that_differs_from_its_part_has_no_say():
    assert weighed(model(1, 100, 100, 112))[0] == 100
    assert weighed(model(1, 101, 98.5, 102))[0] == 100
    assert weighed(model(1, 102), model(2, 102), model(3, 102, 102, 112))[0] == pytest.approx(102, abs=0.05)


def test_a_length_that_agrees_with_the_print_outvotes_parts_that_have_all_shrunk():
    assert weighed(model(1, 100.7), model(2, 100.7), model(3, 100.7), length=length_at(100))[0] == 100


def test_a_misread_length_is_outvoted_by_the_print_and_the_models():
    assert weighed(model(1, 100), model(2, 100), model(3, 100), length=length_at(103))[0] == 100


def test_a_length_alone_is_taken_as_measured():
    assert weighed(length=length_at(98.7))[::2] == (pytest.approx(98.7), "length")


def test_a_length_in_centimetres_or_between_unknown_markers_is_refused():
    with pytest.raises(FitError, match="in millimetres"):
        weighed(length=length_at(10))
    with pytest.raises(FitError, match="two markers of the field"):
        weighed(length=MeasuredLength(first=4000, second=4001, millimetres=100))
