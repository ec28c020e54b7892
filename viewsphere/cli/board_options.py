"""The options that state a board, which `field` and `calibrate intrinsics` share."""

from typing import Annotated

import typer

_PANEL = "Board"

BoardSize = Annotated[
    str,
    typer.Option(
        help="Inner corners across and down, one fewer than squares; markers for a --grid; or a board file.",
        rich_help_panel=_PANEL,
    ),
]
Square = Annotated[float, typer.Option(help="The side of a square.", rich_help_panel=_PANEL)]
Charuco = Annotated[
    str | None,
    typer.Option(
        metavar="DICTIONARY", help="A ChArUco board, such as DICT_5X5_1000.", rich_help_panel=_PANEL
    ),
]
Grid = Annotated[
    str | None,
    typer.Option(metavar="FAMILY", help="A grid of markers: DICT_… or aprilgrid.", rich_help_panel=_PANEL),
]
MarkerSide = Annotated[
    float | None,
    typer.Option(
        help="The side of a board's marker. For ChArUco, 0.7 squares by default.", rich_help_panel=_PANEL
    ),
]
Gap = Annotated[
    float | None, typer.Option(help="The space between a grid's markers.", rich_help_panel=_PANEL)
]
FirstId = Annotated[
    int, typer.Option(min=0, help="The id of a board's first marker.", rich_help_panel=_PANEL)
]
Legacy = Annotated[
    bool, typer.Option("--legacy", help="ChArUco as OpenCV drew it before 4.6.", rich_help_panel=_PANEL)
]
