"""The shapes of things without a model, where no depth shows them.

Multi-view stereo on edges gives points in space. Those that belong to no model are clustered into things, and
each thing is taken to fill its convex hull, down to the plane z = 0.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.colour.coverage import in_memory, windows_on
from viewsphere.reconstruction.colour.edge_stereo import match_edges
from viewsphere.reconstruction.colour.edgels import find_edgels
from viewsphere.reconstruction.fusion import camera_distance, spread_views
from viewsphere.reconstruction.windows import eye_of, pixel_size
from viewsphere.registration.search.collision import distance_outside
from viewsphere.registration.search.model import Model

_FEWEST_VIEWS, _MOST_VIEWS = 8, 24
_REACH, _PIXEL = 0.25, 1 / 500
"""How far from an instance things are sought, and with what pixels, as shares of the cameras' distance."""
_ON_MODEL_PIXELS = 3
"""An edge point belongs to a model within this distance of its convex hull."""
_LINK_PIXELS, _LEAST_POINTS = 15, 100
"""Points this near each other belong to one thing. Fewer are a highlight, and not the edges of a thing."""
_VOXEL_PIXELS = 3
"""Voxels of this side are linked in place of points, which saves millions of pairs."""
PosedModel = tuple[Model, Array]
"""A model and its T_world_model."""


def unmodelled_things(
    views: Sequence[PosedView], instances: Sequence[PosedModel], others: Sequence[PosedModel]
) -> list[Model]:
    """Returns what may occlude the `instances`, apart from the `others`, as models in the world's frame.

    Things are sought round the first instance.
    """
    above = [view for view in views if eye_of(view)[2] > 0]
    if len(above) < _FEWEST_VIEWS:
        return []
    centres = np.array([apply(T, model.centre) for model, T in instances])
    # The hull of a bin, or of a ring of things, holds an instance and yet need not hide it.
    return [
        Model(Mesh(hull.points, hull.simplices))
        for hull in _hulls(above, centres[0], [*instances, *others])
        if (distance_outside(hull.equations, centres) > 0).all()
    ]


def _hulls(
    views: Sequence[PosedView], centre: Array, placed: Sequence[PosedModel]
) -> Iterator["scipy.spatial.ConvexHull"]:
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
    voxels, voxel_of = np.unique(np.rint(points / (_VOXEL_PIXELS * pixel)), axis=0, return_inverse=True)
    tree = scipy.spatial.KDTree(voxels)
    links = tree.sparse_distance_matrix(tree, _LINK_PIXELS / _VOXEL_PIXELS, output_type="coo_matrix")
    thing_of = scipy.sparse.csgraph.connected_components(links, directed=False)[1][voxel_of.ravel()]
    for thing in np.flatnonzero(np.bincount(thing_of) >= _LEAST_POINTS):
        own = points[thing_of == thing]
        yield scipy.spatial.ConvexHull(np.vstack([own, own * [1, 1, 0]]), qhull_options="QJ")
