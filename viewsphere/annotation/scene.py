"""The views of one still scene, read once for finding and fitting all of its instances."""

import threading
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import compress

import numpy as np

from viewsphere.annotation.fitting.crops import ViewCrop, by_sensor, fitted_views, read_crops
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.lines import nearest_to_lines
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import apply, invert
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import depth_of, fusable_views, fuse, pose_of, spread_views
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scene_points import looking_distance
from viewsphere.registration.search.search import PreparedView, prepare_view
from viewsphere.registration.search.sweep_area import support_plane

_SEARCHED_VIEWS, _WITHOUT_DEPTH = 12, 4
"""The search uses 12 views, since more would tell little, and up to 4 more from cameras without depth."""
_WITH_COLOUR_ALONE = 18
"""A colour image tells less than one with depth, so a scene without depth is searched in more views."""
_CROP_MARGIN_MM = 40.0
"""Crops have this margin, so that an instance can be moved a little without the views being read again."""
_ORIGIN_WEIGHT = 0.01
"""Axes within about 6° of each other do not fix their crossing. The markers, at the origin, then do."""
_MOST_HELD_PIXELS = 50_000_000
"""So many pixels, some 250 MB, wait in memory between the search and the crops, to be read only once."""
_plain_fusion = partial(fuse, colours=False)


def read_once(view: PosedView) -> PosedView:
    """Returns a view that keeps its pixels."""
    return replace(view, rgb=cache(view.rgb), depth=view.depth and cache(view.depth))


class Scene:
    """The posed views of one arrangement, with caches of what is made from them. Pixels are read on demand.

    `fusion` turns some views into a mesh of the surface that they show.
    """

    def __init__(self, views: Sequence[PosedView], fusion: Callable[..., Mesh] = _plain_fusion) -> None:
        self.views, self._fusion = [view for view in views if view.T_camera_world is not None], fusion
        if not self.views:
            raise FitError("No view has a camera pose, so nothing can be placed.")
        self.has_depth = any(view.depth for view in self.views)
        self._prepared: list[PreparedView] = []
        self._sizes = np.inf, 0.0
        self._held: dict[PosedView, PosedView] = {}
        self._crops: list[ViewCrop] = []
        self._cropped_bounds, self._reading = np.array([[np.inf] * 3, [-np.inf] * 3]), threading.Lock()

    @cached_property
    def mesh(self) -> Mesh:
        """The surface of the whole scene, fused from its depth images."""
        return self._fusion(self._from_memory(fusable_views(self.views)))

    def during(self, numbers: Container[int]) -> "Scene":
        """Returns the scene of all sensors' views with these numbers. It shares the fused surface."""
        return Scene([view for view in self.views if view.number in numbers], lambda _: self.mesh)

    @cached_property
    def without_depth(self) -> "Scene":
        """The same views as a camera without depth would have taken them."""
        return Scene([replace(view, depth=None) for view in self.views]) if self.has_depth else self

    @cached_property
    def views_in_order(self) -> list[PosedView]:
        """One view for each number, in the order taken: the sharpest with depth, or else the sharpest."""
        ranked = sorted(self.views, key=lambda view: (view.number, bool(view.depth), view.K[0, 0]))
        return list({view.number: view for view in ranked}.values())

    def crop_in_memory(self, view: PosedView) -> ViewCrop | None:
        """Returns the crop that `crops` has already read of this view, if there is one."""
        key = view.sensor, view.number
        return next((each for each in self._crops if (each.sensor, each.number) == key), None)

    @cached_property
    def search_views(self) -> list[PosedView]:
        """The views in which poses are sought and verified. Any leading part covers the view sphere."""
        kinds = [[view for view in self.views if bool(view.depth) == wanted] for wanted in (True, False)]
        counts = _SEARCHED_VIEWS, _WITHOUT_DEPTH if self.has_depth else _WITH_COLOUR_ALONE
        chosen = [
            by_sensor(views, max(count, len({v.sensor for v in views})), count)
            for views, count in zip(kinds, counts, strict=True)
        ]
        nested = (spread_views(views, count + 1) for views in chosen for count in range(len(views)))
        return list(dict.fromkeys(view for views in nested for view in views))

    def prepared(self, models: Iterable[Model], looking_at: Array | None = None) -> list[PreparedView]:
        """Returns the `search_views` as the search needs them, at a resolution that suits all models so far.

        For views without depth, `looking_at` is a point of the world near the models, by default the `focus`.
        """
        diameters = [model.diameter for model in models]
        smallest, largest = min(*diameters, self._sizes[0]), max(*diameters, self._sizes[1])

        def prepare(view: PosedView) -> PreparedView:
            depth = depth_of(view) if view.depth else None
            distance = np.inf if depth is None else looking_distance(depth)
            if distance == np.inf:
                distance = max(apply(pose_of(view), self.focus if looking_at is None else looking_at)[2], 1.0)
            return prepare_view(
                ReducedView.of(view.rgb(), depth, view.K, smallest, distance),
                pose_of(view),
                largest,
                view.sensor,
            )

        with self._reading:
            if smallest < self._sizes[0] or largest > self._sizes[1]:
                if not self._crops and not self._held:
                    self._hold_for_crops()
                views = self._from_memory(self.search_views)
                self._prepared = list(parallel_map(prepare, views, "Reading views"))
                self._sizes = smallest, largest
            return self._prepared

    def _hold_for_crops(self) -> None:
        fitted = set(fitted_views(self.views))
        views = [view for view in self.search_views if view in fitted]
        fits = np.cumsum([np.prod(view.size) for view in views]) <= _MOST_HELD_PIXELS
        self._held = {view: read_once(view) for view in compress(views, fits)}

    def _from_memory(self, views: Iterable[PosedView]) -> list[PosedView]:
        return [self._held.get(view, view) for view in views]

    @cached_property
    def focus(self) -> Array:
        """The point of the world that the first view with any depth looks at, or else where the views' axes
        meet."""
        if not self.has_depth:
            cameras = invert(np.array([pose_of(view) for view in self.search_views]))
            return nearest_to_lines(cameras[:, :3, 3], cameras[:, :3, 2], _ORIGIN_WEIGHT)
        for view in self.search_views:
            if view.depth and (distance := looking_distance(depth_of(view))) < np.inf:
                return apply(invert(pose_of(view)), (0, 0, distance))
        raise FitError("The depth images are empty. Check the depth scale and the sensor's range.")

    def support(self, models: Iterable[Model]) -> Array:
        """Returns the plane (a, b, c, d) on which these models are likeliest to lie. It faces the cameras."""
        views = self.prepared(models)
        return support_plane([view.maps for view in views], views[0].planes)

    def crops(self, placed: Sequence[tuple[Model, Array]]) -> list[ViewCrop]:
        """Returns the views to fit to, at full resolution, cropped round these (model, T_world_model)."""
        if not placed:
            return []
        points = np.vstack([apply(T, model.mesh.hull_vertices) for model, T in placed])
        with self._reading:
            low, high = self._cropped_bounds
            if (points < low).any() or (points > high).any():
                low = np.minimum(low, points.min(0) - _CROP_MARGIN_MM)
                high = np.maximum(high, points.max(0) + _CROP_MARGIN_MM)
                views, occluders = self._from_memory(fitted_views(self.views)), None
                if not all(view.depth for view in views):
                    # Without any depth, only the instances themselves are known to hide anything.
                    occluders = (
                        self.mesh if self.has_depth else join([m.mesh.transformed(T) for m, T in placed])
                    )
                self._cropped_bounds = np.array([low, high])
                self._crops, self._held = read_crops(views, self._cropped_bounds, occluders), {}
            return self._crops
