"""A ring in real time against what its devices alone need, and memory over a whole object. All simulated."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.timing import Row
from viewsphere.acquisition.capture import Session
from viewsphere.acquisition.capture.controls import nobody
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.rig import init_rig, load_rig
from viewsphere.drivers.mock.grbl.firmware import TURNTABLE

SPEED, SETTLE, ACCELERATION = 20, 0.3, TURNTABLE[120]


def simulated(folder, sensors, scale, **lab):
    rig = init_rig(folder / "lab", "simulated", scale)
    stated = yaml.safe_load(rig.path.read_text())
    stated["sensors"] = {name: stated["sensors"][name] for name in sensors}
    stated["simulation"]["settings"] |= lab
    rig.path.write_text(yaml.safe_dump(stated, sort_keys=False))
    return load_rig(rig.path)


def needed_per_view(step, cameras):
    """A trapezoid of speed, the settling, and the slowest wait for a frame that began after it.

    A stream's next frame is half a period away on average. An emitter that is switched waits for the others.
    """
    waits = [c.latency + c.streams * c.frame_period / 2 for c in cameras]
    in_turn = sum(wait for wait, camera in zip(waits, cameras, strict=True) if camera.has_depth)
    return step / SPEED + SPEED / ACCELERATION + SETTLE + max(*waits, in_turn)


def ring(sensors, scale, step, real_time=True):
    """The second ring, from the end of the first to the end of its own checks. The tilt takes no time.

    On the virtual clock computing is free, which leaves what the order of the work costs.
    """
    ends, plan = [], Plan.for_scene(1, [45, 35], step)
    with tempfile.TemporaryDirectory() as scratch:
        rig = simulated(Path(scratch), sensors, scale, real_time=real_time)

        def mark(event):
            if event.kind == "ring":
                ends.append(time.monotonic() if real_time else session.latest[sensors[0]].time)

        session = Session(rig, plan, Path(scratch) / "rec", operator=nobody, listener=mark)
        session.run()
    views, seconds = len(plan.rings[1].views), ends[1] - ends[0]
    needed = views * needed_per_view(step, session.infos.values())
    remark = f"motion, settling and exposure need {needed:.1f} s: {seconds / needed - 1:+.1%}"
    clock = f"scale {scale:g}" if real_time else "virtual clock"
    return Row(f"ring of {views}, {'+'.join(sensors)}, {clock}", seconds, remark=remark)


def resident_megabytes():
    """Of this process and its cameras'."""
    children = "".join(file.read_text() for file in Path("/proc/self/task").glob("*/children")).split()
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in ["self", *children])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(sensors, scale):
    if not Path("/proc/self/statm").exists():
        return Row("memory over 1,296 views", remark="needs Linux's /proc")
    used = []
    with tempfile.TemporaryDirectory() as scratch:
        rig, start = simulated(Path(scratch), sensors, scale, distance=600), time.monotonic()

        def note(event):
            if event.kind == "view":
                used.append(resident_megabytes())

        Session(rig, Plan.for_object(1), Path(scratch) / "rec", operator=nobody, listener=note).run()
    sixths = [statistics.median(used[first : first + 216]) for first in range(0, 1296, 216)]
    remark = f"MB by sixths: {' '.join(f'{size:.0f}' for size in sixths)}; peak {max(used):.0f}"
    return Row(f"1,296 views, {'+'.join(sensors)}, scale {scale:g}", time.monotonic() - start, remark=remark)


def run(large):
    three = ["primesense", "kinect", "canon"]
    if large:
        yield ring(three, 1, step=5)
        yield ring(["primesense"], 1, step=5)
        yield ring(three, 0.35, step=5, real_time=False)
        yield memory(three, 0.5)
    else:
        yield ring(["primesense"], 1, step=60)
