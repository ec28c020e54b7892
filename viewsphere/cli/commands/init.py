from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import RIG, app
from viewsphere.configs import ready_names


@app.command(rich_help_panel=RIG)
def init(
    folder: Annotated[Path, typer.Argument(help="The lab's folder.")],
    rig: Annotated[str, typer.Option(help=f"One of: {', '.join(ready_names('rigs'))}.")] = "simulated",
    scale: Annotated[float | None, typer.Option(help="Shrinks simulated sensors, for quick trials.")] = None,
) -> None:
    """Write a rig file and its marker field. A simulated rig is then ready to capture."""
    from viewsphere.acquisition.rig import init_rig

    made = init_rig(folder, rig, scale)
    advice = "It is ready to capture." if made.config.simulation else "Edit it, then run `viewsphere doctor`."
    print(f"Wrote {made.path}. {advice}")
