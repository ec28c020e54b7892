"""The simulated lab: one table and jig, which the table's driver moves and every camera's process sees.

Its state lies in `.simulation` beside the rig file, so the table stays where it was when a capture is killed.
"""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.grid_board import GridBoard
from viewsphere.calibration.markers.design import TableShape
from viewsphere.calibration.markers.field import read_field
from viewsphere.drivers.clock import Clock, SystemClock, VirtualClock
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.mock import setups
from viewsphere.drivers.mock.grbl.motors import Motion
from viewsphere.drivers.mock.mishaps import Mishap, strike
from viewsphere.drivers.mock.sensors import SensorModel
from viewsphere.drivers.mock.stage import FieldFaults, SimulatedStage, calibration_board, plain_table
from viewsphere.drivers.mock.world import Part, World, turntable_world
from viewsphere.drivers.protocols import Context
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import orbit, rigid, turn
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

_REMEMBERED_MOTIONS = 6


class LabState(Schema):
    """All that changes in the lab, as every process reads it from the state file."""

    format_version: Literal[1] = 1
    session: int = 0
    """Counts the captures, so that no two have the same noise."""
    moves: int = 0
    motions: tuple[tuple[Motion, float], ...] = ((Motion(0.0, (0.0, 0.0, 0.0)), 0.0),)
    """The motor's latest motions, each with how far the plate lagged behind it at the start."""
    slip: float = 0.0
    elevation: float | None = None
    kind: str = "scene"
    number: int = 1
    flipped: bool = False
    snapshot: int = 0
    board: GridBoard | Board | None = None
    nudge: tuple[float, float] = (0.0, 0.0)
    """How far the first part has been pushed."""


class LabSettings(Schema):
    seed: int = Field(default=0, ge=0)
    scale: float = Field(default=1, ge=0.1, le=2)
    """Multiplies the sensors' width and height."""
    real_time: bool = False
    asks: bool = False
    """Whether it waits for a person to confirm each of the operator's steps."""
    stage: Literal["turntable", "tabletop"] = "turntable"
    table: TableShape = TableShape()
    field: str | None = None
    """The drawing that is glued on; by default the one designed for `table`."""
    field_faults: FieldFaults = FieldFaults()
    distance: float = Field(default=750, ge=300, le=3500)
    elevation: float = Field(default=45, gt=0, le=90)
    """The jig's elevation in degrees, until it is first tilted."""
    wobble: float = Field(default=0.05, ge=0, le=5)
    backlash: float = Field(default=0.4, ge=0, le=10)
    forwards: Literal["clockwise", "anticlockwise"] = "clockwise"
    scenes: dict[int, tuple[int, ...]] = {}
    """Object ids by scene number. Other scenes get three parts."""
    sensors: dict[str, dict[str, Any]] = {}
    """Changes to `SensorModel`, by serial."""
    mishaps: tuple[Mishap, ...] = ()


class SimulatedLab:
    """The `simulation` of a rig file. Its `Settings` are listed in docs/simulator.md."""

    Settings = LabSettings

    def __init__(self, settings: LabSettings, context: Context) -> None:
        self.settings, self.folder, self.asks = settings, context.folder, settings.asks
        self.clock: Clock = SystemClock() if settings.real_time else VirtualClock()
        self.scratch = context.folder / ".simulation"
        self._world: tuple[tuple[Any, ...], World] | None = None

    def state(self) -> LabState:
        file = self.scratch / "state.json"
        return validate(LabState, read_json(file), file) if file.exists() else LabState()

    def update(self, **changes: Any) -> None:
        write_file(self.scratch / "state.json", self.state().model_copy(update=changes).model_dump_json())

    def strikes(self, kind: str, sensor: str | None = None, state: LabState | None = None) -> Mishap | None:
        """The mishap of this kind that is due now, if any. Asking uses it up."""
        if not self.settings.mishaps:
            return None
        return strike(
            self.settings.mishaps, kind, (state or self.state()).moves, sensor, self.scratch / "struck"
        )

    def equip(self, cameras: dict[Path, Any]) -> None:
        for file, camera in cameras.items():
            camera.write_camera_file(file)
        if self.settings.stage == "turntable":
            for kind in ("scene", "object"):
                self._write_poses(kind, 1)
        else:
            setups.write_models(self.folder, setups.household_things(self.settings.seed))

    def write_labels(self, state: LabState, serial: str, camera: CameraModel, T_camera_world: Array) -> None:
        """The truth of a snapshot, in the forms in which a user would bring it."""
        world, name = self.world(state), f"snapshots-{state.number}-{serial}"
        labels = world.labels(camera, T_camera_world)
        write_image(self.folder / "labels" / name / f"{state.snapshot:04d}.png", labels)
        setups.write_models(self.folder, {part.obj_id: part.mesh for part in world.parts})
        poses = self.folder / "poses" / f"{name}.json"
        setups.add_snapshot_poses(poses, state.snapshot, world.parts, T_camera_world)

    def place(self, kind: str, number: int, fresh: bool) -> None:
        state = self.state()
        if fresh or (state.kind, state.number) != (kind, number):
            self.update(kind=kind, number=number, flipped=False, nudge=(0.0, 0.0))
        self.update(session=state.session + 1, moves=0 if fresh else state.moves, board=None)
        if kind != "snapshots":
            self._write_poses(kind, number)

    def tilt(self, elevation: float) -> None:
        mishap = self.strikes("mistilt")
        self.update(elevation=elevation + (mishap.amount if mishap else 0))

    def flip(self, flipped: bool) -> None:
        if flipped != self.state().flipped:
            self.update(flipped=flipped, nudge=(0.0, 0.0))

    def arrange(self, snapshot: int) -> None:
        self.update(snapshot=snapshot, moves=snapshot)

    def hold_up(self, board: Board | None, snapshot: int) -> None:
        self.update(board=board, snapshot=snapshot)

    def nudge(self, x: float, y: float) -> None:
        self.update(nudge=tuple(np.add(self.state().nudge, (x, y)).tolist()))

    def follow(self, motion: Motion) -> None:
        """Called at each change of the motor's motion."""
        state = self.state()
        lag = motion.start[0] - self._plate(state, motion.start_time)
        self.update(motions=(*state.motions[1 - _REMEMBERED_MOTIONS :], (motion, lag)))

    def come_to_rest(self) -> tuple[float, ...]:
        """Lets the last motion run out, as it does when its program is killed. Returns the motor's place."""
        state = self.state()
        end = state.motions[-1][0].end_time
        position = state.motions[-1][0].at(end)
        self.update(motions=((Motion(0.0, position), position[0] - self._plate(state, end)),))
        return position

    def table_angle(self, state: LabState, time: float) -> float:
        """Degrees clockwise, seen from above."""
        return (self._plate(state, time) + state.slip) * (1 if self.settings.forwards == "clockwise" else -1)

    def pose(self, state: LabState, time: float, T_camera_jig: Array, sensor: SensorModel) -> Array:
        """T_camera_world of a camera on the jig. `T_camera_jig` turns it about the point that it looks at."""
        if state.board:
            return self._board_pose(state, sensor)
        angle = self.table_angle(state, time)
        wobble = turn((1, 0, 0), self.settings.wobble * math.sin(math.radians(2 * angle)))
        aim = orbit(state.elevation or self.settings.elevation, angle - 90, 0) @ wobble
        return rigid(translation=(0, 0, self.settings.distance)) @ T_camera_jig @ aim

    def world(self, state: LabState) -> World:
        key = state.kind, state.number, state.flipped, state.snapshot, state.nudge, state.board
        if self._world is None or self._world[0] != key:
            stage, parts = (
                (calibration_board(state.board), []) if state.board else (self._stage, self._parts(state))
            )
            self._world = key, World(stage, parts)
        return self._world[1]

    @cached_property
    def _stage(self) -> SimulatedStage:
        settings = self.settings
        if settings.stage == "tabletop":
            return plain_table(1400, 1100)
        field = read_field(self.folder / settings.field) if settings.field else None
        return turntable_world((), settings.table, field, settings.field_faults).stage

    def _parts(self, state: LabState) -> list[Part]:
        settings, number = self.settings, state.number
        if state.kind == "object":
            parts = [setups.lone_object(number, state.flipped, settings.seed)]
        elif settings.stage == "tabletop":
            parts = list(setups.household_heap(settings.seed, number, state.snapshot))
        else:
            variant = number + 1_000_000 * (state.kind == "snapshots") * (state.snapshot + 1)
            ids = settings.scenes.get(number) or setups.scene_ids(variant, settings.seed)
            radius = settings.table.free_diameter / 2
            parts = list(setups.scene_parts(ids, 1_000_003 * settings.seed + variant, radius))
        pushed = rigid(translation=(*state.nudge, 0)) @ parts[0].T_world_model
        return [replace(parts[0], T_world_model=pushed), *parts[1:]]

    def _write_poses(self, kind: str, number: int) -> None:
        sides = (False, True) if kind == "object" else (False,)
        states = [LabState(kind=kind, number=number, flipped=flipped) for flipped in sides]
        placed = [(part, state.flipped) for state in states for part in self._parts(state)]
        setups.write_models_and_poses(self.folder, f"{kind}-{number}", placed)

    def _plate(self, state: LabState, time: float) -> float:
        """The plate's angle at a time. It stays put while the motor crosses the backlash."""
        motion, lag = next((m for m in reversed(state.motions) if m[0].start_time <= time), state.motions[0])
        motor = motion.at(time)[0]
        return min(max(motion.start[0] - lag, motor - self.settings.backlash), motor)

    def _board_pose(self, state: LabState, sensor: SensorModel) -> Array:
        """A board held at a slant, somewhere in the picture."""
        assert state.board is not None
        random, camera = np.random.default_rng([self.settings.seed, state.snapshot]), sensor.camera
        width = float(np.ptp(state.board.extent[:, 0]))
        distance = camera.fy * width / camera.height / random.uniform(0.5, 0.7)
        place = random.uniform(-1, 1, 2) * (np.array(camera.size) / camera.fy * distance - width) * 0.42
        slant = orbit(random.uniform(50, 80), random.uniform(0, 360), 0)
        return rigid(translation=(*place, distance)) @ turn((0, 0, 1), random.uniform(0, 360)) @ slant


def lab_of(context: Context) -> SimulatedLab:
    if not isinstance(context.simulation, SimulatedLab):
        raise DeviceError("A mock device needs a simulated lab. Add `simulation: {driver: mock}` to the rig.")
    return context.simulation
