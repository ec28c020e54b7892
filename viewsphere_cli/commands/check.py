from pathlib import Path
from typing import Annotated

import typer

from viewsphere_cli.app import DATASET, JsonFlag, app, print_json


@app.command(rich_help_panel=DATASET)
def check(
    dataset: Annotated[Path, typer.Argument(help="A T-LESS or BOP dataset.")], as_json: JsonFlag = False
) -> None:
    """Check a dataset's format, completeness and agreement with depth. Exit status 1 on a fault."""
    from viewsphere.dataset.check import check_dataset

    result = check_dataset(dataset)
    if as_json:
        print_json(result.as_json())
    else:
        for kind, lines in (("notice", result.notices), ("fault", result.faults)):
            for line in lines:
                print(f"{kind}: {line}")
        print(f"{sum(result.sequences.values())} views, {len(result.faults)} faults.")
    raise typer.Exit(0 if result.ok else 1)
