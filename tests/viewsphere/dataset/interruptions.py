"""Stops a job before each of its changes to the disk in turn: `python -m ... JOB FAULT FOLDER`.

Each trial is a fork of this process. FOLDER/before is the start; FOLDER/trials/N/set is what trial N left.
"""

import errno
import itertools
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import cv2

from tests.viewsphere.dataset import boxes
from viewsphere.dataset.convert import convert_dataset
from viewsphere.dataset.writing import staging

FINISHED, REFUSED = 0, 3
_NEED_SPACE = {"os.mkdir", "os.link", "open"}
_CHANGES = _NEED_SPACE | {"os.rename", "os.remove", "os.rmdir"}


def view(number, seed=0):
    whole = boxes.view(number, seed=seed)
    return replace(whole, instances=whole.instances[:1])


def rebuild(root):
    """Keeps one view, changes one, and drops one."""
    boxes.write(root, "bop", views=[view(0), view(1, seed=1)])


def convert(root):
    convert_dataset(root, root.with_name("converted"), "tless")


def arm(fault, step):
    steps = itertools.count()

    def hook(event, arguments):
        if event not in _CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        if event == "os.mkdir" and Path(arguments[0]).exists():
            return
        if fault == "full" and event in _NEED_SPACE and next(steps) >= step:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if (fault == "kill" or (fault, event) == ("kill-without-exchange", "os.rename")) and next(
            steps
        ) >= step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def trial(job, root, fault, step):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        arm(fault, step)
        job(root)
        status = FINISHED
    except OSError:
        status = REFUSED
    finally:
        os._exit(status)


def main(name, fault, folder):
    job = {"rebuild": rebuild, "convert": convert}[name]
    cv2.setNumThreads(0)
    if fault == "kill-without-exchange":  # as on NFS, macOS and Windows
        staging._exchange = lambda a, b: False
    job(shutil.copytree(folder / "before", folder / "after/set"))
    for step in itertools.count():
        status = trial(job, shutil.copytree(folder / "before", folder / f"trials/{step}/set"), fault, step)
        if status == FINISHED:
            return
        assert status == (REFUSED if fault == "full" else -signal.SIGKILL), status


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]))
