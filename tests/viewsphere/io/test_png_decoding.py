import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from viewsphere.io.png_decoding import decode_png, pixel_bytes

FILTERS = [getattr(cv2, f"IMWRITE_PNG_FILTER_{name}") for name in ("NONE", "SUB", "UP", "AVG", "PAETH")]


@pytest.mark.parametrize("row_filter", [*FILTERS, cv2.IMWRITE_PNG_ALL_FILTERS])
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([3, 40, 256]), st.booleans())
def test_reads_what_libpng_writes(row_filter, width, height, levels, is_depth):
    values = np.random.default_rng(width).integers(0, levels, (height, width, 3)).astype(np.uint8)
    image = values[..., 0] * np.uint16(256) + values[..., 1] if is_depth else values
    data = bytes(cv2.imencode(".png", image, [cv2.IMWRITE_PNG_FILTER, row_filter])[1])
    assert np.array_equal(decode_png(data), image if is_depth else image[..., ::-1])


def test_a_damaged_or_cut_file_gives_nothing():
    data = bytes(cv2.imencode(".png", np.random.default_rng(0).integers(0, 900, (90, 90), np.uint16))[1])
    assert decode_png(data[: len(data) // 2]) is None
    assert decode_png(data[:500] + bytes([data[500] ^ 1]) + data[501:]) is None


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "1"])
def test_other_kinds_are_left_to_opencv(mode):
    Image.new(mode, (4, 4)).save(file := io.BytesIO(), "PNG")
    assert pixel_bytes(file.getvalue()) is None


@pytest.mark.parametrize("row_filter", [*FILTERS, cv2.IMWRITE_PNG_ALL_FILTERS])
@given(st.integers(0, 29), st.integers(0, 29), st.integers(1, 40), st.integers(1, 40))
def test_a_window_of_depth_is_as_in_the_whole(row_filter, left, top, width, height):
    image = np.random.default_rng(left).integers(250, 262, (30, 30)).cumsum(top % 2).astype(np.uint16)
    data = bytes(cv2.imencode(".png", image, [cv2.IMWRITE_PNG_FILTER, row_filter])[1])
    part = np.s_[top : top + height, left : left + width]
    assert np.array_equal(decode_png(data, (left, top, width, height))[part], image[part])


def test_damage_anywhere_is_noticed_even_beyond_the_window():
    image = np.random.default_rng(0).integers(0, 9, (20, 20), np.uint16)
    data = bytes(cv2.imencode(".png", image)[1])
    for at in range(29, data.rindex(b"IEND") - 4):
        assert decode_png(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], (0, 0, 5, 5)) is None
        assert decode_png(data[:at], (0, 0, 5, 5)) is None


@pytest.mark.parametrize("rows", [b"\0abcd", b"\0abcd\0abcd\0abcd", b"\0abcd\5abcd"])
def test_a_sound_file_with_too_few_too_many_or_unknown_rows_gives_nothing(rows):
    def file(rows):
        chunks = b"IHDR" + struct.pack(">IIB4x", 2, 2, 16), b"IDAT" + zlib.compress(rows), b"IEND"
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    assert decode_png(file(b"\0abcd\0abcd")).tolist() == [[0x6162, 0x6364]] * 2
    assert decode_png(file(rows)) is None
