"""The score against cases worked out on paper. A string is a row of pixels: "." is 0, "x" is ignored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from viewsphere.segmentation.scores import bootstrap, f_scores, score_frame


def row(text):
    return np.array([[{".": 0, "x": -1}.get(c, int(c) if c.isdigit() else None) for c in text]])


@pytest.mark.parametrize(
    ("truth", "segments", "tp", "fp"),
    [
        pytest.param("111122..", "777733..", 1, 0, id="perfect"),
        pytest.param("11111111", "11111222", 5 / 8, 0, id="split: the larger piece counts"),
        pytest.param("11111122", "33333333", 6 / 8, 2 / 8, id="merged: the larger object takes it"),
        pytest.param("11112222", "33333333", 0, 0, id="merged evenly: half is not over half"),
        pytest.param("111122..", "1111....", 4 / 6, 0, id="missed"),
        pytest.param("11......", "11111111", 0, 0, id="merged with the table"),
        pytest.param("1111....", "11111...", 1, 1 / 5, id="spills onto the table"),
        pytest.param("1111....", "1111.222", 1, 0, id="a segment on the table is assigned to nothing"),
        pytest.param("111.....", "12222222", 0, 0, id="no second choice"),
        pytest.param("11111...", "...22...", 2 / 5, 0, id="0 is no segment"),
        pytest.param("11xxxx..", "111111..", 1, 0, id="ignored pixels"),
        pytest.param("1111112233..", "444455555...", 4 / 10, 0, id="a segment over three objects"),
    ],
)
def test_cases_on_paper(truth, segments, tp, fp):
    score = score_frame(row(truth), row(segments))
    assert (score.tp, score.fp) == pytest.approx((tp, fp))


@given(arrays(int, (2, 5, 6), elements=st.integers(0, 4)))
def test_the_score_follows_the_papers_words(images):
    truth, segments = images
    correct = assigned = 0
    for value in set(truth.flat) - {0}:
        on_object = [
            (((truth == value) & (segments == s)).sum(), -(segments == s).sum()) for s in range(1, 5)
        ]
        overlap, size = np.abs(max(on_object))
        if overlap > size / 2:
            correct, assigned = correct + overlap, assigned + size
    score = score_frame(truth, segments)
    assert (score.correct, score.assigned, score.annotated) == (correct, assigned, (truth > 0).sum())


def test_the_interval_is_that_of_a_mean():
    values = np.random.default_rng(0).normal(0.7, 0.1, 400)
    mean, low, high = bootstrap(values)
    assert mean == pytest.approx(values.mean())
    assert (mean - low, high - mean) == pytest.approx([1.96 * values.std() / 20] * 2, rel=0.06)
    assert bootstrap([0.5]) == (0.5, 0.5, 0.5)


def test_the_f_score_on_paper():
    # Class means 2 and 7 about an overall mean of 5; variances 2 and 1.
    features = np.array([[1, 4], [3, 4], [6, 4], [7, 4], [8, 4]], float)
    assert f_scores(features, np.arange(5) < 2) == pytest.approx([(9 + 4) / (2 + 1), 0])
