"""One camera, as each tool writes it."""

import io
import json
import struct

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
_TERMS = dict(zip(("k1", "k2", "p1", "p2", "k3"), D, strict=True))
_ORB_SLAM = "%YAML:1.0\nDepthMapFactor: 5000.0\nViewer.PointSize:2\n" + "".join(
    f"Camera.{key}: {value}\n" for key, value in (_FOCAL | {"cx": CX, "cy": CY, "bf": 40} | _TERMS).items()
)
# COLMAP and the NeRF tools put the first pixel's centre at (0.5, 0.5).
_COLMAP = f"# Camera list\n7 FULL_OPENCV {_row([*SIZE, FX, FY, CX + 0.5, CY + 0.5, *D, 0, 0, 0])}\n"
_NERF = {"fl_x": FX, "fl_y": FY, "cx": CX + 0.5, "cy": CY + 0.5, "w": SIZE[0], "h": SIZE[1], **_TERMS}
_FRAMES = [{"file_path": f"{n}.png", "transform_matrix": np.eye(4).tolist()} for n in range(2)]
FOURTEEN = [*D, 0.01, 0, 0, 0.001, -0.002, 0.003, 0.001, -0.02, 0.03]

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
    "fourteen.json": (json.dumps(_SIZE | {"K": K, "D": FOURTEEN}), FOURTEEN, None),
    "cam_K.txt": (f"{_row(K[:3])}\n{_row(K[3:6])}\n{_row(K[6:])}\n", [], None),
    "cameras.txt": (_COLMAP, D, None),
    "transforms.json": (json.dumps(_NERF | {"camera_model": "OPENCV", "frames": _FRAMES}), D, None),
    "per_frame.json": (json.dumps({"frames": [frame | _NERF for frame in _FRAMES]}), D, None),
    "orb_slam.yaml": (_ORB_SLAM, [*D, 0, 0, 0], 0.2),
}
"""By file name: the text, and the distortion and the millimetres per depth unit that it states."""


def _saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


BINARY_FORMS = {
    "calibration.npz": (_saved(np.savez, mtx=np.reshape(K, (3, 3)), dist=[D], rvecs=np.ones((500, 3, 1))), D),
    "K.npy": (_saved(np.save, np.reshape(K, (3, 3))), []),
    "cameras.bin": (struct.pack("<QIiQQ8d", 1, 7, 4, *SIZE, FX, FY, CX + 0.5, CY + 0.5, *D[:4]), D[:4]),
}
"""By file name: the bytes, and the distortion that they state."""
