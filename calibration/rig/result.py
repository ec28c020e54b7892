"""A rig's calibration as it is stored: field, lenses, depth, mountings and axis, each with its evidence."""

import base64
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.depth.fit import DepthFit
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, marker_family
from viewsphere.calibration.markers.field import MarkerField, parse_field
from viewsphere.calibration.pose.shutter import RollingShutter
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
    "trajectory": "the trajectory as stated",
}
_NOTABLE_SCALE_ERROR = 0.003
"""A less certain scale gets a notice. At a distance of 650 mm, this share is 2 mm."""
_LARGEST_SAMPLE = 1e6
"""No error of a calibration is this large in any of its units, so such a sample is damaged."""
_SENSOR_PARAMETERS = 10
"""A sensor's covariance samples cover the markers' size and nine parameters of the lens."""


def pack_draws(draws: Array) -> str:
    """Encodes covariance samples as base64 float32. The stored format calls them draws."""
    return base64.b64encode(draws.astype("<f4").tobytes()).decode()


def _unpack_draws(text: str, *shape: int) -> Array:
    draws = np.frombuffer(base64.b64decode(text), "<f4").reshape(DRAW_COUNT, *shape)
    if not (np.abs(draws) < _LARGEST_SAMPLE).all():
        raise ValueError("the stored uncertainty is damaged")
    return draws.astype(float)


class SensorCalibration(Schema):
    """One sensor's part of a rig's calibration."""

    given_camera: CameraModel
    """The camera as its file or its device stated it, or the recording's stand-in where nothing did."""
    camera: CameraModel
    """The camera to use. It is the given one, unless refining that helped on held-out views."""
    lens_gain: float = 0.0
    """The share of the held-out cost that refining the lens saves."""
    zooms: tuple[float, ...] = ()
    """The changes of focal length that stretches of the shots showed: 0.01 is 1% longer."""
    shutter: RollingShutter | None = None
    """The rolling shutter, if the shots show one."""
    depth_follows_zoom: bool = True
    """False if depth stayed registered to the unchanged lens in those stretches."""
    shots: int = 0
    """How many of the sensor's images were posed."""
    residual_px: float | None = None
    """The median over the shots of each pose's RMS reprojection error, in pixels."""
    drawn_residual_px: float | None = None
    """That median with the field as drawn and the lens as given."""
    depth: DepthFit | None = None
    """The depth correction with its errors, or None for a sensor without depth."""
    mounting: Mounting | None = None
    """The sensor's extrinsics: its pose against the rig's reference sensor."""
    correlation: float | None = None
    """How much more the edges of one marker err together than independent ones would."""
    draws: str | None = None
    """Covariance samples of the markers' size and of the lens, as base64 float32."""


class RigCalibration(Schema):
    """A rig's calibration: the marker field, and each sensor's lens, depth correction and extrinsics.

    It comes from `calibrate_rig`, or from a file by `read`. Lengths are millimetres.
    """

    format_version: Literal[1, 2] = 2
    """The version of the stored format. `read` migrates version 1."""
    field_cfg: str
    """The calibrated field, as the text of a `.cfg` file. `field` is its parsed form.

    It is empty where a trajectory gives the poses.
    """
    drawing: str | None = None
    """A digest of the field as drawn, or None for loose markers."""
    surveyed: bool
    """Whether bundle adjustment fitted the markers' poses. Otherwise they are as drawn."""
    scale_from: ScaleSource = "markers"
    """What gave the scale: the markers' stated size, a measured length, depth, CAD models or a trajectory."""
    scale: FieldScale = FieldScale()
    """The evidence for the scale, and its relative error."""
    length: MeasuredLength | None = None
    """A length that the user measured on the printed field."""
    markers: tuple[MarkerFinding, ...] = ()
    """What the bundle adjustment found for each marker."""
    sensors: dict[str, SensorCalibration]
    """Each sensor's calibration, by name."""
    axis: TableAxis | None = None
    """The turntable's axis, if the views show one."""
    notices: tuple[str, ...] = ()
    """Sentences for the user. `all_notices` adds those about scale and depth."""
    marker_draws: str | None = None
    """Covariance samples of the markers' poses, as base64 float32."""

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
        """The calibrated marker field, which defines the world frame. It is empty under a trajectory."""
        if not self.field_cfg and not self.surveyed:
            return MarkerField(
                marker_family(DEFAULT_FAMILY), np.empty(0, int), np.empty(0), np.empty((0, 4, 4))
            )
        return parse_field(self.field_cfg, Path("field_cfg"))

    @property
    def marker_samples(self) -> Array | None:
        """Covariance samples of the markers' poses as (samples, markers, 6), or None if there are none."""
        return None if self.marker_draws is None else _unpack_draws(self.marker_draws, len(self.field), 6)

    def error_samples(self, sensor: str) -> CalibrationSamples:
        """Returns samples of the calibration's errors, from which this sensor's error bars are made.

        Without a bundle adjustment they are typical errors. Raises KeyError for an unknown sensor.
        """
        own = self.sensors[sensor]
        if own.draws is None or self.marker_draws is None or own.correlation is None:
            return CalibrationSamples.without_survey(own.camera)
        return CalibrationSamples(
            _unpack_draws(own.draws, _SENSOR_PARAMETERS), self.marker_samples, max(own.correlation, 1.0)
        )

    def scale_statement(self) -> str:
        """Returns a sentence on where the scale comes from, and how sure it is."""
        source, error = _SOURCE_NAMES[self.scale_from], f"±{self.scale.error:.2%}"
        if not self.field:
            return f"The scale comes from {source}, {error}."
        size, stated = marker_size(self.field), self.scale.stated_marker_mm
        if stated and self.scale_from != "markers":
            return f"The field is {size / stated:.2%} of its stated size, {error}, going by {source}."
        return f"The scale comes from {source}, {error}: markers of {size:.2f} mm."

    def _scale_notices(self) -> list[str]:
        if self.field and self.scale.error > _NOTABLE_SCALE_ERROR:
            return [
                f"The field's scale is known only to ±{self.scale.error:.1%}, and so is every distance."
                " Measure between two markers for `calibrate rig --length`, or annotate CAD models."
            ]
        return []

    def all_notices(self) -> list[str]:
        """Returns every sentence that the user should read, those about scale and depth included."""
        of_depth = (
            f"{name}: {notice}"
            for name, own in self.sensors.items()
            if own.depth
            for notice in own.depth.notices
        )
        return [*self._scale_notices(), *self.notices, *of_depth]

    @staticmethod
    def output(path: Path | str) -> Output:
        """Returns the `Output` for a calibration file, which knows whether it may be replaced."""
        return Output(Path(path), "calibrate rig", JSON)

    def write(self, path: Path | str) -> None:
        """Writes the calibration as JSON.

        Args:
            path: The file to write.

        Raises:
            InputError: If a file is there that this method did not write, or that was edited since.
        """
        self.output(path).write(self.model_dump_json(indent=1, exclude_none=True))

    def store(self, path: Path) -> None:
        """Writes one of a recording's own files, whatever is there."""
        sealed = self.output(path).sealed(self.model_dump_json(indent=1, exclude_none=True))
        write_file(path, sealed, durable=True)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        """Reads a calibration file of this release or an earlier one.

        Args:
            path: The JSON file.

        Returns:
            The calibration, in the present format.

        Raises:
            InputError: If the file is missing, damaged, or from a newer release.
        """
        stored = validate(cls, without_seal(read_json(Path(path))), path)
        return stored._from_version_1() if stored.format_version == 1 else stored

    def _from_version_1(self) -> Self:
        """Version 1 kept the stated size of the markers only where it gave the scale."""
        stated = marker_size(self.field) if self.scale_from == "markers" else None
        return self.model_copy(update={"format_version": 2, "scale": FieldScale(stated_marker_mm=stated)})
