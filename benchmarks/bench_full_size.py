"""What a dataset of T-LESS's size costs: one ring of three sensors, scaled to 30 objects and 20 scenes."""

import tempfile
from pathlib import Path

from benchmarks.timing import Row, timed
from viewsphere.acquisition import Plan, Session, annotate_recording, build_dataset, calibrate_rig, init_rig
from viewsphere.acquisition.capture import capture


def gigabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9


def run(large):
    with tempfile.TemporaryDirectory() as name:
        rig = init_rig(Path(name) / "lab").in_threads()
        for plan_of, count in ((Plan.for_object, 30), (Plan.for_scene, 20)):
            yield cost(rig, plan_of(1), plan_of(1, [45], 5 if large else 30), count, Path(name))


def cost(rig, whole, ring, count, scratch):
    kind, times = whole.kind, count * len(whole.views) / len(ring.views)
    session = Session(rig, whole, scratch / "unused")
    session.run(dry=True)
    recording, out = capture(rig, ring, scratch / kind), scratch / f"{kind}-dataset"
    annotate_recording(recording, rig.folder / "models", poses=rig.folder / "poses" / f"{kind}-1.yml")
    calibration, _ = timed(lambda: calibrate_rig([recording]))
    seconds, _ = timed(lambda: build_dataset([recording], out))
    remark = f"capture {count * session.estimate.seconds / 3600:.0f} h"
    remark += f", raw {times * gigabytes(recording.path / 'frames'):.0f} GB"
    remark += f", dataset {times * gigabytes(out):.0f} GB"
    return Row(f"calibrate and build {count} {kind}s", count * calibration + times * seconds, remark=remark)
