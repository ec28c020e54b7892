"""The page of `evaluate poses`: the T-LESS paper's three plots, and the worst estimates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from viewsphere.cli.reports.charts import BAR_WIDTH, Chart, ChartAxis
from viewsphere.cli.reports.page import image_url, write_page
from viewsphere.dataset.overlays import GREEN, MAGENTA, close_up, draw_outlines
from viewsphere.dataset.reader import Dataset
from viewsphere.evaluation.poses.matching import Miss
from viewsphere.evaluation.poses.scores import PoseScores
from viewsphere.geometry.masks import enclosing, projected_window

_PICTURES = 9
_PAGE_WIDTH = 1000
_PLOTS = {"by_object": "Object", "by_scene": "Scene", "by_visibility": "Visible fraction, %"}


def write_pose_report(
    path: Path, dataset: Dataset, scores: Sequence[PoseScores], labels: Mapping[str, str]
) -> None:
    """`labels` names the figures of the first table."""
    plots = [_plot(scores, field, label) for field, label in _PLOTS.items()]
    worst = [[_draw_miss(dataset, each, miss) for miss in _worst(each.misses)] for each in scores]
    title = f"Pose estimates on {dataset.root.resolve().name}"
    write_page(path, "poses.html", title, scores=scores, labels=labels, plots=plots, worst=worst)


def _plot(scores: Sequence[PoseScores], field: str, label: str) -> Chart:
    """A bar with its interval for each method, in each group of the breakdown `field`."""
    names = [
        f"{key}–{key + 10}" if field == "by_visibility" else str(key) for key in getattr(scores[0], field)
    ]
    chart = Chart(ChartAxis.of_categories(label, names), ChartAxis.between("Recall, %", 0, 100), _PAGE_WIDTH)
    width = BAR_WIDTH / len(scores)
    for index, each in enumerate(scores):
        colour = chart.add_series(each.method)
        for place, row in enumerate(getattr(each, field).values()):
            left, recall = place - BAR_WIDTH / 2 + index * width, 100 * row["recall_adi"]
            chart.box(left, 0, left + width, recall, colour, f"{each.method}: {recall:.1f}%")
            chart.line([(left + width / 2, 100 * end) for end in row["intervals"]["recall_adi"]], "#1c2430")
    return chart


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
