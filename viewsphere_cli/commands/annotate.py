"""`annotate`: object poses, found or given."""

from pathlib import Path
from typing import Annotated

import typer

from viewsphere_cli.app import DATASET, app


@app.command(rich_help_panel=DATASET)
def annotate(
    recording: Path,
    models: Annotated[Path, typer.Option(help="Folder of CAD files: obj_01.ply, obj_02.stl, ...")],
    poses: Annotated[Path, typer.Option(help="YAML or JSON file of poses in the world frame.")],
) -> None:
    """Give a recording its object poses."""
    from acquisition.annotate import annotate

    print(f"{len(annotate(recording, models, poses=poses).placements)} instances")
