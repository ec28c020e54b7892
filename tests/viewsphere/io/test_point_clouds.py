import contextlib
import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, invert, orbit
from viewsphere.io.point_clouds import Cloud, pinhole_fit, read_cloud, read_cloud_labels, write_cloud

CAMERA = CameraModel(width=12, height=9, fx=14, fy=14, cx=5.5, cy=4)
FORMS = [(".pcd", "ascii"), (".pcd", "binary"), (".pcd", "compressed"), (".ply", "ascii"), (".PLY", "binary")]
BY_HAND = """# .PCD v0.7
VERSION .7
FIELDS x y z rgb label
SIZE 4 4 4 4 4
TYPE F F F F U
COUNT 1 1 1 1 1
WIDTH 2
HEIGHT 2
VIEWPOINT 0 0 0 1 0 0 0
POINTS 4
DATA ascii
0.1 0.2 1 {red} 7
nan nan nan {red} 0
1e-05 0 0.5 {red} 8
0 0 0 {red} 0
"""


def small_cloud(colour=True):
    random = np.random.default_rng(0)
    depth = random.uniform(500, 900, (9, 12)) * (random.random((9, 12)) > 0.4)
    return Cloud.from_depth(depth, CAMERA, random.integers(0, 256, (9, 12, 3), np.uint8) if colour else None)


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize(("suffix", "encoding"), FORMS)
def test_a_cloud_comes_back_as_written(tmp_path, suffix, encoding, colour):
    cloud = small_cloud(colour)
    write_cloud(tmp_path / f"é a{suffix}", cloud, encoding)
    again = read_cloud(tmp_path / f"é a{suffix}")
    assert again.points == pytest.approx(cloud.points, abs=1e-3)
    assert np.array_equal(again.rgb, cloud.rgb)


@pytest.mark.parametrize(
    ("suffix", "before", "mark"), [(".pcd", b"VERSION", "#"), (".ply", b"obj_info", "comment")]
)
def test_a_comment_in_a_windows_code_page(tmp_path, suffix, before, mark):
    write_cloud(path := tmp_path / f"a{suffix}", small_cloud(), "binary")
    path.write_bytes(path.read_bytes().replace(before, f"{mark} Küche\n".encode("cp1252") + before, 1))
    assert read_cloud(path).points == pytest.approx(small_cloud().points, abs=1e-3)


def test_pcls_compressed_file_matches_its_images(shared):
    folder = shared / "data/mosd"
    cloud = read_cloud(folder / "pcd/test0.pcd")
    assert np.abs(cloud.depth - cv2.imread(folder / "depth/test0.png", -1)).max() < 0.51
    assert np.array_equal(cloud.rgb, cv2.imread(folder / "rgb/test0.png", cv2.IMREAD_COLOR_RGB))
    assert np.array_equal(
        read_cloud_labels(folder / "pcd/test0.pcd"), cv2.imread(folder / "label/test0.png", -1)
    )


@pytest.mark.parametrize("red", ["2.34180515e-38", "16711680", "4294901760"])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_a_file_typed_by_hand(tmp_path, red, saved):
    (tmp_path / "a.pcd").write_bytes(saved(BY_HAND.format(red=red)).encode())
    cloud = read_cloud(tmp_path / "a.pcd")
    assert cloud.points == pytest.approx(
        np.array([[[100, 200, 1000], [0, 0, 0]], [[0.01, 0, 500], [0, 0, 0]]])
    )
    assert cloud.rgb[0, 0].tolist() == [255, 0, 0]


def test_a_float_colour_typed_as_an_integer_keeps_its_blue(tmp_path):
    (tmp_path / "a.pcd").write_text(BY_HAND.format(red=0xFF102030))
    assert read_cloud(tmp_path / "a.pcd").rgb[0, 0].tolist() == [0x10, 0x20, 0x30]


@pytest.mark.parametrize("moved", [True, False])
def test_a_viewpoint_is_undone_only_if_the_points_were_moved(tmp_path, moved):
    cloud, T_world_camera = small_cloud(), invert(orbit(40, 30, 900))
    points = apply(T_world_camera, cloud.points) if moved else cloud.points
    points = np.where(cloud.depth[..., None] > 0, points / 1000, np.nan).reshape(-1, 3)
    pose = [
        *T_world_camera[:3, 3] / 1000,
        *Rotation.from_matrix(T_world_camera[:3, :3]).as_quat(scalar_first=True),
    ]
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 12\nHEIGHT 9\nVIEWPOINT {}\nPOINTS 108\nDATA ascii"
    np.savetxt(tmp_path / "a.pcd", points, header=header.format(" ".join(map(str, pose))), comments="")
    assert read_cloud(tmp_path / "a.pcd").points == pytest.approx(cloud.points, abs=0.01)


def test_absurd_numbers_are_refused_or_passed_over(tmp_path):
    write_cloud(path := tmp_path / "a.pcd", cloud := small_cloud(), "ascii")
    path.write_text(re.sub(r"VIEWPOINT \S+", "VIEWPOINT 1e308", path.read_text()))
    with pytest.raises(InputError, match="VIEWPOINT"):
        read_cloud(path)
    cloud.points[0, :3] = (np.inf, 0, 1), (1, 1, np.inf), (3e38, 0, 1e-44)
    assert pinhole_fit(cloud.points) == pytest.approx((14, 0), abs=1e-3)


def test_a_ply_row_that_lacks_a_number_is_refused(tmp_path):
    write_cloud(path := tmp_path / "a.ply", small_cloud(), "ascii")
    lines = path.read_text().splitlines()
    lines[20] = lines[20].rsplit(" ", 1)[0]
    path.write_text("\n".join(lines))
    with pytest.raises(InputError, match="corrupt"):
        read_cloud(path)


def test_an_unorganised_cloud_is_named_as_such(tmp_path):
    (tmp_path / "a.pcd").write_text(BY_HAND.format(red=0).replace("WIDTH 2\nHEIGHT 2", "WIDTH 4\nHEIGHT 1"))
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_text(
        f"ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n0 0 1\n"
    )
    for name in ("a.pcd", "a.ply"):
        with pytest.raises(InputError, match=f"{name}: the cloud is unorganised"):
            read_cloud(tmp_path / name)


@pytest.mark.parametrize(("suffix", "encoding"), FORMS)
def test_a_truncated_cloud_is_named_as_such(tmp_path, suffix, encoding):
    write_cloud(path := tmp_path / f"a{suffix}", small_cloud(), encoding)
    whole = path.read_bytes()
    for length in (0, 60, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="corrupt or cut short"):
            read_cloud(path)


@given(st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=3)), max_size=4))
def test_a_damaged_cloud_is_read_or_refused(tmp_path_factory, form, edits):
    write_cloud(path := tmp_path_factory.mktemp("cloud") / f"a{form[0]}", small_cloud(), form[1])
    data = bytearray(path.read_bytes())
    for place, replacement in edits:
        data[place : place + 1] = replacement
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        assert np.isfinite(read_cloud(path).points).all()


def test_points_behind_a_distorting_lens_project_onto_their_pixels():
    camera = CAMERA.model_copy(update={"distortion": (-0.2, 0.05, 0.001, 0, 0)})
    points = Cloud.from_depth(np.full((9, 12), 700, np.float32), camera).points.reshape(-1, 3)
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.K, np.array(camera.distortion))[0]
    assert pixels.reshape(9, 12, 2) == pytest.approx(np.indices((12, 9)).T, abs=1e-3)
