"""Folders as phones and scripts leave them."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests.support.stream_files import panned, smeared
from viewsphere import CameraModel
from viewsphere.errors import InputError
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

DEPTH = np.tile(np.arange(160, dtype=np.uint16) * 5, (120, 1))


def test_loose_pictures_are_all_kept_unless_views_are_asked_for(imported, tmp_path):
    for n in range(9):
        write_image(
            tmp_path / f"in/IMG_{n}.png", panned(200 * n) if n % 3 == 1 else smeared(panned(200 * n), 11)
        )
    assert len(imported(tmp_path / "in")[1]) == len(imported(tmp_path / "in", "rec", views=9)[1]) == 9
    frames = imported(tmp_path / "in", views=5)[1]
    assert np.array_equal([frame.rgb() for frame in frames.values()], [panned(200 * n) for n in (1, 4, 7)])
    with pytest.raises(InputError, match="cannot be matched"):
        imported(tmp_path / "in", "rec", "second", views=5)
    with pytest.raises(InputError, match="not a bag"):
        imported(tmp_path / "in", depth_topic="none")


def test_colour_and_depth_may_lie_side_by_side(imported, tmp_path):
    for n in range(2):
        write_image(tmp_path / f"in/frame-{n}.color.png", panned(n))
        write_image(tmp_path / f"in/frame-{n}.depth.png", DEPTH + n)
    assert [frame.depth()[0, 1] for frame in imported(tmp_path / "in")[1].values()] == [5, 6]


def test_a_folder_of_videos_names_one(imported, tmp_path):
    write_file(tmp_path / "in/walk.mp4", "")
    with pytest.raises(InputError, match=r"name it: .*walk\.mp4"):
        imported(tmp_path / "in")


@pytest.mark.parametrize(
    "values",
    [
        DEPTH.astype(">u2"),
        DEPTH.astype(int)[..., None],
        np.asfortranarray(DEPTH, np.float32),
        np.where(DEPTH > 0, DEPTH / 1000, np.nan),
    ],
)
def test_depth_arrays_in_millimetres_or_metres(imported, tmp_path, values):
    write_image(tmp_path / "in/rgb/0.png", panned(0))
    (tmp_path / "in/depth").mkdir()
    np.save(tmp_path / "in/depth/0.npy", values)
    assert np.allclose(imported(tmp_path / "in")[1][0].depth(), DEPTH)


@pytest.mark.parametrize(
    "values, cause", [(np.array([{}]), "not a NumPy array of numbers"), (panned(0), "cannot be depth")]
)
def test_a_pickle_or_a_picture_is_not_depth(imported, tmp_path, values, cause):
    write_image(tmp_path / "in/0.png", panned(0))
    np.save(tmp_path / "in/0_depth.npy", values)
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / "in")


def save_tagged(path, picture, orientation):
    """The sensor's pixels, with a tag that says how the phone was held."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".HEIC":
        pillow_heif.from_bytes("RGB", (160, 120), picture.tobytes()).save(
            path, quality=80, exif=exif.tobytes()
        )
    else:
        Image.fromarray(picture).save(path, quality=95, exif=exif)


@pytest.mark.parametrize("suffix", [".HEIC", ".jpg"])
def test_pictures_keep_the_sensors_order_however_the_phone_was_held(imported, tmp_path, suffix):
    for n, orientation in enumerate((6, 1, 3, 8)):
        save_tagged(tmp_path / f"in/{n}{suffix}", panned(0), orientation)
    frames = imported(tmp_path / "in")[1]
    assert [np.median(np.abs(frame.rgb() - panned(0).astype(int))) <= 3 for frame in frames.values()] == [
        True
    ] * 4
    write_file(
        tmp_path / "upright.json",
        CameraModel(width=120, height=160, fx=99, fy=99, cx=60, cy=80).model_dump_json(),
    )
    upright = imported(tmp_path / "in", camera=tmp_path / "upright.json")[1][0].rgb()
    assert np.median(np.abs(upright - np.rot90(panned(0), -1).astype(int))) <= 3
