"""What the benchmarks share. Each bench_*.py has `run(large: bool)`, which yields rows."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"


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


def command(*arguments):
    """Runs viewsphere as a user does, and returns its standard output."""
    line = [sys.executable, "-m", "viewsphere_cli", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RuntimeError(done.stderr or done.stdout)
    return done.stdout
