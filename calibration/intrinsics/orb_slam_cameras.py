"""ORB-SLAM's settings files, whose keys are flat and dotted, as in `Camera.fx` and `Camera1.k1`."""

import re
from pathlib import Path
from typing import Any

from viewsphere.calibration.intrinsics.camera_keys import normalised_key, numbers_in_entry
from viewsphere.errors import InputError

_LENSES = {"pinhole": "opencv", "rectified": "opencv", "kannalabrandt8": "fisheye"}


def is_orb_slam(document: Any) -> bool:
    return isinstance(document, dict) and any(
        normalised_key(key) in ("camera.fx", "camera1.fx") for key in document
    )


def orb_slam_document(settings: dict[Any, Any], path: Path) -> dict[str, Any]:
    """The file's cameras by name, beside what they share: the size, the lens model and the depth scale.

    A stereo file of ORB-SLAM2 has three: `Camera` for the rectified images, and the raw `LEFT` and `RIGHT`.
    """
    groups: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        group, _, name = normalised_key(key).rpartition(".")
        groups.setdefault(group, {})[name] = value
    cameras = {name: group for name, group in groups.items() if re.fullmatch(r"camera\d?|left|right", name)}
    common = cameras.get("camera", {})
    shared = {} if "fx" in common else cameras.pop("camera", {})
    lens = str(common.get("type", common.get("model", "pinhole")))
    shared |= {"distortionmodel": _LENSES.get(lens.lower(), lens), "fisheye": common.get("bfisheye", 0)}
    factor = next((group["depthmapfactor"] for group in groups.values() if "depthmapfactor" in group), 0)
    if len(units_per_metre := numbers_in_entry(factor)) != 1:
        raise InputError(f"{path}: DepthMapFactor must be one number, not {str(factor)[:40]!r}.")
    # A factor of 1 says that depth arrives as floating-point metres, and nothing of 16-bit images.
    if units_per_metre[0] not in (0, 1):
        shared["depthscale"] = 1000 / units_per_metre[0]
    return shared | cameras
