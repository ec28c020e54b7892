from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import JsonFlag, evaluate, lower_case, note, print_json

_LINES = {
    "recall_adi": "Recall, ADI within 0.1 d (T-LESS)",
    "recall_add": "Recall, ADD within 0.1 d",
    "ar": "Average recall (BOP)",
    "ar_vsd": "  VSD",
    "ar_mssd": "  MSSD",
    "ar_mspd": "  MSPD",
    "ap": "Detection AP (BOP)",
}


@evaluate.command()
def poses(
    dataset: Annotated[Path, typer.Argument(help="A T-LESS or BOP dataset.")],
    results: Annotated[list[Path], typer.Argument(help="BOP results files, one for each method.")],
    sensor: Annotated[str | None, typer.Option(help="By default the file name's, else the main one.")] = None,
    split: Annotated[
        str | None, typer.Option(callback=lower_case, help="test, val or train. By default test.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page with plots.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score pose estimates by the T-LESS paper's protocol and by BOP's."""
    from viewsphere.dataset.reader import open_dataset
    from viewsphere.evaluation.poses.evaluate import compare_poses

    if report:
        from viewsphere.cli.reports.page import report_output

        report_output(report, "poses.html").check()
    distinct = len({path.stem for path in results}) == len(results)
    opened = open_dataset(dataset)
    methods = {path.stem if distinct else str(path): path for path in results}
    scores = compare_poses(opened, methods, split=split, sensor=sensor)
    for each in scores:
        for line in each.notices:
            note(f"notice: {each.method}: {line}")
    if report:
        from viewsphere.cli.reports.poses import write_pose_report

        write_pose_report(report, opened, scores, _LINES)
        note(f"Wrote {report}.")
    if as_json:
        print_json(scores[0].as_json() if len(scores) == 1 else {"methods": [s.as_json() for s in scores]})
        return
    for each in scores:
        print(
            f"{each.method}: {each.estimates} estimates, {each.targets} targets in {each.split} {each.sensor}"
        )
        for name, label in _LINES.items():
            interval = "  ({:.1%} to {:.1%})".format(*each.intervals[name]) if name in each.intervals else ""
            print(f"  {label:36}{getattr(each, name):7.1%}{interval}")
