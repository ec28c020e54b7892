"""Small valid videos, bags and phone pictures for the fuzzer, each in a folder of its own."""

from pathlib import Path

import numpy as np
import pillow_heif

from tests.support.stream_files import BagWriter, kinect_calibration, panned, write_kinect, write_video
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import encode_image, write_image

_SIZE = (64, 48)
_CAMERA = CameraModel(width=64, height=48, fx=60, fy=60, cx=32, cy=24, distortion=(0.1, 0, 0, 0, 0))


def _pictures():
    return [panned(200 * number, _SIZE) for number in range(3)]


def _in_own_folder(name):
    folder = Path(name.replace(".", "-"))
    folder.mkdir()
    return folder / name


def videos(cli):
    for name in ("a.mp4", "a.mkv", "a.avi"):
        write_video(_in_own_folder(name), _pictures(), turn=90)
    depth = np.full((288, 320), 500, np.uint16)
    write_kinect(_in_own_folder("kinect.mkv"), kinect_calibration(), _pictures()[:2], [depth, None])


def bags(cli):
    depth = np.full(_SIZE[::-1], 500, np.uint16)
    for path, storage in ((_in_own_folder("a.bag"), "MCAP"), ("mcap", "MCAP"), ("sqlite", "SQLITE3")):
        with BagWriter(path, storage) as bag:
            bag.transform("colour", "depth", (0.02, 0, 0))
            for frame in ("colour", "depth"):
                bag.info(f"/{frame}/camera_info", _CAMERA, frame=frame)
            for number, picture in enumerate(_pictures()):
                packed = bytes(12) + encode_image(depth, ".png")
                bag.compressed(
                    "/depth/image/compressedDepth", packed, "16UC1; compressedDepth", number, frame="depth"
                )
                bag.image("/colour/image", picture[..., 0], "bayer_rggb8", number, frame="colour")


def phone_pictures(cli):
    pillow_heif.from_bytes("RGB", _SIZE, _pictures()[0].tobytes()).save(_in_own_folder("0.heic"))
    write_image(Path("arrays/0.png"), _pictures()[0])
    np.save("arrays/0_depth.npy", np.full(_SIZE[::-1], 0.5, np.float32))


def import_stream(file):
    """Imports the source that this file is, or is a part of."""
    is_whole = file.suffix in (".mp4", ".mkv", ".avi", ".bag")
    import_folder(file if is_whole else file.parent, "out", family="bch", kind="scene", number=1)
