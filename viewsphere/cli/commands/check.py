from pathlib import Path
from typing import Annotated, Any

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app, note, print_json

_WORST_INSTANCES = 5
_COLUMNS = {"mean_mm": "mean", "std_mm": "σ", "mean_abs_mm": "mean abs", "median_abs_mm": "median abs"}


@app.command(rich_help_panel=DATASET)
def check(
    dataset: Annotated[Path, typer.Argument(help="A T-LESS or BOP dataset.")],
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page with overlays.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a dataset's files, and hold each pose against the images. Exit status 1 on a fault."""
    from viewsphere.dataset.checking.check import check_dataset
    from viewsphere.dataset.reader import open_dataset

    if report:
        from viewsphere.cli.reports.page import report_output

        report_output(report, "check.html").check()
    opened = open_dataset(dataset)
    result = check_dataset(opened)
    if report:
        from viewsphere.cli.reports.check import write_check_report

        write_check_report(report, opened, result)
        note(f"Wrote {report}.")
    if as_json:
        print_json(result.as_json())
    else:
        _print_table("Captured minus rendered depth, mm", "{sensor}, {model}", result.depth_by_sensor)
        label = "{sequence} #{instance}, object {obj_id}, {model}"
        _print_table("The worst instances", label, result.depth_by_instance[:_WORST_INSTANCES])
        for kind, lines in (("notice", result.notices), ("fault", result.faults)):
            for line in lines:
                print(f"{kind}: {line}")
        if result.checksums_verified:
            print(f"{result.checksums_verified} files match their checksums.")
        counts = len(result.sequences), sum(result.sequences.values()), len(result.faults)
        print(
            "{}. Sequences: {}, views: {}, faults: {}.".format("Passed" if result.ok else "Failed", *counts)
        )
    raise typer.Exit(0 if result.ok else 1)


def _print_table(title: str, label: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        print(f"{title:50}" + "".join(f"{heading:>12}" for heading in _COLUMNS.values()))
        for row in rows:
            cells = (f"{row[key]:12.2f}" if row["pixels"] else f"{'-':>12}" for key in _COLUMNS)
            print(f"  {label.format(**row).lstrip(', '):48}" + "".join(cells))
        print()
