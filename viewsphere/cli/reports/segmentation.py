"""The report on segmenters: the table and the plots of Ikkala et al., and each method's worst frames."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.cli.reports.charts import BAR_WIDTH, PALETTE, Chart, ChartAxis
from viewsphere.cli.reports.page import image_url, write_page
from viewsphere.errors import InputError
from viewsphere.segmentation.data.frames import TabletopFrame
from viewsphere.segmentation.data.labels import CONVENTIONS, IGNORED
from viewsphere.segmentation.relations import FEATURES
from viewsphere.segmentation.scores import judge_pixels
from viewsphere.segmentation.study import Evaluation, FeatureScores, Study

_WORST_FRAMES = 3
_PANEL_WIDTH = 390
_GREEN, _RED = (20, 200, 60), (240, 30, 30)
_RATE_NAMES = {"tp": "True positive rate", "fp": "False positive rate"}
_METHOD_SPACING = 0.06
"""In groups: methods stand side by side, so that their intervals do not cover each other."""
_HUE_STEP = 67
"""Of OpenCV's 180 hues: near the golden angle, and coprime, so that all are used before one repeats."""


def write_segmentation_report(path: Path, study: Study) -> None:
    frames = {frame.name: frame for frame in study.truth.frames}
    write_page(
        path,
        "segmentation.html",
        "Table-top segmentation",
        study=study,
        convention=CONVENTIONS[study.truth.convention],
        rate_plots=[_plot_rates(study.evaluations, rate) for rate in ("tp", "fp")],
        feature_plots=[
            _plot_features(level, scores) for level, scores in study.features.items() if scores.pairs
        ],
        meanings=FEATURES,
        worst={evaluation.name: _worst_frames(evaluation, frames) for evaluation in study.evaluations},
    )


def _plot_rates(evaluations: list[Evaluation], rate: str) -> Chart:
    """Each method's "tp" or "fp" with its interval, by the number of objects."""
    groups = list(dict.fromkeys(name for evaluation in evaluations for name in evaluation.groups))
    rates = [{name: getattr(summary, rate) for name, summary in e.groups.items()} for e in evaluations]
    chart = Chart(
        ChartAxis.of_categories("", [f"{name} objects" for name in groups]),
        ChartAxis.around(_RATE_NAMES[rate], [each for own in rates for each in own.values()]),
    )
    for index, (evaluation, own) in enumerate(zip(evaluations, rates, strict=True)):
        colour, shift = chart.add_series(evaluation.name), _METHOD_SPACING * (index - (len(rates) - 1) / 2)
        places = {groups.index(name) + shift: each for name, each in own.items()}
        chart.line([(x, each.mean) for x, each in places.items()], colour)
        for x, each in places.items():
            chart.line([(x, each.low), (x, each.high)], colour)
            chart.dot(x, each.mean, colour, f"{evaluation.name}: {each}", radius=3)
    return chart


def _plot_features(level: str, scores: FeatureScores) -> Chart:
    """On a logarithmic scale, where a score of 0 has no bar."""
    positive = [score for score in scores.f_scores.values() if score > 0]
    chart = Chart(
        ChartAxis.of_categories(f"Feature of the {level} level", list(scores.f_scores)),
        ChartAxis.of_decades("F-score", positive or [1]),
    )
    for place, score in enumerate(scores.f_scores.values()):
        if score > 0:
            left, right = place - BAR_WIDTH / 2, place + BAR_WIDTH / 2
            chart.box(left, chart.y.start, right, np.log10(score), PALETTE[0], f"{score:.3g}")
    return chart


def _worst_frames(evaluation: Evaluation, frames: dict[str, TabletopFrame]) -> list[dict[str, Any]]:
    names = sorted(
        evaluation.scores, key=lambda name: evaluation.scores[name].tp - evaluation.scores[name].fp
    )
    return [
        {"name": name, "score": evaluation.scores[name], "url": image_url(_draw(evaluation, frames[name]))}
        for name in names[:_WORST_FRAMES]
    ]


def _draw(evaluation: Evaluation, frame: TabletopFrame) -> Array:
    """Side by side, round the objects: the frame, its true and false positives, and the segments."""
    truth = frame.truth()
    segments = evaluation.segments(frame.name, truth)
    picture, (right, wrong) = _picture(frame, truth), judge_pixels(truth, segments)
    judged = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    judged[right] = 0.5 * judged[right] + 0.5 * np.array(_GREEN)
    judged[wrong] = _RED
    left, top, width, height = cv2.boundingRect((truth > 0).astype(np.uint8))
    margin, wider = 20, max(0, (4 * height // 3 - width) // 2)
    window = np.s_[
        max(top - margin, 0) : top + height + margin,
        max(left - margin - wider, 0) : left + width + margin + wider,
    ]
    panels = np.hstack([panel[window] for panel in (picture, judged, _coloured(segments))])
    size = 3 * _PANEL_WIDTH, max(1, 3 * _PANEL_WIDTH * panels.shape[0] // panels.shape[1])
    return cv2.resize(panels, size, interpolation=cv2.INTER_AREA)


def _picture(frame: TabletopFrame, truth: Array) -> Array:
    """The colour image, else the depth in relief, else the true labels."""
    with suppress(InputError):
        if frame.colour and (rgb := frame.colour()).shape[:2] == truth.shape:
            return rgb
        cloud = frame.cloud()
        if cloud.rgb is not None:
            return cloud.rgb
        slope = cv2.Sobel(cv2.medianBlur(np.ascontiguousarray(cloud.depth), 5), -1, 0, 1, ksize=5) / 128
        grey = np.where(cloud.depth > 0, 150 + 60 * np.arctan(slope), 0).astype(np.uint8)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    return _coloured(np.where(truth == IGNORED, 0, truth))


def _coloured(labels: Array) -> Array:
    """A hue for each label, far from that of the next, on dark grey."""
    hues = np.searchsorted(np.unique(labels), labels) * _HUE_STEP % 180
    on_object = labels > 0
    hsv = np.dstack([hues, 150 * on_object, np.where(on_object, 230, 45)])
    return cv2.cvtColor(hsv.astype(np.uint8), cv2.COLOR_HSV2RGB)
