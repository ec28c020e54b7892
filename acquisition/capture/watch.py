"""Watches the parts through a capture, by comparing what the sensors see with the views already stored."""

from collections.abc import Callable, Mapping

import numpy as np

from viewsphere.acquisition.capture.crossings import find_slide, shortest_slide, triangulate_corners
from viewsphere.acquisition.capture.footprints import find_footprint_change
from viewsphere.acquisition.capture.free_space import find_vacated
from viewsphere.acquisition.capture.ledger import Ledger
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.parts import Picture, find_movement
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import Ring, View
from viewsphere.acquisition.recording.journal import StoredFrame, StoredView
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import read_depth, read_rgb
from viewsphere.parallel import parallel_map

_AZIMUTHS = 6
"""The number of views at which two rings are compared."""
Frames = Mapping[str, MeasuredFrame]
_Pair = tuple[StoredView, StoredView]
"""Takes of two rings from one azimuth, the confirmed one first."""


class PartsWatch:
    """Each check gives a message that says what has moved, or None."""

    def __init__(self, station: Station, ledger: Ledger) -> None:
        self._station, self._ledger = station, ledger
        self._progress, self._plan = ledger.progress, ledger.progress.plan
        self._tolerance = station.rig.config.checks.parts_tolerance or 0.0
        self.on = bool(self._tolerance and self._plan.rings)
        self._sensor = station.names[0]
        """The sensor that is taken to ride on the jig."""
        self._corners: dict[tuple[str, str], Array] = {}
        self._poses: dict[str, Array | None] = {}
        """The poses of sampled frames, by colour file, so that they need not be searched again."""

    def moved_since(self, take: StoredView, frames: Frames) -> str | None:
        """A message if the parts have moved since a take, from whose place `frames` are taken."""
        change = self._change(lambda name: self._picture(take, name), frames)
        return change and f"The parts have moved since view {take.number}: {change}."

    def moved_between(self, first: Frames, second: Frames) -> str | None:
        """A message if the parts moved between two looks from one place."""
        change = self._change(lambda name: _posed(first[name]), second)
        return change and f"The parts are not still: {change}. Step back from the table."

    def partner_of(self, ring: Ring) -> Ring | None:
        """The ring nearest in elevation that has confirmed views of the same side."""
        others = (r for r in self._plan.rings if r is not ring and r.flipped == ring.flipped)
        nearest_first = sorted(others, key=lambda other: abs(other.elevation - ring.elevation))
        return next(filter(self._progress.confirmed, nearest_first), None)

    def note(self, view: View, stored: Mapping[str, StoredFrame], frames: Frames) -> None:
        """Does a stored view's share of `moved_before` now, while the table settles."""
        if self.on and view in _samples(ring := self._plan.ring_of(view.number)):
            self._poses |= {stored[name].rgb: measured.T_camera_world for name, measured in frames.items()}
            by_motor = self._station.table_info is not None and self._station.table_info.can_tilt
            if not by_motor and not self._progress.confirmed(ring) and (pair := self._pair(view)):
                self._triangulated(pair)

    def moved_before(self, ring: Ring) -> str | None:
        """A message if a new ring's takes show the parts elsewhere than another ring does.

        Corners in colour show a slide of a few millimetres. Depth shows a longer one, and a part that was
        added or taken away. In a rig without depth, the parts' footprints show the longer slides.
        """
        other, field = self.partner_of(ring), self._station.field
        if (
            other is None
            or field is None
            or not (pairs := list(filter(None, map(self._pair, _samples(ring)))))
        ):
            return None
        moved = f"The parts have moved since ring {other.index + 1}"
        corners, self._corners = np.vstack([self._triangulated(pair) for pair in pairs]), {}
        poses = (self._poses.get(take.frames[self._sensor].rgb) for _, take in pairs)
        distance = max((float(np.linalg.norm(T[:3, 3])) for T in poses if T is not None), default=0)
        pixel, apart = distance / self._camera(self._sensor).fx, abs(ring.elevation - other.elevation)
        if at := find_slide(corners, shortest_slide(self._tolerance, pixel, apart)):
            return f"{moved}: {_place(self._sensor, at)}."
        with_depth = [name for name in self._station.names if self._station.infos[name].has_depth]
        load, find = (self._depth, find_vacated) if with_depth else (self._picture, find_footprint_change)

        def seen_by(name: str) -> str | None:
            before, after = ([p for pair in pairs if (p := load(pair[k], name))] for k in (0, 1))
            at = find(field, self._camera(name), before, after, self._tolerance)
            return f"{moved}: {_place(name, at)}." if at else None

        return next(filter(None, list(parallel_map(seen_by, with_depth or [self._sensor]))), None)

    def _change(self, earlier: Callable[[str], Picture | None], frames: Frames) -> str | None:
        field = self._station.field
        assert field is not None

        def seen_by(name: str) -> str | None:
            before, after = earlier(name), _posed(frames[name])
            at = before and after and find_movement(field, self._camera(name), before, after, self._tolerance)
            return _place(name, at) if at else None

        return next(filter(None, list(parallel_map(seen_by, frames))), None)

    def _pair(self, view: View) -> _Pair | None:
        ring = self._plan.ring_of(view.number)
        if (other := self.partner_of(ring)) is None:
            return None
        earlier = self._progress.account.views.get(other.views[view.number - ring.views[0].number].number)
        take = self._progress.newest(view.number)
        return (earlier, take) if earlier and take and self._sensor in earlier.frames else None

    def _triangulated(self, pair: _Pair) -> Array:
        assert self._station.field is not None
        key = pair[0].frames[self._sensor].rgb, pair[1].frames[self._sensor].rgb
        if key not in self._corners:
            before, after = (self._picture(take, self._sensor) for take in pair)
            self._corners[key] = (
                triangulate_corners(self._station.field, self._camera(self._sensor), before, after)
                if before and after
                else np.empty((0, 5))
            )
        return self._corners[key]

    def _camera(self, sensor: str) -> CameraModel:
        return self._ledger.recording.manifest.sensors[sensor].camera

    def _picture(self, take: StoredView, sensor: str) -> Picture | None:
        """A take's colour image and pose, unless the file is lost."""
        frame = take.frames.get(sensor)
        if frame is None or not (file := self._ledger.recording.path / frame.rgb).is_file():
            return None
        image = read_rgb(file, self._camera(sensor).size)
        if (T_camera_world := self._poses.get(frame.rgb)) is None:
            T_camera_world = self._poses[frame.rgb] = self._station.gauges[sensor].locate(image)
        return None if T_camera_world is None else (image, T_camera_world)

    def _depth(self, take: StoredView, sensor: str) -> Picture | None:
        """A take's depth in millimetres and its pose, if it has them."""
        recording, frame = self._ledger.recording, take.frames.get(sensor)
        scale = recording.manifest.sensors[sensor].depth_scale
        if not (frame and frame.depth and scale and (file := recording.path / frame.depth).is_file()):
            return None
        if frame.rgb not in self._poses:
            self._picture(take, sensor)
        T_camera_world = self._poses.get(frame.rgb)
        if T_camera_world is None:
            return None
        return read_depth(file, scale, self._camera(sensor).size), T_camera_world


def _posed(measured: MeasuredFrame) -> Picture | None:
    return None if measured.T_camera_world is None else (measured.frame.rgb, measured.T_camera_world)


def _samples(ring: Ring) -> tuple[View, ...]:
    return ring.views[:: max(len(ring.views) // _AZIMUTHS, 1)]


def _place(sensor: str, at: tuple[float, float]) -> str:
    return f"{sensor} sees a change near x = {at[0]:.0f}, y = {at[1]:.0f} mm"
