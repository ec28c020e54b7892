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
ASK_TOOLKIT = """
import json
from bop_toolkit_lib.dataset_params import *
splits = [("myparts2", "test"), ("myparts2", "test", "canon"), ("lm", "test")]
answers = [get_split_params("", *each) for each in splits]
print(json.dumps([get_model_params("", "myparts2", "eval"), *answers]))
"""


def test_the_hook_answers_for_its_own_dataset_alone(bop, tmp_path):
    """With a stand-in for bop_toolkit. benchmarks/bench_evaluation.py runs the real one."""
    root = bop.rename(tmp_path / "My_parts-2")
    (toolkit := tmp_path / "bop_toolkit_lib").mkdir()
    (toolkit / "dataset_params.py").write_text(TOOLKIT_PARAMS)
    (toolkit / "inout.py").write_text("parse_result_filename = None")
    paths = {"PYTHONPATH": os.pathsep.join([str(root / "bop_toolkit"), str(tmp_path)])}
    printed = subprocess.check_output(
        [sys.executable, "-c", ASK_TOOLKIT], env=os.environ | paths, timeout=300
    )
    models, main, canon, other = json.loads(printed)
    assert (models["obj_ids"], models["symmetric_obj_ids"]) == ([1, 2], [1])
    assert Path(models["model_tpath"].format(obj_id=2)).samefile(root / "models_eval/obj_000002.ply")
    assert (main["scene_ids"], main["im_size"], other["split_path"]) == ([1], [160, 120], "/lm")
    for split, name in (
        (main, "test_primesense/000001/rgb/000001.png"),
        (canon, "test_canon/000001/rgb/000001.jpg"),
    ):
        assert Path(split["rgb_tpath"].format(scene_id=1, im_id=1)).samefile(root / name)
