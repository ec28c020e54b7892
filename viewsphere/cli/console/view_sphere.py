"""A capture's views as the Capture page draws them, each with a grade."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from viewsphere.acquisition.capture import CaptureProgress, progress_of
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.rig import Checks
from viewsphere.cli.console.folder import stamp
from viewsphere.cli.console.reviewing import frames_stamp

Quality = Mapping[str, Mapping[str, float]]
"""One view's measurements, by sensor."""
_POOR_RESIDUAL_PX = 3.0
"""A pose's residual that gets the worst grade: twice what T-LESS had."""


def grade(quality: Quality, checks: Checks) -> int:
    """0 to 9: in tenths, how near the worst sensor's blur, markers or residual come to being refused."""
    shares = [0.0]
    for own in quality.values():
        shares.append(own.get("residual_px", 0) / _POOR_RESIDUAL_PX)
        shares += [own.get("blur_px", 0) / checks.max_blur] if checks.max_blur else []
        shares += [checks.min_markers / max(own["markers"], 1)] if "markers" in own else []
    return min(int(10 * max(shares)), 9)


def capture_stamp(folder: Path) -> str:
    return frames_stamp(folder) + stamp(folder / "plan.yaml")


def progress_on_disk(folder: Path) -> CaptureProgress | None:
    return _progress(folder, capture_stamp(folder))


@lru_cache(maxsize=2)
def _progress(folder: Path, _stamp: str) -> CaptureProgress | None:
    return progress_of(folder)


def sphere_of(plan: Plan, progress: CaptureProgress | None, checks: Checks) -> dict[str, Any]:
    """`grades` has a character for each view: its grade, or a dot while it is missing."""
    grades = {}
    for number in progress.counted | progress.waiting if progress else ():
        if progress and (take := progress.newest(number)):
            grades[number] = grade({name: frame.quality for name, frame in take.frames.items()}, checks)
    return {
        "plan": plan.model_dump(),
        "rings": [
            {"elevation": r.elevation, "flipped": r.flipped, "views": len(r.views)} for r in plan.rings
        ],
        "grades": "".join(str(grades.get(view.number, ".")) for view in plan.views),
        "retakes": sorted(progress.to_retake) if progress else [],
        "final": sorted(grades.keys() - progress.retakeable) if progress else [],
        "lost": len(progress.lost) if progress else 0,
        "finished": bool(progress and progress.finished and progress.plan == plan),
    }
