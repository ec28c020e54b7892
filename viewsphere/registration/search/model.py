"""An object's model, with everything that the search and the fit derive from it, each computed once."""

from functools import cached_property

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.contours import Edges
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, turn
from viewsphere.geometry.vertex_clustering import cluster_vertices
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved
from viewsphere.registration.search.collision import CollisionShape
from viewsphere.registration.search.colours import CHROMA_TOLERANCE
from viewsphere.registration.search.point_pair_features import PointPairTable
from viewsphere.registration.search.viewpoints import COLOUR, ViewpointModel, ViewpointSampler
from viewsphere.symmetry.appearance import Appearance, smallest_feature
from viewsphere.symmetry.detection import Axis, Symmetries, body_symmetries, kept_by_features, kept_by_print
from viewsphere.symmetry.features import ODD_ANGLES
from viewsphere.symmetry.near_symmetries import Shape
from viewsphere.symmetry.prints import Print

_PAIR_SPACING, _LONGEST_PAIR = 0.07, 0.75
"""The sampling step of the point-pair features, and the length of the longest pair, in diameters."""
_PAIR_STEPS_PER_TURN = 72
"""Steps of 5° about an axis of symmetry move a point by less than that sampling step."""
_SIMILAR_STEPS_PER_TURN = 24
"""The search tries a continuous symmetry in steps of 15°."""
MOST_NEAR_SYMMETRIES = 48
"""At most this many near-symmetries of a model are tried, and as many of its symmetries."""
_FEW_FACES, _COARSE_CELLS = 20_000, 50
"""A mesh with more faces than this is simplified, on a grid with this many cells to the diameter."""
_FEWEST_CELLS, _MOST_COARSE_CELLS = 2000, 300
"""A rod would collapse to a line. So cells shrink until the surface has the area of the first number of them,
or the diameter has the second."""
_PALETTE_SIZE = 40
"""This many of a model's colours stand for all of them."""
_SAME_FIT = 0.04
"""Fitted poses within this many diameters are the same. A round part moves about this far in 6°."""
_PAIR_POINTS = 20_000
"""The point pairs are thinned from this many surface points."""
_SPARSE_POINTS = 3000
"""This many points of a surface lie about 0.02 diameters apart."""
_PALETTE_TOLERANCE = 0.7 * CHROMA_TOLERANCE
"""A scene point may be the model's if its chromaticity is this near to one of the palette's."""
_STEPS_PER_TURN = 180
"""When poses are compared, a continuous symmetry is sampled in steps of 2°."""
_SUPPRESSION_STRIDE = 5
"""Non-maximum suppression takes one in this many of those steps, for speed."""
_SUPPRESSION_LANDMARKS = 8
"""It compares poses at this many landmarks."""


class Model(Shape):
    """A mesh that can be searched for. Stated `symmetries` replace those that would be found.

    A `simplified` model samples its viewpoints from the `coarse_mesh`, unless it has colours. That is much
    faster for a CAD model, but loses the small details that ground truth needs.
    """

    def __init__(self, mesh: Mesh, symmetries: Symmetries | None = None, simplified: bool = False) -> None:
        super().__init__(mesh)
        self._simplified = simplified
        self._stated, self.diameter = symmetries, mesh.diameter
        self._viewpoints: ViewpointModel | None = None

    def prepare(self) -> None:
        """Does the slow work now, so that several models can be prepared on several threads."""
        _ = self.viewpoints, self.solid, self.similar_turns, self.pairs, self.coarse_mesh

    @cached_property
    def symmetries(self) -> Symmetries:
        """The symmetries that go into a dataset."""
        return self._found if self._stated is None else self._stated

    @cached_property
    def _found(self) -> Symmetries:
        """The symmetries of the shape and the texture, whatever the user states."""
        return kept_by_print(self._print, self._found_for_shape) if self._print else self._found_for_shape

    @cached_property
    def printed(self) -> Print | None:
        """The model's texture if that breaks a symmetry of its shape, and otherwise None."""
        return self._print if self._print and self._found != self._found_for_shape else None

    @cached_property
    def shape_symmetries(self) -> Symmetries:
        """What depth and contours cannot tell apart: the `symmetries`, and those that a print breaks."""
        return self._found_for_shape if self.printed else self.symmetries

    @cached_property
    def _print(self) -> Print | None:
        return Print(self.mesh) if self.mesh.texture and self._found_for_shape != Symmetries() else None

    @cached_property
    def _found_for_shape(self) -> Symmetries:
        return kept_by_features(self, self._found_for_body)

    @cached_property
    def _found_for_body(self) -> Symmetries:
        return body_symmetries(self)

    @cached_property
    def coarse_symmetries(self) -> Symmetries:
        """The symmetries whose poses the search cannot tell apart. The final fit does that, by details.

        They are the body's, unless the model has more, or has vertex colours by which the search can turn it.
        """
        turns_by_colour = self.viewpoints.coloured and self.mesh.texture is None
        if turns_by_colour or len(self._found_for_body.symmetries_continuous) > 1:
            return self.shape_symmetries
        if self._stated is None:
            return self._found_for_body
        return max(self.shape_symmetries, self._found_for_body, key=lambda each: len(each.transforms()))

    @cached_property
    def rough_symmetries(self) -> Array:
        """The discrete `coarse_symmetries` that move some detail, or that the model is stated not to have."""
        turns = np.reshape(self.coarse_symmetries.symmetries_discrete, (-1, 4, 4))
        return turns[[self._matters(T) for T in turns]]

    @cached_property
    def rough_axis(self) -> Axis | None:
        """The axis of a continuous coarse symmetry that moves some detail or is not stated, or None."""
        axes = self.coarse_symmetries.symmetries_continuous
        return next(
            (a for a in axes if any(self._matters(turn(a.axis, d, a.offset)) for d in ODD_ANGLES)), None
        )

    def _matters(self, motion: Array) -> bool:
        """Tells whether a motion is no symmetry of the model, or moves a visible detail."""
        return not self.is_same_pose(motion, np.eye(4)) or self._appearance.is_changed_by(motion)

    @cached_property
    def _appearance(self) -> Appearance:
        return Appearance(self.mesh, smallest_feature(self.diameter))

    def is_same_pose(self, a: Array, b: Array) -> bool:
        """Whether two fitted poses differ by no more than one of the `shape_symmetries`."""
        gaps = apply(a @ self.shape_symmetries.transforms(), self.landmarks) - apply(b, self.landmarks)
        return bool(np.linalg.norm(gaps, axis=2).mean(1).min() < _SAME_FIT * self.diameter)

    @cached_property
    def sparse_surface(self) -> OrientedPoints:
        """A few thousand points of the surface, whose k-d tree is quick to build."""
        return self.surface[:_SPARSE_POINTS]

    @cached_property
    def edges(self) -> Edges:
        """The mesh's edges, from which its exact contours are sampled."""
        return Edges(self.mesh)

    @cached_property
    def sampler(self) -> ViewpointSampler:
        """The sampler of the model's surface and contours, as seen from any viewpoint."""
        is_coarse = self._simplified and not self.mesh.is_multicoloured
        return ViewpointSampler(self.coarse_mesh if is_coarse else self.mesh)

    @property
    def viewpoints(self) -> ViewpointModel:
        """The sparse viewpoint model, which covers all directions."""
        # Python 3.11's cached_property lets only one thread at a time work, whatever the instance.
        if self._viewpoints is None:
            self._viewpoints = self.sampler.all_round()
        return self._viewpoints

    @cached_property
    def pairs(self) -> PointPairTable:
        """The hash table of the model's point-pair features."""
        spacing, longest = _PAIR_SPACING * self.diameter, _LONGEST_PAIR * self.diameter
        symmetries = self.coarse_symmetries.transforms(_PAIR_STEPS_PER_TURN)
        return PointPairTable(self.surface[:_PAIR_POINTS], spacing, longest, symmetries)

    @cached_property
    def similar_turns(self) -> Array:
        """The motions after which the model looks much the same, the identity first."""
        symmetries = self.coarse_symmetries.transforms(_SIMILAR_STEPS_PER_TURN)
        return np.vstack(
            [self.near_symmetries[:MOST_NEAR_SYMMETRIES], symmetries[1 : MOST_NEAR_SYMMETRIES + 1]]
        )

    @cached_property
    def coarse_mesh(self) -> Mesh:
        """The mesh without the triangles that are far smaller than a pixel of the search."""
        if len(self.mesh.faces) <= _FEW_FACES:
            return self.mesh
        for_thin_parts = np.sqrt(self.mesh.face_areas.sum() / _FEWEST_CELLS)
        cell = np.clip(for_thin_parts, self.diameter / _MOST_COARSE_CELLS, self.diameter / _COARSE_CELLS)
        return cluster_vertices(self.mesh.vertices[self.mesh.faces], cell)

    @cached_property
    def solid(self) -> CollisionShape:
        """The convex hull, for collisions and resting poses."""
        return CollisionShape(self.mesh, self.surface)

    def could_show(self, colours: Array) -> Array:
        """Tells which of (n, 3) opponent colours the model has. One without colours could have any."""
        if not self.viewpoints.coloured:
            return np.ones(len(colours), bool)
        rows = self.viewpoints.surface
        indices = np.arange(_PALETTE_SIZE)
        palette = rows[indices * len(rows) // _PALETTE_SIZE, indices, COLOUR : COLOUR + 2]
        gaps = (colours[:, :1] - palette[:, 0]) ** 2 + (colours[:, 1:2] - palette[:, 1]) ** 2
        return gaps.min(1) < (_PALETTE_TOLERANCE) ** 2

    @cached_property
    def _symmetric_landmarks(self) -> Array:
        return apply(self.coarse_symmetries.transforms(_STEPS_PER_TURN), self.landmarks)

    def apart(self, a: Array, b: Array) -> float:
        """Returns the mean distance in mm between the surface in two poses, up to `coarse_symmetries`."""
        gaps = apply(a, self._symmetric_landmarks) - apply(b, self.landmarks)
        return float(np.linalg.norm(gaps, axis=2).mean(1).min())

    def distinct(self, poses: Array, apart: float, limit: int) -> Array:
        """Suppresses non-maxima among poses that are sorted best first.

        It returns the indices of the first `limit` poses that lie `apart` diameters from those kept before
        them, up to symmetry.
        """
        every = _SUPPRESSION_STRIDE if self.coarse_symmetries.symmetries_continuous else 1
        landmarks = np.ascontiguousarray(self._symmetric_landmarks[::every, :_SUPPRESSION_LANDMARKS])
        return _distinct(np.ascontiguousarray(poses), landmarks, self.centre, apart * self.diameter, limit)


@kernel
def _distinct(poses: Array, landmarks: Array, centre: Array, apart: float, limit: int) -> Array:
    """Suppresses non-maxima. `landmarks` holds a few points under each symmetry, the identity first."""
    kept, count, points = np.empty(limit, np.int64), 0, landmarks.shape[1]
    relative, seen = np.empty((3, 4)), np.empty((points, 3))
    for h in range(len(poses)):
        new = count < limit
        for j in range(count if new else 0):
            T = poses[kept[j]]
            for row in range(3):
                for column in range(4):
                    relative[row, column] = 0.0
                    for k in range(3):
                        relative[row, column] += T[k, row] * (poses[h, k, column] - (column == 3) * T[k, 3])
            x, y, z = moved(relative, centre[0], centre[1], centre[2], 1.0)
            if (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2 > 4 * apart * apart:
                continue
            for i in range(points):
                seen[i, 0], seen[i, 1], seen[i, 2] = moved(
                    relative, landmarks[0, i, 0], landmarks[0, i, 1], landmarks[0, i, 2], 1.0
                )
            for symmetry in range(len(landmarks)):
                total = 0.0
                for i in range(points):
                    for k in range(3):
                        total += (seen[i, k] - landmarks[symmetry, i, k]) ** 2
                new &= total > points * apart * apart
            if not new:
                break
        if new:
            kept[count] = h
            count += 1
    return kept[:count]
