"""Rough places and poses from pixels that a person has clicked in posed views."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.lines import nearest_to_lines
from viewsphere.geometry.transforms import apply, from_vector, invert, rigid
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.near_symmetries import distinct

LEAST_PAIRS = 4
"""Three pairs in one view leave up to four poses, and fit any slip of the hand exactly."""
MOST_CLICKS = 100
_LEAST_PARALLAX_DEGREES = 15.0
"""At this angle between two rays, a click that is 1 mm off moves their crossing by 4 mm."""
_CLICK_SHARE = 0.02
"""A person hits a corner to about this share of the model's diameter, on the model and in an image alike."""
_SLIP = 4.0
"""A pair that is off by this many times a click's error is a mistake."""
_TRIED_ROTATIONS, _REFINED_ROTATIONS = 2000, 16
"""So many rotations lie about 15° apart. The best of them are refined."""
_MOST_POSES = 2


class Ray(NamedTuple):
    """A clicked pixel of an undistorted view, with pixel centres at integers."""

    view: PosedView
    pixel: Array


def triangulate(rays: Sequence[Ray], tolerance_mm: float) -> Array:
    """Returns the point of the world with the least squared distance from the rays.

    Raises InputError if the rays are all but parallel, meet behind a camera, or pass the point by more than
    `tolerance_mm`.
    """
    origins, directions, across = _lines(rays)
    if len(rays) < 2 or np.abs(directions @ directions.T).min() > np.cos(np.radians(_LEAST_PARALLAX_DEGREES)):
        raise InputError(
            f"Click the part in two views that see it from directions at least {_LEAST_PARALLAX_DEGREES:.0f}°"
            " apart."
        )
    point = nearest_to_lines(origins, directions)
    misses = np.linalg.norm(np.einsum("nij,nj->ni", across, point - origins), axis=1)
    if misses.max() > tolerance_mm or (np.einsum("ni,ni->n", point - origins, directions) <= 0).any():
        raise InputError("These clicks cannot be on one part. Click the same part in each view.")
    return point


def poses_from_pairs(model: Model, points: Array, rays: Sequence[Ray]) -> list[Array]:
    """Returns each T_world_model that puts the model's (n, 3) points on their rays, the best first.

    This is PnP for any number of views. The unknowns are the pose's six, and the residuals are reprojection
    errors, scaled to millimetres at the model. There is no prior. The starts are many rotations, each with
    the translation that brings the points nearest to their rays. Points in one plane may fit two poses.
    One view hardly fixes the distance, so a pose is followed by the one that stands on the plane z = 0,
    if the clicks allow that too.

    Raises InputError if the points are too few or lie on one line, and FitError if no pose fits them.
    """
    click_mm = _CLICK_SHARE * model.diameter
    if len(points) < LEAST_PAIRS or np.linalg.svd(points - points.mean(0))[1][1] < _SLIP * click_mm:
        raise InputError(f"Give at least {LEAST_PAIRS} pairs of points, far apart and not on one line.")
    if np.ptp(_lines(rays)[1], axis=0).max() < 1 / rays[0].view.K[0, 0]:
        raise InputError("All the clicks are on one pixel. Click each point where the image shows it.")
    poses = np.array([_refined(start, points, rays) for start in _starts(points, rays)]).reshape(-1, 4, 4)
    misses = np.array([np.linalg.norm(_residuals_mm(T, points, rays), axis=1) for T in poses])
    if not len(poses) or misses.max(1).min() > _SLIP * click_mm:
        raise FitError("No pose fits all these pairs. One of them is on different points: click them again.")
    costs, apart = np.square(misses).sum(1), _SLIP * click_mm
    minima = poses[np.argsort(costs)]
    minima = minima[distinct(minima, model.landmarks, apart, _MOST_POSES)]
    both = (pose for T in minima for pose in (T, _on_table(model, T, rays[0].view)))
    likely = np.array(
        [T for T in both if np.square(_residuals_mm(T, points, rays)).sum() < costs.min() + apart**2]
    )
    return list(likely[distinct(likely, model.landmarks, apart)])


def _on_table(model: Model, T_world_model: Array, view: PosedView) -> Array:
    """Slides a pose along the view's line of sight until its lowest point is at z = 0."""
    sight = apply(T_world_model, model.centre) - invert(pose_of(view))[:3, 3]
    lowest = apply(T_world_model, model.mesh.hull_vertices)[:, 2].min()
    return rigid(None, -lowest / min(sight[2], -1.0) * sight) @ T_world_model


def _lines(rays: Sequence[Ray]) -> tuple[Array, Array, Array]:
    """Each ray's origin and unit direction in the world, and the matrix that projects across it."""
    cameras = invert(np.array([pose_of(ray.view) for ray in rays]).reshape(-1, 4, 4))
    in_camera = np.array([np.linalg.solve(ray.view.K, [*ray.pixel, 1]) for ray in rays]).reshape(-1, 3)
    directions = np.einsum("nij,nj->ni", cameras[:, :3, :3], in_camera)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return cameras[:, :3, 3], directions, np.eye(3) - directions[:, :, None] * directions[:, None]


def _starts(points: Array, rays: Sequence[Ray]) -> list[Array]:
    """The poses in front of the cameras whose points lie nearest to the rays, among many rotations."""
    origins, directions, across = _lines(rays)
    rotations = Rotation.random(_TRIED_ROTATIONS, rng=0).as_matrix()
    turned = points @ rotations.mT - origins
    shifts = -np.linalg.solve(across.sum(0), np.einsum("nij,rnj->ir", across, turned)).T
    from_cameras = turned + shifts[:, None]
    costs = np.einsum("rni,nij,rnj->r", from_cameras, across, from_cameras)
    in_front = (np.einsum("rni,ni->rn", from_cameras, directions) > 0).all(1)
    best = [i for i in np.argsort(costs) if in_front[i]][:_REFINED_ROTATIONS]
    return [rigid(rotations[i], shifts[i]) for i in best]


def _residuals_mm(T_world_model: Array, points: Array, rays: Sequence[Ray]) -> Array:
    def residual(point: Array, ray: Ray) -> Array:
        in_camera = apply(pose_of(ray.view), point)
        return (project_pinhole(ray.view.K, in_camera) - ray.pixel) * in_camera[2] / ray.view.K[0, 0]

    return np.array(list(map(residual, apply(T_world_model, points), rays)))


def _refined(start: Array, points: Array, rays: Sequence[Ray]) -> Array:
    def residuals(twist: Array) -> Array:
        return _residuals_mm(start @ from_vector(twist), points, rays).ravel()

    return start @ from_vector(least_squares(residuals, np.zeros(6), method="lm").x)
