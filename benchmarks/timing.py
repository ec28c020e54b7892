"""What the benchmarks share. Each bench_*.py has `run(large: bool)`, which yields rows."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

# A child inherits its parent's peak memory, so a small process has to start what is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


@dataclass
class Row:
    feature: str
    seconds: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    remark: str = ""
    """Accuracy, or why a peer did not run."""

    def __str__(self):
        ours = "" if self.seconds is None else f"{self.seconds:.4g} s"
        peer = self.peer
        if self.peer_seconds and self.seconds:
            peer += f" {self.peer_seconds:.4g} s, ratio {self.peer_seconds / self.seconds:.1f}"
        return f"{self.feature:58} {ours:>11}  {peer}  {self.remark}".rstrip()


def timed(function, repeats=1):
    """The shortest wall time of `function`, and its last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def measured(*arguments, module="viewsphere.cli"):
    """Runs a command, and returns its wall seconds, its CPU seconds and its peak memory in MB."""
    output = _python("-c", _LAUNCHER, sys.executable, "-m", module, *arguments)
    return tuple(map(float, output.split()))


def command(*arguments):
    """Runs viewsphere as a user does, and returns its standard output."""
    return _python("-m", "viewsphere.cli", *arguments)


def _python(*arguments):
    with_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # or every run compiles its imports again
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, env=with_bytecode, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RuntimeError(done.stderr or done.stdout)
    return done.stdout
