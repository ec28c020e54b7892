import json
import os
import subprocess
import sys
from pathlib import Path

TOOLKIT_PARAMS = """
def get_split_params(path, name, split, split_type=None):
    return {"name": name, "split_path": "/lm", "rgb_tpath": "/lm/{scene_id:06d}/rgb/{im_id:06d}.png"}
get_model_params = get_camera_params = get_split_params
"""
TOOLKIT_INOUT = """
import json, pathlib
def parse_result_filename(filename):
    name, extension = filename.split(".")
    method, rest = name.split("_")
    return (name, method, *rest.split("-"), None, extension)
def load_cam_params(path):
    return json.loads(pathlib.Path(path).read_text())
"""
# As in eval_bop19_pose.py, the table of tolerances lies in the script's own global `p`.
SCORE = """
import json
from bop_toolkit_lib import inout
without_table = inout.parse_result_filename("net_myparts2-test.csv")
p = {"errors": [{"type": "vsd", "vsd_deltas": {"itodd": 5}}, {"type": "mssd"}]}
parsed = [inout.parse_result_filename(f"net_{name}-test.csv") for name in ("myparts2", "itodd", "unknown")]
print(json.dumps([without_table, parsed[0], p["errors"]]))
"""
ASK_FOR_CAMERAS = """
import json
from bop_toolkit_lib.dataset_params import get_camera_params
asked = [("myparts2", None), ("myparts2", "canon"), ("lm", None)]
print(json.dumps([get_camera_params("", *each) for each in asked]))
"""
ASK_TOOLKIT = """
import json
from bop_toolkit_lib.dataset_params import *
splits = [("myparts2", "test"), ("myparts2", "test", "canon"), ("lm", "test")]
answers = [get_split_params("", *each) for each in splits]
print(json.dumps([get_model_params("", "myparts2", "eval"), *answers]))
"""


def run_with_hook(bop, tmp_path, script):
    """With a stand-in for bop_toolkit. benchmarks/bench_evaluation.py runs the real one."""
    root = bop.rename(tmp_path / "My_parts-2")
    (toolkit := tmp_path / "bop_toolkit_lib").mkdir()
    (toolkit / "dataset_params.py").write_text(TOOLKIT_PARAMS)
    (toolkit / "inout.py").write_text(TOOLKIT_INOUT)
    (tmp_path / "script.py").write_text(script)
    paths = {"PYTHONPATH": os.pathsep.join([str(root / "bop_toolkit"), str(tmp_path)])}
    line = [sys.executable, tmp_path / "script.py"]
    return root, json.loads(subprocess.check_output(line, env=os.environ | paths, timeout=300))


def test_the_scoring_script_gains_a_vsd_tolerance_for_our_dataset_alone(bop, tmp_path):
    _, (without_table, parsed, errors) = run_with_hook(bop, tmp_path, SCORE)
    assert without_table == parsed == ["net_myparts2-test", "net", "myparts2", "test", None, "csv"]
    assert errors == [{"type": "vsd", "vsd_deltas": {"itodd": 5, "myparts2": 15}}, {"type": "mssd"}]


def test_the_hook_finds_each_sensors_camera_file(bop, tmp_path):
    root, (main, canon, other) = run_with_hook(bop, tmp_path, ASK_FOR_CAMERAS)
    for camera, sensor in ((main, "primesense"), (canon, "canon")):
        file = root / f"camera_{sensor}.json"
        assert camera == {"cam_params_path": str(file.resolve()), **json.loads(file.read_text())}
    assert other["name"] == "lm"


def test_the_hook_answers_for_its_own_dataset_alone(bop, tmp_path):
    root, (models, main, canon, other) = run_with_hook(bop, tmp_path, ASK_TOOLKIT)
    assert (models["obj_ids"], models["symmetric_obj_ids"]) == ([1, 2], [1])
    assert Path(models["model_tpath"].format(obj_id=2)).samefile(root / "models_eval/obj_000002.ply")
    assert (main["scene_ids"], main["im_size"], other["split_path"]) == ([1], [160, 120], "/lm")
    for split, name in (
        (main, "test_primesense/000001/rgb/000001.png"),
        (canon, "test_canon/000001/rgb/000001.jpg"),
    ):
        assert Path(split["rgb_tpath"].format(scene_id=1, im_id=1)).samefile(root / name)
