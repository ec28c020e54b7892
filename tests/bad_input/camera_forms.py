"""One camera, as each tool writes it."""

import json

import cv2
import numpy as np
import yaml

SIZE, FX, FY, CX, CY = (64, 48), 61.5, 61.25, 32.75, 23.5
K = [FX, 0, CX, 0, FY, CY, 0, 0, 1]
D = [-0.125, 0.0625, 1e-05, -0.002, 0.01]


def _opencv(suffix):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("image_width", SIZE[0])
    storage.write("image_height", SIZE[1])
    storage.write("camera_matrix", np.reshape(K, (3, 3)))
    storage.write("distortion_coefficients", np.array([D]))
    return storage.releaseAndGetString()


def _row(numbers):
    return " ".join(map(str, numbers))


_SIZE = {"width": SIZE[0], "height": SIZE[1]}
_ROS = {
    "image_width": SIZE[0],
    "image_height": SIZE[1],
    "camera_matrix": {"rows": 3, "cols": 3, "data": K},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": D},
}
_KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": [FX, FY, CX, CY],
    "distortion_model": "radtan",
    "distortion_coeffs": D[:4],
    "resolution": list(SIZE),
}
_OST = f"""[image]\nwidth\n{SIZE[0]}\nheight\n{SIZE[1]}\n[narrow_stereo]
camera matrix\n{_row(K[:3])}\n{_row(K[3:6])}\n{_row(K[6:])}\ndistortion\n{_row(D)}\n"""
_FOCAL = {"fx": FX, "fy": FY, **_SIZE}
_REALSENSE = _FOCAL | {"ppx": CX, "ppy": CY, "model": "distortion.brown_conrady", "coeffs": D}
_OPEN3D = _SIZE | {"intrinsic_matrix": [FX, 0, 0, 0, FY, 0, CX, CY, 1]}

FORMS = {
    "opencv.yml": (_opencv(".yml"), D, None),
    "opencv.xml": (_opencv(".xml"), D, None),
    "opencv.json": (_opencv(".json"), D, None),
    "ros.yaml": (yaml.safe_dump(_ROS, default_flow_style=None), D, None),
    "echo.yaml": (f"height: 48\nwidth: 64\ndistortion_model: plumb_bob\nD: {D}\nK: {K}\n---\n", D, None),
    "ost.txt": (_OST, D, None),
    "kalibr.yaml": (yaml.safe_dump({"cam0": _KALIBR}), D[:4], None),
    "open3d.json": (json.dumps(_OPEN3D | {"depth_scale": 3999.999755859375}), [], 0.25),
    "bop.json": (json.dumps(_FOCAL | {"cx": CX, "cy": CY, "depth_scale": 0.1}), [], 0.1),
    "scene_camera.json": (json.dumps({n: {"cam_K": K, "depth_scale": 1.0} for n in range(3)}), [], 1),
    "realsense.json": (json.dumps(_REALSENSE | {"depth_scale": 0.0010000000474974513}), D, 1),
}
"""By file name: the text, and the distortion and the millimetres per depth unit that it states."""
