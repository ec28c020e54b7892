"""`convert` to each format: its time, and its peak memory for one scene and for several."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.timing import Row, measured
from tests.support.pose_scenes import catalogue, write_scenes
from viewsphere.dataset.formats import FORMATS


def run(large):
    scenes, views = (16, 48) if large else (4, 12)
    with tempfile.TemporaryDirectory() as scratch:
        one, many, out = (Path(scratch) / name for name in ("one", "many", "out"))
        write_scenes(one, catalogue(), [800], views)
        [scene] = shutil.copytree(one, many).glob("test_*/*")
        for number in range(int(scene.name) + 1, int(scene.name) + scenes):
            shutil.copytree(scene, scene.with_name(f"{number:0{len(scene.name)}d}"))

        def convert(source, format):
            shutil.rmtree(out, ignore_errors=True)
            return measured("convert", source, "-o", out, "--format", format)

        for format in FORMATS:
            (_, first_cpu, first_mb), (seconds, cpu, mb) = convert(one, format), convert(many, format)
            per_view_ms = 1000 * (cpu - first_cpu) / ((scenes - 1) * views)
            remark = f"{per_view_ms:.0f} CPU-ms a view; {mb:.0f} MB, and {first_mb:.0f} MB for one scene"
            yield Row(f"convert to {format}, {scenes * views} views", seconds, remark=remark)
