from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import RIG, JsonFlag, app, print_json
from viewsphere.cli.board_options import BoardSize, Charuco, FirstId, Gap, Grid, Legacy, MarkerSide, Square

_TABLE_OPTIONS = ("diameter", "free_diameter", "rim_height", "facets", "marker_size", "family", "seed")


@app.command(rich_help_panel=RIG)
def field(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .cfg file. The PDFs go beside it.")],
    diameter: Annotated[float, typer.Option(help="The table's diameter; across the flats if angular.")] = 400,
    free_diameter: Annotated[
        float | None, typer.Option(help="The centre left for objects. Default: inside two rings of markers.")
    ] = None,
    rim_height: Annotated[
        float | None, typer.Option(help="0 for no markers on the side. Default: 50 for 32 mm markers.")
    ] = None,
    facets: Annotated[int | None, typer.Option(help="Flat sides of the rim. Default: up to 24.")] = None,
    marker_size: Annotated[float, typer.Option(help="The side of a marker's black square.")] = 32,
    family: Annotated[str, typer.Option(help="bch, simple, their -standard forms, or DICT_…")] = "bch",
    seed: Annotated[int, typer.Option(min=0, help="Picks the ids. Give each table in a room its own.")] = 0,
    paper: Annotated[str, typer.Option(help="a4, letter, a3, or plotter for the plate in one piece.")] = "a4",
    board: BoardSize = "9x6",
    square: Square = 25,
    charuco: Charuco = None,
    grid: Grid = None,
    marker: MarkerSide = None,
    gap: Gap = None,
    legacy: Legacy = False,
    first_id: FirstId = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace a different field file.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Design a turntable's marker field, or make a board the field, and write true-size PDF sheets."""
    from viewsphere.calibration.intrinsics.board_files import board_from_options
    from viewsphere.calibration.markers.design import code_distance, design_field, table_for
    from viewsphere.calibration.markers.kit import FieldKit

    if marker is not None and not (charuco or grid):
        raise typer.BadParameter("--marker goes with --charuco or --grid. A table's is --marker-size.")
    stated = board_from_options(board, square, charuco, grid, marker, gap, legacy, first_id)
    if stated.dictionary:
        for option in context.command.params:
            if option.name in _TABLE_OPTIONS and context.params[option.name] != option.default:
                raise typer.BadParameter(f"{option.opts[0]} describes a table, and this field is a board.")
        files = FieldKit(output, with_calibration_boards=False).write_board(stated, paper, replace=force)
        if as_json:
            print_json({"markers": len(stated.marker_ids), "files": [str(file) for file in files]})
        else:
            print(f"A board of {stated.description}. Print at 100% and check the rulers.", *files, sep="\n")
        return
    kit = FieldKit(output)
    table = table_for(diameter, marker_size, free_diameter, rim_height, facets)
    markers = design_field(table, family, marker_size, seed)
    files = kit.write(table, markers, stated, paper, replace=force)
    bits = code_distance(markers.family, markers.ids)
    if as_json:
        written = [str(file) for file in files]
        print_json({"markers": len(markers), "distance_bits": bits, **table.model_dump(), "files": written})
        return
    print(
        f"{len(markers)} {markers.family.name} markers of {marker_size:g} mm, {bits} bits apart in any turn."
    )
    print(f"{table.free_diameter:g} mm of the table stay free. Print at 100% and check the rulers.")
    print(*files, sep="\n")
