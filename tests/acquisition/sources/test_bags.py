"""ROS 1 and ROS 2 bags: their topics, encodings, times and calibration."""

import struct

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.stream_files import EPOCH, BagWriter, panned
from viewsphere import CameraModel
from viewsphere.errors import InputError
from viewsphere.io.images import encode_image

CAMERA = CameraModel(width=160, height=120, fx=150, fy=151, cx=80, cy=59, distortion=(0.1, -0.1, 0, 0.01, 0))
PINHOLE = CameraModel(width=160, height=120, fx=160, fy=160, cx=79.5, cy=59.5)
RGB, DEPTH, INFO = "/camera/color/image_raw", "/camera/depth/image_raw", "/camera/color/camera_info"
PICTURE = panned(0)
SLOPE = np.tile(np.arange(500, 660, dtype=np.uint16) * (np.arange(160) % 50 > 2), (120, 1))


def flat(millimetres):
    return np.full((120, 160), millimetres, np.uint16)


def camera_of(result):
    return result.recording.manifest.sensors["camera"].camera


def pairs(frames):
    """For each view, which picture it has and which depth, when the nth depth is 500 + n."""
    pictures = [panned(200 * n) for n in range(25)]
    return {
        view: (
            next(n for n, each in enumerate(pictures) if (each == frame.rgb()).all()),
            frame.depth()[0, 0] - 500,
        )
        for view, frame in frames.items()
    }


@pytest.mark.parametrize(
    "name, storage, inside",
    [("a.bag", "MCAP", ""), ("a", "MCAP", ""), ("a", "MCAP", "a.mcap"), ("a", "SQLITE3", "a.db3")],
)
@pytest.mark.parametrize("delay", [0.004, -0.014])
def test_late_and_lost_frames_never_shift_the_pairs(imported, tmp_path, name, storage, inside, delay):
    with BagWriter(tmp_path / name, storage) as bag:
        bag.info(INFO, CAMERA)
        for n in range(10):
            if n not in (0, 4):
                bag.image(RGB, panned(200 * n), "rgb8", n / 30)
            if n not in (5, 6):
                bag.image(DEPTH, flat(500 + n), "16UC1", n / 30 + delay, recorded=n / 30 + 0.1)
    result, frames = imported(tmp_path / name / inside)
    assert pairs(frames) == {n: (n, n) for n in (1, 2, 3, 7, 8, 9)} and list(result.skipped) == [0, 4, 5, 6]
    assert camera_of(result) == CAMERA and frames[3].stored.time == pytest.approx(EPOCH + 0.1, abs=1e-6)
    chosen = pairs(imported(tmp_path / name / inside, views=3)[1])
    assert list(chosen) == [0, 1, 2] and all(colour == depth for colour, depth in chosen.values())


@pytest.mark.parametrize("stamp", [lambda n: None, lambda n: 3600 + n / 30, lambda n: n % 5 * 2])
def test_stamps_that_are_missing_or_of_another_clock_yield_to_the_recorders(imported, tmp_path, stamp):
    with BagWriter(tmp_path / "a.bag") as bag:
        for n in range(8):
            bag.image(RGB, panned(200 * n), "rgb8", n / 30)
            if n != 2:
                bag.image(DEPTH, flat(500 + n), "16UC1", stamp(n), recorded=n / 30 + 0.005)
    result, frames = imported(tmp_path / "a.bag")
    assert pairs(frames) == {n: (n, n) for n in range(8) if n != 2}
    assert any("when they were recorded" in notice for notice in result.notices)


def mosaic(pattern):
    raw = np.empty((120, 160), np.uint8)
    for place, letter in enumerate(pattern):
        raw[place // 2 :: 2, place % 2 :: 2] = PICTURE[place // 2 :: 2, place % 2 :: 2, "rgb".index(letter)]
    return raw


@pytest.mark.parametrize(
    "encoding, values",
    [
        ("bgr8", PICTURE[..., ::-1]),
        ("bgra8", cv2.cvtColor(PICTURE, cv2.COLOR_RGB2BGRA)),
        ("rgb16", (PICTURE.astype(np.uint16) * 256).astype(">u2")),
        ("bgr16", PICTURE[..., ::-1].astype("<u2") * 16),
        ("mono8", PICTURE[..., 1]),
        ("yuv422", cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_UYVY)),
        ("yuv422_yuy2", cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_YUY2)),
        *((f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")),
        ("bayer_grbg8; png compressed ", encode_image(mosaic("grbg"), ".png")),
        ("rgb8; jpeg compressed bgr8", encode_image(PICTURE, ".jpg")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_colour_encoding(imported, tmp_path, encoding, values):
    with BagWriter(tmp_path / "a.bag") as bag:
        if isinstance(values, bytes):
            bag.compressed(RGB + "/compressed", values, encoding)
        else:
            bag.image(RGB, values, encoding, padding=6)
    expected = PICTURE[..., [1, 1, 1]] if encoding == "mono8" else PICTURE
    errors = np.abs(imported(tmp_path / "a.bag")[1][0].rgb() - expected.astype(int))
    assert np.median(errors, axis=(0, 1)).max() <= 2


def rvl(depth):
    numbers, previous, values = [], 0, depth.ravel().tolist()
    runs = np.split(values, np.flatnonzero(np.diff(np.array([0, *values]) > 0)))
    for zeros, measured in zip(runs[::2], [*runs[1::2], []], strict=False):
        numbers += [len(zeros), len(measured)]
        for value in map(int, measured):
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    octal = [f"{number:o}"[::-1] for number in numbers]
    text = "".join(f"{int(digit) + 8 * (n < len(own) - 1):x}" for own in octal for n, digit in enumerate(own))
    words = [int(text[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(text), 8)]
    return np.array([*depth.shape[::-1], *words], "<u4").tobytes()


INVERSE = np.where(SLOPE > 0, np.rint(10100 / np.maximum(SLOPE / 1000, 0.1) - 1009), 0).astype(np.uint16)


@pytest.mark.parametrize(
    "encoding, values",
    [
        ("16UC1", SLOPE.astype(">u2")),
        ("mono16", SLOPE),
        ("32FC1", np.where(SLOPE > 0, SLOPE / 1000, [[np.nan], [np.inf], [-np.inf]] * 40).astype(np.float32)),
        ("32FC1", SLOPE.astype(np.float32)),
        ("png", encode_image(SLOPE, ".png")),
        ("16UC1; compressedDepth", bytes(12) + encode_image(SLOPE, ".png")),
        ("16UC1; compressedDepth rvl", bytes(12) + rvl(SLOPE)),
        ("32FC1; compressedDepth png", struct.pack("<iff", 0, 10100, -1009) + encode_image(INVERSE, ".png")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_depth_encoding(imported, tmp_path, encoding, values):
    with BagWriter(tmp_path / "a") as bag:
        bag.image(RGB, PICTURE, "rgb8")
        if isinstance(values, bytes):
            bag.compressed(
                DEPTH + ("/compressedDepth" if ";" in encoding else "/compressed"), values, encoding
            )
        else:
            bag.image(DEPTH, values, encoding, padding=8)
    assert np.allclose(imported(tmp_path / "a")[1][0].depth(), SLOPE, atol=0.03)


def test_the_lens_follows_rectification_and_binning(imported, tmp_path):
    sensor = CameraModel(width=320, height=240, fx=320, fy=320, cx=159.5, cy=119.5)
    with BagWriter(tmp_path / "a.bag") as bag:
        for topic in ("/a/image_raw", "/a/image_rect_color", "/b/image_raw", "/c/image_raw"):
            bag.image(topic, PICTURE, "rgb8")
        bag.info("/a/camera_info", CAMERA, rectified=PINHOLE)
        bag.info("/b/camera_info", sensor, binning=2)
        bag.info("/c/camera_info", sensor)
    for topic, lens in (("/a/image_raw", CAMERA), ("a/image_rect_color", PINHOLE), ("/b/image_raw", PINHOLE)):
        assert camera_of(imported(tmp_path / "a.bag", rgb_topic=topic)[0]) == lens
    notices = imported(tmp_path / "a.bag", rgb_topic="/c/image_raw")[0].notices
    assert any("is for 320×240, but the images are 160×120" in notice for notice in notices)


def two_devices(path):
    with BagWriter(path) as bag:
        for n in range(12):
            for device, first, late in (("/left", 0, 0), ("/right", 12, 0.006)):
                if (device, n) != ("/right", 0):
                    bag.image(f"{device}/color/image_raw", panned(200 * (first + n)), "rgb8", n / 30 + late)
                    bag.image(
                        f"{device}/aligned_depth_to_color/image_raw",
                        flat(500 + first + n),
                        "16UC1",
                        n / 30 + late,
                    )
                for other in ("depth/image_rect_raw", "ir/image_raw"):
                    bag.image(f"{device}/{other}", flat(1)[:8], "16UC1", n / 30, frame="infrared")
            bag.image("/left/depth/colorized", PICTURE, "rgb8", n / 30)
            bag.image("/third/color/image_raw", PICTURE, "rgb8", n / 30)
    return path


def test_several_cameras_are_listed_and_each_gets_its_own_depth_at_the_same_moments(imported, tmp_path):
    path = two_devices(tmp_path / "a.bag")
    with pytest.raises(
        InputError, match=r"--rgb-topic: /left/color/image_raw, /right/color/image_raw, /third[^,]*$"
    ):
        imported(path)
    with pytest.raises(InputError, match="The choices are: /left/aligned"):
        imported(path, rgb_topic="/left/color/image_raw", depth_topic="/depth")
    left = pairs(imported(path, "rec", rgb_topic="/left/color/image_raw", views=4)[1])
    right = pairs(imported(path, "rec", "right", rgb_topic="/right/color/image_raw")[1])
    assert len(left) == 4 and right == {view: (n + 12, n + 12) for view, (n, _) in left.items() if n}
    for options in (
        {"rgb_topic": "/third/color/image_raw"},
        {"rgb_topic": "/left/color/image_raw", "depth_topic": "none"},
    ):
        assert imported(path, views=1, **options)[1][0].depth() is None


DEPTH_CAMERA = CameraModel(width=200, height=150, fx=130, fy=130, cx=101, cy=73)
TURN, SHIFT, NORMAL = (
    Rotation.from_rotvec([0.02, -0.05, 0.03]),
    np.array([0.03, -0.004, 0.002]),
    [0.3, -0.2, 1],
)


def plane_seen_by(camera, normal, distance):
    pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)))
    return distance / (camera.rays(pixels) @ normal)


def native_depth():
    """A plane at 600 mm from the colour camera, from a depth camera that lies at TURN and SHIFT."""
    return plane_seen_by(DEPTH_CAMERA, TURN.inv().apply(NORMAL), 600 - 1000 * SHIFT @ NORMAL)


@pytest.mark.parametrize("name, topic", [("a.bag", "/tf"), ("a", "/tf_static")])
def test_native_depth_is_registered_through_the_bags_transforms(imported, tmp_path, name, topic):
    mount = Rotation.from_euler("zx", [-90, -90], degrees=True)
    with BagWriter(tmp_path / name) as bag:
        bag.transform("/link", "colour", (0, 0, 0.1), mount.as_quat(), topic)
        bag.transform("link", "between", (0, 0, 0.1), mount.as_quat(), topic)
        bag.transform("between", "infrared", SHIFT, TURN.as_quat(), topic)
        bag.info(INFO, CAMERA, frame="colour")
        bag.info("/camera/depth/camera_info", DEPTH_CAMERA, frame="infrared")
        bag.image(RGB, PICTURE, "rgb8", frame="colour")
        bag.image(DEPTH, (native_depth() / 1000).astype(np.float32), "32FC1", frame="infrared")
    assert np.allclose(imported(tmp_path / name)[1][0].depth(), plane_seen_by(CAMERA, NORMAL, 600), atol=0.2)


def test_aligned_depth_is_not_moved_again_whatever_frame_it_names(imported, tmp_path):
    with BagWriter(tmp_path / "a.bag") as bag:
        bag.transform("colour", "infrared", (0.015, 0, 0))
        bag.info(INFO, PINHOLE, frame="colour")
        bag.info("/camera/aligned_depth_to_color/camera_info", PINHOLE, frame="infrared")
        bag.image(RGB, PICTURE, "rgb8", frame="colour")
        bag.image("/camera/aligned_depth_to_color/image_raw", SLOPE, "16UC1", frame="infrared")
    assert np.array_equal(imported(tmp_path / "a.bag")[1][0].depth(), SLOPE)


def test_a_stereo_pairs_depth_is_moved_to_its_right_camera(imported, tmp_path):
    with BagWriter(tmp_path / "a.bag") as bag:
        bag.info("/right/camera_info", PINHOLE, baseline=0.05)
        bag.info("/depth/camera_info", PINHOLE)
        bag.image("/right/image_rect", PICTURE, "rgb8")
        bag.image("/depth/image_rect", flat(800), "16UC1")
    # The disparity is 160 px × 50 mm / 800 mm.
    assert imported(tmp_path / "a.bag")[1][0].depth()[60].tolist() == [800] * 150 + [0] * 10


@pytest.mark.parametrize(
    "has_transform, lacking", [(True, f"a CameraInfo for {DEPTH}"), (False, "a transform from")]
)
def test_native_depth_that_cannot_be_registered_is_refused(imported, tmp_path, has_transform, lacking):
    with BagWriter(tmp_path / "a.bag") as bag:
        bag.info(INFO, CAMERA)
        if has_transform:
            bag.transform("optical", "infrared", SHIFT)
        else:
            bag.info("/camera/depth/camera_info", PINHOLE, frame="infrared")
        bag.image(RGB, PICTURE, "rgb8")
        bag.image(DEPTH, flat(600), "16UC1", frame="infrared")
    with pytest.raises(InputError, match=lacking):
        imported(tmp_path / "a.bag")


@pytest.mark.parametrize("name", ["a.bag", "a"])
def test_a_realsense_recording_has_its_own_topics_and_depth_unit(imported, tmp_path, name):
    depth, colour = "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"
    streams = (depth, DEPTH_CAMERA, Rotation.identity(), np.zeros(3)), (colour, CAMERA, TURN, SHIFT)
    with BagWriter(tmp_path / name, "SQLITE3") as bag:

        def text(topic, **entries):
            joined = (f"{key}={','.join(map(str, np.ravel(value)))}" for key, value in entries.items())
            bag.write(topic, bag.make("std_msgs/String", ";".join(joined)))

        for stream, lens, turn, shift in streams:
            if name == "a.bag":
                bag.info(f"{stream}/info/camera_info", lens, model="Brown Conrady")
                bag.write(f"{stream}/tf/0", bag.rigid(shift, turn.as_quat()))
            else:
                text(
                    f"{stream}/camera_info", width=lens.width, height=lens.height, fx=lens.fx, fy=lens.fy,
                    ppx=lens.cx, ppy=lens.cy, model="Brown Conrady", coeffs=lens.distortion or [0] * 5,
                )  # fmt: skip
                text(f"{stream}/tf/ref_1", rotation=turn.as_matrix().T, translation=shift)
        units = (
            ("Float32", 0.0001, "Depth Units") if name == "a.bag" else ("String", "0.000100", "Depth_Units")
        )
        bag.write(f"/device_0/sensor_0/option/{units[2]}/value", bag.make(f"std_msgs/{units[0]}", units[1]))
        appended = struct.pack("<f", 0.0001) * (name == "a.bag")
        bag.image(f"{colour}/image/data", PICTURE, "rgb8", frame="1", extra=appended)
        bag.image(
            f"{depth}/image/data",
            np.rint(10 * native_depth()).astype(np.uint16),
            "mono16",
            frame="1",
            extra=appended,
        )
        bag.image("/device_0/sensor_0/Infrared_1/image/data", PICTURE[..., 0], "8UC1", extra=appended)
    assert np.allclose(imported(tmp_path / name)[1][0].depth(), plane_seen_by(CAMERA, NORMAL, 600), atol=0.15)


@pytest.mark.parametrize(
    "name, file, remedy", [("a.bag", "", "rosbag reindex"), ("a", "a.mcap", "mcap recover")]
)
def test_a_bag_that_is_cut_short_is_refused_with_the_tool_that_mends_it(
    imported, tmp_path, name, file, remedy
):
    with BagWriter(tmp_path / name) as bag:
        bag.image(RGB, PICTURE, "rgb8")
    path = tmp_path / name / file
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(InputError, match=remedy):
        imported(path)


@pytest.mark.parametrize(
    "file, views, size, focal, depth",
    [
        ("data/ros/aruco_marker.bag", 1, (1280, 720), 1276.7, None),
        ("hardware/data/librealsense-single_depth_color_640x480.bag", 1, (640, 480), 613.2, 1514),
        ("hardware/data/synthetic-640x480.db3", 8, (640, 480), 610, 650),
    ],
)
def test_recordings_by_other_peoples_tools(imported, shared, file, views, size, focal, depth):
    result, frames = imported(shared / file)
    assert len(frames) == views and camera_of(result).size == size
    assert camera_of(result).fx == pytest.approx(focal, abs=0.1)
    if depth:
        assert np.median(frames[0].depth()[frames[0].depth() > 0]) == pytest.approx(depth, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exact.bag", "exact"])
def test_a_turntable_recording_in_a_bag_is_what_its_folder_gives(imported, tmp_path, shared, name):
    folder = shared / "data/rendered/exact/recording"
    whole, expected = imported(folder, camera=folder / "camera.yml")
    with BagWriter(tmp_path / name) as bag:
        bag.info(INFO, camera_of(whole))
        for n, frame in expected.items():
            if n not in (3, 12):
                bag.compressed(RGB + "/compressed", frame.files()[0].data, "jpeg", n / 30)
            if n not in (7, 13, 23):
                depth = (
                    (frame.raw_depth(), "16UC1") if name == "exact.bag" else (frame.depth() / 1000, "32FC1")
                )
                bag.image(DEPTH, *depth, n / 30 + 0.004)
    result, frames = imported(tmp_path / name)
    assert list(result.skipped) == [3, 7, 12, 13, 23] and len(frames) == 19
    assert result.recording.manifest == whole.recording.manifest
    for n, frame in frames.items():
        assert (frame.rgb() == expected[n].rgb()).all() and (frame.depth() == expected[n].depth()).all()
