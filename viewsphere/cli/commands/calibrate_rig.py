from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import JsonFlag, calibrate, note_all, print_json


@calibrate.command()
def rig(
    recordings: Annotated[list[Path], typer.Argument(help="Recordings of one rig.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Also write the calibration here, for a rig file to name."),
    ] = None,
    length: Annotated[
        tuple[int, int, float] | None,
        typer.Option(
            metavar="ID ID MM", help="A measured distance between two markers' centres, to set the scale."
        ),
    ] = None,
    use: Annotated[
        Path | None, typer.Option(help="Give the recordings this earlier calibration, where it still fits.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page of the result.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Survey the field, and fit depth, the sensors' mountings and the table's axis, as `build` does."""
    if use and length:
        raise typer.BadParameter("--use takes the scale from that calibration, so leave out --length.")

    from viewsphere.acquisition.recording.depth_check import check_depth
    from viewsphere.acquisition.recording.rig_calibration import calibrate_rig, reuse_calibration
    from viewsphere.acquisition.recording.store import Recording
    from viewsphere.calibration.rig.result import RigCalibration
    from viewsphere.calibration.rig.scale import MeasuredLength
    from viewsphere.cli.reports.calibration import write_calibration_report
    from viewsphere.cli.reports.page import report_output
    from viewsphere.io.documents import validate
    from viewsphere.io.outputs import check_outputs

    check_outputs(
        RigCalibration.output(out) if out else None, report_output(report, "rig.html") if report else None
    )
    given = dict(zip(MeasuredLength.model_fields, length, strict=True)) if length else None
    measured = validate(MeasuredLength, given, "--length") if given else None
    result = reuse_calibration(use, recordings) if use else calibrate_rig(recordings, measured)
    if out:
        result.write(out)
    if report:
        write_calibration_report(report, result)
    repairs = [notice for path in recordings for notice in check_depth(Recording.open(path))]
    note_all([*repairs, *result.all_notices()])
    if as_json:
        bulky = {"draws": True, "depth": {"samples"}}
        left_out = {"field_cfg": True, "marker_draws": True, "sensors": dict.fromkeys(result.sensors, bulky)}
        print_json(result.model_dump(mode="json", exclude=left_out))  # type: ignore[arg-type]
        return
    print(f"Field: {len(result.field)} markers, {'surveyed' if result.surveyed else 'as drawn'}.")
    print(result.scale_statement())
    for name, own in result.sensors.items():
        parts = [f"{own.shots} views"]
        if own.residual_px is not None:
            parts.append(f"residual {own.residual_px:.3f} px")
        if own.depth and own.depth.after_mm is not None:
            parts.append(
                f"depth error {own.depth.before_mm:.2f} mm before and {own.depth.after_mm:.2f} mm after"
            )
        print(f"{name}: {', '.join(parts)}.")
    if result.axis:
        print(f"Table: wobble {result.axis.wobble_mm:.2f} mm.")
