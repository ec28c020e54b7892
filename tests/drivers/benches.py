"""Table drivers wired to their imitation firmware, in one process or over a pseudo-terminal."""

import os
import select
import threading
import time
import tty
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tests.drivers.firmware.comxim import ImitationComxim
from tests.drivers.firmware.horus import ImitationHorus
from tests.drivers.firmware.marlin import ImitationMarlin
from viewsphere.drivers.clock import VirtualClock
from viewsphere.drivers.mock.grbl.firmware import ImitationGrbl
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.registry import driver_class

FIRMWARES = {
    "grbl": ImitationGrbl,
    "marlin": ImitationMarlin,
    "horus": ImitationHorus,
    "comxim": ImitationComxim,
}


@dataclass
class Bench:
    table: Any
    true_angle: Callable[[], float]
    wait: Callable[[float], None]
    board: Any = None
    motions: list = field(default_factory=list)
    clock: Any = None


def in_process(name, prompt=None, board=None, **settings):
    clock, motions, driver = VirtualClock(), [], driver_class("turntables", name)
    firmware = FIRMWARES[name](clock, on_motion=motions.append, **(board or {}))
    table = driver(driver.Settings(**settings), Context(clock, prompt=prompt), firmware)
    return Bench(table, lambda: firmware.position()[0], clock.sleep, firmware, motions, clock)


class PseudoTerminal:
    """Serves a firmware on a pty. Its time runs ahead of the host's, so that moves take no waiting."""

    def __init__(self, name):
        self._clock, self.motions, self._lock = VirtualClock(), [], threading.Lock()
        self.board = FIRMWARES[name](self._clock, on_motion=self.motions.append)
        self._master, slave = os.openpty()
        tty.setraw(slave)
        self.path = os.ttyname(slave)
        os.close(slave)
        self._connected, self._running = False, True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def bench(self, name, **settings):
        driver = driver_class("turntables", name)
        table = driver(driver.Settings(port=self.path, timeout=10, **settings), Context())
        return Bench(table, self.true_angle, self.wait, self.board, self.motions)

    def true_angle(self):
        with self._lock:
            return self.board.position()[0]

    def wait(self, seconds):
        time.sleep(0.02)  # lets the server notice a closed port
        with self._lock:
            self._clock.sleep(seconds)

    def unplug(self):
        if self._running:
            self._running = False
            self._thread.join()
            os.close(self._master)

    def _serve(self):
        poller = select.poll()
        poller.register(self._master, select.POLLIN)
        while self._running:
            events = sum(event for _, event in poller.poll(2))
            if events & select.POLLHUP:
                self._connected = False
                time.sleep(0.002)
                continue
            if not self._connected:
                time.sleep(0.1)  # An Arduino's bootloader; pyserial empties its buffer on opening.
            with self._lock:
                if not self._connected:
                    self._connected = True
                    self.board.open()
                if events & select.POLLIN:
                    self.board.write(os.read(self._master, 4096))
                os.write(self._master, self.board.read(0.05))
