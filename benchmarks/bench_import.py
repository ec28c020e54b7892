"""Importing a hand-held 1080p video beside only decoding it, and its memory when ten times as long."""

import tempfile
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.image_folders import CACHE, scene_folder
from benchmarks.timing import Row, measured
from tests.support.stream_files import write_video
from viewsphere.io.files import staged_file
from viewsphere.io.images import read_rgb

SIZE, RATE = (1920, 1080), 30
PHONE = {"preset": "superfast", "crf": "20", "g": "30", "maxrate": "16M", "bufsize": "16M"}
"""A key frame each second, and no more than the bit rate of a phone."""


def walk(seconds):
    """One picture of a marker field, turned once round in a shaking hand, with a sensor's noise."""
    picture = read_rgb(min((scene_folder((55,), 180) / "rgb").iterdir()))
    noise = np.random.default_rng(0).integers(0, 6, (SIZE[1] + 64, SIZE[0], 3), np.uint8)
    centre = np.array(picture.shape[1::-1]) / 2
    for n in range(seconds * RATE):
        warp = cv2.getRotationMatrix2D(centre.tolist(), 360 * n / (seconds * RATE), 1.4)
        warp[:, 2] += np.array(SIZE) / 2 - centre + 30 * np.sin([n / 7, n / 11])
        frame = cv2.warpAffine(picture, warp, SIZE, borderMode=cv2.BORDER_REPLICATE)
        yield cv2.add(frame, noise[n * 7 % 64 :][: SIZE[1]])


def repeat(video, times, out):
    """The same packets over again, which costs no encoding."""
    with av.open(out, "w") as target:
        for turn in range(times):
            with av.open(video) as source:
                stream = source.streams.video[0]
                copy = target.streams.video[0] if turn else target.add_stream_from_template(stream)
                for packet in (packet for packet in source.demux(stream) if packet.size):
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = copy
                    target.mux(packet)
    return out


def run(large):
    seconds = 60 if large else 20
    video = CACHE / f"walk-{seconds}.mp4"
    if not video.exists():
        with staged_file(video) as staged:
            write_video(staged, walk(seconds), **PHONE)
    with tempfile.TemporaryDirectory() as scratch:
        wall, cpu, peak = measured("import", video, "--scene", 1, "-o", Path(scratch, "short"))
        peer_wall, peer_cpu, _ = measured(video, module="benchmarks.peer_decoding")
        remark = f"{cpu:.1f} CPU-s, {cpu / peer_cpu:.2f} times the peer's; {peak:.0f} MB"
        yield Row(f"import {seconds} s of 1080p H.264", wall, "PyAV, decoding alone", peer_wall, remark)
        longer = repeat(video, 10, Path(scratch, "long.mp4"))
        wall, cpu, peak = measured("import", longer, "--scene", 1, "-o", Path(scratch, "long"))
        yield Row(f"import {10 * seconds} s of 1080p H.264", wall, remark=f"{cpu:.1f} CPU-s; {peak:.0f} MB")
