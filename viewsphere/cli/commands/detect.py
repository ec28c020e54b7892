from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import CALIBRATION, JsonFlag, app, note, print_json
from viewsphere.errors import InputError


@app.command(rich_help_panel=CALIBRATION)
def detect(
    images: Annotated[list[Path], typer.Argument(help="Image files.")],
    family: Annotated[
        str, typer.Option(help="bch, simple, their -standard forms, aprilgrid, or as DICT_6X6_250.")
    ] = "bch",
    draw: Annotated[Path | None, typer.Option(help="A folder for pictures of what was found.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find markers in images."""
    from viewsphere.calibration.markers.detect import detect_markers
    from viewsphere.calibration.markers.drawing import draw_detections
    from viewsphere.calibration.markers.families import marker_family
    from viewsphere.calibration.markers.guessing import guess_family
    from viewsphere.io.images import encode_image, read_rgb
    from viewsphere.io.outputs import PNG, Output, check_outputs
    from viewsphere.parallel import parallel_map

    codes, stems = marker_family(family), [path.stem for path in images]
    names = [stem if stems.count(stem) == 1 else f"{stem}-{index}" for index, stem in enumerate(stems)]
    overlays = [Output(draw / f"{name}-markers.png", "detect", PNG) for name in names] if draw else []
    check_outputs(*overlays)

    def search(index: int) -> dict | InputError:
        try:
            rgb = read_rgb(images[index])
        except InputError as error:
            return error
        found = detect_markers(rgb, codes)
        if overlays:
            overlays[index].write(encode_image(draw_detections(rgb, found), ".png"))
        if not found and index < 3 and (other := guess_family([rgb])):
            note(f"notice: {images[index]} seems to show {other} markers. Try --family {other}.")
        markers = [{"id": marker.id, "corners": marker.corners.round(3).tolist()} for marker in found]
        return {"image": str(images[index]), "markers": markers}

    outcomes = list(parallel_map(search, range(len(images)), "Detecting"))
    results = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            note(f"{'notice: skipped' if results else 'error:'} {outcome}")
    if not results:
        raise typer.Exit(1)
    if as_json:
        print_json(results)
    else:
        for result in results:
            ids = [str(marker["id"]) for marker in result["markers"]]
            print(f"{result['image']}: {len(ids)} markers{': ' * bool(ids)}{' '.join(ids)}")
