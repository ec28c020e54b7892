"""The camera pose of every frame of a recording: tracked, given, borrowed, or a stated gap."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import groupby
from typing import Literal, Self

import numpy as np

from viewsphere.acquisition.recording.given_poses import TrajectoryPose, stored_trajectory
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.rig_calibration import spread_indices, table_speed
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.arrays import Array
from viewsphere.calibration.pose.locator import Locator
from viewsphere.calibration.pose.tracker import predict_next
from viewsphere.calibration.pose.uncertainty import SIGMAS_IN_BAR, reference_distance
from viewsphere.calibration.pose.zoom import MeasuredZoom, Zoom, zooms_of
from viewsphere.calibration.rig.extrinsics import SensorPose, at_lead
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.calibration.rig.solve import locator_for
from viewsphere.dataset.sequence import spans
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import invert
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import digest, write_file
from viewsphere.parallel import parallel_map
from viewsphere.progress import report
from viewsphere.provenance import cache_key

_RUNS, _LONGEST_RUN = 12, 36
"""A thread tracks a run of views in turn. The runs do not depend on the cores, so neither do the results."""
_ENOUGH_MARKERS = 4
"""A pose from fewer markers may be replaced by one borrowed from another sensor."""
_SCENE_VIEWS = 40
"""The number of views from which a hand-held recording's scene is learnt."""
MAX_ERROR_MM = 50.0
"""A pose with a larger error bar counts as not found."""


class FramePose(Schema):
    """One frame's camera pose with its evidence, or the reason why it has none."""

    checksum: str
    T_camera_world: tuple[float, ...] | None = None
    error_mm: float | None = None
    """The 95% error bar, at the field's scale."""
    zoom: Zoom = Zoom()
    """The change of the calibrated focal length that the frame is posed with."""
    measured_zoom: MeasuredZoom | None = None
    motion: tuple[float, ...] | None = None
    """The scene's twist during a rolling shutter's readout. The pose is that of the middle line."""
    residual_px: float | None = None
    markers: tuple[int, ...] = ()
    borrowed_from: str | None = None
    is_given: bool = False
    """Whether a trajectory gave the pose. Its residual, if any, is then that of the scene's features."""
    problem: str | None = None
    """Why there is no pose."""
    unreadable: bool = False

    @property
    def pose(self) -> Array | None:
        """T_camera_world as a 4×4 matrix in millimetres, or None."""
        return None if self.T_camera_world is None else np.reshape(self.T_camera_world, (4, 4))

    @property
    def has_enough_markers(self) -> bool:
        """Whether the pose is given, or stands on so many markers that another sensor's is no better."""
        return self.T_camera_world is not None and (self.is_given or len(self.markers) >= _ENOUGH_MARKERS)

    def with_zoom(self, zoom: Zoom) -> Self:
        """Records that the pose was found with this zoom, whose uncertainty widens its error bar."""
        if self.pose is None or self.measured_zoom is None:
            return self
        measured = self.measured_zoom._replace(change=zoom.change + self.measured_zoom.change)
        of_zoom = SIGMAS_IN_BAR * zoom.sigma * reference_distance(self.pose)
        error_mm = math.hypot(self.error_mm or 0.0, of_zoom)
        return self.model_copy(update={"zoom": zoom, "measured_zoom": measured, "error_mm": error_mm})

    def with_scale_error(self, calibration: RigCalibration) -> Self:
        """Adds the scale's uncertainty, which all views share, to give the error bar to publish."""
        assert self.pose is not None and self.error_mm is not None
        error_mm = math.hypot(self.error_mm, calibration.scale.error * reference_distance(self.pose))
        return self.model_copy(update={"error_mm": error_mm})


def zoom_notices(poses: Mapping[int, FramePose]) -> list[str]:
    """A notice for each stretch of views that has a focal length of its own."""
    stretches = groupby(poses, lambda number: poses[number].zoom.change)
    return [
        f"the focal length has changed by {change:+.2%} in {spans(set(numbers))}, so these have a lens of"
        " their own. Lock the focus and the zoom."
        for change, numbers in stretches
        if change
    ]


class _CameraPoseFile(Schema):
    format_version: Literal[1] = 1
    seal: str
    """A digest of the calibration and the poses, so that a damaged file counts as out of date."""
    frames: dict[int, FramePose]


Visitor = Callable[[StoredView, FramePose, LoadedFrame], None]


class RecordingPoses:
    """A recording's camera poses. They are cached in derived/ until a frame or the calibration changes."""

    def __init__(self, recording: Recording, calibration: RigCalibration) -> None:
        self.recording, self.calibration, self.views = recording, calibration, recording.views()
        self._fingerprint = cache_key(calibration.model_dump_json(exclude={"scale", "scale_from", "length"}))
        self._own: dict[str, dict[int, FramePose]] = {}

    def _seal(self, poses: dict[int, FramePose]) -> str:
        return digest(self._fingerprint, [(number, pose.model_dump_json()) for number, pose in poses.items()])

    def track(self, sensor: str, visit: Visitor | None = None) -> dict[int, FramePose]:
        """Each frame's pose from its own markers or as given. `visit` gets each frame while it is decoded."""
        trajectory = stored_trajectory(self.recording)
        poses = (
            self._given(sensor, trajectory.poses, visit) if trajectory else self._from_markers(sensor, visit)
        )
        self._own[sensor] = poses
        return poses

    def _given(
        self, sensor: str, given: Mapping[int, TrajectoryPose], visit: Visitor | None
    ) -> dict[int, FramePose]:
        def posed(view: StoredView) -> FramePose:
            frame, own = view.frames[sensor], given.get(view.number)
            if own and own.T_camera_world and own.error_mm < MAX_ERROR_MM:
                evidence = own.model_dump(include={"T_camera_world", "error_mm", "residual_px"})
                pose = FramePose(checksum=frame.checksum, is_given=True, **evidence)
            else:
                problem = (
                    "the images do not bear out its pose" if own else "the trajectory has no pose for it"
                )
                pose = FramePose(
                    checksum=frame.checksum, problem=f"{self.recording.path / frame.rgb}: {problem}."
                )
            if visit:
                visit(view, pose, LoadedFrame(self.recording, sensor, frame))
            return pose

        views = [view for view in self.views.values() if sensor in view.frames]
        poses = parallel_map(posed, views, f"Building {sensor}" if visit else "")
        return {view.number: pose for view, pose in zip(views, poses, strict=True)}

    def _from_markers(self, sensor: str, visit: Visitor | None) -> dict[int, FramePose]:
        file = self.recording.derived / f"poses-{sensor}.json"
        known = self._own.get(sensor, {})
        with suppress(InputError):
            stored = validate(_CameraPoseFile, read_json(file), file)
            known = stored.frames if stored.seal == self._seal(stored.frames) else {}
        views = [view for view in self.views.values() if sensor in view.frames]
        run_length = min(len(views) // _RUNS + 1, _LONGEST_RUN)
        locator = locator_for(self.calibration, sensor)
        is_new = any(
            v.number not in known or known[v.number].checksum != v.frames[sensor].checksum for v in views
        )
        # Loose markers mean a hand-held camera, so that the whole scene stands still, unlike a table's room.
        if is_new and self.calibration.drawing is None and locator.correction:
            locator.learn_scene(self._scene_frames(sensor, views))

        def track_run(start: int) -> dict[int, FramePose]:
            poses: dict[int, FramePose] = {}
            recent: list[Array] = []
            for view in views[start : start + run_length]:
                frame = LoadedFrame(self.recording, sensor, view.frames[sensor])
                pose = known.get(view.number)
                if pose is None or pose.checksum != frame.stored.checksum or pose.pose is None:
                    predicted = predict_next(*recent) if len(recent) == 2 else None
                    pose = self._located(locator, frame, predicted)
                poses[view.number] = pose
                recent = [] if pose.pose is None else [*recent[-1:], pose.pose]
                if visit:
                    visit(view, pose, frame)
            return poses

        poses, description = {}, f"{'Building' if visit else 'Posing'} {sensor}"
        report(description, 0, len(views))
        for run in parallel_map(track_run, range(0, len(views), run_length)):
            poses.update(run)
            report(description, len(poses), len(views))
        if poses != known:
            poses = self._with_own_zooms(sensor, locator, poses, visit)
            sealed = _CameraPoseFile(seal=self._seal(poses), frames=poses)
            with self.recording.unless_read_only():
                write_file(file, sealed.model_dump_json(exclude_defaults=True))
        return poses

    def _located(self, locator: Locator, frame: LoadedFrame, predicted: Array | None) -> FramePose:
        checksum = frame.stored.checksum
        try:
            found = locator.locate(frame.rgb(), frame.depth, predicted)
        except InputError as error:
            return FramePose(checksum=checksum, problem=str(error), unreadable=True)
        if found is None or not found.error_mm < MAX_ERROR_MM:
            where = self.recording.path / frame.stored.rgb
            return FramePose(checksum=checksum, problem=f"{where}: too few markers in view for a pose.")
        return FramePose(
            checksum=checksum, T_camera_world=tuple(found.pose.T_camera_world.flat), error_mm=found.error_mm,
            residual_px=found.pose.residual_px, markers=found.pose.marker_ids, measured_zoom=found.zoom,
            motion=tuple(found.pose.motion) if locator.tracker.shutter else None,
        )  # fmt: skip

    def _with_own_zooms(
        self, sensor: str, locator: Locator, poses: dict[int, FramePose], visit: Visitor | None
    ) -> dict[int, FramePose]:
        """Poses again each frame whose focal length, judged with its neighbours', is not the one used."""
        locator_for_zoom, first = cache(locator.zoomed), poses

        def posed_again(job: tuple[int, FramePose, Zoom, bool]) -> FramePose:
            number, before, zoom, is_final = job
            frame = LoadedFrame(self.recording, sensor, self.views[number].frames[sensor])
            start = np.array(before.pose)
            start[2, 3] *= (1 + zoom.change) / (1 + before.zoom.change)
            pose = self._located(locator_for_zoom(zoom.change), frame, start).with_zoom(zoom)
            if pose.pose is None:  # the start is right to first order
                pose = before.model_copy(update={"T_camera_world": tuple(start.flat), "zoom": zoom})
            if visit and is_final:
                visit(self.views[number], pose, frame)
            return pose

        # A frame measures its zoom best when it is posed with nearly the right one, hence two rounds.
        for is_final in (False, True):
            measured = {number: pose.measured_zoom for number, pose in poses.items() if pose.measured_zoom}
            zooms = zooms_of(list(measured.values()), self.calibration.sensors[sensor].zooms)
            jobs = [
                (number, poses[number], zoom, is_final)
                for number, zoom in zip(measured, zooms, strict=True)
                if zoom != poses[number].zoom or poses[number] is not first[number]
            ]
            if not jobs:
                break
            poses = poses | dict(zip((job[0] for job in jobs), parallel_map(posed_again, jobs), strict=True))
        return poses

    def _scene_frames(self, sensor: str, views: list[StoredView]) -> Iterable[tuple[Array, Array]]:
        for index in spread_indices(len(views), _SCENE_VIEWS):
            frame = LoadedFrame(self.recording, sensor, views[index].frames[sensor])
            with suppress(InputError):  # reported when that frame is posed
                if (depth := frame.depth()) is not None:
                    yield frame.rgb(), depth

    def final(self, sensor: str) -> dict[int, FramePose]:
        """As `track`, but a frame with too few markers borrows a pose if that has a smaller error bar."""
        poses = dict(self._tracked(sensor))
        for number, own in poses.items():
            if not own.has_enough_markers and not own.unreadable:
                candidates = [own] * (own.pose is not None) + list(self._borrowed_poses(sensor, number))
                poses[number] = min(candidates, key=lambda candidate: candidate.error_mm or 0.0, default=own)
        return poses

    def _tracked(self, sensor: str) -> dict[int, FramePose]:
        return self._own[sensor] if sensor in self._own else self.track(sensor)

    @cached_property
    def _speed(self) -> float:
        return table_speed(list(self.views.values()))

    def _borrowed_poses(self, sensor: str, number: int) -> Iterable[FramePose]:
        """Yields this frame's pose as each other sensor's pose and the extrinsics give it."""
        frames, axis = self.views[number].frames, self.calibration.axis
        mounting = self.calibration.sensors[sensor].mounting
        for name in frames:
            of_lender = self.calibration.sensors[name].mounting
            if name == sensor or mounting is None or of_lender is None or (self._speed and axis is None):
                continue
            lender = self._tracked(name)[number]
            if lender.pose is not None and lender.error_mm is not None:
                lead, own_lead = (self._speed * (frames[which].skew or 0.0) for which in (name, sensor))
                lent = at_lead(
                    SensorPose((0, number), lender.pose, lender.error_mm, lead=lead), own_lead, axis
                )
                T = (
                    np.array(mounting.T_sensor_reference)
                    @ invert(np.array(of_lender.T_sensor_reference))
                    @ lent
                )
                yield FramePose(
                    checksum=frames[sensor].checksum, T_camera_world=T.ravel().tolist(), borrowed_from=name,
                    zoom=self._tracked(sensor)[number].zoom, motion=self._tracked(sensor)[number].motion,
                    error_mm=lender.error_mm + float(np.hypot(mounting.error_mm, of_lender.error_mm)),
                )  # fmt: skip
