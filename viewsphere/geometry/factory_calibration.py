"""The calibration that an RGB-D camera brings from its factory, read without its maker's SDK."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.depth_registration import register_depth
from viewsphere.geometry.transforms import invert
from viewsphere.io.documents import Schema, validate

_Row = tuple[float, float, float, float]
_AZURE_DEPTH_MODES = {
    (320, 288): (512, 96, 90),
    (640, 576): (1024, 192, 180),
    (512, 512): (512, 0, 0),
    (1024, 1024): (1024, 0, 0),
}
"""By the image's size: the side of the whole sensor in its pixels, and the left and top of its crop."""
_FIT_GRID = 25
"""An inverse lens model is fitted at so many places across and down the image."""


class FactoryCalibration(Schema):
    """Both lenses of an RGB-D camera, and the transform between them in millimetres."""

    colour: CameraModel
    depth: CameraModel
    T_colour_depth: Annotated[tuple[_Row, ...], Field(min_length=4, max_length=4)]

    def register(self, depth: Array, mm_per_unit: float) -> Array:
        """An image from the depth camera, registered to colour by `register_depth`."""
        return register_depth(depth, mm_per_unit, self.depth, self.colour, self.T_colour_depth)


def transform_in_mm(rotation: ArrayLike, metres: ArrayLike) -> list[list[float]]:
    """A 4×4 transform as lists, from a rotation matrix and a translation in metres."""
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = np.reshape(rotation, (3, 3)), np.ravel(metres) * 1000
    return transform.tolist()


def realsense_camera(
    K: ArrayLike, size: tuple[int, int], model: str, coefficients: Sequence[float], *, of_depth: bool = False
) -> CameraModel:
    """A stream's intrinsics, from those of librealsense.

    Its three Brown-Conrady models all distort a colour camera's rays as OpenCV does, to about 0.01 px.
    Only in a depth stream, as of an SR300, does the "inverse" one lead from pixels to rays.

    Args:
        K: The 3×3 camera matrix.
        size: The image's width and height.
        model: The distortion model, as the SDK or a bag spells it: "Inverse Brown Conrady", for example.
        coefficients: The SDK's five coefficients.
        of_depth: Whether the stream is the depth camera's.

    Raises:
        InputError: If the model is none that a colour or depth stream has.
    """
    name = model.lower().replace(" ", "_")
    if name == "none":
        return CameraModel.from_matrix(K, size)
    if name == "kannala_brandt4":
        return CameraModel.from_matrix(K, size, coefficients[:4], "fisheye")
    if name not in ("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"):
        raise InputError(f"The RealSense's lens model {model!r} is not supported. Use its colour stream.")
    camera = CameraModel.from_matrix(K, size, coefficients)
    inverse = of_depth and name == "inverse_brown_conrady" and any(coefficients)
    return _with_inverse_distortion(camera) if inverse else camera


def _with_inverse_distortion(camera: CameraModel) -> CameraModel:
    """The camera whose distortion undoes this one's. Pixels are linear in the five coefficients."""
    pinhole = camera.model_copy(update={"distortion": ()})
    pixels = np.dstack(np.meshgrid(*(np.linspace(0, side - 1, _FIT_GRID) for side in camera.size)))
    rays = pinhole.rays(camera.project(pinhole.rays(pixels)))
    undistorted = pinhole.project(rays)
    units = (camera.model_copy(update={"distortion": tuple(unit)}) for unit in np.eye(5))
    effects = np.column_stack([(unit.project(rays) - undistorted).ravel() for unit in units])
    fitted = np.linalg.lstsq(effects, (pixels - undistorted).ravel(), rcond=None)[0]
    return camera.model_copy(update={"distortion": tuple(fitted.tolist())})


def azure_kinect_calibration(
    document: Any, colour_size: tuple[int, int], depth_size: tuple[int, int], source: str
) -> FactoryCalibration:
    """An Azure Kinect's calibration for one mode, as libk4a derives it.

    Args:
        document: The parsed `calibration.json` of the device, which each of its recordings has attached.
        colour_size: The width and height of the colour images.
        depth_size: The width and height of the depth images.
        source: What to call the document in an error.

    Raises:
        InputError: If the document is no such calibration, or the depth camera has no mode of this size.
    """
    try:
        cameras = {
            camera["Location"].removeprefix("CALIBRATION_CameraLocation"): camera
            for camera in document["CalibrationInformation"]["Cameras"]
        }
        colour, depth = cameras["PV0"], cameras["D0"]
        side, left, top = _AZURE_DEPTH_MODES[depth_size]
        # Every colour mode has the sensor's whole width, and the middle of its height.
        width, height = colour_size
        whole_height = width * colour["SensorHeight"] / colour["SensorWidth"]
        T_colour, T_depth = (
            np.array(transform_in_mm(camera["Rt"]["Rotation"], camera["Rt"]["Translation"]))
            for camera in (colour, depth)
        )
        stated = {
            "colour": _azure_lens(
                colour, colour_size, (width, whole_height), (0, (whole_height - height) / 2)
            ),
            "depth": _azure_lens(depth, depth_size, (side, side), (left, top)),
            "T_colour_depth": (T_colour @ invert(T_depth)).tolist(),
        }
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"{source}: no Azure Kinect calibration for depth of {depth_size[0]}×{depth_size[1]}."
            " Record again with k4arecorder."
        ) from error
    return validate(FactoryCalibration, stated, source)


def _azure_lens(
    camera: Any, size: tuple[int, int], whole: tuple[float, float], crop: tuple[float, float]
) -> dict[str, Any]:
    """The file gives lengths as shares of the `whole` sensor, and counts from its first pixel's corner."""
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"][:14]
    return {
        "width": size[0],
        "height": size[1],
        "fx": fx * whole[0],
        "fy": fy * whole[1],
        "cx": cx * whole[0] - crop[0] - 0.5,
        "cy": cy * whole[1] - crop[1] - 0.5,
        "distortion": (k1, k2, p1, p2, k3, k4, k5, k6),
    }
