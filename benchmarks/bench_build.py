"""`import` and `build` beside a stock OpenCV script, beside decoding and encoding alone, and at scale."""

import json
import runpy
import shutil
import tempfile
from pathlib import Path

from benchmarks.image_folders import TLESS_RINGS, repeated, scene_folder
from benchmarks.timing import Row, measured, timed
from tests.support.reference import SHARED
from viewsphere.acquisition.export.build import build_dataset
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.calibration.markers.field import read_field
from viewsphere.drivers.mock.sensors import CARMINE
from viewsphere.io.images import read_raw_depth, read_rgb
from viewsphere.io.png import encode_png
from viewsphere.parallel import parallel_map


def run(large):
    folder = scene_folder(TLESS_RINGS, 5) if large else scene_folder((65, 35), 10)
    count = len(list((folder / "rgb").iterdir()))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sequence, theirs = scratch / "ours" / "dataset" / "test_camera" / "01", scratch / "stock"
        describe_for_peer(folder)
        ours, peers = [], []
        for _ in range(3):
            shutil.rmtree(scratch / "ours", ignore_errors=True), shutil.rmtree(theirs, ignore_errors=True)
            ours.append(import_and_build(folder, folder, scratch / "ours"))
            peers.append(measured(folder, theirs, module="benchmarks.stock_build"))
        (seconds, cpu, memory), (peer_seconds, peer_cpu, _) = min(ours), min(peers)
        remark = f"CPU {cpu:.1f} s, {quality(sequence, folder)}"
        remark += f"; peer: CPU {peer_cpu:.1f} s, {quality(theirs, folder)}"
        yield Row(f"import and build, {count} views, command", seconds, "stock script", peer_seconds, remark)
        in_python(scene_folder((65, 35), 10), scratch / "warm-up, Python")
        yield Row(
            "the same, Python",
            timed(lambda: in_python(folder, scratch / "python"))[0],
            "stock script",
            peer_seconds,
        )
        yield Row("decoding and encoding alone", timed(lambda: codecs_alone(folder, sequence))[0])
        again = measured("build", scratch / "ours" / "recording", "-o", scratch / "ours" / "dataset")
        yield Row("build again, nothing changed", again[0])
        longer = import_and_build(folder, repeated(folder, 10, scratch / "images"), scratch / "longer")
        remark = f"{longer[0] / seconds:.1f} times as long; peak {longer[2]:.0f} MB against {memory:.0f} MB"
        yield Row(f"import and build, {10 * count} views, command", longer[0], remark=remark)


def import_and_build(rig, images, out):
    files = "--camera", rig / "camera.json", "--field", rig / "field.cfg"
    first = measured("import", images, *files, "--scene", 1, "-o", out / "recording")
    second = measured("build", out / "recording", "-o", out / "dataset")
    return first[0] + second[0], first[1] + second[1], max(first[2], second[2])


def in_python(folder, out):
    files = {"camera": folder / "camera.json", "field": folder / "field.cfg"}
    build_dataset(
        [import_folder(folder, out / "rec", kind="scene", number=1, **files).recording], out / "set"
    )


def describe_for_peer(folder):
    field, camera = read_field(folder / "field.cfg"), CARMINE.camera
    lens = {"K": camera.K.tolist(), "distortion": camera.distortion, "size": camera.size}
    markers = {"cells": field.family.codes[field.ids].tolist(), "corners": field.corners.tolist()}
    (folder / "peer.json").write_text(json.dumps(lens | markers))


def codecs_alone(folder, sequence):
    written = read_rgb(sequence / "rgb" / "0000.png"), read_raw_depth(sequence / "depth" / "0000.png")

    def one(file):
        read_rgb(file), read_raw_depth(folder / "depth" / f"{file.stem}.png")
        return sum(len(encode_png(image)) for image in written)

    return sum(parallel_map(one, (folder / "rgb").iterdir()))


def quality(sequence, folder):
    size = f"{sum(file.stat().st_size for file in sequence.glob('*/*.png')) / 1e6:.0f} MB"
    if not (SHARED / "score.py").exists():
        return size
    truth = json.loads((folder / "truth.json").read_text())
    score = runpy.run_path(SHARED / "score.py")["score"](sequence, truth)
    return f"{size}, aligned {score['aligned_mm']:.3f} mm, depth bias {score['depth_bias_mm']:.2f} mm"
