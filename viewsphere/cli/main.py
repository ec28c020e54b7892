"""The entry point: finds the commands, and turns a user's error into one line and exit status 1."""

import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

from viewsphere.cli import commands
from viewsphere.cli.app import app, note
from viewsphere.cli.progress_bars import ProgressBars
from viewsphere.errors import ViewsphereError
from viewsphere.io.files import DISK_FULL, describe_failure
from viewsphere.progress import reporting_to

for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}")


def _tune_process() -> None:
    """The command owns its process. The library is a guest in its caller's, and changes none of this."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # matrices here are small, and idle threads spin
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # a corrupt image gets our own message
    warnings.filterwarnings("ignore", module=r"PIL\.")  # of metadata that we do not use


def _output_in(arguments: Sequence[str]) -> str | None:
    """Where the command writes. A failed write to an open file does not tell."""
    return next(
        (value for option, value in pairwise(arguments) if option in ("-o", "--out", "--output")), None
    )


def main(arguments: Sequence[str] | None = None) -> None:
    _tune_process()
    try:
        with closing(ProgressBars()) as bars, reporting_to(bars):
            app(arguments, prog_name="viewsphere")
    except ViewsphereError as error:
        note(f"error: {error}")
        raise SystemExit(1) from None
    except OSError as error:
        if error.errno in DISK_FULL and not error.filename:
            error.filename = _output_in(sys.argv[1:] if arguments is None else arguments)
        note(f"error: {describe_failure(error)}")
        raise SystemExit(1) from None
