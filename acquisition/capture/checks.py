"""Judges frames by their own quality, and against the frames before them."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from statistics import median

from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.rig import Checks
from viewsphere.errors import ViewsphereError

_DARKEST_WHITE, _BRIGHTEST_BLACK = 40, 170
"""Grey levels. A picture whose white is darker, or whose black is brighter, is badly exposed."""
_LEAST_DEPTH_SHARE = 0.05
_BRIGHTNESS_CHANGE = 1.5
"""The factor by which a picture may be brighter or darker than the recent ones."""
_BLUR_CHANGE, _BLUR_MARGIN = 1.3, 0.5
"""A picture may be blurred by this factor, plus so many pixels, more than the recent ones."""
_RECENT_VIEWS, _RECENT_FINGERPRINTS = 5, 256


class FaultError(ViewsphereError):
    """A view must be taken again.

    `sensors` are those that a restart may help. A `final` fault is one that only a person can put right.
    """

    def __init__(self, message: str, sensors: Collection[str] = (), *, final: bool = False) -> None:
        super().__init__(message)
        self.sensors, self.final = sensors, final


def flaws(quality: Mapping[str, float], checks: Checks) -> list[str]:
    """What is wrong with one frame, each with its remedy."""
    found = []
    if checks.exposure and quality["bright"] < _DARKEST_WHITE:
        found.append("The picture is too dark. Take off the lens cap, add light or lengthen the exposure.")
    elif checks.exposure and quality["dark"] > _BRIGHTEST_BLACK:
        found.append("The picture is too bright. Dim the light or shorten the exposure.")
    elif checks.max_blur and quality["blur_px"] > checks.max_blur:
        found.append(
            f"The picture is blurred by {quality['blur_px']:.1f} px, past `max_blur`."
            " Focus the lens, or lengthen `settle`."
        )
    if quality.get("markers", checks.min_markers) < checks.min_markers:
        found.append(
            f"{quality['markers']:.0f} markers of the field are in view, and {checks.min_markers} are needed."
            " Clear the view, and check the rig's `field`."
        )
    if quality.get("depth_share", 1) < _LEAST_DEPTH_SHARE:
        found.append("Almost no pixel has depth. Check the sensor's distance and its emitter.")
    return found


class Inspector:
    """Remembers each sensor's recent frames, to notice a repeated picture or a sudden change."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._seen: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_RECENT_FINGERPRINTS))
        self._recent: dict[str, deque[dict[str, float]]] = defaultdict(lambda: deque(maxlen=_RECENT_VIEWS))

    def forget(self) -> None:
        """After a change to the set-up, earlier frames say nothing of how the next should look."""
        self._recent.clear()

    def remember(self, frames: Mapping[str, MeasuredFrame]) -> None:
        for name, measured in frames.items():
            self._seen[name].extend(measured.fingerprints)

    def inspect(self, frames: Mapping[str, MeasuredFrame]) -> None:
        """Raises `FaultError` with the first problem of each frame that has any."""
        problems, stuck = [], []
        for name, measured in frames.items():
            found = flaws(measured.quality, self._checks)
            if not measured.fingerprints.isdisjoint(self._seen[name]):
                found.append("The camera gave an earlier frame again. Switch it off and on.")
                stuck.append(name)
            found += self._surprises(name, measured)
            problems += [f"{name}: {problem}" for problem in found[:1]]
        self.remember(frames)
        if problems:
            raise FaultError(" ".join(problems), stuck)
        for name, measured in frames.items():
            self._recent[name].append(measured.quality)

    def _surprises(self, name: str, measured: MeasuredFrame) -> list[str]:
        if not self._recent[name]:
            return []
        usual = {key: median(q[key] for q in self._recent[name]) for key in ("blur_px", "brightness")}
        blur, gain = (
            measured.quality["blur_px"],
            (measured.quality["brightness"] + 1) / (usual["brightness"] + 1),
        )
        if self._checks.exposure and not 1 / _BRIGHTNESS_CHANGE < gain < _BRIGHTNESS_CHANGE:
            return [f"The picture is {gain:.1f} times as bright as the last ones. Keep the light steady."]
        if self._checks.max_blur and blur > usual["blur_px"] * _BLUR_CHANGE + _BLUR_MARGIN:
            return [
                f"The picture is blurred by {blur:.1f} px, the last ones by {usual['blur_px']:.1f}."
                " Steady the rig, or lengthen `settle`."
            ]
        return []
