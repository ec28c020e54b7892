from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from tests.calibration.intrinsics.views import FISHEYE, picture, poses
from tests.manual import commands
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.io.images import write_image

SAMPLE = Path(__file__).parents[2] / "samples/intrinsics/camera.yml"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide léns")
    for number, T in enumerate(poses(FISHEYE, 12, seed=2)):
        write_image(folder / f"{number}.JPG", picture(FISHEYE, T, seed=number))
    write_image(folder / "<b>blank.png", np.zeros((480, 640), np.uint8))
    write_image(folder / "small.png", np.zeros((48, 64), np.uint8))
    (folder / "cut.jpg").write_bytes(b"\xff\xd8 and no more")
    (folder / ".DS_Store").write_bytes(b"\0")
    return folder


def test_a_folder_of_a_wide_lens_gives_a_ros_file_and_a_report(cli, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pictures").symlink_to(folder)
    outcome = cli(*commands("intrinsics.md")[0], "--board", "6X9", "--json")
    assert outcome.json["views_used"] == 12 and outcome.json["rms_px"] < 0.05
    assert all(name in outcome.err for name in ("blank.png", "small.png", "cut.jpg"))
    stored = yaml.safe_load((tmp_path / "camera.yml").read_text())
    assert (
        stored["distortion_model"] == "equidistant"
        and stored["camera_matrix"]["data"][0] == outcome.json["fx"]
    )
    K, distortion = (
        np.reshape(stored["camera_matrix"]["data"], (3, 3)),
        stored["distortion_coefficients"]["data"],
    )
    pixels = np.array([[100.0, 120], [320, 240], [540, 350]])
    again = cv2.fisheye.distortPoints(FISHEYE.rays(pixels)[None, :, :2].copy(), K, np.array(distortion))
    assert np.abs(again[0] - pixels).max() < 0.15
    assert read_camera_file(tmp_path / "camera.yml").camera.distortion == tuple(outcome.json["distortion"])
    page = (tmp_path / "camera.html").read_text()
    assert page.count("<svg") == 4 and "&lt;b&gt;blank" in page


@pytest.mark.parametrize(
    "images, options, cause",
    [
        ("[0-5].JPG", ["--board", "10x7"], "--board 9x6"),
        ("[0-5].JPG", ["--board", "8x6"], "--board 9x6"),
        ("[0-2].JPG", [], "Too few views: 3 of 3"),
        ("[0-2].JPG", ["--charuco", "DICT_4X4_50"], "DICT_4X4_50 markers"),
        ("0.JPG", ["--charuco", "DICT_4X4_50", "--marker", 30], "smaller than its square"),
        ("0.JPG", ["--square", 0], "square"),
        ("0.JPG", ["absent.png"], "absent.png: no such file"),
        ("cut.jpg", [], "cut.jpg: not an image"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(cli, folder, tmp_path, images, options, cause):
    outcome = cli(
        "calibrate", "intrinsics", *folder.glob(images), *options, "-o", tmp_path / "c.yml", status=1
    )
    assert cause in outcome.err and not list(tmp_path.iterdir())


def test_a_picture_is_never_taken_for_the_output(cli, folder):
    first, *rest = sorted(folder.glob("*.JPG"))
    assert "YAML" in cli("calibrate", "intrinsics", "-o", first, *rest, status=1).err


def test_live_views_from_the_simulated_rig(cli, tmp_path):
    rig = {
        "sensors": {"top": {"driver": "mock-structured-light"}},
        "simulation": {"driver": "mock", "settings": {"scale": 0.4}},
    }
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(rig))
    live = [
        "calibrate",
        "intrinsics",
        "--rig",
        tmp_path,
        "--views",
        5,
        "-o",
        tmp_path / "top.yml",
        "--no-report",
    ]
    assert "top" in cli(*live, "--sensor", "side", status=1).err
    result = cli(*live, "--json").json
    assert result["fx"] == pytest.approx(0.4 * 1076, abs=0.5)
    assert len(list((tmp_path / "top-images").iterdir())) == result["views_used"] >= 5
    assert "earlier images" in cli(*live, status=1).err


def test_the_first_release_of_the_camera_file_still_opens():
    camera = read_camera_file(SAMPLE).camera
    assert (
        camera.size == (640, 480) and camera.fx == pytest.approx(560, abs=1) and len(camera.distortion) == 5
    )
