"""Refusing a build that would write where it does not belong, or lose something that is there."""

from collections.abc import Sequence
from pathlib import Path

from viewsphere.acquisition.export.pose_errors import made_from_frames
from viewsphere.acquisition.ground_truth.store import Annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.dataset.formats import SPLITS, Split
from viewsphere.dataset.formats.layout import MODEL_KINDS, Layout, find_layout
from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.ledger import is_as_written
from viewsphere.dataset.writing.staging import WORK_FOLDER
from viewsphere.errors import InputError
from viewsphere.io.cad import STEP_SUFFIXES
from viewsphere.io.files import list_files
from viewsphere.io.mesh_files import MESH_SUFFIXES


def choose_splits(
    recordings: Sequence[Recording], out: Path, layout: Layout, wanted: Split | None
) -> list[Split]:
    """Gives each recording's split. Objects are for training. A scene stays where it is, or else is a test.

    Raises InputError if a scene would come to lie in two splits, so that a method is tested on its training.
    """
    if wanted not in (None, *SPLITS):
        raise InputError(f"'{wanted}' is not a split. Use train, val or test.")
    if wanted in ("val", "test") and all(each.manifest.kind == "object" for each in recordings):
        raise InputError(f"An object's recording always goes to train. --split {wanted} is for scenes.")

    def split_of(recording: Recording) -> Split:
        if recording.manifest.kind == "object":
            return "train"
        built = {
            split: folders for split in SPLITS if (folders := _built_from(recording, split, out, layout))
        }
        split = wanted or next(iter(built), "test")
        if elsewhere := [folder for other in built if other != split for folder in built[other]]:
            raise InputError(
                f"{recording.path} is in the dataset already, and would then be in two splits. To move it to"
                f" {split}, first remove {', '.join(map(str, elsewhere))}."
            )
        return split

    return [split_of(recording) for recording in recordings]


def _built_from(recording: Recording, split: Split, out: Path, layout: Layout) -> list[Path]:
    """The folders of this split that hold the recording's images."""
    views, folders = recording.views().values(), []
    for sequence in sequence_ids(recording, split):
        frames = (view.frames[sequence.sensor] for view in views if sequence.sensor in view.frames)
        if made_from_frames(folder := layout.sequence_folder(out, sequence), frames):
            folders.append(folder)
    return folders


def sequence_ids(recording: Recording, split: Split) -> list[SequenceId]:
    """Lists the recording's sequences in the order of building.

    Sensors with depth come first, because the others take their visibility from them.
    """
    sensors = recording.manifest.sensors
    ordered = sorted(sensors, key=lambda name: sensors[name].depth_scale is None)
    return [SequenceId(split, sensor, recording.manifest.number) for sensor in ordered]


def check_dataset_folder(out: Path, layout: Layout) -> None:
    """Raises InputError if `out` is in a recording, or the build would write among the user's models."""
    for folder in (out.resolve(), *out.resolve().parents):
        if (folder / "recording.json").is_file():
            raise InputError(f"{out} is in the recording {folder}. Give the dataset a folder of its own.")
    if find_layout(out) or (out / WORK_FOLDER).is_dir():
        return
    for folder in (out, *(layout.models_folder(out, kind) for kind in MODEL_KINDS)):
        if folder.is_dir() and (models := list_files(folder, MESH_SUFFIXES + STEP_SUFFIXES)):
            raise InputError(
                f"{folder} holds models, such as {models[0].name}, and the dataset would be written among"
                " them. Give the dataset a folder of its own."
            )


def check_sequences(
    recordings: Sequence[Recording], splits: Sequence[Split], out: Path, layout: Layout, replace_others: bool
) -> None:
    """Raises InputError unless each recording has sequences of its own to write."""
    sources: dict[Path, Recording] = {}
    for recording, split in zip(recordings, splits, strict=True):
        if recording.manifest.kind == "snapshots":
            raise InputError(
                f"{recording.path} holds snapshots, which have no camera poses. See docs/segmentation.md."
            )
        own = _built_from(recording, split, out, layout)
        for sequence in sequence_ids(recording, split):
            folder = layout.sequence_folder(out, sequence)
            if sources.setdefault(folder, recording) is not recording:
                raise InputError(f"{sources[folder].path} and {recording.path} would both become {folder}.")
            if any(folder.glob("*")) and not replace_others and folder not in own:
                raise InputError(
                    f"{folder} was made from other images than {recording.path}. Give the recording"
                    " another number, or pass --replace."
                )


def check_ground_truth_stays(
    recording: Recording, split: Split, annotations: Annotations | None, out: Path, layout: Layout
) -> None:
    """Raises InputError if a recording without any object pose would take the place of one with poses."""
    if annotations and any(placement.pose is not None for placement in annotations.placements):
        return
    for sequence in sequence_ids(recording, split):
        if is_as_written(folder := layout.sequence_folder(out, sequence), layout.truth_table):
            raise InputError(
                f"{folder / layout.truth_table} would be lost, because {recording.path} has no object poses."
                " Run `viewsphere annotate` on it first, or pass --replace."
            )
