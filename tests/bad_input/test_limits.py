"""Past each stated limit, a file is refused before it takes the memory or the time that it asks for."""

import io
import re
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.bad_input.fuzz import capped
from viewsphere import limits
from viewsphere.acquisition.plan import Plan
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.field import read_field
from viewsphere.errors import InputError
from viewsphere.io.documents import read_json, read_yaml
from viewsphere.io.images import image_size, read_rgb
from viewsphere.io.mesh_files import read_mesh
from viewsphere.io.point_clouds import read_cloud

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")


def png_header(width, height):
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "PNG")
    chunk = b"IHDR" + struct.pack(">II", width, height) + file.getvalue()[24:29]
    return file.getvalue()[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + file.getvalue()[33:]


def aliases(copies, levels):
    return "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * copies}]\n" for n in range(levels))


def ply(faces):
    return f"ply\nformat ascii 1.0\nelement vertex 3\nelement face {faces}\nend_header\n"


def markers(count):
    return f"{count}\n" + "".join(f"{n} 9 0 0 1 0 0 {10 * n} 0 1 0 0 0 0 1 0\n" for n in range(count))


PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 9000\nHEIGHT 9000\nPOINTS 81000000\nDATA binary\n"
PAST = {
    "pixels.png": (read_rgb, png_header(13_000, 13_000), "160 megapixels"),
    "side.png": (read_rgb, png_header(32_001, 1), "32000 pixels a side"),
    "faces.ply": (read_mesh, ply(limits.MAX_MESH_FACES + 1), "10,000,000"),
    "markers.cfg": (read_field, markers(limits.MAX_MARKERS + 1), "1 to 4096"),
    "33 levels.yaml": (read_yaml, "[" * 33 + "]" * 33, "32 levels"),
    "a million levels.yaml": (read_yaml, "[" * 10**6, "nest"),
    "levels by alias.yaml": (read_yaml, aliases(1, 40), "32 levels"),
    "itself.yaml": (read_yaml, "&a [*a, *a]", "32 levels"),
    "values by alias.yaml": (read_yaml, aliases(10, 10), "5,000,000 values"),
    "levels.json": (read_json, "[" * 10**6, "nested too deeply"),
    "levels.xml": (read_camera_file, "<a>" * 1000 + "</a>" * 1000, "32 levels"),
    "views.yaml": (
        Plan.load,
        f"{{kind: scene, elevations: {[*range(1, 90)]}, azimuth_step: 0.1}}",
        "100,000",
    ),
    "points.pcd": (read_cloud, PCD, "40,000,000"),
}


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(tmp_path, name):
    read, content, limit = PAST[name]
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=f"{name}.*{limit}"), capped(memory_bytes=1 << 28):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "read, name", [(read_yaml, "a.yml"), (read_mesh, "a.stl"), (read_rgb, "a.png"), (read_cloud, "a.pcd")]
)
def test_a_huge_file_is_not_even_read(tmp_path, read, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(InputError, match="larger than the limit"), capped(memory_bytes=1 << 28):
        read(tmp_path / name)


def test_at_the_limits(tmp_path):
    (file := tmp_path / "file").write_text("[" * 32 + "]" * 32)
    assert np.ndim(read_yaml(file)) == 32
    file.write_text(markers(limits.MAX_MARKERS))
    assert len(read_field(file)) == 4096
    file.write_bytes(png_header(32_000, 5_000))
    assert image_size(file) == (32_000, 5_000)


def test_the_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/input-files.md").read_text().split("## Limits")[1]
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page)}
    for name in (name for name in vars(limits) if name.startswith("MAX_")):
        value = getattr(limits, name)
        assert (value >> 20 if name.endswith("BYTES") else value) in stated, name
