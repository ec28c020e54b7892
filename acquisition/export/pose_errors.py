"""pose_errors.yml, beside a sequence's tables: each view's error bars, and the raw frame that it shows."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from viewsphere.acquisition.ground_truth.store import Annotations
from viewsphere.acquisition.recording.camera_poses import FramePose
from viewsphere.acquisition.recording.store import StoredFrame, StoredView
from viewsphere.dataset.formats.layout import POSE_ERRORS
from viewsphere.io.documents import read_text

_CHECKSUM_DIGITS = 12


def pose_errors_text(
    poses: Mapping[int, FramePose], views: Mapping[int, StoredView], annotations: Annotations | None
) -> str:
    """A line for each view. `objects_mm` joins each instance's bar and the camera's as independent errors."""
    lines = ["# viewsphere pose errors, format 1. error_mm is a 95% bound; see docs/calibration.md."]
    lines.append(_truth_line(annotations))
    for number, pose in poses.items():
        own = annotations.error_bars(views[number].flipped, number) if annotations else []
        totals = [None if bar is None else round(math.hypot(bar, pose.error_mm or 0), 4) for bar in own]
        if pose.borrowed_from:
            evidence = f'borrowed_from: "{pose.borrowed_from}"'
        elif not pose.markers:  # from a trajectory
            residual_px = json.dumps(pose.residual_px and round(pose.residual_px, 3))
            evidence = f"given: true, residual_px: {residual_px}"
        else:
            evidence = f"residual_px: {pose.residual_px:.3f}, markers: {len(pose.markers)}"
        bars = f"error_mm: {pose.error_mm:.4f}, objects_mm: {json.dumps(totals)}"
        lines.append(f'{number}: {{{bars}, {evidence}, frame: "{pose.checksum[:_CHECKSUM_DIGITS]}"}}')
    return "\n".join(lines) + "\n"


def made_from_frames(folder: Path, frames: Iterable[StoredFrame]) -> bool:
    """Whether the sequence in `folder` was built from any of these frames."""
    quoted = set(_text(folder).split('"'))
    return any(frame.checksum[:_CHECKSUM_DIGITS] in quoted for frame in frames)


def made_from_truth(folder: Path, annotations: Annotations | None) -> bool:
    """Whether the sequence in `folder` was built with the ground truth that these annotations now hold."""
    return _truth_line(annotations) in _text(folder).splitlines()


def _truth_line(annotations: Annotations | None) -> str:
    return f"# ground truth: {annotations.fingerprint if annotations else 'none'}"


def _text(folder: Path) -> str:
    return read_text(folder / POSE_ERRORS) if (folder / POSE_ERRORS).exists() else ""
