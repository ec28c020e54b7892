"""Refusing a build that would write where it does not belong, or lose something that is there."""

from collections.abc import Sequence
from pathlib import Path

from viewsphere.acquisition.export.pose_errors import made_from_frames
from viewsphere.acquisition.ground_truth.store import Annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.dataset.formats.layout import MODEL_KINDS, Layout, find_layout
from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.ledger import is_as_written
from viewsphere.dataset.writing.staging import WORK_FOLDER
from viewsphere.errors import InputError
from viewsphere.io.cad import STEP_SUFFIXES
from viewsphere.io.files import list_files
from viewsphere.io.mesh_files import MESH_SUFFIXES


def sequence_ids(recording: Recording) -> list[SequenceId]:
    """Lists the recording's sequences in the order of building.

    Sensors with depth come first, because in BOP the others take their visibility from them.
    """
    split, sensors = "train" if recording.manifest.kind == "object" else "test", recording.manifest.sensors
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


def check_sequences(recordings: Sequence[Recording], out: Path, layout: Layout, replace_others: bool) -> None:
    """Raises InputError unless each recording has sequences of its own to write."""
    sources: dict[Path, Recording] = {}
    for recording in recordings:
        if recording.manifest.kind == "snapshots":
            raise InputError(
                f"{recording.path} holds snapshots, which have no camera poses. See docs/segmentation.md."
            )
        views = recording.views().values()
        for sequence in sequence_ids(recording):
            folder = layout.sequence_folder(out, sequence)
            if sources.setdefault(folder, recording) is not recording:
                raise InputError(f"{sources[folder].path} and {recording.path} would both become {folder}.")
            frames = (view.frames[sequence.sensor] for view in views if sequence.sensor in view.frames)
            if any(folder.glob("*")) and not replace_others and not made_from_frames(folder, frames):
                raise InputError(
                    f"{folder} was made from other images than {recording.path}. Give the recording"
                    " another number, or pass --replace."
                )


def check_ground_truth_stays(
    recording: Recording, annotations: Annotations | None, out: Path, layout: Layout
) -> None:
    """Raises InputError if a recording without any object pose would take the place of one with poses."""
    if annotations and any(placement.pose is not None for placement in annotations.placements):
        return
    for sequence in sequence_ids(recording):
        if is_as_written(folder := layout.sequence_folder(out, sequence), layout.truth_table):
            raise InputError(
                f"{folder / layout.truth_table} would be lost, because {recording.path} has no object poses."
                " Run `viewsphere annotate` on it first, or pass --replace."
            )
