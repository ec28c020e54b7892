"""Masks and visibility beside bop_toolkit's two scripts; also `check`, PNG, and the T-LESS toolkit."""

import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks import peer_toolkits as peer
from benchmarks.timing import Row, command, timed
from tests.support.pose_scenes import catalogue, write_scenes
from viewsphere.dataset.formats.bop.labels import write_labels
from viewsphere.dataset.reader import open_dataset
from viewsphere.io.png import encode_png


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source"
        scenes, views = (4, 48) if large else (1, 4)
        write_scenes(source, catalogue(), range(800, 800 + scenes), views)
        yield from compare(source, source.with_name("exported"))
        yield from png_rows(source)


def relabel(root):
    dataset = open_dataset(root)
    for scene in dataset.sequences:
        write_labels(scene, dataset.occlusion(scene).masks)


def visible_fractions(root):
    tables = (json.loads(path.read_text()) for path in sorted(root.glob("*/*/scene_gt_info.json")))
    return np.array([info["visib_fract"] for table in tables for infos in table.values() for info in infos])


def compare(source, export):
    def convert():
        shutil.rmtree(export, ignore_errors=True)
        command("convert", source, "-o", export, "--format", "bop")

    whole, labels = timed(convert, 2)[0], timed(lambda: relabel(export), 2)[0]
    ours = visible_fractions(export)
    yield Row(f"check, {len(ours)} instances", timed(lambda: command("check", source))[0])
    beside = {"remark": peer.NO_BOP}
    if peer.has("BOP_TOOLKIT"):
        seconds = timed(lambda: peer.bop_labels(export))[0]
        gaps = np.abs(visible_fractions(export) - ours)
        remark = f"visib_fract apart by {gaps.mean():.4f}, at most {gaps.max():.3f}"
        beside = {"peer": "bop_toolkit", "peer_seconds": seconds, "remark": remark}
    yield Row(f"masks, visibility and COCO in Python, {len(ours)} instances", labels, **beside)
    yield Row("convert, which also copies, and makes models_eval", whole, **beside)
    loaded = f"it loads {peer.tless_counts(source)}" if peer.has("TLESS_TOOLKIT") else peer.NO_TLESS
    yield Row("the T-LESS toolkit on our dataset", remark=loaded)


def png_rows(source):
    for kind in ("rgb", "depth"):
        images = [cv2.imread(str(p), cv2.IMREAD_UNCHANGED) for p in sorted(source.glob(f"*/*/{kind}/*"))[:20]]
        seconds, size = timed(lambda images=images: sum(len(encode_png(i)) for i in images), 3)
        theirs, their_size = timed(
            lambda images=images: sum(len(cv2.imencode(".png", i)[1]) for i in images), 3
        )
        count, remark = len(images), f"{size / their_size:.1%} of its size"
        yield Row(f"PNG, one {kind} image of 720×540", seconds / count, "OpenCV", theirs / count, remark)
