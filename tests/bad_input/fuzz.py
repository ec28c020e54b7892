"""Damages input files by seed, and runs the product on them in this process, under caps."""

import faulthandler
import io
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import typer

from tests.bad_input.mutations import mutate
from viewsphere.cli.main import app
from viewsphere.errors import ViewsphereError

CPU_SECONDS, WALL_SECONDS, MEMORY_BYTES = 20, 300, 2 << 30
OUT = Path("out")
ANNOTATE_WRITES = {"annotations", "model-sizes.json"}
_SIMULATORS_FOLDERS = {".simulation", "models", "poses"}


class Hang(BaseException):
    """Not an `Exception`, so that no reader takes it for a corrupt file."""


@dataclass(frozen=True)
class Outcome:
    target: str
    seed: int
    damage: str
    refused: bool
    seconds: float
    fault: str | None

    def __str__(self):
        return f"{self.target}, seed {self.seed}, {self.damage}: {self.fault}"


@contextmanager
def capped(cpu_seconds=CPU_SECONDS, memory_bytes=MEMORY_BYTES):
    """The memory is counted from what the process has now."""

    def stop(number, frame):
        raise Hang("past the cap on time")

    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGPROF, signal.SIGALRM)}
    resource.setrlimit(resource.RLIMIT_DATA, (held + memory_bytes, hard))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.alarm(WALL_SECONDS)
    # Compiled code never returns to a Python handler, so a hang there ends the process, with its stack.
    faulthandler.dump_traceback_later(WALL_SECONDS + 10, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.alarm(0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
        for number, handler in handlers.items():
            signal.signal(number, handler)


@cache
def _commands():
    """Built once: Typer takes longer over this than most runs take."""
    return typer.main.get_command(app)


def run_command(line):
    """Its exit status. A refusal is raised."""
    with redirect_stdout(io.StringIO()):
        return _commands().main(line.split(), standalone_mode=False) or 0


def _run(target, file):
    if isinstance(target.run, str):
        return run_command(target.run.format(file=file))
    target.run(file)
    return 0


def _may_change(file):
    return (
        file.parts[0] in {OUT.name, *_SIMULATORS_FOLDERS}
        or "derived" in file.parts
        or file.name.endswith(".lock")
    )


def _inputs():
    """What a run must leave as it is."""
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {file: file.read_bytes() for file in files if not _may_change(file)}


def _attempt(target, file, **caps):
    """Whether the input was refused, and what went wrong."""
    before, printed = _inputs(), io.StringIO()
    try:
        with capped(**caps), warnings.catch_warnings(action="ignore"), redirect_stderr(printed):
            refused, is_stopped = _run(target, file) != 0, False
            if target.verify and not refused:
                _verify(target)
    except (ViewsphereError, OSError) as error:  # the two kinds that `main` shows as a message
        refused = is_stopped = True
        if isinstance(error.__cause__, MemoryError):
            return True, "past the cap on memory"
    except (Exception, Hang):
        return False, traceback.format_exc(-4)
    if "Traceback" in printed.getvalue():
        return refused, printed.getvalue()
    if (is_stopped and OUT.exists()) or any(Path().rglob("*.partial*")):
        return refused, "partial output"
    after = _inputs()
    changed = {file for file in before | after if before.get(file) != after.get(file)}
    changed = {file for file in changed if refused or ANNOTATE_WRITES.isdisjoint(file.parts)}
    return refused, f"an input was changed, or a stray file left: {min(changed)}" if changed else None


def _verify(target):
    try:
        target.verify(OUT)
    except (ViewsphereError, OSError) as error:
        raise AssertionError("the output cannot be read") from error


def fuzz(target, seeds, scratch, **caps):
    """One outcome for each seed. Afterwards `scratch/case` holds the last input, and `case.txt` its seed."""
    clean, case = scratch / target.make.__name__ / str(id(target.make)), scratch / "case"
    if not clean.exists():
        clean.mkdir(parents=True)
        with chdir(clean), redirect_stderr(io.StringIO()):
            target.make(run_command)
    found = (path.relative_to(clean) for path in clean.glob(target.damage) if path.is_file())
    files = sorted(file for file in found if not any(part.startswith(".") for part in file.parts))

    @contextmanager
    def fresh_copy():
        shutil.rmtree(case, ignore_errors=True)
        with chdir(shutil.copytree(clean, case)):
            yield

    # The inputs must be valid, or the damage would test nothing. This also compiles the kernels.
    for file in files[:1] if isinstance(target.run, str) or target.verify else files:
        with fresh_copy(), redirect_stderr(io.StringIO()):
            assert _run(target, file) == 0
    for seed in seeds:
        choices = random.Random(f"{target.name} {seed}")
        file = choices.choice(files)
        with fresh_copy():
            how, data = mutate(file.read_bytes(), file.suffix, choices)
            file.unlink() if data is None else file.write_bytes(data)
            (scratch / "case.txt").write_text(f"{target.name}, seed {seed}\n")
            start = time.process_time()
            refused, fault = _attempt(target, file, **caps)
        yield Outcome(target.name, seed, f"{how} in {file}", refused, time.process_time() - start, fault)
