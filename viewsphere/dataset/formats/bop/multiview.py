"""BOP's multi-view targets: the images that several sensors took of a scene at one moment."""

from pathlib import Path

from pydantic import BaseModel, RootModel

from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry
from viewsphere.io.documents import read_json, validate

MULTIVIEW_TARGETS = "test_targets_multiview_bop25.json"


class _MultiviewTarget(BaseModel):
    scene_id: int
    im_id: list[tuple[str, int]]


def read_multiview_targets(path: Path) -> list[Entry]:
    """Reads the file. The list is empty if there is none."""
    targets = read_json(path) if path.exists() else []
    validate(RootModel[list[_MultiviewTarget]], targets, path)
    return targets


def multiview_targets(sensors: list[Sequence], main: str) -> list[Entry]:
    """Groups one scene's images by number, with the main sensor first. Each needs a camera pose."""
    if len(sensors) < 2:
        return []
    groups: dict[int, list[list[object]]] = {}
    for sequence in sorted(sensors, key=lambda each: (each.id.sensor != main, each.id.sensor)):
        for number in sequence.numbers:
            if sequence.cameras[number].get("cam_R_w2c"):
                groups.setdefault(number, []).append([sequence.id.sensor, number])
    scene_id = sensors[0].id.number
    return [{"scene_id": scene_id, "im_id": groups[n]} for n in sorted(groups) if len(groups[n]) > 1]
