"""A model's near-symmetries: the motions that lay it nearly onto itself.

They are the local minima of ICP of the model against itself, from many starts. Its symmetries are among them,
and so are the wrong poses that a search is most likely to confuse with the right one.
"""

from functools import cached_property

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.surface import OrientedPoints, outer_surface
from viewsphere.geometry.transforms import apply, turn
from viewsphere.registration.icp import Target, align

_STARTS = 500
"""ICP starts from this many random rotations, beside those of a cube about two sets of axes."""
_LANDMARKS = 24
"""Two poses are compared at this many points."""
_FINE_CELLS = 80
"""The target of fine ICP has this many cells to the diameter."""
_COARSE_CELLS, _COARSE_TARGET_POINTS = 25, 8000
"""The target of coarse ICP has this many cells to the diameter, and is thinned from this many points."""
_COARSE_REACHES = np.geomspace(0.25, 0.05, 10)
"""The largest correspondence distance in each step of coarse ICP, in diameters."""
_FINE_REACHES = np.geomspace(0.05, 0.015, 8)
"""The largest correspondence distance in each step of fine ICP, in diameters."""
_COARSE_POINTS, _RANKING_POINTS, _FINE_POINTS = 160, 200, 800
"""The points with which coarse ICP runs, its results are ranked, and fine ICP runs."""
_COARSE_APART, _MOST_REFINED = 0.06, 120
"""Coarse results that lie this many diameters apart go on to fine ICP, up to this many."""
SAME_MOTION = 0.03
"""Refined motions within this many diameters of each other are the same."""
_LARGEST_DEVIATION = 0.06
"""Deviations are cut off at this many diameters, a little beyond the reach of the target's table."""
_LARGEST_MISFIT = 0.025
"""A near-symmetry leaves the surface within this many diameters of itself, on average."""
_CAUCHY_SCALES = (0.3, 0.1, 0.05, 0.03, 0.02)
"""The widths of the Cauchy loss in the rounds of fitting an axis, so that details count ever less."""


def distinct(poses: Array, points: Array, apart: float, limit: int | None = None) -> list[int]:
    """Suppresses non-maxima among poses that are sorted best first, and returns up to `limit` indices.

    A pose is dropped if it puts `points` within `apart` millimetres, on average, of where a kept one does.
    """
    moved = np.ascontiguousarray(apply(poses, points).transpose(0, 2, 1), np.float32)
    left, kept = np.arange(len(poses)), list[int]()
    while len(left) and len(kept) != limit:
        kept.append(int(left[0]))
        gaps = moved[left] - moved[left[0]]
        left = left[np.sqrt(np.einsum("nkm,nkm->nm", gaps, gaps)).mean(1) >= apart]
    return kept


class Shape:
    """A mesh with its outer surface, its near-symmetries and its axes, each computed once."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh

    @cached_property
    def surface(self) -> OrientedPoints:
        """Points on the surface that cameras can see, in a random order."""
        return outer_surface(self.mesh)

    @cached_property
    def outer_area(self) -> float:
        """The area of the convex hull in mm², which inner walls and threads do not swell."""
        return float(scipy.spatial.ConvexHull(self.surface.points[:2000], qhull_options="QJ").area)

    @cached_property
    def centre(self) -> Array:
        """The centroid of the outer surface."""
        return self.surface.points.mean(0)

    @cached_property
    def landmarks(self) -> Array:
        """A few points that stand for the model when two poses are compared."""
        return self.surface.points[:_LANDMARKS]

    @cached_property
    def target(self) -> Target:
        """The outer surface as a target for ICP."""
        cell = self.mesh.diameter / _FINE_CELLS
        return Target(self.surface.thinned(cell), cell)

    def deviations(self, motions: Array, count: int = 2000, source: "Shape | None" = None) -> Array:
        """Returns (motions, count) distances of moved points from the unmoved surface, in diameters.

        The points are those of `source`, or else this shape's own.
        """
        distance = self.target.gaps((source or self).surface[:count], motions)[0]
        return np.minimum(distance / self.mesh.diameter, _LARGEST_DEVIATION)

    def align_coarsely(self, source: "Shape", rotations: Array, points: int) -> Array:
        """Runs coarse ICP of `points` of another shape onto this one, from each of (n, 3, 3) rotations.

        Each start lays the two centres together. The results are (n, 4, 4) T_self_source.
        """
        diameter, poses = self.mesh.diameter, np.tile(np.eye(4), (len(rotations), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = rotations, self.centre - rotations @ source.centre
        return align(source.surface[:points], self._coarse_target, poses, diameter * _COARSE_REACHES)

    @cached_property
    def _coarse_target(self) -> Target:
        cell = self.mesh.diameter / _COARSE_CELLS
        return Target(self.surface[:_COARSE_TARGET_POINTS].thinned(cell), cell)

    @cached_property
    def near_symmetries(self) -> Array:
        """The identity, then the other motions at which ICP of the model onto itself ends, best first."""
        from scipy.spatial.transform import Rotation  # slow to import, and `build` rarely gets here

        diameter = self.mesh.diameter
        axes = np.linalg.eigh(np.cov(self.surface.points.T))[1]
        box = Rotation.create_group("O").as_matrix()
        rotations = [box, axes @ box @ axes.T, Rotation.random(_STARTS, rng=0).as_matrix()]
        poses = self.align_coarsely(self, np.vstack(rotations), _COARSE_POINTS)
        poses = poses[np.argsort(self.deviations(poses, _RANKING_POINTS).mean(1))]
        poses = poses[distinct(poses, self.landmarks, _COARSE_APART * diameter, _MOST_REFINED)]
        poses = align(self.surface[:_FINE_POINTS], self.target, poses, diameter * _FINE_REACHES)
        misfit = self.deviations(poses, _FINE_POINTS).mean(1)
        poses = np.vstack([np.eye(4)[None], poses[np.argsort(misfit)][np.sort(misfit) < _LARGEST_MISFIT]])
        return poses[distinct(poses, self.landmarks, SAME_MOTION * diameter)]

    @cached_property
    def turning_axes(self) -> list[tuple[Array, Array]]:
        """The (direction, point) of three candidates for an axis of revolution, the best first.

        This is slippage analysis. The unknown is a rigid velocity with a unit rotation, and the residuals are
        its components along the normals. The translation is eliminated by a Schur complement, which leaves an
        eigenproblem for the direction. It is solved again under a narrowing Cauchy loss.
        """
        cloud, radius = self.surface[:6000], self.mesh.diameter / 2
        rows = np.hstack([np.cross(cloud.points - self.centre, cloud.normals) / radius, cloud.normals])
        lines = []
        for rank in range(3):
            weights = np.ones(len(rows))
            for scale in _CAUCHY_SCALES:
                H = (rows.T * weights) @ rows
                shifts = -np.linalg.solve(H[3:, 3:] + 1e-6 * len(rows) * np.eye(3), H[3:, :3])
                direction = np.linalg.eigh(H[:3, :3] + H[:3, 3:] @ shifts)[1][:, rank]
                weights = 1 / (1 + (rows @ np.append(direction, shifts @ direction) / scale) ** 2)
            lines.append((unit(direction), self.centre + radius * np.cross(direction, shifts @ direction)))
        return lines

    def turns(self, direction: Array, point: Array, steps: int = 36) -> Array:
        """Returns the rotations about a line in `steps` equal steps, without the identity."""
        return np.array([turn(direction, 360 * step / steps, point) for step in range(1, steps)])
