"""RECORDING/trajectory.json: the camera poses of a recording that was imported with a trajectory."""

from collections.abc import Collection
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from viewsphere.acquisition.recording.store import Recording
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.fit import DepthFit
from viewsphere.calibration.rig.result import RigCalibration, SensorCalibration
from viewsphere.calibration.rig.scale import FieldScale
from viewsphere.calibration.trajectory.scale import TrajectoryScale
from viewsphere.dataset.sequence import spans
from viewsphere.geometry.transforms import is_rotation
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import write_file

_FILE = "trajectory.json"


def _rigid(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if (
        len(numbers) != 16
        or numbers[12:] != (0, 0, 0, 1)
        or not is_rotation(np.reshape(numbers, (4, 4))[:3, :3])
    ):
        raise ValueError("not the 16 numbers of a rigid transform")
    return numbers


_Transform = Annotated[tuple[float, ...], AfterValidator(_rigid)]


class TrajectoryPose(Schema):
    """One view's pose: as its trajectory has it, and as it is used."""

    matrix: _Transform
    """From the trajectory's file, row by row."""
    T_camera_world: _Transform | None = None
    """In millimetres. It is None if the images contradict the pose."""
    error_mm: float = Field(default=0.0, ge=0)
    """The 95% error bar, at the trajectory's scale."""
    residual_px: float | None = None
    """The median reprojection error of the view's features, or None if it has too few."""
    is_refined: bool = False


class TrajectoryHalf(Schema):
    """What one import with a trajectory has given: the upright views' poses, or the flipped ones'."""

    read_as: str
    """The direction and the axes of each `matrix`."""
    scale: TrajectoryScale
    T_world_trajectory: _Transform
    """Takes the trajectory's world, in millimetres, to the recording's."""
    poses: dict[int, TrajectoryPose]

    def notices(self, views: Collection[int]) -> list[str]:
        """What the user should know of how these `views` were posed."""
        used = {number: pose for number, pose in self.poses.items() if pose.T_camera_world}
        scale, refined = self.scale, sum(pose.is_refined for pose in used.values())
        unchecked = {number for number, pose in used.items() if pose.residual_px is None}
        origin = "as stated" if scale.source == "trajectory" else f"going by the {scale.source}"
        notices = [f"The poses were read as {self.read_as}, in units of {scale.millimetres:.5g} mm {origin}."]
        if not scale.is_confirmed:
            notices.append(
                "Neither depth nor markers confirm that unit. A single camera's SLAM has no true one."
            )
        if scale.depth_slope != 1:
            notices.append(f"Depth is corrected by {scale.depth_slope - 1:+.1%}, to agree with the poses.")
        if refined:
            notices.append(
                f"{refined} poses were refined against the scene, since held-out features prefer it."
            )
        if not np.array_equal(self.T_world_trajectory, np.eye(4).ravel()):
            notices.append(
                "The world was moved so that z points up from the table, under what the views look at."
            )
        troubles = {
            "The trajectory has no pose for {}, which is left out.": set(views) - self.poses.keys(),
            "The images contradict the pose of {}, which is left out.": self.poses.keys() - used.keys(),
            "Too few features check the pose of {}, which is used as given.": unchecked,
        }
        return notices + [text.format(spans(numbers)) for text, numbers in troubles.items() if numbers]


class StoredTrajectory(Schema):
    """The contents of the file."""

    format_version: Literal[1] = 1
    halves: tuple[TrajectoryHalf, ...] = Field(min_length=1, max_length=2)

    @property
    def poses(self) -> dict[int, TrajectoryPose]:
        """The poses of both halves, by view number."""
        return {number: pose for half in self.halves for number, pose in half.poses.items()}

    def write(self, recording: Recording) -> None:
        write_file(recording.path / _FILE, self.model_dump_json(exclude_none=True), durable=True)

    def calibration(self, recording: Recording) -> RigCalibration:
        """The calibration that goes with these poses. Its field has no markers."""
        scale, poses = self.halves[0].scale, self.poses.values()
        residuals = [pose.residual_px for pose in poses if pose.residual_px is not None]
        depth = DepthFit(correction=DepthCorrection(model="line", slope=scale.depth_slope))
        sensors = {
            name: SensorCalibration(
                given_camera=own.camera,
                camera=own.camera,
                shots=sum(pose.T_camera_world is not None for pose in poses),
                residual_px=float(np.median(residuals)) if residuals else None,
                depth=depth if scale.depth_slope != 1 else None,
            )
            for name, own in recording.manifest.sensors.items()
        }
        error = FieldScale(error=max(half.scale.error for half in self.halves))
        return RigCalibration(
            field_cfg="", surveyed=False, scale_from=scale.source, scale=error, sensors=sensors
        )


def stored_trajectory(recording: Recording) -> StoredTrajectory | None:
    """The recording's given poses, or None if markers give them. Raises InputError if the file is damaged."""
    file = recording.path / _FILE
    return validate(StoredTrajectory, read_json(file), file) if file.exists() else None
