"""A camera in a process of its own, so that a hung SDK can be killed and opened again."""

import queue
import subprocess
import threading
from contextlib import closing, suppress
from typing import Any

from viewsphere.acquisition.capture.worker import Channel, PipeChannel, serve
from viewsphere.acquisition.rig import Rig
from viewsphere.drivers.clock import Clock
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.errors import ViewsphereError
from viewsphere.processes import start_module

SLOW_CALL_SECONDS = 180.0
"""For starting a process and for handing over pixels, which a busy computer may stretch."""
_TIMEOUTS_TO_OPEN = 6
_SECONDS_TO_EXIT = 4.0


def start_worker() -> Any:
    """Starts a camera's process."""
    return start_module(
        "viewsphere.acquisition.capture.worker", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


class _WorkerThread:
    """Stands in for the process in a rig with `processes: false`. It cannot be killed, only left behind."""

    def __init__(self) -> None:
        self.channel, other_end = Channel.pair()
        self._thread = threading.Thread(target=self._serve, args=(other_end,), daemon=True)
        self._thread.start()

    def _serve(self, channel: Channel) -> None:
        with closing(channel):
            serve(channel, watchdog=False)

    def wait(self, timeout: float = 0) -> None:
        self._thread.join(timeout)

    def kill(self) -> None:
        pass


class CameraProcess:
    """Calls the methods of a `FrameChooser`. Asking and answering are apart, so cameras work side by side."""

    def __init__(self, rig: Rig, name: str, clock: Clock) -> None:
        self._clock = clock
        self._process: Any
        self._channel: Channel
        if rig.config.processes:
            self._process = start_worker()
            self._channel = PipeChannel(self._process.stdout, self._process.stdin)
        else:
            self._process = _WorkerThread()
            self._channel = self._process.channel
        self._channel.send(rig, name)
        self._patience = SLOW_CALL_SECONDS
        self._busy = self._started = False
        self._seconds_to_open = _TIMEOUTS_TO_OPEN * rig.config.checks.timeout

    def ask_to_open(self) -> None:
        self.ask("open", patience=self._seconds_to_open)

    def ask(self, method: str, *arguments: Any, patience: float = SLOW_CALL_SECONDS) -> None:
        """Starts a call, whose `answer` may take `patience` seconds."""
        self._patience, self._busy = patience, True
        self._channel.send(method, arguments, self._clock.now(), patience)

    def answer(self) -> Any:
        """The result of the last call. Raises the call's own error, or `DeviceError` if none comes."""
        if not self._started:
            self._started = bool(self._receive(SLOW_CALL_SECONDS))
        result, finished = self._receive(self._patience)
        self._busy = False
        self._clock.sleep(finished - self._clock.now())
        if isinstance(result, ViewsphereError):
            raise result
        return result

    def _receive(self, patience: float) -> Any:
        try:
            reply = self._channel.receive(patience)
        except queue.Empty:
            raise DeviceTimeoutError(f"No answer for {patience:.0f} s. Check its cable.") from None
        if reply is None:
            raise DeviceError("Its driver crashed. Check its cable and its SDK.")
        return reply

    def hang_up(self) -> None:
        """Tells the process to close its device and end, without waiting for it."""
        self._channel.close()

    def close(self) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self._busy else _SECONDS_TO_EXIT)
        self._process.kill()
        self._process.wait()
