"""Seeded captures that suffer faults and a fumbling operator, and are run again until they end.

    python -m tests.acquisition.capture.fault_runs FIRST_SEED END_SEED

Captures and cameras are real processes, and kills are SIGKILL. They are forked from this process, which has
the imports and kernels ready, so that a run takes a second or two.
"""

import errno
import faulthandler
import gc
import itertools
import json
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import cv2

from tests.acquisition.capture import labs
from tests.acquisition.capture.fumbling import Fumbler, Truth, record_truth
from viewsphere.acquisition.capture import Session, camera_process, capture
from viewsphere.acquisition.capture.worker import serve_and_exit
from viewsphere.acquisition.plan import Plan
from viewsphere.errors import ViewsphereError

CAMERA_FAULTS = ("hang", "unplug", "stale", "crash", "repeat", "lag", "blur", "dark")
TABLE_FAULTS = ("garble", "stall", "slip", "reset", "freeze", "unplug-table", "mistilt")
HOST_FAULTS = ("kill", "full disk", "ctrl-c", "power cut")
FAULTS = (*HOST_FAULTS, *CAMERA_FAULTS, *TABLE_FAULTS)
CALLS_PER_VIEW = 5000
MOST_STARTS = 25
STOPPED = 3


class Fork:
    def __init__(self, work, keep=()):
        self.status = None
        if (pid := os.fork()) == 0:
            try:
                for low, high in itertools.pairwise([2, *sorted(keep), 1024]):
                    os.closerange(low + 1, high)
                os._exit(work() or 0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        self.pid = pid

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.status = os.waitstatus_to_exitcode(status)
            elif time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a fork", timeout)
            else:
                time.sleep(0.01)
        return self.status

    def kill(self):
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)


def forked_worker():
    (from_capture, to_worker), (from_worker, to_capture) = os.pipe(), os.pipe()

    def work():
        serve_and_exit(os.fdopen(from_capture, "rb"), os.fdopen(to_capture, "wb"))

    countdown = sys.getprofile()
    sys.setprofile(None)  # Python swallows a Ctrl-C that strikes its fork handlers
    worker = Fork(work, keep=(from_capture, to_capture))
    sys.setprofile(countdown)
    os.close(from_capture)
    os.close(to_capture)
    worker.stdin, worker.stdout = os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")
    return worker


def signal_after(calls, number):
    """Counts function calls, not seconds, so that a seed names about the same moment on any computer."""
    left = itertools.count(calls, -1)

    def count(*_):
        if next(left) == 0:
            os.kill(os.getpid(), number)

    sys.setprofile(count)


def fill_disk(chance, views):
    """Either the system refuses a frame's bytes, or a flush fails, which also strikes the journal."""
    flushes, flush, limit = itertools.count(chance.randrange(4 * views), -1), os.fsync, chance.random() < 0.5

    def failing(descriptor):
        if next(flushes) > 0:
            return flush(descriptor)
        if limit:
            return resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.fsync = failing


def attempt(rig, plan, out, fault, chance, fumbles):
    record_truth(rig)
    camera_process.start_worker = forked_worker
    faulthandler.register(signal.SIGUSR1)
    left = max(len(plan.views) - len(labs.journal(out, "view")), 1)
    if fault == "full disk":
        fill_disk(chance, left + 1)
    elif fault:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        number = signal.SIGINT if fault == "ctrl-c" else signal.SIGKILL
        signal_after(chance.randrange(CALLS_PER_VIEW * (left + 1)), number)
    try:
        Fumbler(rig, out, chance, fumbles).run(lambda **hooks: Session(rig, plan, out, **hooks))
    except (ViewsphereError, KeyboardInterrupt):
        return STOPPED
    finally:
        sys.setprofile(None)


def scenario(seed, folder):
    chance = random.Random(seed)
    kinds = [FAULTS[seed % len(FAULTS)], *chance.sample(FAULTS, 2), "kill"]
    sensors = chance.sample(list(labs.DRIVERS), chance.choice([1, 1, 2, 2, 3]))
    step, high, low = chance.choice([90, 100, 120]), chance.uniform(55, 70), chance.uniform(35, 45)
    if chance.random() < 0.3:
        plan = Plan.for_object(chance.choice([1, 2, 3]), [high, -low], step)
    else:
        plan = Plan.for_scene(1, [high, low], step)
    if chance.random() < 0.2:
        plan = Plan(**plan.model_dump() | {"mode": "spinning"})
    moves = 4 if plan.mode == "spinning" else len(plan.views)
    mishaps = [
        {
            "kind": kind,
            "at": chance.randrange(2 if kind == "mistilt" else moves),
            "times": 1 if kind == "hang" else chance.choice([1, 1, 2, 5]),
            "amount": chance.uniform(9, 15),
            "sensor": chance.choice(sensors) if kind in CAMERA_FAULTS else None,
        }
        for kind in kinds
        if kind not in HOST_FAULTS
    ]
    if chance.random() < 0.3:
        mishaps.append({"kind": "nudge", "at": chance.randrange(moves + 2), "amount": chance.uniform(8, 12)})
    lab = {"mishaps": mishaps, "forwards": chance.choice(["clockwise", "anticlockwise"]), "asks": True}
    # Across a tilt by hand, colour alone shows only some slides. Depth shows all, and so does tilting back.
    motor = sensors == ["canon"] or chance.random() < 0.15
    table = {"settings": {"tilt": {"reference": 80}}} if motor else None
    rig = labs.tiny_rig(
        folder / "lab", sensors, table=table, checks={"timeout": 0.7}, lab=lab, processes=True
    )
    return rig, plan, [kind for kind in kinds if kind in HOST_FAULTS]


def run(seed):
    """What struck, and how often the command had to be given."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        rig, plan, host_faults = scenario(seed, Path(scratch))
        out, finished, struck, counted = Path(scratch) / "rec", {}, [], set()
        fumbles = Fumbler.deal(random.Random(f"{seed} fumbles"))
        for start, fault in itertools.zip_longest(range(1, MOST_STARTS + 1), host_faults):
            chance = random.Random(f"{seed} {start}")
            process = Fork(lambda fault=fault, chance=chance: attempt(rig, plan, out, fault, chance, fumbles))
            try:
                status = process.wait(300)
            except subprocess.TimeoutExpired:
                os.kill(process.pid, signal.SIGUSR1)  # shows where it hangs
                time.sleep(0.2)
                raise
            finally:
                process.kill()
            assert status in (0, STOPPED, -signal.SIGKILL), f"exit status {status}"
            struck += [fault] * bool(fault and status)
            if fault == "power cut" and status and (out / "journal.jsonl").exists():
                with (out / "journal.jsonl").open("a") as file:
                    file.write('{"event": "view", "numb')
            before, finished = finished, labs.finished_files(out)
            assert before.items() <= finished.items(), "a finished view was changed"
            counted = Truth(rig, out).check(counted)
            if status == 0:
                break
        assert status == 0, labs.faults(out)[-3:]
        degrees = 2 if plan.mode == "spinning" else 0.6
        labs.assert_whole_and_true(rig, plan, out, degrees, once=False, moved=True)
        struck += Fumbler.done(rig)
        tally = (rig.folder / ".simulation" / "struck").glob("*")
        struck += [file.name.split("-", 1)[1].rsplit("-", 1)[0] for file in tally]
        return {
            "starts": start,
            "takes": len(labs.journal(out, "view")),
            "views": len(plan.views),
            "struck": sorted(set(struck)),
        }


def warm_up():
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as scratch:
        rig = labs.tiny_rig(Path(scratch) / "lab", list(labs.DRIVERS))
        capture(rig, Plan.for_scene(1, [50, 40], 180), Path(scratch) / "rec")
    gc.freeze()  # or each fork would copy every page that the collector visits


if __name__ == "__main__":
    warm_up()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcome = run(seed)
        except (AssertionError, subprocess.TimeoutExpired):
            outcome = {"failure": traceback.format_exc(limit=-1)}
        print(json.dumps({"seed": seed, **outcome}), flush=True)
