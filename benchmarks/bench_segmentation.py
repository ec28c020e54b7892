"""Every segmenter on the real mOSD frames and on simulated ones, beside PCL's LCCP.

PCL_LCCP names the program built from peers/pcl_lccp.cpp. Without --large, the frames used for tuning stand in
for the test frames.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import Row, command, timed
from tests.support.reference import SHARED
from tests.support.tabletop_scenes import random_frame
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.point_clouds import read_cloud, write_cloud
from viewsphere.segmentation.data.labelled_sets import open_labelled_set
from viewsphere.segmentation.methods import METHODS, segment
from viewsphere.segmentation.scores import score_frame
from viewsphere.segmentation.study import Summary
from viewsphere.segmentation.table import find_table

MOSD_CAMERA = CameraModel(width=640, height=480, fx=525, fy=525, cx=319.5, cy=239.5)
UNSEEN_SEEDS = 2_000_000
PEER = "PCL LCCP"
PEER_ON_OBJECTS = "PCL LCCP after our table removal, which is not timed"


def _pcl(files):
    """Processor seconds per file, without reading and writing."""
    done = subprocess.run([os.environ["PCL_LCCP"], *files], capture_output=True, text=True, check=True)
    return [float(line) for line in done.stdout.split()]


def _rates(scores):
    summary, crowded = Summary.of(scores), [score for score in scores if score.objects >= 10]
    text = f"tp {summary.tp}, fp {summary.fp}"
    if crowded:
        tp, fp = np.mean([(score.tp, score.fp) for score in crowded], 0)
        text += f"; {len(crowded)} with 10 or more objects: {tp:.4f}, {fp:.4f}"
    return text


def _run(name, cloud, file):
    """Processor seconds, and labels."""
    if name in METHODS:
        start = time.process_time()
        labels = segment(cloud, name)
        return time.process_time() - start, labels
    if name == PEER_ON_OBJECTS:
        write_cloud(file := file.parent / "objects" / file.name, cloud.only(find_table(cloud).objects))
    return _pcl([file])[0], np.fromfile(f"{file}.labels", np.uint32).reshape(cloud.depth.shape)


def _compare(title, frames, folder):
    """Frame by frame in turn, each on one thread, so that all meet the same load."""
    names = [*METHODS, PEER, PEER_ON_OBJECTS] if "PCL_LCCP" in os.environ else list(METHODS)
    seconds, scores = ({name: [] for name in names} for _ in range(2))
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        for name in METHODS:
            segment(frames[0][0], name)
        for number, (cloud, truth) in enumerate(frames):
            write_cloud(file := folder / f"{number}.pcd", cloud)
            for name in names:
                took, labels = _run(name, cloud, file)
                seconds[name].append(took)
                scores[name].append(score_frame(truth, labels))
    cv2.setNumThreads(threads)
    peer = (PEER, median(seconds[PEER])) if PEER in names else ("PCL_LCCP is not set;", None)
    for name in names:
        beside = peer if name in METHODS else ()
        yield Row(
            f"{name}, {len(frames)} {title}", median(seconds[name]), *beside, remark=_rates(scores[name])
        )


def _whole_commands(folder):
    files = sorted(folder.glob("*.pcd"))
    peer = (PEER, timed(lambda: _pcl(files))[0]) if "PCL_LCCP" in os.environ else ()
    for method in ("default", "lccp"):
        seconds, _ = timed(lambda m=method: command("segment", *files, "-o", folder / m, "--method", m))
        yield Row(f"`segment --method {method}`, {len(files)} PCD files", seconds, *peer)
    yield Row("read_cloud, compressed 640×480", timed(lambda: read_cloud(files[0]), 3)[0])


def _capture_to_report(folder, snapshots):
    lab, recording, dataset = folder / "lab", folder / "rec", folder / "set"
    command("init", lab, "--rig", "simulated-tabletop")
    command("capture", lab / "rig.yaml", "--snapshots", snapshots, "-o", recording)
    labels = "--poses", lab / "poses/snapshots-1-kinect.json", "--models", lab / "models"
    yield Row(
        f"`tabletop`, {snapshots} snapshots",
        timed(lambda: command("tabletop", recording, *labels, "-o", dataset))[0],
    )
    seconds, printed = timed(lambda: command("study", dataset, "-o", folder / "study", "--json"))
    methods = json.loads(printed)["methods"].items()
    yield Row(
        "`study` of them", seconds, remark=", ".join(f"{m} {r['tp']:.3f}/{r['fp']:.3f}" for m, r in methods)
    )


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if (SHARED / "data/mosd").is_dir():
            mosd = open_labelled_set(SHARED / "data/mosd", lambda size: (MOSD_CAMERA, 1.0))
            chosen = mosd.of_split("test") if large else mosd.of_split("train")[::5]
            frames = [(frame.cloud(), frame.truth()) for frame in chosen]
            yield from _compare(f"real mOSD {'test' if large else 'learn'} frames", frames, folder / "real")
            yield from _whole_commands(folder / "real")
        frames = [random_frame(UNSEEN_SEEDS + number, colour=True) for number in range(40 if large else 4)]
        yield from _compare("simulated frames", frames, folder / "simulated")
        yield from _capture_to_report(folder, 60 if large else 6)
