"""From recordings to a dataset. A frame is decoded once, then posed, cropped and written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from viewsphere.acquisition.export.crops import Crop, default_crop
from viewsphere.acquisition.export.destinations import (
    check_dataset_folder,
    check_ground_truth_stays,
    check_sequences,
    choose_splits,
    sequence_ids,
)
from viewsphere.acquisition.export.pose_errors import pose_errors_text
from viewsphere.acquisition.export.training import fade_background
from viewsphere.acquisition.ground_truth.store import Annotations, load_annotations
from viewsphere.acquisition.recording.camera_poses import FramePose, RecordingPoses, zoom_notices
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.acquisition.recording.undistortion import Undistorter
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.dataset.formats import LayoutName, Split
from viewsphere.dataset.formats.layout import POSE_ERRORS, POSE_SOURCES, layout_named
from viewsphere.dataset.models import ModelInfo, leading_models, read_models_info
from viewsphere.dataset.pose_sources import InstanceSource, PoseSources
from viewsphere.dataset.views import Instance, PosedView, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.symmetry.description import describe_symmetries


@dataclass
class BuiltSequence:
    """What was written for one sensor of a recording."""

    id: SequenceId
    folder: Path
    poses: dict[int, FramePose] = field(default_factory=dict)
    """The camera pose of each view that was written. Its error bar includes that of the scale."""
    gaps: dict[int, str] = field(default_factory=dict)
    """The reason why each of the other views is missing, by view number."""
    views: dict[int, PosedView] = field(default_factory=dict)
    reused: int = 0


@dataclass
class BuiltRecording:
    """What `build_dataset` has made of one recording, and from which calibration and annotations."""

    recording: Recording
    calibration: RigCalibration
    annotations: Annotations | None
    sequences: list[BuiltSequence] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    split: Split = "test"
    symmetry_notes: dict[int, str] = field(default_factory=dict)
    """Each object's symmetries in the dataset, in words."""


def build_dataset(
    recordings: Sequence[Recording | Path | str],
    out: Path | str,
    format: LayoutName = "tless",
    *,
    crop: Crop = None,
    replace_others: bool = False,
    split: Split | None = None,
    keep_background: bool = False,
    depth_gt: bool | None = None,
) -> list[BuiltRecording]:
    """Poses, undistorts and crops recordings into a dataset, with one sequence for each of their sensors.

    It runs whatever calibration is still needed, redoes only what has changed, and leaves the dataset's other
    sequences alone.

    Args:
        recordings: Recordings from capture or import, or their folders.
        out: The dataset's folder, which is new or is to be extended.
        format: "tless" or "bop".
        crop: The images' (width, height) in pixels, or "full". By default the sizes are those of T-LESS.
        replace_others: Whether a sequence of other images may be replaced, or ground truth by none.
        split: "train", "val" or "test", for the scenes. By default a scene stays in the split in which the
            dataset has it, and a new one is a test. Objects always go to "train".
        keep_background: Whether an object's images keep their background, which otherwise fades to black.
        depth_gt: Whether to add `depth_gt/`, the depth with the models drawn over it. By default it is added
            if no sensor has depth, or the depth misses a part.

    Returns:
        For each recording, its `sequences` with their poses and gaps, and the `notices` for the user.

    Raises:
        InputError: If a file of the user's would be lost, poses for an earlier model would be left, or a
            scene would be in two splits.
        FitError: If a recording cannot be calibrated, or none of its views can be posed.
    """
    opened, out, layout = [Recording.open(r) for r in recordings], Path(out), layout_named(format)
    # Whatever can refuse the job does so before anything is written.
    check_dataset_folder(out, layout)
    splits = choose_splits(opened, out, layout, split)
    check_sequences(opened, splits, out, layout, replace_others)
    jobs = [
        BuiltRecording(r, calibration_of(r), load_annotations(r), split=own)
        for r, own in zip(opened, splits, strict=True)
    ]
    pending = [sequence for built in jobs for sequence in sequence_ids(built.recording, built.split)]
    for built in jobs:
        if not replace_others:
            check_ground_truth_stays(built.recording, built.split, built.annotations, out, layout)
        if built.annotations:
            built.annotations.check_current()
        for sequence in sequence_ids(built.recording, built.split):
            _writer(built, sequence, out, format, pending, depth_gt).check()
    for built in jobs:
        poses = RecordingPoses(built.recording, built.calibration)
        built.notices += built.calibration.all_notices() + _annotation_notices(built, poses)
        for sequence in sequence_ids(built.recording, built.split):
            pending.remove(sequence)
            writer = _writer(built, sequence, out, format, pending, depth_gt)
            try:
                built.sequences.append(
                    _SequenceJob(built, poses, sequence, writer, crop, keep_background).run()
                )
            except FitError as error:
                built.notices.append(str(error))
        if not built.sequences:
            raise FitError(built.notices[-1])
        built.symmetry_notes = _symmetry_notes(built.annotations, out, format) if built.annotations else {}
    return jobs


def _symmetry_notes(annotations: Annotations, out: Path, format: LayoutName) -> dict[int, str]:
    folders = (layout_named(format).models_folder(out, kind) for kind in ("reconst", "cad"))
    infos = {obj_id: entry for folder in folders for obj_id, entry in read_models_info(folder).items()}
    return {
        obj_id: describe_symmetries(ModelInfo(**infos[obj_id]).symmetries(), obj_id in annotations.symmetries)
        for obj_id in sorted({placement.obj_id for placement in annotations.placements} & infos.keys())
    }


def _writer(
    built: BuiltRecording,
    sequence: SequenceId,
    out: Path,
    format: LayoutName,
    pending: list[SequenceId],
    depth_gt: bool | None,
) -> SequenceWriter:
    annotations = built.annotations
    models, symmetries = (annotations.models, annotations.symmetries) if annotations else ({}, {})
    return SequenceWriter(
        out, format, sequence, models, symmetries, about_to_write=set(pending), depth_gt=depth_gt
    )


def _annotation_notices(built: BuiltRecording, poses: RecordingPoses) -> list[str]:
    if built.annotations is None:
        unmasked = ", and its images are not masked" * (built.recording.manifest.kind == "object")
        return [f"No ground truth yet{unmasked}. Run `viewsphere annotate`, then build again."]
    notices = [
        f"Instance {placement.id} (object {placement.obj_id}) is in doubt: {'; '.join(placement.flags)}"
        for placement in built.annotations.placements
        if placement.doubtful
    ]
    notices += built.annotations.stale_reconstructions.values()
    if left_out := sum(not placement.in_ground_truth for placement in built.annotations.placements):
        notices.append(
            f"{left_out} listed instance(s) have no accepted pose, and are not in the ground truth."
        )
    for flipped in {view.flipped for view in poses.views.values()}:
        if not built.annotations.instances(flipped):
            notices.append(f"The {'flipped' if flipped else 'upright'} views have no object pose yet.")
    return notices


class _SequenceJob:
    """Writes one sensor's sequence, while its camera poses are being found."""

    def __init__(
        self,
        built: BuiltRecording,
        poses: RecordingPoses,
        sequence: SequenceId,
        writer: SequenceWriter,
        crop: Crop,
        keep_background: bool,
    ) -> None:
        recording, sensor = built.recording, sequence.sensor
        self._built, self._poses, self._sensor, self._writer = built, poses, sensor, writer
        self._meshes = leading_models(built.annotations.models) if built.annotations else {}
        default = default_crop(recording.manifest.kind, recording.manifest.sensors[sensor])
        self._crop = None if crop == "full" else crop or default
        self._is_object = recording.manifest.kind == "object"
        self._fades = self._is_object and not keep_background
        self._undistorter = Undistorter(recording, built.calibration, sensor)
        self._result = BuiltSequence(sequence, writer.folder)

    def run(self) -> BuiltSequence:
        result, views = self._result, self._poses.views
        with self._writer:
            own = self._poses.track(self._sensor, self._write_if_firm)
            for number, pose in self._poses.final(self._sensor).items():
                if not own[number].has_enough_markers:
                    self._write(views[number], pose, None)
            causes = {
                gap.number: gap.cause for gap in self._built.recording.skipped() if gap.sensor == self._sensor
            }
            for number in (views.keys() | causes.keys()) - own.keys():
                result.gaps[number] = causes.get(number, "this sensor has no frame of it.")
            result.poses, result.gaps = dict(sorted(result.poses.items())), dict(sorted(result.gaps.items()))
            if not result.poses:
                raise FitError(f"{self._sensor}: no view can be used. {next(iter(result.gaps.values()), '')}")
            self._writer.attach(POSE_ERRORS, pose_errors_text(result.poses, views, self._built.annotations))
            self._writer.attach(POSE_SOURCES, self._pose_sources().model_dump_json(indent=1) + "\n")
        result.reused = len(self._writer.reused)
        self._built.notices += self._notices()
        return result

    def _pose_sources(self) -> PoseSources:
        built, bars = self._built, [pose.error_mm or 0 for pose in self._result.poses.values()]
        placements = built.annotations.placements if built.annotations else ()
        return PoseSources(
            kind="object" if self._is_object else "scene",
            scale=built.calibration.scale_statement(),
            camera_error_mm=(round(median(bars), 4), round(max(bars), 4)),
            instances=tuple(InstanceSource.model_validate(each, from_attributes=True) for each in placements),
        )

    def _write_if_firm(self, stored: StoredView, pose: FramePose, frame: LoadedFrame) -> None:
        if pose.has_enough_markers:
            self._write(stored, pose, frame)

    def _write(self, stored: StoredView, pose: FramePose, frame: LoadedFrame | None) -> None:
        if pose.pose is None:
            self._result.gaps[stored.number] = pose.problem or ""
            return
        try:
            self._writer.add(self._view(stored, pose, frame))
        except InputError as error:
            self._result.gaps[stored.number] = str(error)
        else:
            self._result.poses[stored.number] = pose.with_scale_error(self._built.calibration)
            self._result.views[stored.number] = self._view(stored, pose, None, masked=False)

    def _view(
        self, stored: StoredView, pose: FramePose, frame: LoadedFrame | None, masked: bool = True
    ) -> PosedView:
        view = self._undistorter.view(stored, pose, self._crop, frame)
        annotations = self._built.annotations
        placed = annotations.instances(stored.flipped, stored.number) if annotations else []
        view = replace(
            view, instances=tuple(Instance(obj_id, view.T_camera_world @ T) for obj_id, T in placed)
        )
        return fade_background(view, self._meshes) if masked and placed and self._fades else view

    def _notices(self) -> list[str]:
        result, name, notices = self._result, self._sensor, []
        notices += [f"{name}: view {number} is left out: {cause}" for number, cause in result.gaps.items()]
        notices += [f"{name}: {notice}" for notice in zoom_notices(result.poses)]
        notices += [
            f"{name}: the poses of object {obj_id} are for the dataset's model, which has another frame."
            for obj_id in sorted(self._writer.reframed)
        ]
        notices += [f"{other} was brought to this recording's models." for other in self._writer.mended]
        if 0 not in result.poses:
            notices.append(f"{name}: there is no view 0, which the T-LESS toolkit's checker reads.")
        if borrowed := sum(pose.borrowed_from is not None for pose in result.poses.values()):
            notices.append(
                f"{name}: {borrowed} views show too few markers, and borrow another sensor's pose."
            )
        if self._is_object and (cut := sum(map(self._is_cut, result.views.values()))):
            notices.append(f"{name}: the object does not fit the image in {cut} views. Try a larger --crop.")
        return notices

    def _is_cut(self, view: PosedView) -> bool:
        outlines = (apply(i.T_camera_model, self._meshes[i.obj_id].hull_vertices) for i in view.instances)
        pixels = (project_pinhole(view.K, outline) for outline in outlines)
        return any((p < 0).any() or (p > view.size).any() for p in pixels)
