import json

import cv2
import numpy as np
import pytest

from tests.bad_input.camera_forms import CX, CY, FORMS, FX, FY, SIZE, D, K
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.errors import InputError

PLAIN = {"fx": FX, "fy": FY, "cx": CX, "cy": CY, "width": SIZE[0], "height": SIZE[1]}
REALSENSE = json.loads(FORMS["realsense.json"][0])
OST = (369.344588, 367.154330, 320.739078, 203.592450)
OST_LENS = (0.189544, -0.018229, -0.000630, 0.000054, -0.000212)


def read(folder, document, *arguments, **options):
    (folder / "camera").write_text(document if isinstance(document, str) else json.dumps(document))
    return read_camera_file(folder / "camera", *arguments, **options)


def pinhole(camera):
    return camera.fx, camera.fy, camera.cx, camera.cy


@pytest.mark.parametrize("on_windows", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_tools_form_gives_the_same_camera(tmp_path, name, on_windows):
    text, distortion, depth_scale = FORMS[name]
    file = read(tmp_path, "\ufeff" + text.replace("\n", "\r\n") if on_windows else text, size=SIZE)
    assert (file.camera.size, pinhole(file.camera)) == (SIZE, (FX, FY, CX, CY))
    assert (list(file.camera.distortion), file.depth_scale) == (distortion, depth_scale)


@pytest.mark.parametrize(
    "file, name, size, matrix, distortion",
    [
        ("calib_color.yaml", None, (1920, 1080), "cameraMatrix", "distortionCoefficients"),
        ("out_camera_data.yml", None, (640, 480), "Camera_Matrix", "Distortion_Coefficients"),
        ("stereo_intrinsics.yml", "1", (640, 480), "M1", "D1"),
        ("stereo_intrinsics.yml", "M2", (640, 480), "M2", "D2"),
    ],
)
def test_real_opencv_files_agree_with_opencv(shared, file, name, size, matrix, distortion):
    path = shared / "data/camera_files" / file
    camera, storage = read_camera_file(path, name, size).camera, cv2.FileStorage(path, cv2.FILE_STORAGE_READ)
    assert camera.size == size and np.array_equal(camera.K, storage.getNode(matrix).mat())
    assert np.array_equal(camera.distortion, storage.getNode(distortion).mat().ravel())


@pytest.mark.parametrize(
    "file, lens, values, distortion",
    [
        ("calib5.ini", "opencv", OST, OST_LENS),
        ("calib8.ini", "opencv", OST, (*OST_LENS, 0.543582, -0.027892, 0)),
        ("test_calibration.yaml", "opencv", (1168.68, 1169.01, 295.015, 252.247),
         (-1.04482, 1.59252, -0.0196308, 0.0287906, 0)),
        ("camchain_equidistant.yaml", "fisheye", (277.955962, 278.416747, 315.526975, 244.468938),
         (-0.00590865, 0.01587954, -0.02419667, 0.01550125)),
    ],
)  # fmt: skip
def test_real_ros_and_kalibr_files(shared, file, lens, values, distortion):
    camera = read_camera_file(shared / "data/camera_files" / file, sensor="top").camera
    assert (camera.size, camera.lens) == ((640, 480), lens)
    assert (*pinhole(camera), *camera.distortion) == pytest.approx((*values, *distortion))


def test_every_real_camera_file_opens(shared):
    patterns = "charuco/*camera*.yml", "*/*/recording/camera.yml", "tless/**/camera*.yml", "desk/camera.json"
    files = [file for pattern in patterns for file in (shared / "data").glob(pattern)]
    files += [shared / "data/linemod/test/000001/scene_camera.json", shared / "data/awkward/dist_matrix.json"]
    cameras = [read_camera_file(file, size=(640, 480)).camera for file in files]
    assert len(cameras) > 12 and cameras[-1].distortion == (0.1, -0.2, 0, 0, 0.05)


def test_real_depth_scales(shared):
    assert read_camera_file(shared / "data/aruco_rgbd/intrinsics.json").depth_scale == 1
    assert read_camera_file(shared / "data/tless/cam/camera_kinect.yml").depth_scale == 0.1
    assert read_camera_file(shared / "data/tless/cam/camera_canon_1.yml").depth_scale is None


def test_one_of_several_cameras_must_be_named(tmp_path):
    both = {"cam0": PLAIN, "cam1": PLAIN | {"fx": 70}}
    assert read(tmp_path, both, "cam1").camera.fx == read(tmp_path, both, sensor="CAM1").camera.fx == 70
    with pytest.raises(InputError, match=r"several cameras.*--camera-name.*cam0, cam1"):
        read(tmp_path, both, sensor="top")
    with pytest.raises(InputError, match="no camera 'cam1'"):
        read(tmp_path, {"cam0": PLAIN}, "cam1")
    with pytest.raises(InputError, match="several cameras"):
        read(tmp_path, {"0": {"cam_K": K}, "1": {"cam_K": [70, *K[1:]]}}, size=SIZE)


@pytest.mark.parametrize(
    "document",
    [
        PLAIN | dict(zip(("k1", "k2", "p1", "p2", "k3"), D, strict=True)),
        PLAIN | {"distortion": dict(zip(("k1", "k2", "p1", "p2", "k3"), D, strict=True))},
        PLAIN | {"dist_coeffs": [D + [0] * 9]},
        *(PLAIN | {key: D} for key in ("dist_matrix", "dist_params", "kc", "cam_dist", "distCoeffs")),
        PLAIN | {"dist": [], "kc": D},
        PLAIN | {"D": D, "dist": [*D, 0, 0, 0], "R": [1, 0, 0] * 3, "rvecs": [[1, 2, 3]], "spare": [0, 0]},
        REALSENSE | {"model": 2},
        {"image_size": SIZE, "color": {"mtx": np.reshape(K, (3, 3)).tolist(), "dist": D}},
    ],
)
def test_distortion_is_never_lost(tmp_path, document):
    assert read(tmp_path, document).camera.packed[4:].tolist() == D + [0] * 4


@pytest.mark.parametrize(
    "document, cause",
    [
        (PLAIN | {"camera_model": "omni"}, "'omni' is not supported"),
        (PLAIN | {"distortion_model": "fov", "distortion_coeffs": [0.9]}, "'fov' is not supported"),
        (REALSENSE | {"model": 3}, "'ftheta' is not supported"),
        (PLAIN | {"dist": [0.1] * 11}, "11 distortion coefficients"),
        (PLAIN | {"dist": D, "s1": 0.3}, "'s1' is not a known key, or contradicts"),
        (PLAIN | {"model": "fisheye", "k1": 0.1, "p1": 0.01}, "'p1' is not a known key, or contradicts"),
        (PLAIN | {"RadialDistortion": [0.1, 0.2]}, "'RadialDistortion' is not a known key"),
        (PLAIN | {"Lens_Terms": D}, "'Lens_Terms' is not a known key"),
        (PLAIN | {"lens": {"terms": [D]}}, "'terms' is not a known key"),
        (PLAIN | {"terms": "-0.1 0.06 0 0"}, "'terms' is not a known key"),
        (PLAIN | {"k": D[:2], "p": D[2:4]}, "'k' is not a known key"),
        (PLAIN | {"dist": [*D[:2], 0, 0], "tangential": D[2:4]}, "'tangential' is not a known key"),
        (PLAIN | {"dist": [0] * 5, "kc": D}, "'kc' is not a known key, or contradicts"),
        (PLAIN | {"dist_k1": 0.1}, "'dist_k1' is not a known key"),
        ({"color": PLAIN, "color_lens": D}, "'color_lens' is not a known key"),
        ("<a><K>61.5 0 32 0 61 24 0 0 1</K><terms>0.1 0.2 0 0</terms></a>", "'terms' is not a known key"),
        (PLAIN | {"dist": [0.1] * 3}, "3 distortion coefficients"),
        (PLAIN | {"fx": "61,5"}, "'fx' must hold numbers, not 61,5"),
        (PLAIN | {"fy": None}, "fy is missing"),
        (PLAIN | {"fx": 0.96, "fy": 1.28, "cx": 0.5, "cy": 0.5}, "focal lengths in pixels"),
        (PLAIN | {"cx": 640}, "outside the 64×48 image"),
        ({"K": [FX, 2, *K[2:]]}, "not of the form"),
        ({"K": [value * 1.5 for value in K[:6]] + K[6:]}, "resolution near 98.25×70.5.* 64×48"),
        ("speed: 3", "no camera matrix"),
        ("<a><b></a>", "XML"),
    ],
)
def test_what_would_give_a_wrong_camera_is_refused(tmp_path, document, cause):
    with pytest.raises(InputError, match=f"camera: .*{cause}"):
        read(tmp_path, document, size=SIZE)


def test_a_doubtful_depth_scale_fails_only_whoever_needs_it(tmp_path):
    assert read(tmp_path, PLAIN | {"depth_scale": 0.00025}).depth_scale == 0.25
    file = read(tmp_path, PLAIN | {"depth_scale": 1000})
    with pytest.raises(InputError, match="--depth-scale"):
        _ = file.depth_scale
