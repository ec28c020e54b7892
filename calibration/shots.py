"""The images that a calibration is made from."""

from dataclasses import dataclass, replace

from viewsphere.arrays import Array
from viewsphere.calibration.depth.samples import DepthSamples, sample_markers
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel


@dataclass(frozen=True, eq=False)
class Shot:
    """One sensor's image of one view, with the markers detected in it."""

    sensor: str
    view: tuple[int, int]
    """The recording's index and the view's number. Shots that share them were taken together."""
    grey: Array
    depth: Array | None
    """The depth image as measured, in units of `mm_per_unit`."""
    detections: list[Detection]
    azimuth: float | None = None
    """The table's planned angle, in degrees."""
    lead: float = 0.0
    """Degrees that a spinning table had turned past the planned azimuth at the exposure."""
    mm_per_unit: float = 1.0

    def depth_samples(
        self, camera: CameraModel, field: MarkerField, T_camera_world: Array, markers: Array
    ) -> DepthSamples:
        """What the depth image measures on these markers, in millimetres. `markers` index the field."""
        assert self.depth is not None
        samples = sample_markers(self.depth, camera, field, T_camera_world, markers)
        return replace(samples, measured=samples.measured * self.mm_per_unit)
