"""A simulated scene as posed views with their truth, for work that starts after calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.dataset.views import Instance, PosedView
from viewsphere.drivers.mock.optics import field_of_view
from viewsphere.drivers.mock.sensors import CARMINE, KINECT_V1, SensorModel, observe_depth, observe_rgb
from viewsphere.drivers.mock.stage import board_placement
from viewsphere.drivers.mock.world import DISTRACTOR, World
from viewsphere.geometry.camera import CameraModel, windowed
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, from_vector, orbit, rigid, turn, view_angles

_WIDEST_TANGENT = 10.0
_LEVER_MM = 100.0
"""A pose error's turn moves points this far from the centre as much as its shift does."""
HAND_HELD_ERROR_MM, HAND_HELD_ERROR_DEGREES = 1.7, 0.4
"""Per axis: how far LINEMOD's published camera poses scatter about those that its depth gives."""
_HAND_SWAY_DEGREES, _HAND_SWAY_MM, _HAND_AIM_MM, _HAND_ROLL_DEGREES = 5.0, 60.0, 25.0, 4.0
"""How far a hand strays from an even arc: in elevation, in distance, in where it aims, and in roll."""


@dataclass(frozen=True, eq=False)
class PosedScene:
    world: World
    camera: CameraModel
    views: list[PosedView]
    """Their instances are the parts that are no distractors, in the world's order, at their true poses."""
    true_poses: list[Array]
    """T_camera_world of each view."""

    @property
    def models(self) -> dict[int, Mesh]:
        return {part.obj_id: part.mesh for part in self.world.parts if part.obj_id != DISTRACTOR}

    def labels(self, number: int) -> Array:
        """uint16: 1 + the place in `world.parts` of the part that each pixel of a view shows, else 0."""
        return self.world.labels(self.camera, self.true_poses[number])


def ring_poses(
    elevations: Sequence[float] = (75, 45, 15), azimuth_step: float = 30, distance: float = 750
) -> list[Array]:
    """T_camera_world, ring by ring."""
    azimuths = np.arange(0, 360, azimuth_step)
    return [orbit(elevation, azimuth, distance) for elevation in elevations for azimuth in azimuths]


def arc_poses(
    views: int = 12, degrees: float = 50, *, elevation: float = 45, distance: float = 900, seed: int = 0
) -> list[Array]:
    """T_camera_world of a camera that is carried past the origin on the +x side, swaying as a hand does.

    Seen from the origin, the path is about `degrees` long. A single view stands in its middle.
    """
    random = np.random.default_rng([seed, 1])
    phases = random.uniform(0, 2 * np.pi, 5)
    sweep = min(degrees / max(np.cos(np.radians(elevation)), 1e-6), 360 * (1 - 1 / max(views, 1)))
    poses = []
    for share in np.linspace(-0.5, 0.5, views):
        up, back, x, y, roll = np.sin(2 * np.pi * share + phases)
        aim = (_HAND_AIM_MM * x, _HAND_AIM_MM * y, 0)
        T = orbit(elevation + _HAND_SWAY_DEGREES * up, sweep * share, distance + _HAND_SWAY_MM * back, aim)
        poses.append(turn((0, 0, 1), _HAND_ROLL_DEGREES * roll) @ T)
    return poses


def board_pose(board: Board, camera: CameraModel, random: np.random.Generator) -> Array:
    """T_camera_world for `calibration_board`, held at a slant anywhere in the picture, whatever the lens."""
    corners = apply(board_placement(board), board.points)
    for attempt in count():
        ray = np.nan_to_num(camera.rays(random.uniform(0.1, 0.9, 2) * camera.size))
        facing = rigid(Rotation.align_vectors(ray, (0, 0, 1))[0].as_matrix())
        across_px = random.uniform(0.4, 0.75) * min(camera.size) * 0.995**attempt
        distance = camera.fx * np.ptp(corners, axis=0).max() / across_px
        slant = orbit(random.uniform(50, 85), random.uniform(0, 360), distance)
        T = facing @ turn((0, 0, 1), random.uniform(0, 360)) @ slant
        points = apply(T, 1.1 * corners)
        in_lens = np.hypot(*points[:, :2].T) < points[:, 2] * min(field_of_view(camera), _WIDEST_TANGENT)
        if in_lens.all() and (np.abs(camera.project(points) / camera.size - 0.5) < 0.5).all():
            break
    return T


def posed_scene(
    world: World,
    poses: Sequence[Array] | None = None,
    sensor: SensorModel = CARMINE,
    *,
    crop: tuple[int, int] | None = None,
    pose_error_mm: float = 0,
    pose_error_degrees: float | None = None,
    name: str = "primesense",
    seed: int = 0,
) -> PosedScene:
    """Undistorted views with corrected depth; what `SensorModel.calibrated` keeps remains.

    `crop` is a (width, height) round the image's centre. `pose_error_mm` is the standard deviation, per
    axis, of each view's stated T_camera_world from the true one. `pose_error_degrees` is that of its turn
    about the origin, by default 0.57° for each millimetre. Pixels are rendered when asked for.
    """
    poses = ring_poses() if poses is None else list(poses)
    sensor = sensor.calibrated()
    if crop is not None:
        left, top = (np.subtract(sensor.camera.size, crop) // 2).tolist()
        sensor = sensor.changed(camera=CameraModel.from_matrix(windowed(sensor.camera.K, left, top), crop))
    random = np.random.default_rng(seed)
    spread = pose_error_mm * np.repeat([1 / _LEVER_MM, 1], 3)
    if pose_error_degrees is not None:
        spread[:3] = np.radians(pose_error_degrees)
    known = [part for part in world.parts if part.obj_id != DISTRACTOR]
    views = []
    for number, T in enumerate(poses):
        shot = (world, sensor, T, int(random.integers(1 << 62)))
        view = PosedView(
            number,
            sensor.camera.K,
            sensor.camera.size,
            rgb=partial(observe_rgb, *shot),
            depth=partial(observe_depth, *shot) if sensor.has_depth else None,
            T_camera_world=T @ from_vector(random.normal(size=6) * spread),
            instances=tuple(Instance(part.obj_id, T @ part.T_world_model) for part in known),
            sensor=name,
            elevation=round(view_angles(T)[0], 6),
        )
        views.append(view)
    return PosedScene(world, sensor.camera, views, poses)


def hand_held_scene(
    world: World, views: int = 12, sensor: SensorModel = KINECT_V1, *, distance: float = 900, seed: int = 0
) -> PosedScene:
    """`posed_scene` from `arc_poses`, with camera poses as far off as those of a real hand-held recording."""
    return posed_scene(
        world,
        arc_poses(views, distance=distance, seed=seed),
        sensor,
        pose_error_mm=HAND_HELD_ERROR_MM,
        pose_error_degrees=HAND_HELD_ERROR_DEGREES,
        name="kinect",
        seed=seed,
    )
