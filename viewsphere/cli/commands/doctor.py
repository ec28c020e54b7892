from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import RIG, JsonFlag, app, print_json
from viewsphere.cli.operator import stopping_cleanly


@app.command(rich_help_panel=RIG)
def doctor(
    rig: Annotated[Path, typer.Argument(help="The rig file.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Where recordings will go.")] = None,
    move: Annotated[bool, typer.Option(help="Turn the table by 10°, or 180° if it errs, and back.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Check every device, the view of the field and the disk. Exit status 1 on a fault."""
    from viewsphere.acquisition.doctor import examine

    with stopping_cleanly("Stopped."):
        findings = examine(rig, out, move=move)
    faults = sum(finding.state == "fault" for finding in findings)
    if as_json:
        print_json({"ok": not faults, "findings": [asdict(finding) for finding in findings]})
    else:
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            print(f"{finding.state:5}  {finding.subject:{width}}  {finding.message}")
        print(f"{faults} fault{'s' * (faults > 1)}." if faults else "The rig is ready.")
    raise typer.Exit(1 if faults else 0)
