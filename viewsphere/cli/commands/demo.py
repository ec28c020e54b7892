from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import DATASET, app, note_all
from viewsphere.cli.commands.build import print_summary
from viewsphere.cli.operator import stopping_cleanly

_REMARK = (
    "Everything here is simulated. The lenses were calibrated from a checkerboard, and the objects' poses"
    " were found in the fused scene."
)


@app.command(rich_help_panel=DATASET)
def demo(
    out: Annotated[Path, typer.Argument(help="A new folder, or that of an earlier demo.")],
    scale: Annotated[float, typer.Option(min=0.4, max=2, help="Of the sensors' width and height.")] = 1.0,
) -> None:
    """Make a three-sensor T-LESS dataset on the simulated rig, from lens calibration to ground truth."""
    from viewsphere.acquisition.demo import run_demo
    from viewsphere.cli.reports.build import write_build_report
    from viewsphere.cli.reports.page import report_output
    from viewsphere.dataset.checking.check import check_dataset
    from viewsphere.dataset.reader import open_dataset

    report_output(out / "report.html", "build.html").check()
    with stopping_cleanly("Stopped. The same command goes on from here."):
        built = run_demo(out, scale)
    write_build_report(out / "report.html", built, [_REMARK])
    faults = check_dataset(open_dataset(out / "dataset")).faults
    note_all([notice for one in built for notice in one.notices])
    print_summary(built)
    for fault in faults:
        print(f"fault: {fault}")
    print(f"Check {'failed' if faults else 'passed'}. Open {out / 'report.html'},")
    print(f"or look round with `viewsphere ui {out}`.")
    raise typer.Exit(bool(faults))
