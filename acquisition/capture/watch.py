"""Watches the parts through a capture, by comparing what the sensors see with the views already stored."""

from collections.abc import Mapping

import numpy as np

from viewsphere.acquisition.capture.crossings import FURTHEST_DEGREES, find_slide, triangulate_corners
from viewsphere.acquisition.capture.ledger import Ledger
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.parts import Picture, find_movement
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import Plan, Ring, View
from viewsphere.arrays import Array

_AZIMUTHS = 6
"""The number of views at which a ring is compared with the one before."""
_REMEDY = "Put them back exactly, or start a new recording. If they have not, raise `parts_tolerance`."


class PartsWatch:
    """Each check gives a message for the operator, or None."""

    def __init__(self, station: Station, plan: Plan, ledger: Ledger) -> None:
        self._station, self._plan, self._ledger = station, plan, ledger
        self._tolerance = station.rig.config.checks.parts_tolerance or 0.0
        self.on = bool(self._tolerance and plan.rings)
        self._sensor = station.names[0]
        """The sensor that is taken to ride on the jig."""
        self._corners: dict[View, Array] = {}
        self._poses: dict[tuple[View, str], Array | None] = {}
        """The poses of sampled views, so that they need not be searched again."""

    def moved_since(self, view: View, frames: Mapping[str, MeasuredFrame]) -> str | None:
        """A message if the parts have moved since `view`, from whose place `frames` are taken."""
        assert self._station.field is not None
        for name, measured in frames.items():
            before, camera = self._picture(view, name), self._ledger.recording.manifest.sensors[name].camera
            if before and measured.T_camera_world is not None:
                after = measured.frame.rgb, measured.T_camera_world
                if at := find_movement(self._station.field, camera, before, after, self._tolerance):
                    return f"The parts have moved since view {view.number}: {_place(name, at)}. {_REMEDY}"
        return None

    def note(self, view: View, frames: Mapping[str, MeasuredFrame]) -> None:
        """Does a stored view's share of `moved_before` now, while the table settles."""
        if self.on and view in _samples(ring := self._plan.ring_of(view.number)):
            self._poses |= {(view, name): measured.T_camera_world for name, measured in frames.items()}
            if self._comparable(ring):
                self._corners[view] = self._triangulated(view)

    def moved_before(self, ring: Ring) -> str | None:
        """A message if the parts moved between the ring before and this one, while a hand was near."""
        if not self._comparable(ring):
            return None
        known, self._corners = self._corners, {}
        corners = np.vstack(
            [known[view] if view in known else self._triangulated(view) for view in _samples(ring)]
        )
        if at := find_slide(corners, self._tolerance):
            return f"The parts have moved since ring {ring.index}: {_place(self._sensor, at)}. {_REMEDY}"
        return None

    def _comparable(self, ring: Ring) -> bool:
        before = self._plan.rings[max(ring.index - 1, 0)]
        return (
            before.flipped == ring.flipped and 0 < abs(before.elevation - ring.elevation) < FURTHEST_DEGREES
        )

    def _triangulated(self, view: View) -> Array:
        assert self._station.field is not None
        earlier = self._plan.views[view.number - len(self._plan.rings[0].views)]
        camera = self._ledger.recording.manifest.sensors[self._sensor].camera
        before, after = self._picture(earlier, self._sensor), self._picture(view, self._sensor)
        return (
            triangulate_corners(self._station.field, camera, before, after)
            if before and after
            else np.empty((0, 5))
        )

    def _picture(self, view: View, sensor: str) -> Picture | None:
        if view.number not in self._ledger.stored:
            return None
        image = self._ledger.colour(view, sensor)
        if (T_camera_world := self._poses.get((view, sensor))) is None:
            T_camera_world = self._station.gauges[sensor].locate(image)
        return None if T_camera_world is None else (image, T_camera_world)


def _samples(ring: Ring) -> tuple[View, ...]:
    return ring.views[:: max(len(ring.views) // _AZIMUTHS, 1)]


def _place(sensor: str, at: tuple[float, float]) -> str:
    return f"{sensor} sees a change near x = {at[0]:.0f}, y = {at[1]:.0f} mm"
