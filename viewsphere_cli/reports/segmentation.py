"""The report on segmenters: the table and the plots of Ikkala et al., and each method's worst frames."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib import colormaps

from viewsphere.arrays import Array
from viewsphere.dataset.frames import Frame
from viewsphere.dataset.labels import CONVENTIONS, IGNORED
from viewsphere.errors import InputError
from viewsphere.evaluation.segmentation import judge_pixels
from viewsphere.evaluation.segmentation_study import Evaluation, FeatureScores, Study
from viewsphere.segmentation.relations import FEATURES
from viewsphere_cli.reports.page import figure_url, image_url, new_figure, write_page

_WORST_FRAMES = 3
_PANEL_WIDTH = 390
_GREEN, _RED = (20, 200, 60), (240, 30, 30)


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


def _plot_rates(evaluations: list[Evaluation], rate: str) -> str:
    groups = list(dict.fromkeys(name for evaluation in evaluations for name in evaluation.groups))
    figure = new_figure()
    axes = figure.subplots()
    for index, evaluation in enumerate(evaluations):
        mean, low, high = np.transpose([getattr(summary, rate) for summary in evaluation.groups.values()])
        places = np.array([groups.index(name) for name in evaluation.groups]) + 0.06 * (
            index - (len(evaluations) - 1) / 2
        )
        label = " " + evaluation.name.replace("$", r"\$")
        axes.errorbar(places, mean, np.abs([mean - low, high - mean]), marker="o", capsize=3, label=label)
    axes.set_xticks(range(len(groups)), [f"{name} objects" for name in groups], parse_math=False)
    axes.set(
        ylabel={"tp": "True positive rate", "fp": "False positive rate"}[rate], xlim=(-0.5, len(groups) - 0.5)
    )
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=8)
    return figure_url(figure)


def _plot_features(level: str, scores: FeatureScores) -> str:
    figure = new_figure()
    axes = figure.subplots()
    axes.bar(list(scores.f_scores), list(scores.f_scores.values()), log=any(scores.f_scores.values()))
    axes.set(title=f"{level.capitalize()} level", xlabel="Feature", ylabel="F-score")
    return figure_url(figure)


def _worst_frames(evaluation: Evaluation, frames: dict[str, Frame]) -> list[dict[str, Any]]:
    names = sorted(
        evaluation.scores, key=lambda name: evaluation.scores[name].tp - evaluation.scores[name].fp
    )
    return [
        {"name": name, "score": evaluation.scores[name], "url": image_url(_draw(evaluation, frames[name]))}
        for name in names[:_WORST_FRAMES]
    ]


def _draw(evaluation: Evaluation, frame: Frame) -> Array:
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


def _picture(frame: Frame, truth: Array) -> Array:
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
    ranks = np.searchsorted(np.unique(labels), labels)
    return np.where(
        labels[..., None] > 0, colormaps["tab20"](ranks * 7 % 20, bytes=True)[..., :3], np.uint8(45)
    )
