"""A rig's calibration as it is stored: field, lenses, depth, mountings and axis, each with its evidence."""

import base64
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from calibration.depth.fit import DepthFit
from calibration.extrinsics import Mounting, TableAxis
from calibration.markers.field import MarkerField, parse_field
from calibration.pose.uncertainty import DRAW_COUNT, ModelDoubt
from calibration.survey.survey import MarkerFinding, MeasuredLength
from viewsphere.arrays import Array
from viewsphere.documents import Schema, read_json, validate
from viewsphere.errors import InputError
from viewsphere.files import write_file
from viewsphere.geometry.camera import CameraModel
from viewsphere.outputs import JSON, Output, without_seal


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
    shots: int = 0
    residual_px: float | None = None
    """The median over the shots of each pose's RMS."""
    drawn_residual_px: float | None = None
    """The same with the field as drawn and the lens as given."""
    depth: DepthFit | None = None
    mounting: Mounting | None = None
    correlation: float | None = None
    draws: str | None = None
    """With `correlation`, the sensor's part of `ModelDoubt`; base64 float32."""


class RigCalibration(Schema):
    format_version: Literal[1] = 1
    field_cfg: str
    drawing: str | None = None
    """A digest of the field as drawn; None for loose markers."""
    surveyed: bool
    scale_from: Literal["markers", "length", "depth"] = "markers"
    length: MeasuredLength | None = None
    markers: tuple[MarkerFinding, ...] = ()
    sensors: dict[str, SensorCalibration]
    axis: TableAxis | None = None
    notices: tuple[str, ...] = ()
    marker_draws: str | None = None
    """The field's part of `ModelDoubt`; base64 float32."""

    @model_validator(mode="after")
    def _check_packed_parts(self) -> Self:
        try:
            for sensor in self.sensors:
                self.doubt(sensor)
            len(self.field)
        except InputError as error:
            raise ValueError(str(error)) from error
        return self

    @cached_property
    def field(self) -> MarkerField:
        return parse_field(self.field_cfg, Path("field_cfg"))

    def doubt(self, sensor: str) -> ModelDoubt:
        own = self.sensors[sensor]
        if own.draws is None or self.marker_draws is None or own.correlation is None:
            return ModelDoubt.without_survey(own.camera)
        markers = _unpack_draws(self.marker_draws, len(self.field), 6)
        return ModelDoubt(_unpack_draws(own.draws, 10), markers, max(own.correlation, 1.0))

    def all_notices(self) -> list[str]:
        of_depth = (
            f"{name}: {notice}"
            for name, own in self.sensors.items()
            if own.depth
            for notice in own.depth.notices
        )
        return [*self.notices, *of_depth]

    @staticmethod
    def output(path: Path | str) -> Output:
        return Output(Path(path), "calibrate rig", JSON)

    def write(self, path: Path | str) -> None:
        """Writes a file for the user. Raises InputError rather than replace a foreign or edited one."""
        self.output(path).write(self.model_dump_json(indent=1, exclude_none=True))

    def store(self, path: Path) -> None:
        """Writes one of a recording's own files, whatever is there."""
        write_file(path, self.model_dump_json(indent=1, exclude_none=True), durable=True)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        return validate(cls, without_seal(read_json(Path(path))), path)
