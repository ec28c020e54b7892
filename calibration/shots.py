"""The images that a calibration is made from."""

from dataclasses import dataclass

from calibration.markers.detect import Detection
from viewsphere.arrays import Array


@dataclass(frozen=True, eq=False)
class Shot:
    sensor: str
    view: tuple[int, int]
    """The recording's place in the job and the view's number: shots that share it were taken together."""
    grey: Array
    depth: Array | None
    """Millimetres as measured."""
    detections: list[Detection]
    azimuth: float | None = None
    """As planned."""
    lead: float = 0.0
    """Degrees that a spinning table had turned past the planned azimuth at the exposure."""
