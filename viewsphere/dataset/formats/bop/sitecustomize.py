"""Makes bop_toolkit know the dataset that holds this file, with no edit to the toolkit.

Put this folder on PYTHONPATH. Python then runs the file in every process, also in those that the
toolkit's scripts start. dataset_info.md gives the command.
"""

from __future__ import annotations  # the toolkit also runs on Python 3.8

import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
VSD_TOLERANCE_MM = 15


def plain(name: str) -> str:
    """The toolkit splits the name of a results file at every _ - and . so names must do without."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _is_ours(name: str) -> bool:
    return plain(name) == (plain(ROOT.name) or "dataset")


def _folder(prefix: str, sensor: str | None, suffix: str = "") -> Path:
    if sensor is None:
        sensor = json.loads((ROOT / "viewsphere.json").read_text())["main_sensor"]
    for path in ROOT.glob(f"{prefix}*{suffix}"):
        if plain(path.name) == plain(prefix + sensor + suffix):
            return path
    raise ValueError(f"{ROOT} has no {prefix}_{sensor}{suffix}.")


def _model_params(model_type: str | None) -> dict[str, Any]:
    folder = ROOT / f"models_{model_type or 'cad'}"
    if model_type in (None, "cad") and not folder.is_dir():
        folder = ROOT / "models"
    infos = json.loads((ROOT / "models_eval" / "models_info.json").read_text())
    return {
        "obj_ids": sorted(map(int, infos)),
        "symmetric_obj_ids": [int(i) for i in infos if any(k.startswith("symmetries") for k in infos[i])],
        "model_tpath": str(folder / "obj_{obj_id:06d}.ply"),
        "models_info_path": str(folder / "models_info.json"),
    }


def _split_params(template: dict[str, Any], split: str, split_type: str | None) -> dict[str, Any]:
    """The toolkit's description of one of our splits, from `template`, which is that of LINEMOD's."""
    from PIL import Image

    folder = _folder(split, split_type)
    image = min(folder.glob("[0-9]*/rgb/[0-9]*"))
    paths = {
        key: value.replace(template["split_path"], str(folder), 1)
        for key, value in template.items()
        if key.endswith("path")
    }
    return {
        **template,
        **paths,
        "name": plain(ROOT.name),
        "base_path": str(ROOT),
        "split_type": split_type,
        "scene_ids": sorted(int(scene.name) for scene in folder.glob("[0-9]*")),
        "im_size": Image.open(image).size,
        "rgb_tpath": paths["rgb_tpath"][: -len(".png")] + image.suffix,
        "split": split,
    }


def _register() -> None:
    """Wraps four functions of the toolkit, so that they answer for our dataset and pass on all others."""
    from bop_toolkit_lib import dataset_params as params
    from bop_toolkit_lib import inout

    models, splits, cameras = params.get_model_params, params.get_split_params, params.get_camera_params
    parse_result_filename = inout.parse_result_filename

    def get_model_params(datasets_path: str, dataset_name: str, model_type: str | None = None) -> Any:
        if _is_ours(dataset_name):
            return _model_params(model_type)
        return models(datasets_path, dataset_name, model_type)

    def get_split_params(
        datasets_path: str, dataset_name: str, split: str, split_type: str | None = None
    ) -> Any:
        if _is_ours(dataset_name):
            return _split_params(splits(datasets_path, "lm", "train"), split, split_type)
        return splits(datasets_path, dataset_name, split, split_type)

    def get_camera_params(datasets_path: str, dataset_name: str, cam_type: str | None = None) -> Any:
        if _is_ours(dataset_name):
            path = str(_folder("camera", cam_type, ".json"))
            return {"cam_params_path": path, **inout.load_cam_params(path)}
        return cameras(datasets_path, dataset_name, cam_type)

    def parse_and_add_tolerance(filename: str) -> Any:
        """eval_bop19_pose.py has no flag for its table of VSD tolerances, and reads it after this call."""
        parts = parse_result_filename(filename)
        if _is_ours(parts[2]):
            for error in getattr(sys.modules["__main__"], "p", {}).get("errors", ()):
                error.get("vsd_deltas", {})[parts[2]] = VSD_TOLERANCE_MM
        return parts

    params.get_model_params, params.get_split_params = get_model_params, get_split_params
    params.get_camera_params, inout.parse_result_filename = get_camera_params, parse_and_add_tolerance


if __name__ == "sitecustomize" and find_spec("bop_toolkit_lib"):
    _register()
