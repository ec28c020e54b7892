"""How an object was turned over between the two halves of its recording: by shape, then by colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, invert, mean_shift, rigid, turn
from viewsphere.reconstruction.halves import Half
from viewsphere.reconstruction.support import heights
from viewsphere.registration.icp import Target, align
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.point_pair_features import PointPairTable
from viewsphere.symmetry.near_symmetries import distinct

_IMPOSSIBLE_COST = 12.0
_LEAST_TILT_COSINE = 0.7
_SHAPE_TIE = 0.04
_SYMMETRY_TIE = 0.015
"""Two poses fit equally well if they differ on less than this share of the surface."""
_SAME_WAY_COSINE = 0.6
_COLOUR_DECIDES = 0.85
"""Colour decides only if it lowers the mismatch to this share; less is noise and shading."""
_UP = np.array([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class Flip:
    T_upright_flipped: Array
    """From the flipped half's world to the upright half's."""
    gap_mm: float
    """The median distance between the halves where they overlap."""
    flags: tuple[str, ...] = ()


def align_halves(upright: Half, flipped: Half) -> Flip:
    """Without a model. The object must have been tilted by more than 45°."""
    diameter, source = flipped.mesh.diameter, _sample(flipped)
    coarse = Target(upright.cloud.thinned(diameter / 30), diameter / 30)
    poses = align(source[:200], coarse, _guesses(upright, flipped), diameter * np.geomspace(0.1, 0.03, 8))
    poses = poses[poses[:, 2, 2] < _LEAST_TILT_COSINE]
    poses = poses[np.argsort(-_shape_scores(upright, flipped, poses, 200, 3.0))]
    poses = _polished(upright, flipped, poses[distinct(poses, source.points[:24], 0.02 * diameter, 150)])
    scores = _shape_scores(upright, flipped, poses, 2000, 1.5)
    if not len(poses) or scores.max() < 0.05:
        raise FitError(
            "The upright and the flipped half do not fit together. Record lower elevations, so that they"
            " overlap, or give the CAD model with --models."
        )
    tied = poses[np.argsort(-scores)][np.sort(-scores) <= _SHAPE_TIE - scores.max()]
    index, decided = _best_colours(upright, flipped, tied)
    best, flags = tied[index], []
    if decided:
        centre = upright.mesh.bounds.mean(0)
        turned = np.array([turn(_UP, degrees, centre) @ best for degrees in sorted(range(-6, 7), key=abs)])
        turned = _polished(upright, flipped, turned)
        best = turned[_best_colours(upright, flipped, turned)[0]]
    elif any(_changes_the_whole(upright, flipped, best, other) for other in tied[1:]):
        flags.append(
            "ambiguous: the halves fit together in several ways, and their colours do not tell which"
        )
    gaps, cosines, _ = upright.target.gaps(source, best)
    return Flip(best, float(np.median(gaps[(gaps < 2) & (cosines > 0.8)])), tuple(flags))


def agree_in_colour(
    upright: Sequence[PosedView], flipped: Sequence[PosedView], model: Model, poses: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The model's pose in each half, one of them turned by a symmetry if the colours then match better."""
    symmetries = model.symmetries.transforms(120)[1:]
    if not len(symmetries):
        return poses
    halves = [Half.around(views, model.mesh, T) for views, T in zip((upright, flipped), poses, strict=True)]
    pairs = [poses]
    for index, half in enumerate(halves):
        # A symmetry need not hold for small details. If this half shows them, they decide.
        turned = np.vstack([poses[index][None], poses[index] @ symmetries])
        fits = _closeness(*model.target.gaps(_sample(half), invert(turned))[:2], half.tolerance).mean(1)
        for T in turned[1:][fits[1:] > (1 - _SYMMETRY_TIE) * fits[0]]:
            pairs.append((poses[0], T) if index else (T, poses[1]))
        if len(pairs) > len(symmetries):
            break
    if len(pairs) == 1:
        return poses
    return pairs[_best_colours(halves[0], halves[1], np.array([a @ invert(b) for a, b in pairs]))[0]]


def _closeness(gaps: Array, cosines: Array, tolerance: float) -> Array:
    """From 1 for a point on a surface that faces its way, to 0 at `tolerance` from it."""
    return (cosines > _SAME_WAY_COSINE) * np.maximum(1 - (gaps / tolerance) ** 2, 0) ** 2


def _sample(half: Half) -> OrientedPoints:
    return half.cloud[np.random.default_rng(0).permutation(len(half.cloud))[:3000]]


def _guesses(upright: Half, flipped: Half) -> Array:
    """Plain turnings-over in place, and what point pairs suggest."""
    spacing = flipped.mesh.diameter / 15
    pairs = PointPairTable(flipped.cloud, spacing, 0.85 * flipped.mesh.diameter)
    voted = pairs.vote(upright.cloud.thinned(spacing), 600)[0]
    above, below = (rigid(None, half.mesh.bounds.mean(0)) for half in (upright, flipped))
    over = turn((1, 0, 0), 180) @ invert(below)
    return np.vstack([[above @ turn(_UP, degrees) @ over for degrees in range(0, 360, 5)], voted])


def _shape_scores(upright: Half, flipped: Half, poses: Array, count: int, tolerance: float) -> Array:
    """Overlap, less a heavy cost for what lies in the other half's empty space or under its table."""
    scores = 0.03 * -poses[:, 2, 2]  # all else being equal, it was turned right over
    for fixed, moved, motions in ((upright, flipped, poses), (flipped, upright, invert(poses))):
        source = _sample(moved)[:count]
        points = apply(motions, source.points)
        impossible = fixed.seen_through(points) | (heights(fixed.table, points) < -tolerance)
        overlap = _closeness(*fixed.target.gaps(source, motions)[:2], tolerance)
        scores = scores + (overlap - _IMPOSSIBLE_COST * impossible).mean(1) / 2
    return scores


def _polished(upright: Half, flipped: Half, poses: Array) -> Array:
    """Upright walls let the halves slide; then the table settles it, which the object touched both times."""
    source = _sample(flipped)
    poses = align(source[:1500], upright.target, poses, np.geomspace(3, 0.7, 8))
    for T in poses:
        gaps, cosines, nearest = upright.target.gaps(source, T)
        slopes = upright.cloud.normals[nearest[(gaps < 1) & (cosines > 0.8)], 2]
        if T[2, 2] < -0.98 and (np.abs(slopes) > 0.6).sum() <= 0.04 * len(slopes):
            levels = heights(upright.table, apply(T, source.points))
            T[2, 3] -= np.median(levels[levels < np.quantile(levels, 0.005) + 0.7])
    return poses


def _best_colours(upright: Half, flipped: Half, poses: Array) -> tuple[int, bool]:
    """The first pose, unless colour speaks clearly for another; and whether colour tells any apart."""
    mismatches = []
    for T in poses:
        gaps, cosines, nearest = upright.target.gaps(flipped.cloud, T)
        both = np.flatnonzero((gaps < 1.5) & (cosines > 0.8))
        ratios = np.log((upright.colours[nearest[both]] + 20.0) / (flipped.colours[both] + 20.0))
        # The light falls differently on the two, by the way a surface faces.
        normals = upright.cloud.normals[nearest[both]]
        shading = np.column_stack([np.ones(len(both)), normals, normals[:, 2] ** 2, normals[:, 2] ** 3])
        ratios -= shading @ np.linalg.lstsq(shading, ratios)[0]
        chroma = ratios - ratios.mean(1, keepdims=True)
        mismatch = np.minimum(ratios**2, 0.25) + 4 * np.minimum(chroma**2, 0.25)
        mismatches.append(mismatch.mean() + 2e-4 if len(both) > 100 else np.inf)
    best = int(np.argmin(mismatches))
    far = [mean_shift(poses[best], T, flipped.cloud.points[::200]) > 3 for T in poses]
    rest = np.compress(far, mismatches)
    decided = bool(len(rest) and mismatches[best] < _COLOUR_DECIDES * np.median(rest))
    return (best if decided else 0), decided


def _changes_the_whole(upright: Half, flipped: Half, best: Array, other: Array) -> bool:
    """If either half is the same after the motion between two answers, both answers give one model."""
    motions = ((upright, other @ invert(best)), (flipped, invert(other) @ best))
    return all((half.target.gaps(_sample(half), T)[0] > 1.5).mean() > 0.02 for half, T in motions)
