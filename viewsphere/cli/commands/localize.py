from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from viewsphere.cli.app import BENCHMARK, app, lower_case, note_all
from viewsphere.localization.methods import METHODS

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[tuple(METHODS)]  # Typer reads the choices from it, but a type checker cannot
_METHOD_HELP = ", or ".join(entry.summary for entry in METHODS.values()) + "."


@app.command(rich_help_panel=BENCHMARK)
def localize(
    dataset: Annotated[Path, typer.Argument(help="A T-LESS or BOP dataset with depth.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The BOP results file to write.")],
    method: Annotated[Method, typer.Option(help=_METHOD_HELP)] = "pairs",
    sensor: Annotated[str | None, typer.Option(help="By default the file name's, else the main one.")] = None,
    split: Annotated[
        str | None, typer.Option(callback=lower_case, help="test, val or train. By default test.")
    ] = None,
    scene: Annotated[list[int] | None, typer.Option(help="Only this scene. May be repeated.")] = None,
) -> None:
    """Estimate the pose of each object in a dataset's test images, as a baseline for `evaluate poses`."""
    from viewsphere.localization.localize import localize

    done = localize(dataset, out, method=method, split=split, sensor=sensor, scenes=scene)
    note_all(done.notices)
    print(f"Wrote {len(done.estimates)} estimates for {done.images} images of {done.name} to {out}.")
