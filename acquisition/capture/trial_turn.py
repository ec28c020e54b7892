"""Turns a motor table under a camera's eye, to see whether it turns as far as it is told."""

from viewsphere.acquisition.capture.bearing import clockwise_turn, wrapped
from viewsphere.acquisition.capture.station import Station
from viewsphere.arrays import Array
from viewsphere.errors import FitError

_FIRST_TURN = 1.0
"""Degrees. It stays under a half turn even if the steps per degree are a hundred times too many."""
_TRIAL_TURN = 10.0
_MEASURING_TURN = 180.0
"""A table that errs is turned this far, so that its steps per degree are found to about 0.1%."""
_TRIAL_TOLERANCE = 0.25
"""The trial may use only this share of the rig's angle tolerance, since errors grow over a whole turn."""
_STANDING = 0.02
"""A table that turns by less than this share of what it is told has not turned."""
_FAR_TOO_MANY = 1.2
"""A table that turns further than it is told by this factor is told less, to stay near a half turn."""
_STEADY = 0.01
"""Wrong steps per degree make every turn wrong by one factor, to within this share."""


class _Trial:
    """Each turn is counted from the start, and its whole turns are told from the turn before."""

    def __init__(self, station: Station, sensor: str) -> None:
        self._station, self.sensor = station, sensor
        self.start = station.table.angle()
        self._first, self._first_angle = self._pose_at(self.start), station.table.angle()
        self.told = self.turned = 0.0

    @property
    def factor(self) -> float:
        """Degrees turned clockwise for each degree told."""
        return self.turned / self.told if self.told else 0.0

    def turn_to(self, degrees: float) -> None:
        seen = clockwise_turn(self._first, self._pose_at(self.start + degrees))
        told = self._station.table.angle() - self._first_angle
        expected = self.factor * told
        self.told, self.turned = told, expected + wrapped(seen - expected)

    def _pose_at(self, angle: float) -> Array:
        station, table = self._station, self._station.rig.config.table
        assert table is not None
        station.table.move_to(angle)
        pose = station.look(station.clock.now() + table.settle, only=[self.sensor])[
            self.sensor
        ].T_camera_world
        if pose is None:
            raise FitError(f"{self.sensor} lost the field when the table turned. Clear its view.")
        return pose


def try_turning(station: Station, sensor: str) -> tuple[str, str | None]:
    """Turns the table and back. Returns what `sensor` saw, and the cause and remedy if that is a fault.

    Raises `DeviceError` if a device fails, and `FitError` if the sensor loses the field.
    """
    config, trial = station.rig.config, _Trial(station, sensor)
    assert config.table is not None
    tolerance = config.checks.angle_tolerance * _TRIAL_TOLERANCE
    trial.turn_to(_FIRST_TURN)
    if abs(trial.turned) < _TRIAL_TURN:
        trial.turn_to(_TRIAL_TURN)
    direction = "clockwise" if trial.turned > 0 else "anticlockwise"
    seen = f"Told {round(trial.told, 1):g}°, it turned {abs(trial.turned):.2f}° {direction}."
    remedy = None
    if abs(trial.factor) < _STANDING:
        remedy = "Check the motor's power and wiring, and that nothing blocks it."
    elif abs(abs(trial.turned) - trial.told) > tolerance:
        remedy = _why_it_errs(station, trial, tolerance)
    elif config.table.direction not in (None, direction):
        remedy = f"Set the rig's `direction` to {direction}, or check the motor's wiring."
    station.table.move_to(trial.start)
    return seen, remedy


def _why_it_errs(station: Station, trial: _Trial, tolerance: float) -> str:
    told, turned = trial.told, trial.turned
    far_too_many = abs(trial.factor) > _FAR_TOO_MANY
    trial.turn_to(max(_MEASURING_TURN / abs(trial.factor), 2 * told) if far_too_many else _MEASURING_TURN)
    if abs(abs(trial.turned) - trial.told) <= tolerance:
        # A wrong lens bends the angles on the way, and is right again after a half turn.
        return (
            f"Told {trial.told:.0f}°, it turned just that, so the sensor misjudges the shorter turn. Make its"
            f" camera file anew, with {station.rig.calibration_command(trial.sensor)}."
        )
    if abs(trial.factor * told - turned) > tolerance + _STEADY * abs(turned):
        return (
            f"Told {trial.told:.0f}°, it turned {abs(trial.turned):.1f}°, so it errs by no one factor and"
            " must slip. Tighten its drive, raise the motor's current, or lower `speed`."
        )
    assert station.table_info is not None and station.rig.config.table is not None
    if station.table_info.steps_setting:
        command, steps = station.table_info.steps_setting
        return f"Its steps per degree are wrong. Set {command.format(f'{steps / abs(trial.factor):.3f}')}."
    scale = float(station.rig.config.table.settings.get("degrees_per_unit", 1)) * abs(trial.factor)
    return f"Its scale is wrong. Set the table's `degrees_per_unit` to {scale:.4f}."
