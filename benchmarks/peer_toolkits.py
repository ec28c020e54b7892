"""Runs bop_toolkit and the T-LESS toolkit, which need an environment of their own.

TOOLKIT_PYTHON is its interpreter; BOP_TOOLKIT and TLESS_TOOLKIT are the two checkouts.
"""

import json
import os
import subprocess
from pathlib import Path

from viewsphere.parallel import core_count

NO_BOP = "bop_toolkit did not run: set TOOLKIT_PYTHON and BOP_TOOLKIT"
NO_TLESS = "the T-LESS toolkit did not run: set TOOLKIT_PYTHON and TLESS_TOOLKIT"

# calc_gt_info.py has no flags, so the settings at its top are changed as it is read.
_GT_INFO = """
import sys
source = open(sys.argv[1]).read().replace('"xyzibd"', repr(sys.argv[2]))
exec(source.replace(': "rgb"', ': None').replace(': "realsense"', ': None'))
"""
_LOAD_TLESS = """
import json, pathlib, sys
import imageio.v2 as imageio, numpy
numpy.float = float
from pytless import inout
root, found = pathlib.Path(sys.argv[1]), {"views": 0, "instances": 0, "vertices": 0}
for folder in root.glob("t*_*/[0-9]*"):
    info, truth = inout.load_info(folder / "info.yml"), inout.load_gt(folder / "gt.yml")
    has_depth = not folder.parent.name.endswith("canon")
    for number in info:
        rgb = imageio.imread(folder / "rgb" / f"{number:04d}.{'png' if has_depth else 'jpg'}")
        assert not has_depth or imageio.imread(folder / f"depth/{number:04d}.png").shape == rgb.shape[:2]
        matrices = [info[number]["cam_K"], *(each["cam_R_m2c"] for each in truth[number])]
        assert all(matrix.dtype == float for matrix in matrices)
        found["views"] += 1
        found["instances"] += len(truth[number])
found["vertices"] = sum(len(inout.load_ply(path)["pts"]) for path in root.glob("models_*/*.ply"))
print(json.dumps(found))
"""


def has(checkout):
    return "TOOLKIT_PYTHON" in os.environ and checkout in os.environ


def _python(paths, *arguments):
    python = Path(os.environ["TOOLKIT_PYTHON"]).absolute()
    settings = {
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",  # its scripts start `python`
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONDONTWRITEBYTECODE": "",  # or each of its many processes would compile its imports again
        "EGL_PLATFORM": os.environ.get("EGL_PLATFORM", "surfaceless"),
    }
    line = [python, *map(str, arguments)]
    done = subprocess.run(line, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def _bop(dataset, *arguments):
    return _python([dataset / "bop_toolkit", os.environ["BOP_TOOLKIT"]], *arguments)


def _script(name):
    return Path(os.environ["BOP_TOOLKIT"]) / "scripts" / name


def bop_scores(dataset, results, task="bop19"):
    """The toolkit's own run, with a worker for each core."""
    folders = "--results_path", results.parent, "--eval_path", results.parent / "eval"
    options = "--result_filenames", results.name, "--num_workers", core_count()
    _bop(dataset, _script(f"eval_{task}_pose.py"), *folders, *options)
    return json.loads((results.parent / "eval" / results.stem / f"scores_{task}.json").read_text())


def bop_labels(dataset):
    """Writes the masks and scene_gt_info.json of the test split over ours."""
    _bop(dataset, _script("calc_gt_masks.py"), "--dataset", dataset.name)
    _bop(dataset, "-c", _GT_INFO, _script("calc_gt_info.py"), dataset.name)


def tless_counts(dataset):
    """What the T-LESS toolkit's loaders find."""
    return json.loads(_python([os.environ["TLESS_TOOLKIT"]], "-c", _LOAD_TLESS, dataset))
