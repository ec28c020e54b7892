"""Giving imported frames the camera poses of a trajectory, in place of markers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, get_args

import numpy as np

from viewsphere.acquisition.recording.given_poses import (
    StoredTrajectory,
    TrajectoryHalf,
    TrajectoryPose,
    stored_trajectory,
)
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredFrame
from viewsphere.acquisition.sources.copying import CopiedFrame
from viewsphere.acquisition.sources.trajectory_files import TrajectoryFile, read_trajectory
from viewsphere.acquisition.sources.trajectory_matching import PosePlace, place_frames
from viewsphere.arrays import Array
from viewsphere.calibration.trajectory.readings import Axes, Direction, Reading
from viewsphere.calibration.trajectory.scale import UNITS
from viewsphere.calibration.trajectory.solve import GivenPoses, SolvedTrajectory, solve_trajectory
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import Size, to_grey

_SHORTEST_UNIT, _LONGEST_UNIT = 1e-4, 1e6
_SAME_LENS = 0.02
"""Structure from motion often fits a lens to each image. Focal lengths within this share are one camera's."""


@dataclass(frozen=True)
class Trajectory:
    """A trajectory's file, read as the user's options say."""

    file: TrajectoryFile

    def camera(self) -> CameraModel:
        """The lens that the file states. Raises InputError if it states none, or those of several cameras."""
        path, cameras = self.file.path, sorted(self.file.cameras, key=lambda camera: camera.fx)
        if not cameras:
            raise InputError(
                f"Neither the source nor {path} states the lens. Give a camera file with --camera."
            )
        usual = cameras[len(cameras) // 2]
        if any(other.size != usual.size or abs(other.fx / usual.fx - 1) > _SAME_LENS for other in cameras):
            raise InputError(
                f"{path} has several lenses, with focal lengths from {cameras[0].fx:.0f} to"
                f" {cameras[-1].fx:.0f} px. Reconstruct with a single camera, or give a file with --camera."
            )
        return usual

    def pose(
        self, recording: Recording, sensor: str, frames: Mapping[int, CopiedFrame], frame_count: int
    ) -> list[str]:
        """Stores the poses of these frames once the images have confirmed them, and returns notices.

        `frames` are by view number, and `frame_count` includes those that were not chosen. Raises InputError
        if the frames cannot be matched to the poses, and FitError as `solve_trajectory` does.
        """
        half, earlier = self._solved(recording, sensor, frames, frame_count), stored_trajectory(recording)
        halves = (*earlier.halves, half) if earlier else (half,)
        if half.scale.source != halves[0].scale.source:
            raise InputError(
                f"{recording.path} has its scale from the {halves[0].scale.source}, and this half from the"
                f" {half.scale.source}. Import both with the same --trajectory-unit."
            )
        StoredTrajectory(halves=halves).write(recording)
        return half.notices([n for n, frame in frames.items() if isinstance(frame.outcome, StoredFrame)])

    def _solved(
        self, recording: Recording, sensor: str, frames: Mapping[int, CopiedFrame], frame_count: int
    ) -> TrajectoryHalf:
        file, stored = (
            self.file,
            {n: f.outcome for n, f in frames.items() if isinstance(f.outcome, StoredFrame)},
        )
        places = {
            number: place
            for number, place in zip(
                frames, place_frames(file, list(frames.values()), frame_count), strict=True
            )
            if place and number in stored and np.isfinite(file.matrices[[place.before, place.after]]).all()
        }
        if len(numbers := list(places)) < 2:
            raise InputError(f"{file.path} has a pose for {len(places)} of the frames, and it takes two.")

        def images(index: int) -> tuple[Array, Array | None]:
            frame = LoadedFrame(recording, sensor, stored[numbers[index]])
            return to_grey(frame.rgb()), frame.depth()

        w_first = None if file.w_first is None else _matrices(file.w_first, list(places.values()))
        given = GivenPoses(
            _matrices(file.matrices, list(places.values())), w_first, file.reading, file.unit_mm
        )
        manifest = recording.manifest
        markers = (manifest.family, manifest.marker_size) if manifest.marker_size else None
        try:
            solved = solve_trajectory(given, images, manifest.sensors[sensor].camera, markers)
        except FitError as error:
            raise FitError(f"{file.path}: {error}.") from error
        return TrajectoryHalf(
            read_as=str(file.reading),
            scale=solved.scale,
            T_world_trajectory=tuple(solved.T_world_trajectory.flat),
            poses={number: _stored_pose(given, solved, index) for index, number in enumerate(numbers)},
        )


def open_trajectory(
    path: Path, size: Size, direction: str | None, axes: str | None, unit: str | float | None
) -> Trajectory:
    """Options that are None take the format's own. Raises InputError for a bad file or option."""
    file = read_trajectory(path, size)
    reading = Reading(
        cast(Direction, _chosen("direction", direction or file.reading.direction, get_args(Direction))),
        cast(Axes, _chosen("axes", axes or file.reading.axes, get_args(Axes))),
    )
    return Trajectory(
        replace(file, reading=reading, unit_mm=file.unit_mm if unit is None else _millimetres(unit))
    )


def _matrices(matrices: Array, places: Sequence[PosePlace]) -> Array:
    return np.array([place.matrix(matrices) for place in places])


def _stored_pose(given: GivenPoses, solved: SolvedTrajectory, index: int) -> TrajectoryPose:
    matrix = given.matrices[index].ravel().tolist()
    if (pose := solved.poses.get(index)) is None:
        return TrajectoryPose(matrix=matrix)
    return TrajectoryPose(
        matrix=matrix, T_camera_world=tuple(pose.T_camera_world.flat), error_mm=pose.error_mm,
        residual_px=pose.residual_px, is_refined=pose.is_refined,
    )  # fmt: skip


def _chosen(option: str, value: str, choices: Sequence[str]) -> str:
    if (choice := value.strip().lower()) not in choices:
        raise InputError(f"--trajectory-{option} takes {' or '.join(choices)}, not {value[:40]!r}.")
    return choice


def _millimetres(unit: str | float) -> float | None:
    with suppress(ValueError):
        if _SHORTEST_UNIT <= float(unit) <= _LONGEST_UNIT:
            return float(unit)
    return UNITS.get(_chosen("unit", str(unit), [*UNITS, "unknown", "a number of millimetres"]))
