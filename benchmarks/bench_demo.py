"""`viewsphere demo`: as after installing, with nothing compiled, and then with the kernels cached."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import Row, measured


def run(large):
    for scale in (0.5, 1) if large else (0.5,):
        yield from cold_and_warm(scale)


def cold_and_warm(scale):
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=f"{folder}/kernels"):
        for number, state in enumerate(("nothing compiled", "kernels cached")):
            seconds, cpu, megabytes = measured("demo", Path(folder) / str(number), "--scale", scale)
            yield Row(
                f"demo at scale {scale}, {state}", seconds, remark=f"{cpu:.0f} s of CPU, {megabytes:.0f} MB"
            )
