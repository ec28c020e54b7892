"""Decodes a video on all cores, and does nothing with its frames: not even a conversion to RGB."""

import sys

import av

with av.open(sys.argv[1]) as container:
    container.streams.video[0].thread_type = "AUTO"
    for _ in container.decode(video=0):
        pass
