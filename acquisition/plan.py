"""A plan: the numbered views to take, as immutable data that touches no hardware."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from viewsphere import limits
from viewsphere.configs import ready_file
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, read_yaml, validate

_LEAST_LAST_STEP = 0.05
"""In steps. A step typed as 51.42 means seven views, not an eighth beside the first."""


@dataclass(frozen=True)
class View:
    """One numbered place from which every sensor takes a frame."""

    number: int
    elevation: float | None = None
    """Degrees of the sensors above the table: positive for a flipped object too. None for a snapshot."""
    azimuth: float | None = None
    """Degrees that the table has turned forwards since view 0."""
    flipped: bool = False


@dataclass(frozen=True)
class Ring:
    """One turn of the table. The jig is tilted, and the object flipped, between rings."""

    index: int
    elevation: float
    flipped: bool
    views: tuple[View, ...]


class Plan(Schema):
    """The views that a capture takes. Make one with `for_scene`, `for_object`, `for_snapshots` or `load`.

    A scene or an object is seen in one ring of views for each of the `elevations`, with a view every
    `azimuth_step`; both are in degrees. A plan of `snapshots` needs no table, and takes one view of each
    arrangement. `number` is the scene's or the object's in the dataset. In the `mode` "spinning" the table
    does not stop at the views.

    The class methods raise `InputError` for an impossible plan, and the constructor pydantic's
    `ValidationError`.
    """

    format_version: Literal[1] = 1
    kind: Literal["object", "scene", "snapshots"]
    number: int = Field(default=1, ge=0, le=999_999)
    elevations: tuple[float, ...] = ()
    """One ring each, in order. Negative ones are taken with the object turned over, and come last."""
    azimuth_step: float = Field(default=5.0, ge=0.1, le=360)
    mode: Literal["stepped", "spinning"] = "stepped"
    spin_speed: float | None = Field(default=None, gt=0)
    """Degrees per second; by default what the slowest sensor can follow."""
    snapshots: int = Field(default=0, ge=0, le=limits.MAX_VIEWS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "snapshots":
            if not self.snapshots or self.elevations or self.mode == "spinning":
                raise ValueError("snapshots need a count of at least 1, and have no elevations or spinning")
            return self
        flips = [elevation < 0 for elevation in self.elevations]
        if not self.elevations or self.snapshots:
            raise ValueError(f"a plan of kind {self.kind} needs elevations, and has no snapshots")
        if not all(0 < abs(elevation) <= 90 for elevation in self.elevations):
            raise ValueError("an elevation lies above 0 and at most at 90 degrees")
        if len(set(self.elevations)) < len(self.elevations):
            raise ValueError("an elevation is listed twice")
        if any(flips) and self.kind == "scene":
            raise ValueError("a scene cannot be turned over, so its elevations must be positive")
        if flips != sorted(flips):
            raise ValueError("the object is turned over once, so list the negative elevations last")
        if len(self.elevations) * self._views_per_ring > limits.MAX_VIEWS:
            raise ValueError(f"more than the limit of {limits.MAX_VIEWS:,} views")
        return self

    @classmethod
    def load(cls, name_or_file: Path | str, **changes: Any) -> Self:
        """Reads a plan file, or a ready plan such as "tless-scene", with `changes` to its keys.

        A change of None is no change. Raises `InputError` if there is no such plan, or if it is not valid.
        """
        file = Path(name_or_file)
        if not file.suffix and not file.is_file():
            file = ready_file("plans", str(name_or_file))
        stated = read_yaml(file)
        if not isinstance(stated, dict):
            raise InputError(f"{file}: not a plan. It needs the keys `kind` and `elevations`.")
        changes = {key: value for key, value in changes.items() if value is not None}
        return validate(cls, stated | changes, f"the plan {name_or_file}")

    @classmethod
    def for_scene(
        cls, number: int, elevations: Sequence[float] | None = None, azimuth_step: float | None = None
    ) -> Self:
        """The plan for scene `number`: T-LESS's 504 test views, or other rings, in degrees."""
        return cls.load("tless-scene", number=number, elevations=elevations, azimuth_step=azimuth_step)

    @classmethod
    def for_object(
        cls, number: int, elevations: Sequence[float] | None = None, azimuth_step: float | None = None
    ) -> Self:
        """The plan for object `number`: T-LESS's 1,296 training views, or other rings, in degrees."""
        return cls.load("tless-object", number=number, elevations=elevations, azimuth_step=azimuth_step)

    @classmethod
    def for_snapshots(cls, count: int, number: int = 1) -> Self:
        """The plan for one view of each of `count` arrangements."""
        return validate(cls, {"kind": "snapshots", "snapshots": count, "number": number}, "the plan")

    def with_flip(self, flip: bool) -> Self:
        """This plan with its upper rings alone or, with `flip`, followed by their mirror images."""
        upper = [elevation for elevation in self.elevations if elevation > 0]
        lower = [-elevation for elevation in reversed(upper)] if flip else []
        return validate(type(self), self.model_dump() | {"elevations": upper + lower}, "the plan")

    @property
    def _views_per_ring(self) -> int:
        return math.ceil(360 / self.azimuth_step - _LEAST_LAST_STEP)

    @cached_property
    def rings(self) -> tuple[Ring, ...]:
        """The rings in the order in which they are taken. Snapshots have none."""
        count, rings = self._views_per_ring, []
        for index, signed in enumerate(self.elevations):
            views = (
                View(index * count + step, abs(signed), round(step * self.azimuth_step, 6), signed < 0)
                for step in range(count)
            )
            rings.append(Ring(index, abs(signed), signed < 0, tuple(views)))
        return tuple(rings)

    @cached_property
    def views(self) -> tuple[View, ...]:
        """All views, in the order of their numbers."""
        snapshots = (View(number) for number in range(self.snapshots))
        return (*snapshots, *(view for ring in self.rings for view in ring.views))

    def ring_of(self, view: int) -> Ring:
        """The ring that holds the view with this number."""
        return self.rings[view // self._views_per_ring]
