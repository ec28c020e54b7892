"""The imitations against recorded sessions of the real firmware."""

import ast
import re

import pytest

from tests.drivers.firmware.horus import ImitationHorus
from viewsphere.drivers.clock import VirtualClock
from viewsphere.drivers.mock.grbl.firmware import ImitationGrbl

EVENT = re.compile(r"\s*([\d.]+) ([<>]) (b.*)")
MOMENTARY = re.compile(r"<(\w+(?::\d)?)\|MPos:([-\d.]+),(.*)\|FS:\d+(.*)")


def blank_horus(clock):
    board = ImitationHorus(clock)
    board.blank = True
    return board


def assert_same(heard, recorded, interrupted):
    """Byte for byte, but for a position that depends on the moment: the emulator ran about 15% slow."""
    assert len(heard) == len(recorded), (heard, recorded)
    for ours, theirs in zip(heard, recorded, strict=True):
        a, b = MOMENTARY.match(ours), MOMENTARY.match(theirs)
        if a and b and (interrupted or b[1] in ("Run", "Jog", "Hold:1")):
            assert (a[1], a[3], a[4]) == (b[1], b[3], b[4])
            assert float(a[2]) == pytest.approx(float(b[2]), abs=1, rel=0.25)
        else:
            assert ours == theirs


@pytest.mark.parametrize(
    ("number", "firmware"),
    [
        *((number, lambda clock: ImitationGrbl(clock, settings=None)) for number in (1, 2, 3, 4, 6)),
        (5, lambda clock: ImitationGrbl(clock, settings=None, switches=(2, 2, 2))),
        (7, blank_horus),
    ],
)
def test_imitation_reproduces_the_transcript(shared, number, firmware):
    [path] = (shared / "hardware/transcripts").glob(f"0{number}-*.txt")
    events = [match.groups() for match in map(EVENT.match, path.read_text().splitlines()) if match]
    clock = VirtualClock()
    board = firmware(clock)
    board.open()
    recorded, interrupted, compared = [], False, 0
    for time, direction, data in [*events, (float(events[-1][0]) + 1, ">", "b''")]:
        data = ast.literal_eval(data)
        if direction == "<":
            recorded.append(data.decode())
            continue
        clock.sleep(float(time) - clock.now())
        assert_same(board.read(0).decode().splitlines(keepends=True), recorded, interrupted)
        compared, recorded = compared + len(recorded), []
        interrupted = data in (b"!", b"\x85") or (interrupted and data != b"~")
        board.write(data)
    assert compared > 40
