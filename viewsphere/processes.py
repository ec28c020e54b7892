"""Running one of our modules in a process of its own."""

import os
import subprocess
import sys
from typing import Any


def start_module(name: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Starts the module with this interpreter. `streams` are Popen's `stdin`, `stdout` and `stderr`.

    `multiprocessing` is not used, since it would run a caller's script again. A session of its own keeps
    Ctrl-C with the caller. Where this process ignores PYTHONPATH, as under pipx, the new one does too.
    """
    command = [sys.executable, "-P", *["-E"] * sys.flags.ignore_environment, "-m", name]
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}  # the processes already work side by side
    return subprocess.Popen(command, env=environment, start_new_session=True, **streams)
