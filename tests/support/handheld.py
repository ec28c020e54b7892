"""Judging poses of a real hand-held sequence, which has no truth, by how well its depth images agree."""

import itertools

import numpy as np
from scipy.optimize import least_squares

from tests.support.stock import StockAruco
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.geometry.camera import back_project, project_pinhole
from viewsphere.geometry.transforms import apply, from_vector, invert, to_vector


def median_gap(views):
    """Over all ordered pairs of (K, T_camera_world, depth): |depth carried from one - the other's|."""
    clouds = [
        apply(invert(T), back_project(K, depth)[::8, ::8][depth[::8, ::8] > 0]) for K, T, depth in views
    ]
    gaps = []
    for source, target in itertools.permutations(range(len(views)), 2):
        K, T, depth = views[target]
        points = apply(T, clouds[source])
        points = points[points[:, 2] > 100]
        pixels = np.rint(project_pinhole(K, points)).astype(int)
        inside = ((pixels >= 0) & (pixels < depth.shape[::-1])).all(1)
        measured = depth[pixels[inside, 1], pixels[inside, 0]]
        gaps.append(np.abs(points[inside, 2] - measured)[measured > 0])
    return float(np.median(np.concatenate(gaps)))


def stock_bundle(greys, depths, camera, field, starts):
    """The peer: markers and views adjusted to ArUco's corners, then scaled to depth.

    It starts from our `field` and poses, which spares it the search for the right minimum.
    """
    detector = StockAruco(field.family, field.ids)
    seen = {n: corners for n in starts if len(corners := detector.detect(greys[n])) >= 2}
    numbers = list(seen)
    view = np.array([numbers.index(n) for n in seen for _ in seen[n]])
    marker = np.array([field.index_of[i] for n in seen for i in seen[n]])
    pixels = np.array([quad for n in seen for quad in seen[n].values()])
    square = UNIT_CORNERS * field.sizes[0]

    def corners(vector):
        T = from_vector(vector.reshape(-1, 6))
        return apply(T[view] @ T[len(numbers) + marker], square)

    start = to_vector(np.array([*(starts[n] for n in numbers), *field.T_world_marker])).ravel()
    solved = least_squares(
        lambda vector: (camera.project(corners(vector)) - pixels).ravel(),
        start, loss="soft_l1", x_scale="jac", max_nfev=15,
    ).x  # fmt: skip
    at = np.clip(np.rint(pixels).astype(int), 0, np.subtract(camera.size, 1))
    measured = np.array(
        [depths[numbers[v]][quad[:, 1], quad[:, 0]] for v, quad in zip(view, at, strict=True)]
    )
    poses = from_vector(solved.reshape(-1, 6))[: len(numbers)]
    poses[:, :3, 3] *= np.median((measured / corners(solved)[..., 2])[measured > 0])
    return dict(zip(numbers, poses, strict=True))
