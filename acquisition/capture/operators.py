"""Who does the steps of a plan that no motor does: a person, or the simulated lab."""

from collections.abc import Callable
from typing import Protocol

from viewsphere.acquisition.rig import Simulation
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.drivers.protocols import Context


class Operator(Protocol):
    """Each method returns when its step is done. `request` is the step in words, for a person to read."""

    def place(self, kind: str, number: int, fresh: bool) -> None:
        """Puts a plan's scene or object on the table. Unless `fresh`, parts that are there stay put."""

    def tilt(self, elevation: float, request: str) -> None:
        """Tilts the jig to `elevation` degrees."""

    def flip(self, flipped: bool, request: str) -> None:
        """Turns the object over, or back."""

    def arrange(self, snapshot: int, request: str) -> None:
        """Sets up the arrangement for a snapshot."""

    def hold_up(self, board: Board | None, position: int) -> None:
        """Shows the cameras a calibration board in its next position, or with None takes it away."""


class HumanOperator:
    """A person, who is asked through `prompt`. Placing the parts and moving a board need no request."""

    def __init__(self, prompt: Callable[[str], None]) -> None:
        self._prompt = prompt

    def place(self, kind: str, number: int, fresh: bool) -> None:
        pass

    def tilt(self, elevation: float, request: str) -> None:
        self._prompt(request)

    def flip(self, flipped: bool, request: str) -> None:
        self._prompt(request)

    def arrange(self, snapshot: int, request: str) -> None:
        self._prompt(request)

    def hold_up(self, board: Board | None, position: int) -> None:
        pass


class SimulatedOperator:
    """Does each step in the simulated lab; if the lab `asks`, only once a person has confirmed it."""

    def __init__(self, lab: Simulation, prompt: Callable[[str], None]) -> None:
        self._lab, self._confirm = lab, prompt if lab.asks else _no_prompt

    def place(self, kind: str, number: int, fresh: bool) -> None:
        self._lab.place(kind, number, fresh)

    def tilt(self, elevation: float, request: str) -> None:
        self._confirm(request)
        self._lab.tilt(elevation)

    def flip(self, flipped: bool, request: str) -> None:
        self._confirm(request)
        self._lab.flip(flipped)

    def arrange(self, snapshot: int, request: str) -> None:
        self._confirm(request)
        self._lab.arrange(snapshot)

    def hold_up(self, board: Board | None, position: int) -> None:
        self._lab.hold_up(board, position)


def operator_in(context: Context) -> Operator:
    """The operator of the rig whose drivers work in `context`."""
    prompt = context.prompt or _no_prompt
    return SimulatedOperator(context.simulation, prompt) if context.simulation else HumanOperator(prompt)


def _no_prompt(request: str) -> None:
    pass
