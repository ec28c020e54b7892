import os
from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import RIG, app
from viewsphere.cli.operator import stopping_cleanly


@app.command(rich_help_panel=RIG)
def ui(
    path: Annotated[
        Path, typer.Argument(help="A lab's folder, a rig file, a recording or a dataset.")
    ] = Path(),
    port: Annotated[int, typer.Option(min=0, max=65535, help="On this computer only; 0 picks one.")] = 8642,
) -> None:
    """Aim, calibrate, capture, review and browse in a browser. It serves nothing outside PATH.

    The printed address holds a token, which is new at each start unless VIEWSPHERE_TOKEN gives one.
    """
    from viewsphere.cli.console.server import Server

    token = os.environ.get("VIEWSPHERE_TOKEN")
    with stopping_cleanly("The console is closed."), Server(path, port, token) as server:
        print(f"The console is at {server.url} (Ctrl-C closes it)", flush=True)
        server.wait()
