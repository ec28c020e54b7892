"""Registering the two halves of an object that was turned over: by shape, then by colour.

Point-pair features and plain half turns give starting poses, which ICP refines. They are scored by overlap
and by violations of free space, and colour decides between those that tie.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, invert, mean_shift, rigid, turn
from viewsphere.reconstruction.colour.coverage import in_memory
from viewsphere.reconstruction.colour.drawn_depth import with_drawn_depth
from viewsphere.reconstruction.halves import Half
from viewsphere.reconstruction.support import heights
from viewsphere.registration.icp import Target, align
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.point_pair_features import PointPairTable
from viewsphere.symmetry.near_symmetries import distinct

_VIOLATION_COST = 12.0
"""A point in the other half's free space cancels this many that overlap."""
_VIOLATION_COST_WITHOUT_DEPTH = 3.0
"""Of a shape from colour, up to a tenth lies in free space even at the true pose."""
_LEAST_TILT_COSINE = 0.7
"""The object must have been tilted by more than 45°."""
_SHAPE_TIE = 0.04
"""Poses whose scores lie this near to the best are left for colour to decide."""
_SYMMETRY_TIE = 0.015
"""Two poses fit equally well if they differ on less than this share of the surface."""
_SAME_WAY_COSINE = 0.6
"""Points overlap only if their normals agree within 53°."""
_COLOUR_DECIDES = 0.85
"""Colour decides only if it lowers the mismatch to this share; less is noise and shading."""
_UP = np.array([0.0, 0, 1])
_MATCH_COSINE = 0.8
"""Points are compared in distance or in colour only if their normals agree within 37°."""
_SAMPLE_POINTS = 3000
"""This many random points stand for a half."""
_PAIR_STEPS = 15
"""The point-pair features have this many steps to the diameter."""
_LONGEST_PAIR = 0.85
"""Their longest pair spans this many diameters."""
_REFERENCE_POINTS = 600
"""This many points vote for a pose."""
_COARSE_CELLS = 30
"""The target of coarse ICP has this many cells to the diameter."""
_COARSE_POINTS = 200
"""Coarse ICP and its scores use this many points."""
_COARSE_REACHES = np.geomspace(0.1, 0.03, 8)
"""The largest correspondence distance in each step of coarse ICP, in diameters."""
_COARSE_TOLERANCE_MM = 3.0
"""After coarse ICP, points this near to the other half overlap it."""
_APART, _MOST_REFINED = 0.02, 150
"""Poses that lie this many diameters apart go on to fine ICP, up to this many."""
_FINE_POINTS = 1500
"""Fine ICP uses this many points."""
_FINE_REACHES_MM = np.geomspace(3, 0.7, 8)
"""The largest correspondence distance in each step of fine ICP."""
_SCORING_POINTS, _TOLERANCE_MM = 2000, 1.5
"""After fine ICP, a pose is scored by this many points, which overlap within this distance."""
_LEAST_SCORE = 0.05
"""The halves fit together if about this share of them overlaps."""
_TURNED_OVER_BONUS = 0.03
"""A pose earns this for turning the object right over, which is less than a tie."""
_UPSIDE_DOWN_COSINE = -0.98
"""An object within 11° of upside down stood on two opposite ends."""
_LEVEL_COSINE, _LEAST_LEVEL_SHARE = 0.6, 0.04
"""The halves can slide vertically unless this share of their overlap lies within 53° of level."""
_LOWEST_QUANTILE, _LOWEST_BAND_MM = 0.005, 0.7
"""The end that touched the table is what lies within this band over this quantile of the heights."""
_DARK_LEVEL = 20.0
"""These grey levels are added before colours are divided, since dark ones are mostly noise."""
_LARGEST_MISMATCH, _CHROMA_WEIGHT = 0.25, 4
"""Squared log ratios are cut off here, against highlights. Chroma weighs more, since shading spares it."""
_MISMATCH_FLOOR, _LEAST_COMPARED = 2e-4, 100
"""A floor on the mismatch keeps plain colours from deciding. It is measured from more than this many points.
"""
_OTHER_POSE_MM = 3
"""Colour must prefer the best pose to those that lie further from it than this."""
_CHANGED_SHARE = 0.02
"""A motion changes a half if it takes more than this share of it off its surface."""


@dataclass(frozen=True, eq=False)
class Flip:
    """The registration of the flipped half to the upright one."""

    T_upright_flipped: Array
    """The transform from the flipped half's world to the upright half's."""
    gap_mm: float
    """The median distance between the halves where they overlap."""
    flags: tuple[str, ...] = ()


def align_halves(upright: Half, flipped: Half) -> Flip:
    """Registers two halves without a model, or raises FitError. The tilt must have been over 45°."""
    diameter, source = flipped.mesh.diameter, _sample(flipped)
    coarse = Target(upright.surface.thinned(diameter / _COARSE_CELLS), diameter / _COARSE_CELLS)
    poses = align(
        source[:_COARSE_POINTS], coarse, _starting_poses(upright, flipped), diameter * _COARSE_REACHES
    )
    poses = poses[poses[:, 2, 2] < _LEAST_TILT_COSINE]
    poses = poses[np.argsort(-_shape_scores(upright, flipped, poses, _COARSE_POINTS, _COARSE_TOLERANCE_MM))]
    poses = _refined(
        upright, flipped, poses[distinct(poses, source.points[:24], _APART * diameter, _MOST_REFINED)]
    )
    scores = _shape_scores(upright, flipped, poses, _SCORING_POINTS, _TOLERANCE_MM)
    if not len(poses) or scores.max() < _LEAST_SCORE:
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
        turned = _refined(upright, flipped, turned)
        best = turned[_best_colours(upright, flipped, turned)[0]]
    elif any(_changes_the_whole(upright, flipped, best, other) for other in tied[1:]):
        flags.append(
            "ambiguous: the halves fit together in several ways, and their colours do not tell which"
        )
    gaps, cosines, _ = upright.target.gaps(source, best)
    return Flip(best, float(np.median(gaps[(gaps < 2) & (cosines > _MATCH_COSINE)])), tuple(flags))


def agree_in_colour(
    upright: Sequence[PosedView], flipped: Sequence[PosedView], model: Model, poses: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Returns the model's pose in each half, one turned by a symmetry if colours then match better."""
    symmetries = model.symmetries.transforms(120)[1:]
    if not len(symmetries):
        return poses
    halves = []
    for views, T in zip((upright, flipped), poses, strict=True):
        if not any(view.depth for view in views):
            views = with_drawn_depth(in_memory(views), model.mesh.transformed(T))
        halves.append(Half.around(views, model.mesh, T))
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
    """Returns 1 for a point on a surface that faces its way, and Tukey's weight up to `tolerance`."""
    return (cosines > _SAME_WAY_COSINE) * np.maximum(1 - (gaps / tolerance) ** 2, 0) ** 2


def _sample(half: Half) -> OrientedPoints:
    return half.cloud[np.random.default_rng(0).permutation(len(half.cloud))[:_SAMPLE_POINTS]]


def _starting_poses(upright: Half, flipped: Half) -> Array:
    """Returns half turns in place at every 5° of heading, and the poses that point pairs vote for."""
    spacing = flipped.mesh.diameter / _PAIR_STEPS
    pairs = PointPairTable(flipped.surface, spacing, _LONGEST_PAIR * flipped.mesh.diameter)
    voted = pairs.vote(upright.surface.thinned(spacing), _REFERENCE_POINTS)[0]
    above, below = (rigid(None, half.mesh.bounds.mean(0)) for half in (upright, flipped))
    over = turn((1, 0, 0), 180) @ invert(below)
    return np.vstack([[above @ turn(_UP, degrees) @ over for degrees in range(0, 360, 5)], voted])


def _shape_scores(upright: Half, flipped: Half, poses: Array, count: int, tolerance: float) -> Array:
    """Scores the overlap, less a heavy cost for what lies in the other's free space or under its table."""
    scores = _TURNED_OVER_BONUS * -poses[:, 2, 2]  # all else being equal, it was turned right over
    for fixed, moved, motions in ((upright, flipped, poses), (flipped, upright, invert(poses))):
        source = _sample(moved)[:count]
        points = apply(motions, source.points)
        cost = _VIOLATION_COST_WITHOUT_DEPTH if moved.confirmation else _VIOLATION_COST
        impossible = fixed.seen_through(points) | (heights(fixed.table, points) < -tolerance)
        overlap = _closeness(*fixed.target.gaps(source, motions)[:2], tolerance)
        scores = scores + (overlap - cost * impossible).mean(1) / 2
    return scores


def _refined(upright: Half, flipped: Half, poses: Array) -> Array:
    """Refines poses by ICP. Where upright walls let the halves slide, the table sets the height."""
    source = _sample(flipped)
    poses = align(source[:_FINE_POINTS], upright.target, poses, _FINE_REACHES_MM)
    for T in poses:
        gaps, cosines, nearest = upright.target.gaps(source, T)
        slopes = upright.cloud.normals[nearest[(gaps < 1) & (cosines > _MATCH_COSINE)], 2]
        if T[2, 2] < _UPSIDE_DOWN_COSINE and (
            np.abs(slopes) > _LEVEL_COSINE
        ).sum() <= _LEAST_LEVEL_SHARE * len(slopes):
            levels = heights(upright.table, apply(T, source.points))
            lowest = np.median(levels[levels < np.quantile(levels, _LOWEST_QUANTILE) + _LOWEST_BAND_MM])
            # A shape from colour may have a false bump on top, which must not lift it far.
            if not flipped.confirmation or lowest > -2 * flipped.tolerance:
                T[2, 3] -= lowest
    return poses


def _best_colours(upright: Half, flipped: Half, poses: Array) -> tuple[int, bool]:
    """Returns the index of the pose whose colours clearly match best, else 0, and whether they decided."""
    mismatches = []
    for T in poses:
        gaps, cosines, nearest = upright.target.gaps(flipped.cloud, T)
        both = np.flatnonzero((gaps < _TOLERANCE_MM) & (cosines > _MATCH_COSINE))
        ratios = np.log(
            (upright.colours[nearest[both]] + _DARK_LEVEL) / (flipped.colours[both] + _DARK_LEVEL)
        )
        # The light falls differently on the two, by the way a surface faces.
        normals = upright.cloud.normals[nearest[both]]
        shading = np.column_stack([np.ones(len(both)), normals, normals[:, 2] ** 2, normals[:, 2] ** 3])
        ratios -= shading @ np.linalg.lstsq(shading, ratios)[0]
        chroma = ratios - ratios.mean(1, keepdims=True)
        mismatch = np.minimum(ratios**2, _LARGEST_MISMATCH) + _CHROMA_WEIGHT * np.minimum(
            chroma**2, _LARGEST_MISMATCH
        )
        mismatches.append(mismatch.mean() + _MISMATCH_FLOOR if len(both) > _LEAST_COMPARED else np.inf)
    best = int(np.argmin(mismatches))
    far = [mean_shift(poses[best], T, flipped.cloud.points[::200]) > _OTHER_POSE_MM for T in poses]
    rest = np.compress(far, mismatches)
    decided = bool(len(rest) and mismatches[best] < _COLOUR_DECIDES * np.median(rest))
    return (best if decided else 0), decided


def _changes_the_whole(upright: Half, flipped: Half, best: Array, other: Array) -> bool:
    """Tells whether two poses give different models. They do not if either half is symmetric between them."""
    if mean_shift(best, other, _sample(flipped).points) < _TOLERANCE_MM:
        return False  # the same fit, on which ICP stopped a little short
    motions = ((upright, other @ invert(best)), (flipped, invert(other) @ best))
    return all(
        (half.target.gaps(_sample(half), T)[0] > _TOLERANCE_MM).mean() > _CHANGED_SHARE for half, T in motions
    )
