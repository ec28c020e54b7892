"""Camera files of NumPy, COLMAP, the NeRF tools and ORB-SLAM, and OpenCV's longest lens model."""

import json
import pickle

import cv2
import numpy as np
import pycolmap
import pytest

from tests.bad_input.camera_forms import BINARY_FORMS, FOURTEEN, SIZE, D, K
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.intrinsics.colmap_cameras import read_colmap_cameras
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel

POINTS = np.random.default_rng(0).uniform([-0.5, -0.4, 1], [0.5, 0.4, 1], (50, 3))
NERF = {"fl_x": 60, "w": 64, "h": 48, "frames": []}
ORB_SLAM = "%YAML:1.0\nCamera.width: 64\nCamera.height: 48\n"


def read(file, content, **options):
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return read_camera_file(file, size=SIZE, **options)


@pytest.mark.parametrize(
    "name, centre, distortion, depth_scale",
    [
        ("cam_K.txt", (320, 240), [], None),
        ("calib.npz", (320, 240), None, None),
        ("cameras.txt", (319.5, 239.5), [0.01, -0.02], None),
        ("transforms.json", (319.5, 239.5), [0.1], None),
        ("orb_slam.yaml", (320, 240), [0.1, -0.2], 0.2),
        ("dist_matrix.json", (320, 240), [0.1, -0.2, 0, 0, 0.05], None),
        ("fourteen_coefficients.json", (320, 240),
         [0.1, -0.2, 0, 0, 0.05, 0.01, 0, 0, 0.001, 0, 0, 0, -0.002, 0.003], None),
    ],
)  # fmt: skip
def test_files_that_users_bring(shared, name, centre, distortion, depth_scale):
    path = shared / "data/awkward" / name
    file = read_camera_file(path, size=(640, 480))
    if distortion is None:
        distortion = np.trim_zeros(np.load(path)["dist"].ravel().tolist(), "b")
    assert (file.camera.fx, file.camera.fy, file.camera.cx, file.camera.cy) == (615, 616, *centre)
    assert (np.trim_zeros(list(file.camera.distortion), "b"), file.depth_scale) == (distortion, depth_scale)


@pytest.mark.parametrize("name", BINARY_FORMS)
def test_binary_forms(tmp_path, name):
    content, distortion = BINARY_FORMS[name]
    (tmp_path / name).write_bytes(content)
    assert read_camera_file(tmp_path / name, size=SIZE).camera == CameraModel.from_matrix(K, SIZE, distortion)


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.touch, ()


def test_a_pickle_is_never_loaded(tmp_path):
    trap = np.array([Trap(tmp_path / "ran")])
    np.savez(tmp_path / "a.npz", mtx=K, dist=trap)
    np.save(tmp_path / "b.npy", trap)
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(trap))
    for name in ("a.npz", "b.npy", "c.pkl"):
        with pytest.raises(InputError, match="pickles are never loaded"):
            read_camera_file(tmp_path / name, size=SIZE)
    np.savez(tmp_path / "d.npz", mtx=K, dist=D, image_points=trap)
    assert read_camera_file(tmp_path / "d.npz", size=SIZE).camera.distortion == tuple(D)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "61.5,0,32.75\n0,61.25,23.5\n0,0,1",
        "# K\n[[61.5  0.  32.75]\n [ 0.  61.25 23.5 ]\n [ 0. 0. 1. ]]",
        "61.5 0 32.75 0\n0 61.25 23.5 0\n0 0 1 0\n0 0 0 1",
    ],
)
def test_a_bare_matrix(tmp_path, text):
    assert read(tmp_path / "K.txt", text).camera == CameraModel.from_matrix(K, SIZE)


@pytest.mark.parametrize("name", ["cameras.txt", "cameras.bin"])
def test_each_colmap_model_projects_as_colmap_does(tmp_path, name):
    model = pycolmap.Reconstruction()
    for number in (0, 1, 2, 3, 4, 5, 6, 8, 9, 14, 15):
        camera = pycolmap.Camera.create_from_model_id(number, pycolmap.CameraModelId(number), 600, 640, 480)
        camera.params = camera.params + np.random.default_rng(number).uniform(0, 0.05, len(camera.params))
        model.add_camera(camera)
    model.write_text(tmp_path)
    model.write_binary(tmp_path)
    cameras = read_colmap_cameras(tmp_path / name)
    for number, theirs in model.cameras.items():
        assert np.abs(cameras[number].project(POINTS) + 0.5 - theirs.img_from_cam(POINTS)).max() < 1e-6
    assert read_camera_file(tmp_path / name, "5").camera == cameras[5]
    with pytest.raises(InputError, match="several cameras"):
        read_camera_file(tmp_path / name)


def test_nerf_lenses(tmp_path):
    file = tmp_path / "transforms.json"
    blender = read(file, {"camera_angle_x": np.pi / 2, "frames": []}).camera
    assert np.allclose(blender.K, [[32, 0, 31.5], [0, 32, 23.5], [0, 0, 1]])
    listed = read(file, NERF | {"distortion_params": [0.1, 0.2, 0.3, 0, 0.01, 0.02]}).camera
    assert listed.distortion == (0.1, 0.2, 0.01, 0.02, 0.3)
    for flag in ({"is_fisheye": True}, {"camera_model": "OPENCV_FISHEYE"}):
        fisheye = read(file, NERF | flag | {"k1": 0.1, "k4": 0.01}).camera
        assert (fisheye.lens, fisheye.distortion) == ("fisheye", (0.1, 0, 0, 0.01))
    assert read(file, NERF | {"frames": [{}, {"fl_x": 70}]}, name="1").camera.fx == 70


def test_orb_slam_3_with_two_fisheyes(tmp_path):
    text = ORB_SLAM + 'Camera.type: "KannalaBrandt8"\nRGBD.DepthMapFactor: 1.0\nIMU.T_b_c1: [1, 2, 3, 4]\n'
    for n in (1, 2):
        lens = {"fx": 60 + n, "fy": 60, "cx": 32, "cy": 24, "k1": 0.1, "k2": 0, "k3": 0.03, "k4": 0.04}
        text += "".join(f"Camera{n}.{key}: {value}\n" for key, value in lens.items())
    file = read(tmp_path / "a.yaml", text, name="Camera2")
    assert (file.camera.fx, file.camera.lens, file.camera.distortion) == (62, "fisheye", (0.1, 0, 0.03, 0.04))
    assert file.depth_scale is None


@pytest.mark.parametrize(
    "content, cause",
    [
        ("1 FOV 64 48 60 60 32 24 0.9", "'FOV' is not supported"),
        ("1 PINHOLE 64 48 60 60 32 24 0.1", "5 parameters, but PINHOLE takes fx, fy, cx, cy"),
        ("1 PINHOLE 64 48 60,5 60 32 24", "line 1: expected"),
        ("61,5 0,0 32,75\n0,0 61,25 23,5\n0,0 0,0 1,0", "18 numbers"),
        (NERF | {"k4": 0.1}, "k4 is not zero"),
        (NERF | {"camera_model": "EQUIRECTANGULAR"}, "'EQUIRECTANGULAR' is not supported"),
        (NERF | {"frames": [{}, {"fl_x": 70}]}, "several cameras"),
        (ORB_SLAM + "Camera.fx: 60\nCamera.type: Omni", "'Omni' is not supported"),
        (ORB_SLAM + f"Camera.fx: 60\nLEFT.K:{K}\nRIGHT.K: {K}", "several cameras.*camera, left, right"),
    ],
)
def test_what_would_give_a_wrong_camera_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "camera", content)


@pytest.mark.parametrize("count", [12, 14])
def test_thin_prism_and_tilt_project_as_in_opencv(count):
    camera, zero = CameraModel.from_matrix(K, SIZE, FOURTEEN[:count]), np.zeros(3)
    pixels = cv2.projectPoints(POINTS, zero, zero, camera.K, np.array(camera.distortion))[0].reshape(-1, 2)
    assert np.abs(camera.project(POINTS) - pixels).max() < 1e-9
    assert np.abs(camera.rays(pixels) - POINTS).max() < 1e-7
    corner = camera.project(np.linalg.inv(camera.K)[:, 2])
    assert np.abs(camera.undistortion_map(camera.K, SIZE)[:, 0, 0] - corner).max() < 1e-4
