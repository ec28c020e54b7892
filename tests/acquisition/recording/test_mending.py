"""Depth that a driver put in the wrong place is mended, and the raw frames stay as they are."""

import cv2
import numpy as np
import pytest

from viewsphere.acquisition.recording.depth_check import check_depth
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import (
    Manifest,
    Recording,
    Sensor,
    StoredFrame,
    StoredView,
    frame_checksum,
)
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import rigid
from viewsphere.io.images import encode_image, read_raw_depth

PINHOLE = CameraModel(width=320, height=180, fx=160, fy=160, cx=159.5, cy=89.5)
D455 = PINHOLE.model_copy(update={"distortion": (-0.0556, 0.066, -0.0007, 0.0005, -0.0213)})
RAMP = np.tile(np.arange(320, dtype=np.uint16) * 10 + 5400, (180, 1))
"""In tenths of a millimetre: 1 mm for each column."""


def old_capture(folder, colour=D455, views=3):
    """The two cameras stand in one place, so librealsense's aligner leaves depth as it is."""
    factory = {
        "colour": colour.model_dump(),
        "depth": PINHOLE.model_dump(),
        "T_colour_depth": rigid().tolist(),
    }
    sensor = Sensor(
        camera=colour, depth_scale=0.1, device={"model": "Intel RealSense D455", "factory": factory}
    )
    recording = Recording.create(folder, Manifest(kind="scene", number=1, sensors={"rs": sensor}), None)
    for number in range(views):
        rgb, depth = (
            encode_image(image, ".png") for image in (np.full((180, 320, 3), number, "u1"), RAMP + number)
        )
        files = {"rgb": rgb, "depth": depth, "native_depth": depth}
        names = {kind: recording.store("rs", kind, number, ".png", data) for kind, data in files.items()}
        recording.log(
            StoredView(
                number=number, frames={"rs": StoredFrame(**names, checksum=frame_checksum(rgb, depth))}
            )
        )
    return recording


def test_a_d455_recording_is_mended_once_from_its_native_depth(tmp_path):
    recording = old_capture(tmp_path)
    (tmp_path / "frames/rs/native_depth/0002.png").unlink()
    raw = {file: file.read_bytes() for file in tmp_path.glob("frames/*/*/*")}
    assert check_depth(recording) == check_depth(recording) and len(recording.repairs()) == 1
    assert all(file.read_bytes() == data for file, data in raw.items())
    assert [(gap.number, "lost" in gap.cause) for gap in recording.skipped()] == [(2, True)]
    pixels = np.random.default_rng(0).integers((10, 10), (310, 170), (300, 2))
    ideal = cv2.undistortImagePoints(pixels[:, None].astype(float), D455.K, np.array(D455.distortion))[
        :, 0, 0
    ]
    depth = LoadedFrame(recording, "rs", recording.views()[0].frames["rs"]).depth()
    assert np.abs(ideal - pixels[:, 0]).max() > 1
    assert np.abs(depth[pixels[:, 1], pixels[:, 0]] - 540 - ideal).max() < 0.1


def test_a_lens_without_distortion_needs_no_mending_and_lost_native_depth_is_named(tmp_path):
    assert check_depth(old_capture(tmp_path / "d435", PINHOLE)) == []
    recording = old_capture(tmp_path / "d455", views=1)
    (recording.path / "frames/rs/native_depth/0000.png").unlink()
    with pytest.raises(InputError, match="native_depth is needed"):
        check_depth(recording)
    assert list(recording.views()) == [0]


def test_an_old_carmine_recording_does_not_trust_the_factory_lens():
    device = {"model": "PS1080", "factory": {"colour": PINHOLE.model_dump()}}
    assert Sensor(camera=PINHOLE.model_dump(), device=device).camera_is_guess
    assert not Sensor(camera=PINHOLE.zoomed(-0.06).model_dump(), device=device).camera_is_guess


@pytest.mark.slow
@pytest.mark.parametrize("rows", [(32, 992), (0, 1024)])
def test_the_rows_that_a_carmines_depth_covers_are_found(shared, tmp_path, rows):
    """The driver lays depth on the upper 960 rows, though here it belongs to the middle ones, or to all."""
    given, source = shared / "data/rendered/exact/recording", tmp_path / "source"
    (source / "depth").mkdir(parents=True)
    (source / "rgb").mkdir()
    pairs = list(zip(*(sorted((given / kind).iterdir()) for kind in ("rgb", "depth")), strict=True))[::3]
    for rgb, depth in pairs:
        (source / "rgb" / rgb.name).symlink_to(rgb)
        laid = cv2.resize(
            read_raw_depth(depth)[slice(*rows)], (1280, 960), interpolation=cv2.INTER_NEAREST_EXACT
        )
        (source / "depth" / depth.name).write_bytes(encode_image(np.pad(laid, ((0, 64), (0, 0))), ".png"))
    out = tmp_path / "rec"
    import_folder(source, out, kind="scene", number=1, camera=given / "camera.yml", field=given / "field.cfg")
    recording = Recording.open(out)
    assert "was registered" in check_depth(recording)[0]
    [(name, frame)] = recording.views()[0].frames.items()
    A, b = frame.registration.in_pixels(recording.manifest.sensors[name].camera.K)
    laid = np.array([(x, y, 1) for x in (300, 980) for y in (200, 760)])
    true = np.column_stack([laid[:, 0], rows[0] + (laid[:, 1] + 0.5) * np.diff(rows) / 960 - 0.5])
    assert np.abs(laid @ A.T + b / 750 - true).max() < 2
