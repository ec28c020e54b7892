"""One sensor's run of frames, with the edges of their colour and depth found on demand.

Only the probed views are tested, so a single wrong depth image between them can be missed. One in the very
first or last view can also be missed if the neighbouring views look alike.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

import numpy as np

from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredFrame
from viewsphere.arrays import Array
from viewsphere.calibration.depth.edges import ColourEdges, DepthEdges
from viewsphere.calibration.depth.lag import lag_scores
from viewsphere.calibration.depth.mismatch import PairEvidence
from viewsphere.calibration.depth.registration import Registration
from viewsphere.errors import InputError
from viewsphere.io.images import to_grey
from viewsphere.parallel import parallel_map

_SPREAD_PROBES, _END_PROBES, _LEAPS = 6, 3, 2
"""How many views are probed: spread over the stream, at each of its ends, and round its greatest leaps."""


class DepthStream:
    """One sensor's frames by view number. All have depth, and the same registration."""

    def __init__(self, recording: Recording, sensor: str, frames: dict[int, StoredFrame]) -> None:
        self.recording, self.sensor, self.frames = recording, sensor, frames
        self.camera = recording.manifest.sensors[sensor].camera
        self.registration = next(iter(frames.values())).registration
        self._depth_edges: dict[int, DepthEdges | None] = {}

    def __str__(self) -> str:
        return f"{self.recording.path}, sensor {self.sensor}"

    def registered(self, registration: Registration) -> "DepthStream":
        frames = {
            n: frame.model_copy(update={"registration": registration}) for n, frame in self.frames.items()
        }
        stream = DepthStream(self.recording, self.sensor, frames)
        stream.probes = self.probes
        return stream

    def frame(self, number: int) -> LoadedFrame:
        return LoadedFrame(self.recording, self.sensor, self.frames[number])

    @cached_property
    def probes(self) -> dict[int, ColourEdges]:
        """The views in which a fault would show, in order.

        Besides a spread, these are the views at both ends, where streams start and stop out of step, and the
        views round the greatest leaps of the camera. There a lag shows even if the object looks the same from
        all sides. A leap is told by the depth files' sizes, without decoding any.
        """
        numbers = np.array(list(self.frames))
        files = [self.recording.path / str(frame.depth) for frame in self.frames.values()]
        sizes = [file.stat().st_size if file.is_file() else 0 for file in files]
        leaps = np.argsort(-np.abs(np.diff(sizes)), kind="stable")[:_LEAPS]
        spread = np.arange(_SPREAD_PROBES) * len(numbers) // _SPREAD_PROBES
        ends = [*numbers[:_END_PROBES], *numbers[-_END_PROBES:]]
        wanted = np.unique([*numbers[spread], *ends, *numbers[leaps], *numbers[leaps + 1]])
        found = zip(wanted.tolist(), parallel_map(self.colour_edges, wanted.tolist()), strict=True)
        return {number: edges for number, edges in found if edges}

    def colour_edges(self, number: int) -> ColourEdges | None:
        with suppress(InputError):  # a damaged frame is reported when it is posed
            return ColourEdges(to_grey(self.frame(number).rgb()), self.camera)
        return None

    def depth_edges(self, number: int) -> DepthEdges | None:
        """The edges of a view's depth, or None if the stream lacks it or it cannot be read."""
        if number not in self._depth_edges:
            self._depth_edges[number] = self._read_depth_edges(number)
        return self._depth_edges[number]

    def _read_depth_edges(self, number: int) -> DepthEdges | None:
        with suppress(InputError):
            if number in self.frames and (raw := self.frame(number).raw_depth()) is not None:
                mm_per_unit = self.recording.manifest.sensors[self.sensor].depth_scale or 1.0
                return DepthEdges.of(raw, self.camera, mm_per_unit)
        return None

    def is_readable(self, number: int) -> bool:
        return self.depth_edges(number) is not None

    def load_depth(self, numbers: Iterable[int]) -> None:
        list(parallel_map(self.depth_edges, sorted(set(numbers))))

    def repeated_at_end(self, inwards: Sequence[int]) -> list[int]:
        """The views at one end whose depth files repeat those of views further in, although colour is new.

        That is a lag so near the end that no colour image has its own depth stored beyond it. `inwards` are
        the stream's view numbers, from that end on.
        """

        def repeats(index: int) -> bool:
            with suppress(InputError):
                colour, depth = (file.data for file in self.frame(inwards[index]).files())
                others = (self.frame(other).files() for other in inwards[index + 1 : index + _END_PROBES])
                return any(depth == its_depth.data and colour != its.data for its, its_depth in others)
            return False

        run = [inwards[index] for index in takewhile(repeats, range(min(_END_PROBES, len(inwards))))]
        # Longer runs come from a sensor without noise, before a scene that does not change.
        return run if len(run) < min(_END_PROBES, len(inwards) // 4) else []

    def evidence(self, number: int, partner: int) -> PairEvidence | None:
        """How this view's colour fits the depth stored with `partner`. None if it cannot be told."""
        colour, own = self.probes.get(number) or self.colour_edges(number), self.depth_edges(partner)
        rivals = [edges for step in (-2, -1, 1, 2) if (edges := self.depth_edges(partner + step))]
        return PairEvidence.of(colour, own, rivals) if colour and own and rivals else None

    def lag_scores(self, number: int, colour: ColourEdges | None, reach: int) -> Array:
        """Scores the depth images up to `reach` views before and after this one. Zeros say nothing."""
        candidates = [self.depth_edges(number + lag) for lag in range(-reach, reach + 1)]
        return lag_scores(colour, candidates) if colour and any(candidates) else np.zeros(len(candidates))


def streams_of(recording: Recording) -> Iterator[DepthStream]:
    """Yields the streams one at a time, since each holds the edges of the frames that it has looked at."""
    groups: dict[tuple[str, bool, Registration | None], dict[int, StoredFrame]] = defaultdict(dict)
    for number, view in recording.views().items():
        imported_apart = view.flipped and view.azimuth is None
        for sensor, frame in view.frames.items():
            if frame.depth and recording.manifest.sensors[sensor].depth_scale:
                groups[sensor, imported_apart, frame.registration][number] = frame
    return (DepthStream(recording, sensor, frames) for (sensor, _, _), frames in groups.items())
