from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewsphere.cli.app import JsonFlag, calibrate, note, print_json
from viewsphere.cli.board_options import BoardSize, Charuco, FirstId, Gap, Grid, Legacy, MarkerSide, Square
from viewsphere.errors import InputError

if TYPE_CHECKING:
    from viewsphere.calibration.intrinsics.board import Board


@calibrate.command()
def intrinsics(
    output: Annotated[Path, typer.Option("--output", "-o", help="The ROS camera_info YAML file to write.")],
    images: Annotated[list[Path] | None, typer.Argument(help="Pictures of the board, or folders.")] = None,
    board: BoardSize = "9x6",
    square: Square = 25,
    charuco: Charuco = None,
    grid: Grid = None,
    marker: MarkerSide = None,
    gap: Gap = None,
    legacy: Legacy = False,
    first_id: FirstId = 0,
    rig: Annotated[Path | None, typer.Option(help="Take the pictures live from this rig.")] = None,
    sensor: Annotated[str | None, typer.Option(help="Which of the rig's cameras.")] = None,
    views: Annotated[int, typer.Option(min=4, max=500, help="How many live views to take, at least.")] = 20,
    report: Annotated[bool, typer.Option(help="Write an HTML report beside the camera file.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate a lens from a checkerboard, ChArUco board or grid of markers. It chooses the lens model."""
    if bool(images) == bool(rig):
        raise typer.BadParameter("Give either images or --rig.")
    if (marker is not None and not (charuco or grid)) or (sensor and not rig):
        raise typer.BadParameter("--marker goes with --charuco or --grid, and --sensor with --rig.")
    from viewsphere.calibration.intrinsics.board_files import board_from_options
    from viewsphere.calibration.intrinsics.calibrate import calibrate_intrinsics
    from viewsphere.calibration.intrinsics.result import IntrinsicCalibration
    from viewsphere.io.images import IMAGE_SUFFIXES
    from viewsphere.io.outputs import check_outputs

    if output.is_dir() or output.suffix.lower() in (*IMAGE_SUFFIXES, ".html", ".json", ".xml"):
        raise InputError(f"{output}: the output is a YAML file. Give it a name such as camera.yml.")
    page, page_output = output.with_suffix(".html"), None
    if report:
        from viewsphere.cli.reports.page import report_output

        page_output = report_output(page, "intrinsics.html")
    check_outputs(IntrinsicCalibration.output(output), page_output)
    target = board_from_options(board, square, charuco, grid, marker, gap, legacy, first_id)
    if rig:
        images = _take_live(rig, sensor, target, views, output.with_name(f"{output.stem}-images"))
    result = calibrate_intrinsics(images or [], target)
    if report:
        from viewsphere.cli.reports.intrinsics import write_intrinsics_report

        write_intrinsics_report(page, result, output.name)
    result.write(output)
    for name, reason in result.skipped.items():
        note(f"skipped {name}: {reason}.")
    if as_json:
        print_json(result.as_json())
        return
    camera, deviations = result.camera, result.deviations
    print(f"{len(result.views)} views, RMS {result.rms_px:.3f} px, held out {result.held_out_rms_px:.3f} px.")
    print(f"Lens: {result.fit.lens.model.name}. Board: {result.fit.shape.name}.")
    print(", ".join(f"{k} {getattr(camera, k):.2f} ± {deviations[k]:.2f}" for k in ("fx", "fy", "cx", "cy")))
    for line in result.advice:
        print(f"To improve it: {line}")
    print(f"Wrote {output}" + f" and {page}" * report)


def _take_live(rig: Path, sensor: str | None, board: "Board", views: int, folder: Path) -> list[Path]:
    from viewsphere.acquisition.capture.board_views import take_board_views
    from viewsphere.acquisition.rig import load_rig
    from viewsphere.calibration.intrinsics.picker import Verdict, ViewPicker

    picker, loaded = ViewPicker(board, views), load_rig(rig)

    def tell(verdict: Verdict) -> None:
        if verdict.state == "kept":
            note(f"View {len(picker)} kept. " + next(iter(picker.advice), "Move and tilt the board."))

    note(f"Hold the board still before the camera, in one place after another. Images go to {folder}.")
    return take_board_views(loaded, sensor, picker, folder, tell)
