"""Tries every part of a rig, and lists all that is wrong at once."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from viewsphere.acquisition.capture.checks import flaws
from viewsphere.acquisition.capture.estimate import estimate, readable_size
from viewsphere.acquisition.capture.lens_check import lens_fault
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.setup import prior_calibration
from viewsphere.acquisition.capture.station import TABLE, Station
from viewsphere.acquisition.capture.trial_turn import try_turning
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.rig import Rig, load_rig
from viewsphere.calibration.rig.scale import longest_length
from viewsphere.drivers.protocols import CameraInfo, TableInfo
from viewsphere.errors import ViewsphereError

_LARGEST_RESIDUAL = 0.002
"""The largest reprojection error in focal lengths: about 2 px on a Carmine, where T-LESS had 1.3."""
_SNAPSHOTS = 500
"""A rig without a table needs disk space for this many snapshots."""


@dataclass(frozen=True)
class Diagnosis:
    """One finding about a rig."""

    state: Literal["ok", "gap", "fault"]
    """A "gap" is something that a capture can do without, and a "fault" is not."""
    subject: str
    """A sensor's name, or a part such as "table" or "disk"."""
    message: str
    """What was found, and the remedy if one is needed."""


def examine(rig: Rig | Path | str, out: Path | str | None = None, *, move: bool = True) -> list[Diagnosis]:
    """Tries a rig's field, calibration, sensors, table, scale and disk space.

    Args:
        rig: The rig, its file, or the folder that holds `rig.yaml`.
        out: Where recordings will go. By default the space in the rig's folder is checked.
        move: Whether a motor table is turned by 10° and back. One that errs is turned by up to 180°.

    Returns:
        The findings. A device that fails gives a "fault" among them, and no exception.

    Raises:
        InputError: If the rig file cannot be loaded.
    """
    rig = rig if isinstance(rig, Rig) else load_rig(rig)
    findings = _attempt("field", rig.field)
    with closing(Station(rig, poses=not findings, prompt=lambda _: None)) as station:
        findings += _attempt("calibration", lambda: prior_calibration(rig))
        station.open(tolerant=True)
        failures = dict(station.failures)
        shots = _look(station, failures)
        for name in station.names:
            findings += _sensor_findings(station, name, shots.get(name), failures.get(name))
        faulty = {finding.subject for finding in findings if finding.state == "fault"}
        trusted = {name: shot for name, shot in shots.items() if move and name not in faulty}
        findings += _table_findings(station, trusted, failures.get(TABLE))
        findings += _scale_findings(station)
        findings.append(_disk_finding(station, Path(out or rig.folder)))
    return findings


def _attempt(subject: str, action: Callable[[], object]) -> list[Diagnosis]:
    try:
        action()
    except ViewsphereError as error:
        return [Diagnosis("fault", subject, str(error))]
    return []


def _look(station: Station, failures: dict[str, ViewsphereError]) -> dict[str, MeasuredFrame]:
    """Takes a frame from each working camera. Each failure closes a camera and is added to `failures`."""
    while True:
        try:
            return station.look()
        except ViewsphereError:
            if not station.failures:
                raise
            failures |= station.failures


def _sensor_findings(
    station: Station, name: str, shot: MeasuredFrame | None, failure: ViewsphereError | None
) -> Iterator[Diagnosis]:
    rig, info = station.rig, station.infos.get(name)
    file = rig.config.sensors[name].camera
    if info:
        serial = f", serial {info.serial}" if info.serial else ""
        kind = "colour and depth" if info.has_depth else "colour"
        yield Diagnosis("ok", name, f"{info.model}{serial}, {info.size[0]}×{info.size[1]}, {kind}.")
        several = sum(other.has_depth for other in station.infos.values()) > 1
        yield from (Diagnosis("gap", name, gap) for gap in _gaps(info, several, has_camera_file=bool(file)))
    if failure:
        yield Diagnosis("fault", name, str(failure))
    if info is None:
        yield from _attempt(name, lambda: rig.stated_camera(name))
    elif info and station.field is None:
        yield from _attempt(name, lambda: station.camera_model(name))
    if shot:
        yield from _view_findings(station, name, shot)


def _gaps(info: CameraInfo, several_emitters: bool, has_camera_file: bool) -> Iterator[str]:
    if not info.serial:
        yield "It has no serial number. Keep it on the same USB port."
    if not info.exposure_locked:
        yield "Its exposure cannot be locked. Set it on the device if you can, and keep the light steady."
    if info.streams and not info.device_clock:
        yield "Its frames have no device time, so they are timed by arrival. Prefer stepped mode."
    if info.has_depth and several_emitters and not info.emitter_switch:
        yield "Its emitter cannot be switched off. Look for holes in the other sensors' depth."
    if not has_camera_file and info.lens_is_guess:
        yield "Its lens must be found from the markers. `viewsphere calibrate intrinsics` is surer."
    elif not has_camera_file and "colour" in info.factory:
        yield "It uses its factory intrinsics. `viewsphere calibrate intrinsics` gives better ones."
    if info.warm_up:
        yield f"Its depth drifts when cold, so a capture first waits {info.warm_up / 60:.0f} min."


def _view_findings(station: Station, name: str, shot: MeasuredFrame) -> Iterator[Diagnosis]:
    if fault := _wrong_lens(station, name, shot):
        yield Diagnosis("fault", name, fault)
        return
    quality = shot.quality
    problems = flaws(quality, station.rig.config.checks)
    yield from (Diagnosis("fault", name, problem) for problem in problems)
    if shot.T_camera_world is not None:
        seen = f"{quality['markers']:.0f} markers from {quality['elevation']:.1f}° elevation"
        yield Diagnosis("ok", name, f"It sees {seen}, residual {quality['residual_px']:.2f} px.")
        if quality["residual_px"] > _LARGEST_RESIDUAL * station.camera_model(name).fx:
            yield Diagnosis("gap", name, "The field fits badly. Check the camera file and the print's size.")
    elif not problems:
        yield Diagnosis("ok", name, "Its picture is sharp and well exposed.")


def _wrong_lens(station: Station, name: str, shot: MeasuredFrame) -> str | None:
    rig, field = station.rig, station.field
    if field is None or station.lens_is_guess(name):
        return None
    if (fault := lens_fault(field, station.camera_model(name), shot.frame.rgb)) is None:
        return None
    file = rig.config.sensors[name].camera
    return (
        f"{rig.file(file) if file else 'Its factory calibration'} is not of this lens: {fault}. Name this"
        f" sensor's own camera file, or make one with {rig.calibration_command(name)}."
    )


def _table_findings(
    station: Station, shots: dict[str, MeasuredFrame], failure: ViewsphereError | None
) -> Iterator[Diagnosis]:
    config, info = station.rig.config, station.table_info
    if failure:
        yield Diagnosis("fault", "table", str(failure))
    if config.table is None or config.field is None:
        lacking = "field" if config.table else "table"
        yield Diagnosis("gap", lacking, f"The rig has no `{lacking}`, so it takes only snapshots.")
    if info:
        yield Diagnosis(
            "ok",
            "table",
            f"{info.model}" + f", steps of {info.resolution:.3g}°" * bool(info.resolution) + ".",
        )
        yield from (Diagnosis("fault", "table", fault) for fault in info.faults)
        yield from (Diagnosis("gap", "table", gap) for gap in info.gaps)
        if not info.can_spin:
            yield Diagnosis("gap", "table", "It cannot spin, so captures are stepped.")
        if not info.can_tilt:
            yield Diagnosis(
                "gap", "table", "It has no tilt axis, so the operator tilts the jig between rings."
            )
        posed = [name for name, shot in shots.items() if shot.T_camera_world is not None]
        if posed and not station.turned_by_hand:
            try:
                seen, remedy = try_turning(station, posed[0])
                yield (
                    Diagnosis("fault", "table", f"{seen} {remedy}")
                    if remedy
                    else Diagnosis("ok", "table", seen)
                )
            except ViewsphereError as error:
                yield Diagnosis("fault", "table", f"The trial turn failed: {error}")


def _scale_findings(station: Station) -> list[Diagnosis]:
    if (field := station.field) is None or len(field) < 2:
        return []
    if faults := _attempt("scale", station.rig.length):
        return faults
    if length := station.rig.length():
        return [Diagnosis("ok", "scale", f"The field measures {length.ratio(field):.2%} of its drawn size.")]
    drawn = longest_length(field)
    message = (
        "The print's scale is unchecked, and 1% of it is 1% of every distance. Measure between the centres of"
        f" markers {drawn.first} and {drawn.second}, drawn {drawn.millimetres:.1f} mm apart, and add to the"
        f" rig file `length: {{first: {drawn.first}, second: {drawn.second}, millimetres: YOURS}}`."
    )
    return [Diagnosis("gap", "scale", message)]


def _disk_finding(station: Station, out: Path) -> Diagnosis:
    folder = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    free, table = shutil.disk_usage(folder).free, station.rig.config.table
    message = f"{readable_size(free)} are free in {folder}."
    if not station.infos:
        return Diagnosis("ok", "disk", message)
    plan = Plan.for_object(1) if table else Plan.for_snapshots(_SNAPSHOTS)
    motor = station.table_info or TableInfo("not yet open")
    cost = estimate(
        plan, len(plan.views), station.infos, motor, table.settle if table else 0, station.latest_sizes()
    )
    if free < cost.size:
        return Diagnosis("fault", "disk", f"{message} That is too little for {cost}. Make room.")
    return Diagnosis("ok", "disk", f"{message} A full plan takes {cost}.")
