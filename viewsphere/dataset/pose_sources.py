"""pose_sources.json, beside a sequence's tables: what was recorded, and where each pose comes from."""

from pathlib import Path
from typing import Literal

from viewsphere.io.documents import Schema, read_json, validate


class InstanceSource(Schema):
    """How one instance of a recording got its pose."""

    obj_id: int
    flipped: bool = False
    source: str
    """It is "found" by the search, "given" in a file, or "edited" by a person."""
    accepted: bool = False
    """Whether a person has marked the pose as right."""
    in_ground_truth: bool = True
    error_mm: float | None = None
    """The 95% error bar of the pose in the world, if it was fitted."""


class PoseSources(Schema):
    """What the dataset's card says of a sequence beyond its tables."""

    format_version: Literal[1] = 1
    kind: Literal["object", "scene"]
    scale: str = ""
    """A sentence on what the millimetres were measured against."""
    camera_error_mm: tuple[float, float] | None = None
    """The median and the largest of the camera poses' 95% error bars."""
    instances: tuple[InstanceSource, ...] = ()


def read_pose_sources(path: Path) -> PoseSources | None:
    """Reads the file. The result is None if there is none, as in a dataset from elsewhere."""
    return validate(PoseSources, read_json(path), path) if path.exists() else None
