"""The page of `evaluate poses`: the T-LESS paper's three plots, and the worst estimates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.annotation.masks import enclosing, projected_window
from viewsphere.dataset.overlays import GREEN, MAGENTA, close_up, draw_outlines
from viewsphere.dataset.reader import Dataset
from viewsphere.evaluation.poses.matching import Miss
from viewsphere.evaluation.poses.scores import PoseScores
from viewsphere_cli.reports.page import figure_url, image_url, new_figure, write_page

_PICTURES = 9
_PLOTS = {"by_object": "Object", "by_scene": "Scene", "by_visibility": "Visible fraction, %"}


def write_pose_report(
    path: Path, dataset: Dataset, scores: Sequence[PoseScores], labels: Mapping[str, str]
) -> None:
    """`labels` names the figures of the first table."""
    plots = [_plot(scores, field, label) for field, label in _PLOTS.items()]
    worst = [[_draw_miss(dataset, each, miss) for miss in _worst(each.misses)] for each in scores]
    title = f"Pose estimates on {dataset.root.resolve().name}"
    write_page(path, "poses.html", title, scores=scores, labels=labels, plots=plots, worst=worst)


def _plot(scores: Sequence[PoseScores], field: str, label: str) -> str:
    figure = new_figure(10.5, 2.9)
    axes = figure.subplots()
    keys = list(getattr(scores[0], field))
    width = 0.8 / len(scores)
    bars: list[Any] = []
    for index, each in enumerate(scores):
        rows = getattr(each, field).values()
        recalls = 100 * np.array([row["recall_adi"] for row in rows])
        spread = np.abs(100 * np.array([row["intervals"]["recall_adi"] for row in rows]).T - recalls)
        places = np.arange(len(keys)) + (index + 0.5) * width - 0.4
        bars.append(axes.bar(places, recalls, width, yerr=spread, error_kw={"linewidth": 0.8}))
    names = [f"{key}–{key + 10}" if field == "by_visibility" else str(key) for key in keys]
    axes.set_xticks(range(len(keys)), names)
    axes.set(xlabel=label, ylabel="Recall, %", ylim=(0, 102))
    legend = figure.legend(bars, [each.method for each in scores], loc="outside upper center", ncols=4)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure_url(figure)


def _worst(misses: list[Miss]) -> list[Miss]:
    """The most confident of the wrong estimates, and among equals the farthest."""
    return sorted(misses, key=lambda miss: (-miss.estimate.score, -miss.distance))[:_PICTURES]


def _draw_miss(dataset: Dataset, scores: PoseScores, miss: Miss) -> dict[str, object]:
    estimate = miss.estimate
    view = dataset.select(scores.split, scores.sensor, estimate.scene_id)[0][estimate.im_id]
    mesh = dataset.model(estimate.obj_id)
    poses = {GREEN: view.instances[miss.nearest_instance].T_camera_model, MAGENTA: estimate.T_camera_model}
    window = enclosing(projected_window(mesh, T, view.K, (0, 0, *view.size)) for T in poses.values())
    picture = draw_outlines(*close_up(view.rgb(), view.K, window), [(mesh, T, c) for c, T in poses.items()])
    return {"miss": miss, "url": image_url(picture)}
