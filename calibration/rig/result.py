"""A rig's calibration as it is stored: field, lenses, depth, mountings and axis, each with its evidence."""

import base64
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.depth.fit import DepthFit
from viewsphere.calibration.markers.field import MarkerField, parse_field
from viewsphere.calibration.pose.uncertainty import DRAW_COUNT, CalibrationSamples
from viewsphere.calibration.rig.extrinsics import Mounting, TableAxis
from viewsphere.calibration.rig.scale import FieldScale, MeasuredLength, ScaleSource, marker_size
from viewsphere.calibration.survey.survey import MarkerFinding
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import write_file
from viewsphere.io.outputs import JSON, Output, without_seal

_SOURCE_NAMES = {
    "markers": "the print as stated",
    "length": "the measured length",
    "depth": "depth",
    "models": "the CAD models",
}
_NOTABLE_SCALE_ERROR = 0.003


def pack_draws(draws: Array) -> str:
    return base64.b64encode(draws.astype("<f4").tobytes()).decode()


def _unpack_draws(text: str, *shape: int) -> Array:
    draws = np.frombuffer(base64.b64decode(text), "<f4").reshape(DRAW_COUNT, *shape)
    if not (np.abs(draws) < 1e6).all():
        raise ValueError("the stored uncertainty is damaged")
    return draws.astype(float)


class SensorCalibration(Schema):
    given_camera: CameraModel
    camera: CameraModel
    """The given one, unless refining it helped on held-out views."""
    lens_gain: float = 0.0
    """The share of the held-out cost that refining the lens saves."""
    zooms: tuple[float, ...] = ()
    """The changes of focal length that stretches of the shots showed: 0.01 is 1% longer."""
    depth_follows_zoom: bool = True
    """False if depth stayed registered to the unchanged lens in those stretches."""
    shots: int = 0
    residual_px: float | None = None
    """The median over the shots of each pose's RMS."""
    drawn_residual_px: float | None = None
    """The same with the field as drawn and the lens as given."""
    depth: DepthFit | None = None
    mounting: Mounting | None = None
    correlation: float | None = None
    draws: str | None = None
    """With `correlation`, the sensor's part of `CalibrationSamples`; base64 float32."""


class RigCalibration(Schema):
    format_version: Literal[1, 2] = 2
    field_cfg: str
    drawing: str | None = None
    """A digest of the field as drawn; None for loose markers."""
    surveyed: bool
    scale_from: ScaleSource = "markers"
    scale: FieldScale = FieldScale()
    length: MeasuredLength | None = None
    markers: tuple[MarkerFinding, ...] = ()
    sensors: dict[str, SensorCalibration]
    axis: TableAxis | None = None
    notices: tuple[str, ...] = ()
    marker_draws: str | None = None
    """The field's part of `CalibrationSamples`; base64 float32."""

    @model_validator(mode="after")
    def _check_packed_parts(self) -> Self:
        try:
            for sensor in self.sensors:
                self.error_samples(sensor)
            len(self.field)
        except InputError as error:
            raise ValueError(str(error)) from error
        return self

    @cached_property
    def field(self) -> MarkerField:
        return parse_field(self.field_cfg, Path("field_cfg"))

    @property
    def marker_samples(self) -> Array | None:
        """(draws, markers, 6), unpacked."""
        return None if self.marker_draws is None else _unpack_draws(self.marker_draws, len(self.field), 6)

    def error_samples(self, sensor: str) -> CalibrationSamples:
        own = self.sensors[sensor]
        if own.draws is None or self.marker_draws is None or own.correlation is None:
            return CalibrationSamples.without_survey(own.camera)
        return CalibrationSamples(
            _unpack_draws(own.draws, 10), self.marker_samples, max(own.correlation, 1.0)
        )

    def scale_statement(self) -> str:
        """Where the scale comes from, and how sure it is."""
        size, stated = marker_size(self.field), self.scale.stated_marker_mm
        source, error = _SOURCE_NAMES[self.scale_from], f"±{self.scale.error:.2%}"
        if stated and self.scale_from != "markers":
            return f"The field is {size / stated:.2%} of its stated size, {error}, going by {source}."
        return f"The scale comes from {source}, {error}: markers of {size:.2f} mm."

    def _scale_notices(self) -> list[str]:
        if self.scale.error > _NOTABLE_SCALE_ERROR:
            return [
                f"The field's scale is known only to ±{self.scale.error:.1%}, and so is every distance."
                " Measure between two markers for `calibrate rig --length`, or annotate CAD models."
            ]
        return []

    def all_notices(self) -> list[str]:
        of_depth = (
            f"{name}: {notice}"
            for name, own in self.sensors.items()
            if own.depth
            for notice in own.depth.notices
        )
        return [*self._scale_notices(), *self.notices, *of_depth]

    @staticmethod
    def output(path: Path | str) -> Output:
        return Output(Path(path), "calibrate rig", JSON)

    def write(self, path: Path | str) -> None:
        """Writes a file for the user. Raises InputError rather than replace a foreign or edited one."""
        self.output(path).write(self.model_dump_json(indent=1, exclude_none=True))

    def store(self, path: Path) -> None:
        """Writes one of a recording's own files, whatever is there."""
        sealed = self.output(path).sealed(self.model_dump_json(indent=1, exclude_none=True))
        write_file(path, sealed, durable=True)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        """Raises `InputError` for a damaged file, or one from a newer release."""
        stored = validate(cls, without_seal(read_json(Path(path))), path)
        return stored._from_version_1() if stored.format_version == 1 else stored

    def _from_version_1(self) -> Self:
        """Version 1 kept the stated size of the markers only where it gave the scale."""
        stated = marker_size(self.field) if self.scale_from == "markers" else None
        return self.model_copy(update={"format_version": 2, "scale": FieldScale(stated_marker_mm=stated)})
