"""The process of one camera, and the messages that reach it over its standard input and output.

Every message carries its sender's time, and the receiver sleeps until then. On the system clock that is no
wait at all; it is what keeps the virtual clocks of a simulated rig in step.
"""

import faulthandler
import os
import pickle
import queue
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from viewsphere.acquisition.capture.frame_chooser import FrameChooser
from viewsphere.drivers.errors import DeviceError
from viewsphere.errors import ViewsphereError

_SECONDS_TO_CLOSE = 3.0


class Channel:
    """One end of a conversation. `receive` gives None once the other side has gone."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox = self._inbox

    @staticmethod
    def pair() -> tuple["Channel", "Channel"]:
        """The two ends of a conversation between two threads."""
        one, other = Channel(), Channel()
        one._outbox, other._outbox = other._inbox, one._inbox
        return one, other

    def send(self, *message: Any) -> None:
        self._outbox.put(message)

    def receive(self, timeout: float | None = None) -> Any:
        return self._inbox.get(timeout=timeout)

    def close(self) -> None:
        self._outbox.put(None)


class PipeChannel(Channel):
    """Pickled messages over two pipes."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        super().__init__()
        self._writer = writer
        self.ended = threading.Event()
        threading.Thread(target=self._read, args=(reader,), daemon=True).start()

    def send(self, *message: Any) -> None:
        with suppress(OSError, ValueError):
            pickle.dump(message, self._writer, pickle.HIGHEST_PROTOCOL)
            self._writer.flush()

    def close(self) -> None:
        with suppress(OSError):
            self._writer.close()

    def _read(self, reader: IO[bytes]) -> None:
        with reader, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(reader))
        self._inbox.put(None)
        self.ended.set()


def serve(channel: Channel, watchdog: bool = True) -> None:
    """Answers calls to one camera's `FrameChooser` until the capture hangs up."""
    if (greeting := channel.receive()) is None:
        return
    rig, name = greeting
    context = rig.context()
    camera = rig.build("cameras", rig.config.sensors[name], context)
    chooser = FrameChooser(camera, context.clock, rig.config.checks.timeout)
    channel.send("started")
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        while (call := channel.receive()) is not None:
            method, arguments, sent, patience = call
            if watchdog:
                # Needs no GIL, so an SDK that hangs after the capture was killed still lets go of its device.
                faulthandler.dump_traceback_later(patience + _SECONDS_TO_CLOSE, exit=True, file=nowhere)
            context.clock.sleep(sent - context.clock.now())
            try:
                result = getattr(chooser, method)(*arguments)
            except ViewsphereError as error:
                result = error
            except Exception as error:  # SDKs raise anything, and a restart is the remedy for all of it.
                result = DeviceError(f"The driver failed with {type(error).__name__}: {error}")
            if watchdog:
                faulthandler.cancel_dump_traceback_later()
            channel.send(result, context.clock.now())
    chooser.close()


def serve_and_exit(reader: IO[bytes], writer: IO[bytes]) -> None:
    channel = PipeChannel(reader, writer)

    def follow_the_capture() -> None:
        channel.ended.wait()
        threading.Event().wait(_SECONDS_TO_CLOSE)
        os._exit(1)

    threading.Thread(target=follow_the_capture, daemon=True).start()
    serve(channel)
    os._exit(0)  # Some SDKs hang or crash while the interpreter unloads them.


if __name__ == "__main__":
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # SDKs print
    serve_and_exit(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), replies)
