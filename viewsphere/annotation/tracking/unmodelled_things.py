"""Whether a thing without a model hides an instance, where no depth shows that thing.

An instance that is missed in the last views may have been taken away, or may only be occluded. Multi-view
stereo on edges tells these apart: its points that belong to no model are clustered into things, and each
thing occludes with its convex hull. Only views that show the instance in place are used, so the instance
cannot become its own occluder by moving.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy

from viewsphere.annotation.tracking.observations import Presence, observe_view
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.colour.coverage import in_memory, windows_on
from viewsphere.reconstruction.colour.edge_stereo import match_edges
from viewsphere.reconstruction.colour.edgels import find_edgels
from viewsphere.reconstruction.fusion import camera_distance, pose_of, spread_views
from viewsphere.reconstruction.windows import eye_of, pixel_size
from viewsphere.registration.search.collision import distance_outside
from viewsphere.registration.search.model import Model

_FEWEST_VIEWS, _MOST_VIEWS = 8, 24
_REACH, _PIXEL = 0.25, 1 / 500
"""How far from the instance things are sought, and with what pixels, as shares of the cameras' distance."""
_ON_MODEL_PIXELS = 3
"""An edge point belongs to a model within this distance of its convex hull."""
_LINK_PIXELS, _LEAST_POINTS = 15, 100
"""Points this near each other belong to one thing. Fewer are a highlight, and not the edges of a thing."""
_Placed = tuple[Model, Array]


def is_hidden_by_unmodelled_things(
    instance: _Placed,
    others: Sequence[_Placed],
    shown_in: Sequence[PosedView],
    missed_in: Sequence[PosedView],
) -> bool:
    """Tells whether something occludes an instance in each view that misses it.

    Each instance is a (model, T_world_model). The things are taken to stand on or over the plane z = 0.
    """
    above = [view for view in shown_in if eye_of(view)[2] > 0]
    if len(above) < _FEWEST_VIEWS:
        return False
    centre = apply(instance[1], instance[0].centre)
    things = [(Model(hull), np.eye(4)) for hull in _hulls(above, centre, [instance, *others])]

    def is_explained(view: PosedView) -> bool:
        own, *rest = ((model, pose_of(view) @ T) for model, T in (instance, *others, *things))
        (seen,) = observe_view(replace(view, depth=None), [own], rest)
        return seen.presence is Presence.HIDDEN or seen.contour_is_in_place

    return bool(things) and all(map(is_explained, missed_in))


def _hulls(views: Sequence[PosedView], centre: Array, placed: Sequence[_Placed]) -> Iterator[Mesh]:
    """Yields the convex hull of each thing near `centre`, down to the ground."""
    distance = camera_distance(views, centre)
    reach, pixel = _REACH * distance, max(_PIXEL * distance, pixel_size(views[0], centre))
    region = np.array([[*centre[:2] - reach, 0], [*centre[:2] + reach, max(centre[2], 0) + reach]])
    windows = windows_on(in_memory(spread_views(views, _MOST_VIEWS)), region, pixel)
    same_exposure = np.zeros((len(windows), 3), np.float32)
    points = match_edges(find_edgels(windows, same_exposure), region, pixel).standing
    for model, T in placed:
        points = points[
            distance_outside(model.solid.walls, apply(invert(T), points)) > _ON_MODEL_PIXELS * pixel
        ]
    tree = scipy.spatial.KDTree(points)
    links = tree.sparse_distance_matrix(tree, _LINK_PIXELS * pixel, output_type="coo_matrix")
    thing_of = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    for thing in np.flatnonzero(np.bincount(thing_of) >= _LEAST_POINTS):
        own = points[thing_of == thing]
        hull = scipy.spatial.ConvexHull(np.vstack([own, own * [1, 1, 0]]), qhull_options="QJ")
        # The hull of a bin, or of a ring of things, holds the instance and yet need not hide it.
        if distance_outside(hull.equations, centre[None])[0] > 0:
            yield Mesh(hull.points, hull.simplices)
