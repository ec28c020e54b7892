import cv2
import numpy as np
import pytest
from PIL import Image

from viewsphere.errors import InputError
from viewsphere.io.images import quantise_depth, read_depth, read_image_bytes, read_rgb, write_image

SIZE = (48, 32)
RGB = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8).repeat(16, 0).repeat(16, 1)
DEPTH = np.random.default_rng(0).integers(0, 65536, SIZE[::-1]).astype(np.uint16)


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    "mode, name",
    [("RGB", "a.PNG"), ("RGBA", "a.png"), ("P", "a.png"), ("L", "a.png"), ("LA", "a.png"), ("RGB", "é b.TIF")]
    + [("RGB", f"a.{suffix}") for suffix in ("bmp", "ppm", "webp", "JPG")]
    + [("CMYK", "a.jpg"), ("L", "a.pgm"), ("RGBA", "a.tiff")],
)
def test_colour_is_what_pillow_sees(tmp_path, mode, name):
    image = Image.fromarray(RGB).convert(mode)
    if "A" in mode and name.endswith("png"):
        image.putalpha(100)
    image.save(tmp_path / name)
    with Image.open(tmp_path / name) as saved:
        assert np.abs(read_rgb(tmp_path / name, SIZE) - np.array(saved.convert("RGB"), int)).max() <= 2


def test_sixteen_bit_colour_is_scaled(tmp_path):
    cv2.imwrite(tmp_path / "a.png", RGB[..., ::-1] * np.uint16(257))
    assert np.array_equal(read_rgb(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_camera_that_tags_its_pictures_keeps_its_pixel_order(tmp_path, suffix, orientation):
    Image.fromarray(RGB).save(file := tmp_path / f"a.{suffix}", exif=tagged(orientation), subsampling=0)
    for size in (None, SIZE):
        assert np.abs(read_rgb(file, size) - RGB.astype(int)).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation, quarters", [(6, 1), (8, -1)])
def test_a_picture_stored_sideways_is_turned_to_the_cameras_size(tmp_path, suffix, orientation, quarters):
    stored = Image.fromarray(np.rot90(RGB, quarters))
    stored.save(file := tmp_path / f"a.{suffix}", exif=tagged(orientation), subsampling=0)
    assert np.abs(read_rgb(file, SIZE) - RGB.astype(int)).mean() < 3
    assert read_image_bytes(file, SIZE) == file.read_bytes()


@pytest.mark.parametrize(
    "name, stored",
    [
        ("a.png", DEPTH),
        ("a.pgm", DEPTH),
        ("a.tif", DEPTH),
        ("a.png", np.dstack([DEPTH] * 3)),
        ("a.png", np.dstack([DEPTH] * 3 + [DEPTH * 0 + 65535])),
        ("a.tif", DEPTH.astype(np.float32)),
        ("a.tif", DEPTH.astype(np.int32)),
    ],
)
def test_depth_keeps_its_values(tmp_path, name, stored):
    cv2.imwrite(tmp_path / name, stored)
    assert np.array_equal(read_depth(tmp_path / name, 0.5, SIZE), DEPTH / 2)


def test_depth_that_is_no_distance_is_none(tmp_path):
    cv2.imwrite(tmp_path / "a.tif", np.float32([[np.nan, np.inf, -1, 0.7]]))
    assert read_depth(tmp_path / "a.tif", 1000).tolist() == [[0, 0, 0, 700]]
    assert quantise_depth(np.float32([700.04, 700.06, 6553.5, 7000]), 0.1).tolist() == [7000, 7001, 65535, 0]


@pytest.mark.parametrize(
    "stored, cause", [(RGB[..., 0], "8-bit"), (RGB, "colour picture"), (DEPTH[:16], "48×16, not 48×32")]
)
def test_what_cannot_be_this_depth_is_refused(tmp_path, stored, cause):
    write_image(tmp_path / "a.png", stored)
    with pytest.raises(InputError, match=f"a.png.*{cause}"):
        read_image_bytes(tmp_path / "a.png", SIZE, depth=True)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_an_image_cut_short_is_never_taken_for_whole(tmp_path, name, share):
    write_image(file := tmp_path / name, np.random.default_rng(0).integers(0, 256, RGB.shape, np.uint8))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    for read in (read_rgb, read_image_bytes):
        with pytest.raises(InputError, match=f"{name}.*corrupt"):
            read(file, SIZE)
