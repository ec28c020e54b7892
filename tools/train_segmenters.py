"""Rebuilds the shipped segmentation weights, from simulated frames alone.

Training is seeded, but any change to the simulator gives different weights. The default method keeps about 1
MB of each frame in memory.
"""

import argparse
from functools import lru_cache, partial
from pathlib import Path

from tests.support.tabletop_scenes import random_frame
from viewsphere.segmentation.data.frames import TabletopFrame
from viewsphere.segmentation.methods import METHODS, train_segmenter
from viewsphere.segmentation.weight_files import SHIPPED, write_weights

FRAMES = {"default": 3000, "v4r": 300}


def simulated_frames(seeds: range, colour: bool) -> list[TabletopFrame]:
    simulate = lru_cache(64)(partial(random_frame, colour=colour))

    def frame(seed: int) -> TabletopFrame:
        return TabletopFrame(
            str(seed), Path(f"frame {seed}"), lambda _: simulate(seed)[0], lambda: simulate(seed)[1]
        )

    return [frame(seed) for seed in seeds]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.train_segmenters", description=__doc__)
    parser.add_argument("--method", choices=FRAMES, help="only this one")
    parser.add_argument("--frames", type=int, help=f"instead of {FRAMES}")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    options = parser.parse_args(arguments)
    for method in [options.method] if options.method else FRAMES:
        frames = simulated_frames(range(options.frames or FRAMES[method]), METHODS[method].uses_colour)
        write_weights(options.out / f"{method}.npz", train_segmenter(frames, method))
        print(f"Wrote {options.out / method}.npz from {len(frames)} frames.")


if __name__ == "__main__":
    main()
