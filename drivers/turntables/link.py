"""The serial line to a controller."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import serial

from viewsphere.drivers.clock import Clock
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError

_LONGEST_LINE = 1024
_OPEN_REMEDIES = {
    errno.ENOENT: "Plug it in, and look for its name with `python -m serial.tools.list_ports`",
    errno.EACCES: "Run `sudo usermod -aG dialout $USER` and log in again",
    errno.EAGAIN: "Close the other program that uses it",
    errno.EBUSY: "Close the other program that uses it",
}


class Port(Protocol):
    """A byte stream. Every failure is an `OSError`."""

    baud: int
    """The rate at which it is next opened."""

    def open(self) -> None: ...

    def write(self, data: bytes) -> None: ...

    def read(self, timeout: float) -> bytes:
        """Whatever has arrived, waiting at most `timeout` seconds for the first byte."""

    def close(self) -> None: ...


class SerialPort:
    def __init__(self, path: str, baud: int) -> None:
        self._serial = serial.Serial(exclusive=True, timeout=0.02, write_timeout=2)
        self._serial.port, self.baud = path, baud

    def open(self) -> None:
        self._serial.baudrate = self.baud
        self._serial.open()

    def write(self, data: bytes) -> None:
        self._serial.write(data)

    def read(self, timeout: float) -> bytes:
        # Setting pyserial's timeout reconfigures the port, so it stays short and the caller loops.
        waiting = self._serial.in_waiting
        return self._serial.read(waiting or 1) if waiting or timeout > 0 else b""

    def close(self) -> None:
        self._serial.close()


class Link:
    """Lines of text over a port, with deadlines on the injected clock."""

    def __init__(self, port: Port, clock: Clock, name: str, terminator: bytes) -> None:
        self._port, self._clock, self._name, self._terminator = port, clock, name, terminator
        self._unread = b""

    def open(self, baud: int) -> None:
        self._unread, self._port.baud = b"", baud
        try:
            self._port.open()
        except (OSError, ValueError) as error:
            remedy = _OPEN_REMEDIES.get(getattr(error, "errno", 0), "Check `port` and `baud`")
            raise DeviceError(f"{self._name} cannot be opened: {error}. {remedy}.") from error

    def close(self) -> None:
        with suppress(OSError):
            self._port.close()

    def send(self, text: str) -> None:
        with self._connected():
            self._port.write(text.encode("latin-1"))

    def lines(self, seconds: float) -> Iterator[str]:
        """The lines that arrive within `seconds`, without blank ones."""
        deadline = self._clock.now() + seconds
        while True:
            remaining = deadline - self._clock.now()
            if self._terminator not in self._unread:
                with self._connected():
                    self._unread = self._unread[-_LONGEST_LINE:] + self._port.read(max(remaining, 0))
            while self._terminator in self._unread:
                line, _, self._unread = self._unread.partition(self._terminator)
                if text := line.decode("ascii", "replace").strip():
                    yield text
            if remaining <= 1e-9:
                return

    def expect(self, seconds: float, awaited: str) -> Iterator[str]:
        """As `lines`, for a caller that leaves the loop once it has its answer."""
        yield from self.lines(seconds)
        self._unread = b""
        raise DeviceTimeoutError(
            f"{self._name} gave no {awaited} within {seconds:.1f} s. Check its power, `baud` and `driver`."
        )

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(f"{self._name} was disconnected ({error}). Check its cable.") from error
