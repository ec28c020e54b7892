from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from viewsphere.cli.app import DATASET, app, note
from viewsphere.dataset.formats import FORMATS

if TYPE_CHECKING:
    _FormatName = str
else:
    _FormatName = Literal[tuple(FORMATS)]  # from which typer checks the choices


@app.command(rich_help_panel=DATASET)
def convert(
    dataset: Annotated[Path, typer.Argument(help="A T-LESS or BOP dataset.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="A new folder.")],
    format: Annotated[_FormatName, typer.Option(metavar="NAME", help=f"One of {', '.join(FORMATS)}.")],
    follow_links: Annotated[
        bool, typer.Option("--follow-links", help="Also copy what links lead to outside the dataset.")
    ] = False,
) -> None:
    """Convert between T-LESS and BOP, or export for FoundationPose, YOLO, COLMAP or Nerfstudio."""
    from viewsphere.dataset.convert import convert_dataset

    done = convert_dataset(dataset, out, format, follow_links=follow_links)
    for line in (*done.missing, *done.notices):
        note(f"notice: {line}")
    for link in done.links_left_out:
        note(f"notice: {link} leads out of the dataset, and is left out. --follow-links copies it.")
    print(f"Wrote {done.views} views in {done.sequences} sequences to {out}.")
