import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app, note_all, print_json
from viewsphere.cli.commands.annotate import print_symmetries
from viewsphere.dataset.formats import LayoutName, Split

if TYPE_CHECKING:
    from viewsphere.acquisition.export.build import BuiltRecording
    from viewsphere.acquisition.export.crops import Crop


def _crop(text: str | None) -> "Crop":
    if text is None:
        return None
    if text.lower() == "full":
        return "full"
    if match := re.fullmatch(r"([1-9]\d{0,5})\s*[xX×]\s*([1-9]\d{0,5})", text.strip()):
        return int(match[1]), int(match[2])
    raise typer.BadParameter(f"'{text}' is neither a size, as 720x540, nor full.", param_hint="--crop")


def summarise(built: "list[BuiltRecording]") -> list[dict]:
    return [
        {
            "folder": str(sequence.folder),
            "sensor": sequence.id.sensor,
            "views": len(sequence.poses),
            "reused": sequence.reused,
            "gaps": sequence.gaps,
            "worst_error_mm": max(pose.error_mm or 0 for pose in sequence.poses.values()),
            "scale_from": one.calibration.scale_from,
            "scale_error": one.calibration.scale.error,
        }
        for one in built
        for sequence in one.sequences
    ]


def print_summary(built: "list[BuiltRecording]") -> None:
    for row in summarise(built):
        gaps = f", {len(row['gaps'])} left out" * bool(row["gaps"])
        print(f"{row['folder']}: {row['views']} views{gaps}; poses within {row['worst_error_mm']:.2f} mm.")
    for statement in dict.fromkeys(one.calibration.scale_statement() for one in built):
        print(statement)
    print_symmetries({obj_id: words for one in built for obj_id, words in one.symmetry_notes.items()})


@app.command(rich_help_panel=DATASET)
def build(
    recordings: Annotated[list[Path], typer.Argument(help="Recordings from capture or import.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The dataset, new or to extend.")],
    format: Annotated[LayoutName, typer.Option(case_sensitive=False, help="The layout.")] = "tless",
    crop: Annotated[str | None, typer.Option(help="WIDTHxHEIGHT or full; T-LESS's sizes by default.")] = None,
    split: Annotated[
        Split | None,
        typer.Option(case_sensitive=False, help="The scenes' split; where they are already, or else test."),
    ] = None,
    keep_background: Annotated[
        bool, typer.Option("--keep-background", help="Do not fade an object's images to black.")
    ] = False,
    depth_gt: Annotated[
        bool | None,
        typer.Option(
            "--depth-gt/--no-depth-gt",
            help="Add depth drawn from the ground truth; by default where depth misses a part or is absent.",
        ),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Replace a sequence of other images, or its ground truth by none."),
    ] = False,
    report: Annotated[Path | None, typer.Option(help="The report; DATASET/report.html by default.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate, pose, correct and crop recordings into a dataset. It redoes only what changed."""
    size = _crop(crop)
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # each core has a run of views already

    from viewsphere.acquisition.export.build import build_dataset
    from viewsphere.cli.reports.build import check_build_report, write_build_report

    report = report or out / "report.html"
    if not out.is_file():  # which `build_dataset` refuses in better words
        check_build_report(report)
    built = build_dataset(
        recordings,
        out,
        format,
        crop=size,
        replace_others=replace,
        split=split,
        keep_background=keep_background,
        depth_gt=depth_gt,
    )
    write_build_report(report, built)
    notices = [notice for one in built for notice in one.notices]
    note_all(notices)
    if as_json:
        print_json({"sequences": summarise(built), "notices": notices, "report": str(report)})
    else:
        print_summary(built)
        print(f"Report: {report}")
