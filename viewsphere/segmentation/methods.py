"""The segmenters by name: running one on a frame or on many files, and training those that learn."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import encode_image
from viewsphere.io.outputs import PNG, Output, check_outputs
from viewsphere.io.point_clouds import Cloud
from viewsphere.segmentation.data.frames import TabletopFrame, for_each_frame
from viewsphere.segmentation.icl import segment_icl
from viewsphere.segmentation.lccp import segment_lccp
from viewsphere.segmentation.merging import MergeExample, MergeModel, segment_by_merging, train_merging
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.v4r import V4rExample, V4rModel, segment_v4r, train_v4r
from viewsphere.segmentation.weight_files import Model, shipped_weights


@dataclass(frozen=True)
class Learner:
    """How a method is trained: `example` measures one labelled frame, and `train` makes a `model` of many."""

    name: str
    model: type[Model]
    example: Callable[[TabletopScene, Array], Any]
    train: Callable[[Any], Model]
    uses_colour: bool


@dataclass(frozen=True)
class Method:
    """A segmenter: `run` takes a `TabletopScene`, and the `model` too if there is a `learner`."""

    run: Callable[..., Array]
    learner: Learner | None = None

    @property
    def uses_colour(self) -> bool:
        return self.learner is not None and self.learner.uses_colour


_V4R = Learner("v4r", V4rModel, V4rExample.of, train_v4r, uses_colour=True)
METHODS = {
    "default": Method(
        segment_by_merging, Learner("default", MergeModel, MergeExample.of, train_merging, False)
    ),
    "lccp": Method(segment_lccp),
    "icl": Method(segment_icl),
    "v4r": Method(partial(segment_v4r, levels=1), _V4R),
    "v4r2": Method(partial(segment_v4r, levels=2), _V4R),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. Use {', '.join(METHODS)}.")
    return METHODS[name]


def _prepared(name: str, weights: Model | None) -> Callable[[TabletopScene], Array]:
    method = method_named(name)
    if weights is not None and not (method.learner and isinstance(weights, method.learner.model)):
        raise InputError(f"These weights are not for the method '{name}'. Name the one that was trained.")
    if method.learner is None:
        return method.run
    return partial(method.run, model=weights or shipped_weights(method.learner.name))


def segment(cloud: Cloud, method: str = "default", weights: Model | None = None) -> Array:
    """Splits what stands on a table into objects, without models of them.

    `cloud` is one organised frame in the camera's frame. `method` is "default", "lccp", "icl", "v4r" or
    "v4r2". `weights`, from `read_weights` or `train_segmenter`, replace those that are shipped.

    Returns a uint16 image of the cloud's size: 0 for no object, 1 for the largest, and so on. Raises
    `FitError` if the frame shows no table, and `InputError` for an unknown method or another method's
    weights.
    """
    run, scene = _prepared(method, weights), TabletopScene.of(cloud)
    return scene.label_image(run(scene))


@dataclass
class Segmented:
    seconds: dict[str, float] = field(default_factory=dict)
    """For each frame that was segmented, without reading and writing."""
    problems: list[str] = field(default_factory=list)
    """One message for each frame that was not."""


def segment_frames(
    frames: Sequence[TabletopFrame], out: Path, method: str = "default", weights: Model | None = None
) -> Segmented:
    """Writes OUT/NAME.png for each frame. A frame that cannot be used is reported, and the others go on."""
    _prepared(method, weights)
    outputs = {frame.name: Output(out / f"{frame.name}.png", "segment", PNG) for frame in frames}
    check_outputs(*outputs.values())

    def run(frame: TabletopFrame) -> float:
        cloud = frame.cloud(METHODS[method].uses_colour)
        start = time.perf_counter()
        labels = segment(cloud, method, weights)
        seconds = time.perf_counter() - start
        outputs[frame.name].write(encode_image(labels, ".png"))
        return seconds

    done = Segmented()
    done.seconds = dict(for_each_frame(run, frames, done.problems, f"Segmenting by {method}"))
    return done


def learner_of(method: str) -> Learner:
    if (learner := method_named(method).learner) is None:
        raise InputError(f"The method '{method}' has nothing to learn. Train 'default' or 'v4r'.")
    return learner


def collect_examples(frames: Sequence[TabletopFrame], method: str, problems: list[str]) -> list[Any]:
    """The method's training examples. Each frame that cannot be used adds a line to `problems`."""
    learner = learner_of(method)

    def example(frame: TabletopFrame) -> Any:
        cloud = frame.cloud(learner.uses_colour)
        return learner.example(TabletopScene.of(cloud), frame.truth(cloud.depth > 0))

    return [found for _, found in for_each_frame(example, frames, problems, "Measuring the frames") if found]


def train_segmenter(
    frames: Sequence[TabletopFrame], method: str = "default", problems: list[str] | None = None
) -> Model:
    """Weights from labelled frames. Those that cannot be used are passed over, and told of in `problems`."""
    problems = [] if problems is None else problems
    examples = collect_examples(frames, method, problems)
    if not examples:
        raise InputError(" ".join(["No frame shows labelled objects on a table.", *problems[:1]]))
    return learner_of(method).train(examples)
