"""Faults that a simulated lab suffers on cue. Each strikes once, whichever process meets it."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from viewsphere.io.documents import Schema

CameraFault = Literal["hang", "crash", "unplug", "repeat", "stale", "lag", "blur", "dark"]
TableFault = Literal["garble", "stall", "slip", "reset", "freeze", "unplug-table"]


class Mishap(Schema):
    kind: CameraFault | TableFault | Literal["nudge", "mistilt"]
    """What goes wrong.

    - hang, crash, unplug: The camera blocks for ever, its process dies, or it raises an error.
    - repeat: The camera gives its last frame again.
    - stale: The camera gives the previous scene with a new timestamp and new noise.
    - lag: The camera gives frames that are 0.8 s old.
    - blur, dark: The image is blurred or underexposed.
    - garble, freeze, reset, unplug-table: The controller sends noise, is silent, restarts, or disappears.
    - stall, slip: The plate does not move, or it lags by `amount` degrees.
    - mistilt: The jig is `amount` degrees too high.
    - nudge: The first part is pushed by `amount` millimetres.
    """
    at: int = Field(default=0, ge=0)
    """How many moves of the table, or arrangements, come before it."""
    sensor: str | None = None
    """The serial of the camera that it strikes; by default the first to meet it."""
    times: int = Field(default=1, ge=1, le=1000)
    amount: float = 2.0
    """Degrees of a slip or a mistilt, millimetres of a nudge."""


def strike(
    mishaps: tuple[Mishap, ...], kind: str, moves: int, sensor: str | None, tally: Path
) -> Mishap | None:
    """The mishap of this kind that is due, which is then counted in the folder `tally`."""
    for index, mishap in enumerate(mishaps):
        if mishap.kind == kind and mishap.at <= moves and mishap.sensor in (None, sensor):
            tally.mkdir(parents=True, exist_ok=True)
            for time in range(mishap.times):
                try:
                    (tally / f"{index}-{kind}-{time}").touch(exist_ok=False)
                except FileExistsError:
                    continue
                return mishap
    return None
