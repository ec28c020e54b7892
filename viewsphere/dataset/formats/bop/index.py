"""The files at the top of a BOP dataset: targets, cameras, a description, and the hook for bop_toolkit."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field, RootModel

from viewsphere.dataset.formats.bop import sitecustomize
from viewsphere.dataset.sequence import Sequence, main_sensor
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.geometry.masks import LEAST_VISIBLE
from viewsphere.io.documents import read_json, validate

LOCALIZATION, DETECTION = "bop19", "bop24"
"""BOP names each task's targets file after the year of the challenge that defined it."""

_DESCRIPTION = """\
# {title}

A 6D-pose dataset in the BOP layout, written by viewsphere. Lengths are millimetres. Images are
undistorted, and each has its own `cam_K`. Pixel centres lie at integers, in `cam_K` and in the masks;
bop_toolkit's OpenGL renderer draws the same masks if 0.5 is added to cx and cy.

| Split | Sequences |
|---|---|
{splits}

## Scoring

    viewsphere evaluate poses THIS_FOLDER RESULTS.csv

Or with bop_toolkit, unedited. `{name}` is this folder's name, in small letters and digits only:

    PYTHONPATH=THIS_FOLDER/bop_toolkit python scripts/eval_bop19_pose.py \\
        --results_path RESULTS_FOLDER --result_filenames METHOD_{name}-test.csv

That scores the sensor "{sensor}". For another, name the file `METHOD_{name}-test-SENSOR.csv` and add
`--targets_filename test_targets_bop19_SENSOR.json`.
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


def put_index(
    files: SharedFiles, sequences: list[Sequence], fresh: list[Sequence], title: str, *, extend: bool
) -> None:
    """Updates the targets, the camera files, the description and the toolkit's hook.

    `fresh` are those of `sequences` that have just been labelled. Targets that came with the dataset are
    kept; with `extend`, those of the fresh sequences join them.
    """
    main = main_sensor(sequences)
    for task in (LOCALIZATION, DETECTION):
        plain = targets_file(files.root, task)
        for sensor in sorted({s.id.sensor for s in fresh if s.id.split == "test"}):
            given = sensor == main and not files.is_ours(plain)
            path = plain if given else targets_file(files.root, task, sensor)
            scenes = [s for s in fresh if (s.id.split, s.id.sensor) == ("test", sensor)]
            numbers = {scene.id.number for scene in scenes}
            targets = [target for target in read_targets(path) if target["scene_id"] not in numbers]
            targets += [target for scene in scenes for target in _targets(scene, task)]
            if (targets or path.exists()) and (extend or files.is_ours(path)):
                lines = ",".join(f"\n  {json.dumps(t)}" for t in sorted(targets, key=lambda t: t["scene_id"]))
                (files.derive if files.is_ours(path) else files.put)(path, f"[{lines}\n]\n")
        _derive_copy(files, targets_file(files.root, task, main), plain)
    for sequence in sorted(fresh, key=lambda s: s.id.split == "test"):
        path = _camera_file(files.root, sequence.id.sensor)
        if len(sequence) and (sequence.id.split == "test" or not files.exists(path)):
            files.derive(path, json.dumps(_camera(sequence), indent=1) + "\n")
    _derive_copy(files, _camera_file(files.root, main), _camera_file(files.root, ""))
    files.derive(files.root / "bop_toolkit" / "sitecustomize.py", Path(sitecustomize.__file__).read_bytes())
    splits = Counter(f"{s.id.split}_{s.id.sensor}".rstrip("_") for s in sequences)
    rows = "\n".join(f"| {split} | {count} |" for split, count in sorted(splits.items()))
    name = sitecustomize.plain(title) or "dataset"
    text = _DESCRIPTION.format(title=title, splits=rows, name=name, sensor=main)
    files.derive(files.root / "dataset_info.md", text)
    files.put_manifest(main)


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
