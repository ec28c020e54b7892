"""What a recording is made with. It is written once, and a resumed capture must match it."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from viewsphere import limits
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Manifest, Recording, Sensor
from viewsphere.acquisition.rig import Rig, RigConfig
from viewsphere.calibration.markers.field import encode_field
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, read_json, read_yaml, validate
from viewsphere.io.files import read_bytes, write_file

FILES = ("recording.json", "rig.yaml", "plan.yaml", "field.cfg", "prior-calibration.json")
_FREE_KEYS = {
    *("checks", "port", "warm_up", "processes", "simulation"),
    *("camera", "field", "calibration", "snapshots"),
}
"""These may change. Files are compared by their content, and a run of snapshots may be extended."""
_SHOWN_DIFFERENCES = 5


def describe(station: Station, plan: Plan) -> Manifest:
    """The manifest of a recording of `plan`, from the station's open devices."""
    sensors = {
        name: Sensor(
            camera=station.camera_model(name),
            camera_is_guess=station.lens_is_guess(name),
            depth_scale=sensor.depth_scale if station.infos[name].has_depth else None,
            device=asdict(station.infos[name]),
        )
        for name, sensor in station.rig.config.sensors.items()
    }
    field = station.rig.field()
    family = {"family": field.family.name} if field else {}
    stated = {"kind": plan.kind, "number": plan.number, "sensors": sensors, "length": station.rig.length()}
    return Manifest.model_validate(stated | family)


def write_setup(out: Path, rig: Rig, plan: Plan, manifest: Manifest) -> Recording:
    """Creates the recording, with copies of the rig file, the plan, the field and any calibration."""
    for name in FILES:
        (out / name).unlink(missing_ok=True)
    _write_yaml(out / "rig.yaml", rig.config.model_copy(update={"simulation": None}))
    write_plan(out, plan)
    if prior := prior_calibration(rig):
        write_file(out / "prior-calibration.json", prior, durable=True)
    return Recording.create(out, manifest, rig.field())


def write_plan(out: Path, plan: Plan) -> None:
    _write_yaml(out / "plan.yaml", plan)


def prior_calibration(rig: Rig) -> bytes | None:
    if rig.config.calibration is None:
        return None
    file = rig.file(rig.config.calibration)
    if not isinstance(read_json(file), dict):
        raise InputError(f"{file}: not a calibration. Make one with `viewsphere calibrate rig`.")
    return read_bytes(file, limits.MAX_TEXT_BYTES)


def check_same_setup(recording: Recording, rig: Rig, plan: Plan) -> None:
    """Raises `InputError` if the plan, the rig or the field has changed. It needs no device."""
    found: list[str] = []
    for name, schema, now in (("plan", Plan, plan), ("rig", RigConfig, rig.config)):
        file = recording.path / f"{name}.yaml"
        then = validate(schema, read_yaml(file), file)
        found += _differences(name, _comparable(then), _comparable(now))
    fields = [encode_field(field) if field else None for field in (recording.field(), rig.field())]
    if fields[0] != fields[1]:
        found.append("the marker field differs")
    _refuse(recording, found)


def check_same_devices(recording: Recording, manifest: Manifest) -> None:
    """Raises `InputError` if a sensor's serial number or its intrinsics have changed."""

    def identity(sensor: Sensor) -> dict[str, Any]:
        lens = sensor.camera.model_dump(include={"width", "height"} if sensor.camera_is_guess else None)
        return {"serial": sensor.device.get("serial"), "intrinsics": lens}

    then, now = ({name: identity(s) for name, s in m.sensors.items()} for m in (recording.manifest, manifest))
    _refuse(recording, list(_differences("sensors", then, now)))


def _comparable(document: Schema) -> dict[str, Any]:
    return document.model_dump(mode="json")


def _differences(key: str, then: Any, now: Any) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        for name in {**then, **now}:
            if name not in _FREE_KEYS or key.endswith("sensors"):
                yield from _differences(f"{key}.{name}", then.get(name), now.get(name))
    elif isinstance(then, dict) or isinstance(now, dict):
        yield f"{key} was {'added' if then is None else 'removed'}"
    elif then != now:
        yield f"{key} was {_shown(then)} and is now {_shown(now)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "empty"
    return "unset" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _refuse(recording: Recording, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{recording.path} was begun with another set-up: {'; '.join(differences[:_SHOWN_DIFFERENCES])}."
            " Undo the change, or capture into a new folder."
        )


def _write_yaml(path: Path, document: Schema) -> None:
    stated = document.model_dump(mode="json", exclude={"simulation"})
    write_file(path, yaml.safe_dump(stated, sort_keys=False, allow_unicode=True), durable=True)
