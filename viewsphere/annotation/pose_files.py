"""Reading the object poses that a user gives in a YAML or JSON file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, Field, model_validator

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import nearest_rotation, rigid
from viewsphere.io.documents import Schema, read_json, read_yaml, validate
from viewsphere.symmetry.detection import StoredTransform

_MATRIX_KEYS = ("T_world_model", "model_to_world", "pose")
_SPLIT_KEYS = (("R", "t"), ("rotation", "translation"), ("R_m2w", "t_m2w"))


@dataclass(frozen=True, eq=False)
class GivenPose:
    """One entry of a pose file."""

    obj_id: int
    T_world_cad: Array
    """The 4×4 transform from the CAD file's own frame to the world, in millimetres."""
    flipped: bool = False
    """Whether the pose is for the views taken after the object was turned over."""


class _GivenPoseEntry(Schema):
    obj_id: int = Field(ge=0, le=999_999)
    T_world_model: StoredTransform = Field(validation_alias=AliasChoices(*_MATRIX_KEYS))
    flipped: bool = False

    @model_validator(mode="before")
    @classmethod
    def _join_rotation_and_translation(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or any(key in entry for key in _MATRIX_KEYS):
            return entry
        for keys in _SPLIT_KEYS:
            if all(key in entry for key in keys):
                try:
                    T = rigid(
                        *(np.array(entry[key], float).reshape(n) for key, n in zip(keys, (9, 3), strict=True))
                    )
                except (TypeError, ValueError, OverflowError):
                    raise ValueError(f"{keys[0]} needs nine numbers and {keys[1]} three") from None
                return {key: value for key, value in entry.items() if key not in keys} | {"pose": T.tolist()}
        raise ValueError("a pose in the world frame is needed: T_world_model (4×4), or R and t")


class _GivenPoseFile(Schema):
    format_version: Literal[1] = 1
    objects: list[_GivenPoseEntry] = Field(min_length=1)


def read_poses(path: Path) -> list[GivenPose]:
    """Reads one entry, a list of entries, or a list under the key `objects`, beside which any key may stand.

    Raises:
        InputError: The file cannot be read, or an entry lacks its obj_id or a valid pose.
    """
    document = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
    if isinstance(document, dict) and "objects" in document:
        document = {key: document[key] for key in _GivenPoseFile.model_fields if key in document}
    elif isinstance(document, list):
        document = {"objects": document}
    elif isinstance(document, dict) and "obj_id" in document:
        document = {"objects": [document]}
    else:
        raise InputError(
            f"{path}: not a list of poses. Each entry needs obj_id, and T_world_model or R and t."
        )
    poses = []
    for entry in validate(_GivenPoseFile, document, path).objects:
        T = np.reshape(entry.T_world_model, (4, 4))
        poses.append(GivenPose(entry.obj_id, rigid(nearest_rotation(T[:3, :3]), T[:3, 3]), entry.flipped))
    return poses
