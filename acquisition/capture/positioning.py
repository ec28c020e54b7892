"""Brings the jig and the table to a plan's views, and checks by the markers that they got there."""

from viewsphere.acquisition.capture.bearing import AzimuthTracker, check_unmoved, poses_of
from viewsphere.acquisition.capture.checks import FaultError, Inspector
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.motion import TableMover
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import Plan, Ring, View

_LOOKS_TO_FIND_AZIMUTH = 3
"""One look, and then two trial moves, which is what it takes to be sure of the table's direction."""
_LONGEST_TRIAL_MOVE = 30
"""Degrees. The nearer a move is to a half turn, the less it says of its direction."""


class Positioner:
    """Nothing that it looks at is stored."""

    def __init__(
        self, station: Station, plan: Plan, azimuths: AzimuthTracker, mover: TableMover, inspector: Inspector
    ) -> None:
        self._station, self._plan = station, plan
        self._azimuths, self._mover, self._inspector = azimuths, mover, inspector
        self.elevation: float | None = None
        """Where the jig is known to stand, in degrees."""

    @property
    def has_tilt_motor(self) -> bool:
        return self._station.table_info is not None and self._station.table_info.can_tilt

    def after_change(self) -> None:
        """The jig or the parts were moved on purpose: pictures may look different, and must settle."""
        self._inspector.forget()
        self._mover.restart_settling()

    def set_up(self, ring: Ring) -> None:
        """Brings the jig to the ring's elevation, and makes sure of the table's azimuth."""
        if self.elevation != ring.elevation:
            if self.has_tilt_motor:
                self._station.table.tilt_to(ring.elevation)
                self.after_change()
            elif reason := self.reason_to_tilt(ring):
                self._station.operator.tilt(ring.elevation, f"Tilt the jig to {ring.elevation:g}°. {reason}")
                self.after_change()
            self.elevation = ring.elevation
        self._find_azimuth(ring)

    def reason_to_tilt(self, ring: Ring) -> str | None:
        """What to tell the operator, or None if the markers show the jig at the ring's elevation."""
        if self.elevation is not None or not self._station.rig.config.checks.elevation_tolerance:
            return "Do not touch the parts."
        frames = self._frames()
        self._inspector.remember(frames)
        if any(measured.T_camera_world is None for measured in frames.values()):
            return "Not every sensor sees the field."
        return self._azimuths.elevation_error(poses_of(frames), ring.elevation)

    def look_from(self, view: View) -> tuple[float, dict[str, MeasuredFrame]]:
        """Turns to a view, and returns the azimuth that fresh frames show there, and those frames."""
        self._mover.turn_to_view(view)
        frames = self._look()
        return self.check_place(view, frames, self._mover.angle), frames

    def check_place(
        self, view: View, frames: dict[str, MeasuredFrame], angle: float, slack: float = 1
    ) -> float:
        """The azimuth that `frames` show. Raises `FaultError` unless they were taken from the view's place.

        `angle` is the controller's, and `slack` multiplies the tolerance.
        """
        if error := self._azimuths.elevation_error(poses_of(frames), view.elevation or 0.0):
            self.elevation = None
            raise FaultError(f"{error} Check the jig.")
        return self._azimuths.check(view, poses_of(frames), angle, slack, self._station.turned_by_hand)

    def _find_azimuth(self, ring: Ring) -> None:
        for attempt in range(_LOOKS_TO_FIND_AZIMUTH):
            if self._azimuths.lost:
                if attempt or not self._mover.slack_taken_up:
                    move = min(self._plan.azimuth_step, _LONGEST_TRIAL_MOVE) if attempt else 0
                    self._mover.turn_to(self._mover.angle + move)
                first, second = poses_of(self._look()), poses_of(self._look())
                check_unmoved(first, second)  # one late frame would shift all later views
                self._azimuths.find(second, self._mover.angle, ring.index)
        if self._azimuths.lost:
            raise FaultError("The table does not turn as told. Check its power and its steps per degree.")

    def _look(self) -> dict[str, MeasuredFrame]:
        frames = self._frames()
        self._inspector.inspect(frames)
        return frames

    def _frames(self) -> dict[str, MeasuredFrame]:
        self._station.require_cameras()
        return self._station.look(self._mover.settled)
