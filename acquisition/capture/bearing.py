"""Where the table and the jig really stand, as the markers show it."""

import math
from collections.abc import Mapping
from statistics import median
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from viewsphere.acquisition.capture.checks import FaultError
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.plan import Plan, View
from viewsphere.acquisition.rig import RigConfig
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import view_angles
from viewsphere.io.documents import Schema

Poses = Mapping[str, Array]
"""T_camera_world, by the sensor's name."""
_SIGNS = {"clockwise": 1, "anticlockwise": -1}
_SHARE_OF_STEP = 0.4
"""The tolerance stays under half a step, so that no view can pass for its neighbour."""
_STANDING_DEGREES = 0.3
"""The most by which two pictures of a standing table may differ."""
_STALLED_DIVISOR = 5
"""A table that turned under a fifth of what it was told has stalled, rather than slipped."""


class Anchor(Schema):
    """A line of the journal: the poses at a ring's start, which its angles are measured from."""

    event: Literal["anchor"] = "anchor"
    ring: int
    azimuth: float
    poses: dict[str, Annotated[list[float], Field(min_length=16, max_length=16)]]

    @property
    def transforms(self) -> Poses:
        return {name: np.reshape(numbers, (4, 4)) for name, numbers in self.poses.items()}


class Direction(Schema):
    """A line of the journal: how a forward move turns the table, seen from above."""

    event: Literal["direction"] = "direction"
    forwards: Literal["clockwise", "anticlockwise"]


def poses_of(frames: Mapping[str, MeasuredFrame]) -> Poses:
    return {name: one.T_camera_world for name, one in frames.items() if one.T_camera_world is not None}


def wrapped(degrees: float) -> float:
    """The same angle in (-180, 180]."""
    return 180 - (180 - degrees) % 360


def clockwise_turn(before: Array, after: Array) -> float:
    """Degrees that the table turned between two poses of a camera.

    This is the twist about z of their difference, to which a tilt about any level axis adds nothing.
    """
    R = after[:3, :3].T @ before[:3, :3]
    return math.degrees(math.atan2(R[1, 0] - R[0, 1], R[0, 0] + R[1, 1]))


def _tilt(before: Array, after: Array) -> float:
    """Degrees by which the vertical has swung in the camera's frame."""
    return math.degrees(math.acos(min(float(before[:3, 2] @ after[:3, 2]), 1)))


class AzimuthTracker:
    """Translates between the plan's azimuths and the controller's angles, and checks both by the markers."""

    def __init__(self, rig: RigConfig, plan: Plan, anchors: list[Anchor], direction: str | None) -> None:
        self._plan, self._checks = plan, rig.checks
        self._anchors = {anchor.ring: anchor for anchor in anchors}
        self.tolerance = min(rig.checks.angle_tolerance, _SHARE_OF_STEP * plan.azimuth_step)
        self._proposed: Anchor | None = None
        self._direction = direction or (rig.table.direction if rig.table else None)
        self._direction_logged = direction is not None
        self._offset: float | None = None
        """The controller's angle at azimuth 0."""
        self._last: tuple[float, Poses] | None = None
        self._last_is_sure = False
        """Whether the last poses passed a check."""
        self._hint: str | None = None
        """The direction that the last move suggested."""

    @property
    def lost(self) -> bool:
        """Whether the table's azimuth must be found from the markers before the next view."""
        return self._offset is None and bool(self._anchors)

    def lose(self) -> None:
        self._offset = self._last = None

    def after_fault(self) -> None:
        """The table may have moved on unseen. A stall on its way back would look like the other direction."""
        if not self._direction:
            self.lose()

    def angle_for(self, azimuth: float, near: float) -> float:
        """The controller's angle for an azimuth. Whole turns are added exactly, so nothing accumulates."""
        angle = (self._offset or 0.0) + azimuth
        return angle + 360 * round((near + wrapped(angle - near) - angle) / 360)

    def find(self, poses: Poses, angle: float, ring: int) -> None:
        """Takes the table's azimuth from these poses; stays lost until a move has shown the direction."""
        self._note_move(poses, angle)
        if self._direction:
            self._offset = angle - next(iter(self._seen_azimuths(poses, ring).values()))

    def elevation_error(self, poses: Poses, planned: float) -> str | None:
        """A message if the poses do not show the jig at the `planned` elevation, else None.

        Sensors sit beside and above each other. So the one nearest the plan stands for the jig at the first
        view, and from then on each must have risen or tilted as far as the plan has.
        """
        anchor = next(iter(self._anchors.values()), None)
        first = anchor.transforms if anchor else poses
        aim = self._plan.rings[anchor.ring].elevation if anchor else planned
        start = min((view_angles(first[name])[0] for name in poses), key=lambda seen: abs(seen - aim))
        for name, T in poses.items():
            risen = view_angles(T)[0] - view_angles(first[name])[0]
            tilted = math.copysign(_tilt(first[name], T), risen)
            seen = min(start + risen, start + tilted, key=lambda seen: abs(seen - planned))
            if abs(seen - planned) > (self._checks.elevation_tolerance or math.inf):
                return f"The jig looks down from {seen:.1f}°, not {planned:g}°."
        return None

    def check(self, view: View, poses: Poses, angle: float, slack: float, by_hand: bool) -> float:
        """The azimuth that the poses show. Raises `FaultError`, with a diagnosis, unless it is the view's.

        `angle` is the controller's, and `slack` multiplies the tolerance.
        """
        assert view.azimuth is not None
        if not self._anchors:
            self._offset, self._last, self._last_is_sure = angle - view.azimuth, (angle, poses), False
            return view.azimuth
        told, turned = self._note_move(poses, angle)
        if self._proposed and not told and slack == 1:
            check_unmoved(self._proposed.transforms, poses)
        tolerance = min(self._checks.angle_tolerance * slack, _SHARE_OF_STEP * self._plan.azimuth_step)
        seen = self._seen_azimuths(poses, self._plan.ring_of(view.number).index)
        errors = {name: wrapped(azimuth - view.azimuth) for name, azimuth in seen.items()}
        wrong = [name for name, off in errors.items() if abs(off) > tolerance]
        error = median(errors.values())
        if not wrong and (self._direction or view.azimuth % 180 == 0):
            self._last_is_sure = True
            if by_hand:  # The next request makes up for it, so that a hand's errors do not add up.
                self._offset = angle - view.azimuth - error
            return view.azimuth + error
        if 0 < len(wrong) < len(errors):
            raise FaultError(
                f"{wrong[0]}: The picture shows the table {errors[wrong[0]]:+.1f}° from where the other"
                " sensors see it. Its frames are late, or it was knocked: check its cable and its mount.",
                wrong,
            )
        self._offset = None
        raise (
            FaultError(f"The table stands {error:+.1f}° off.") if by_hand else _diagnosis(told, turned, error)
        )

    def anchored(self, ring: int) -> bool:
        return ring in self._anchors

    def propose(self, ring: int, azimuth: float, poses: Poses) -> None:
        """Makes these poses the ring's anchor, on trial until `commit` or `withdraw`.

        An anchor counts once a view has borne it out, since one stale frame would spoil the whole ring.
        """
        numbers = {name: T.ravel().round(6).tolist() for name, T in poses.items()}
        self._anchors[ring] = self._proposed = Anchor(ring=ring, azimuth=round(azimuth, 4), poses=numbers)

    def withdraw(self) -> None:
        if self._proposed:
            del self._anchors[self._proposed.ring]
        self._proposed = None

    def records(self) -> list[Schema]:
        """What the journal must gain with the next view."""
        records: list[Schema] = [self._proposed] if self._proposed else []
        if self._direction and not self._direction_logged:
            records.append(Direction.model_validate({"forwards": self._direction}))
        return records

    def commit(self) -> None:
        self._proposed, self._direction_logged = None, self._direction is not None

    def _seen_azimuths(self, poses: Poses, ring: int) -> dict[str, float]:
        """The azimuth that each sensor's pose shows, measured from the ring's anchor.

        Between rings only the first sensor counts, since the others may stand on tripods of their own.
        """
        anchor = self._anchors.get(ring) or next(iter(self._anchors.values()))
        names = list(poses) if ring in self._anchors else list(poses)[:1]
        sign, before = _SIGNS[self._direction or "clockwise"], anchor.transforms
        return {name: anchor.azimuth + sign * clockwise_turn(before[name], poses[name]) for name in names}

    def _note_move(self, poses: Poses, angle: float) -> tuple[float, float]:
        """Degrees ordered and degrees turned since the last poses.

        A clear move from checked poses sets the direction. From others it takes two, since a stale frame can
        make one move look like its opposite.
        """
        last_angle, before = self._last or (angle, poses)
        self._last = angle, poses
        told = wrapped(angle - last_angle)
        turned = median(clockwise_turn(before[name], T) for name, T in poses.items())
        if told and not self._direction:
            margin = abs(wrapped(2 * told)) / 4
            hint = next(
                (way for way, sign in _SIGNS.items() if abs(wrapped(sign * turned - told)) < margin), None
            )
            self._direction = hint if self._last_is_sure or hint == self._hint else None
            self._hint = hint
        self._last_is_sure = False
        return told, _SIGNS[self._direction] * turned if self._direction else math.copysign(turned, told)


def check_unmoved(before: Poses, after: Poses) -> None:
    """Raises `FaultError` if two pictures of a standing table differ in its azimuth.

    A late frame may catch the table just short of its stop, well within the tolerance of a move.
    """
    for name, T in after.items():
        if (apart := abs(clockwise_turn(before[name], T))) > _STANDING_DEGREES:
            raise FaultError(
                f"{name}: Two pictures of the standing table are {apart:.1f}° apart."
                " Lengthen `settle`, or the camera's `latency`.",
                [name],
            )


def _diagnosis(told: float, turned: float, error: float) -> FaultError:
    if abs(turned) < abs(told) / _STALLED_DIVISOR:
        return FaultError(
            f"The table stalled: it turned {abs(turned):.1f}° when told {abs(told):.1f}°."
            " Check the motor's power, and that nothing blocks it."
        )
    if abs(turned + told) < abs(told) / 2 < 45:
        return FaultError(
            f"The table turned in the wrong direction: {turned:.1f}° when told {told:.1f}°."
            " Check the motor's wiring and the rig's `direction`.",
            final=True,
        )
    moved = f"it turned {turned:.1f}° when told {told:.1f}°" if told else f"it stands {error:+.1f}° off"
    return FaultError(f"The table slipped: {moved}. Tighten its drive, and check its steps per degree.")
