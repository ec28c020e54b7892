"""The size to which a dataset's images are cropped, unless the user gives one."""

from typing import Literal

from viewsphere.acquisition.recording.store import Sensor
from viewsphere.io.images import Size

Crop = Size | Literal["full"] | None
_CROPS = {("object", True): (400, 400), ("object", False): (1900, 1900)}
"""These are the image sizes of T-LESS in pixels, by kind of recording and whether the sensor has depth."""
_CROPS |= {("scene", True): (720, 540), ("scene", False): (2560, 1920)}
_TLESS_FOCAL_PX = {True: 1076, False: 3630}
"""These are the focal lengths of T-LESS's Primesense, which has depth, and of its Canon."""
_MUCH_FINER = 1.4
"""From this ratio of focal lengths, T-LESS's crop would show only half the area, so it is enlarged."""


def default_crop(kind: str, sensor: Sensor) -> Size:
    """A sensor with much finer pixels than T-LESS's gets a crop that shows as much of the table."""
    has_depth = sensor.depth_scale is not None
    finer = sensor.camera.fx / _TLESS_FOCAL_PX[has_depth]
    width, height = _CROPS[kind, has_depth]
    return (
        (width, height)
        if finer < _MUCH_FINER
        else (2 * round(width * finer / 2), 2 * round(height * finer / 2))
    )
