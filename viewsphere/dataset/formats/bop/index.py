"""The files at the top of a BOP dataset: targets, cameras, and the hook for bop_toolkit."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field, RootModel

from viewsphere.dataset.formats.bop import sitecustomize
from viewsphere.dataset.formats.bop.multiview import (
    MULTIVIEW_TARGETS,
    multiview_targets,
    read_multiview_targets,
)
from viewsphere.dataset.sequence import Sequence, main_sensor
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.geometry.masks import LEAST_VISIBLE
from viewsphere.io.documents import read_json, validate

LOCALIZATION, DETECTION = "bop19", "bop24"
"""BOP names each task's targets file after the year of the challenge that defined it."""

TOOLKIT_USAGE = """
Or with bop_toolkit, unedited. `{name}` is this folder's name, in small letters and digits only:

    PYTHONPATH=THIS_FOLDER/bop_toolkit python scripts/eval_bop19_pose.py \\
        --results_path RESULTS_FOLDER --result_filenames METHOD_{name}-test.csv

That scores the sensor "{sensor}". For another, name the file `METHOD_{name}-test-SENSOR.csv` and add
`--targets_filename test_targets_bop19_SENSOR.json`. The toolkit's OpenGL renderer draws the same masks as
those here if 0.5 is added to cx and cy.
"""


class _TestTarget(BaseModel):
    scene_id: int
    im_id: int
    obj_id: int = 0
    inst_count: int = Field(1, ge=0)


def targets_file(root: Path, task: str, sensor: str = "") -> Path:
    """The path of a task's targets. The file without a sensor's name is the main sensor's."""
    return root / f"test_targets_{task}{'_' if sensor else ''}{sensor}.json"


def read_targets(path: Path) -> list[Entry]:
    """Reads a targets file. The list is empty if there is none."""
    targets = read_json(path) if path.exists() else []
    validate(RootModel[list[_TestTarget]], targets, path)
    return targets


def put_index(files: SharedFiles, sequences: list[Sequence], fresh: list[Sequence], *, extend: bool) -> None:
    """Updates the targets, the camera files and the toolkit's hook.

    `fresh` are those of `sequences` that have just been labelled. Targets that came with the dataset are
    kept; with `extend`, those of the fresh sequences join them. Ours forget a scene that has been removed.
    """
    main, tests = main_sensor(sequences), [s for s in sequences if s.id.split == "test"]
    for task in (LOCALIZATION, DETECTION):
        plain = targets_file(files.root, task)
        for sensor in sorted({s.id.sensor for s in (*tests, *fresh)}):
            given = sensor == main and not files.is_ours(plain)
            path = plain if given else targets_file(files.root, task, sensor)
            scenes = [s for s in tests if s.id.sensor == sensor]
            if extend or files.is_ours(path):
                new = {s.id.number: list(_targets(s, task)) for s in scenes if s in fresh}
                _update_targets(files, path, read_targets(path), new, scenes)
        _derive_copy(files, targets_file(files.root, task, main), plain)
    if files.is_ours(path := files.root / MULTIVIEW_TARGETS):
        numbers = {s.id.number for s in fresh if s in tests}
        new = {n: multiview_targets([s for s in tests if s.id.number == n], main) for n in numbers}
        _update_targets(files, path, read_multiview_targets(path), new, tests)
    for sequence in sorted(fresh, key=lambda s: s.id.split == "test"):
        path = _camera_file(files.root, sequence.id.sensor)
        if len(sequence) and (sequence.id.split == "test" or not files.exists(path)):
            files.derive(path, json.dumps(_camera(sequence), indent=1) + "\n")
    _derive_copy(files, _camera_file(files.root, main), _camera_file(files.root, ""))
    files.derive(files.root / "bop_toolkit" / "sitecustomize.py", Path(sitecustomize.__file__).read_bytes())


def _update_targets(
    files: SharedFiles, path: Path, earlier: list[Entry], new: dict[int, list[Entry]], scenes: list[Sequence]
) -> None:
    """Replaces the targets of the scenes in `new`. `scenes` are all that the file may name."""
    is_ours, present = files.is_ours(path), {scene.id.number for scene in scenes}
    kept = [t for t in earlier if t["scene_id"] not in new and (t["scene_id"] in present or not is_ours)]
    targets = sorted(kept + [t for each in new.values() for t in each], key=lambda t: t["scene_id"])
    if targets != earlier:
        lines = ",".join(f"\n  {json.dumps(target)}" for target in targets)
        (files.derive if is_ours else files.put)(path, f"[{lines}\n]\n")


def _derive_copy(files: SharedFiles, source: Path, copy: Path) -> None:
    if files.exists(source):
        files.derive(copy, files.changes.get(source) or source.read_bytes())


def _targets(scene: Sequence, task: str) -> Iterable[Entry]:
    for number, fractions in scene.visible_fractions.items():
        image = {"scene_id": scene.id.number, "im_id": number}
        pairs = zip(scene.truths[number], fractions, strict=True)
        counts = Counter(truth["obj_id"] for truth, fraction in pairs if fraction >= LEAST_VISIBLE)
        if task == DETECTION:
            yield image
        else:
            yield from (image | {"obj_id": i, "inst_count": count} for i, count in sorted(counts.items()))


def _camera_file(root: Path, sensor: str) -> Path:
    return root / f"camera{'_' if sensor else ''}{sensor}.json"


def _camera(sequence: Sequence) -> Entry:
    camera = sequence.cameras[sequence.numbers[0]]
    fx, _, cx, _, fy, cy, *_ = camera["cam_K"]
    width, height = sequence.size
    scale = camera.get("depth_scale", 1.0)
    return {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy, "depth_scale": scale}
