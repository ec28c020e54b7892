"""The page of `check`: faults, the depth tables, and the instances that agree least, drawn."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from viewsphere.cli.reports.page import image_url, write_page
from viewsphere.dataset.checking.result import CheckResult
from viewsphere.dataset.overlays import DIFFERENCE_RANGE_MM, GREEN, close_up, draw_difference, draw_outlines
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.masks import projected_window

_PICTURES, _ROWS = 12, 200


def write_check_report(path: Path, dataset: Dataset, result: CheckResult) -> None:
    pictures = []
    for row in result.depth_by_instance[:_PICTURES]:
        with suppress(InputError):  # an unreadable file is among the faults already
            pictures.append(row | _draw_instance(dataset, row))
    wrong_poses = []
    for row in result.wrong_poses[:_PICTURES]:
        with suppress(InputError):
            wrong_poses.append(row | _draw_wrong_pose(dataset, row))
    overviews = []
    for sequence in [s for s in dataset.sequences if result.sequences.get(s.name)][:_PICTURES]:
        with suppress(InputError):
            view = sequence[sequence.numbers[len(sequence) // 2]]
            rgb, K = close_up(view.rgb(), view.K, (0, 0, *view.size), 720)
            shown = [i for i in view.instances if dataset.model_file(i.obj_id)]
            drawn = draw_outlines(rgb, K, [(dataset.model(i.obj_id), i.T_camera_model, GREEN) for i in shown])
            overviews.append({"caption": f"{sequence.name}, view {view.number}", "url": image_url(drawn)})
    values = {
        "pictures": pictures,
        "wrong_poses": wrong_poses,
        "overviews": overviews,
        "range_mm": DIFFERENCE_RANGE_MM,
        "most_rows": _ROWS,
    }
    write_page(path, "check.html", f"Check of {dataset.root.resolve().name}", result=result, **values)


def _view_of(dataset: Dataset, sequence: str, number: int) -> PosedView:
    return next(each for each in dataset.sequences if each.name == sequence)[number]


def _draw_wrong_pose(dataset: Dataset, row: dict[str, Any]) -> dict[str, Any]:
    view = _view_of(dataset, row["sequence"], row["views"][0])
    mesh, T_camera_model = dataset.model(row["obj_id"]), view.instances[row["instance"]].T_camera_model
    left, top, right, bottom = window = projected_window(mesh, T_camera_model, view.K, (0, 0, *view.size))
    shown = window if right > left and bottom > top else (0, 0, *view.size)
    outlined = draw_outlines(*close_up(view.rgb(), view.K, shown), [(mesh, T_camera_model, GREEN)])
    return {"view": view.number, "url": image_url(outlined)}


def _draw_instance(dataset: Dataset, row: dict[str, Any]) -> dict[str, str]:
    view = _view_of(dataset, row["sequence"], row["worst_view"])
    assert view.depth
    kind, rgb = row["model"], view.rgb()
    models = {
        i.obj_id: dataset.model(i.obj_id, kind) for i in view.instances if dataset.model_file(i.obj_id, kind)
    }
    mesh, T_camera_model = models[row["obj_id"]], view.instances[row["instance"]].T_camera_model
    window = projected_window(mesh, T_camera_model, view.K, (0, 0, *view.size))
    outlined = draw_outlines(*close_up(rgb, view.K, window), [(mesh, T_camera_model, GREEN)])
    difference, _ = close_up(draw_difference(view, rgb, view.depth(), models), view.K, window)
    return {"outline_url": image_url(outlined), "difference_url": image_url(difference)}
