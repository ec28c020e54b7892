"""The T-LESS paper's baseline (Hodaň et al., IROS 2015): a cascade over sliding windows.

Windows with too few depth edges are dropped. Triplets of points then vote, through hash tables, for
templates. The best are verified at feature points, and refined by the search's ICP.

It is written from the paper's outline, with parameters of our own. Two things differ from the paper: a
window's scale comes from its depth, not from an image pyramid, and refinement is ICP, not a particle swarm.
The paper's 67.2% recall is that of its authors' program on the whole of T-LESS, and is not comparable.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import csr_array

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, from_vector
from viewsphere.localization.cues import Cues, facing_frames, orientation_bit
from viewsphere.localization.pairs import lone_view
from viewsphere.localization.template_views import TemplateView, template_views
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.conditions import learn_conditions
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.greedy_selection import select_instances
from viewsphere.registration.search.hypotheses import prune, refine_in_all_views, refine_with_restarts
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained
from viewsphere.registration.search.view_maps import FREE

_ROLLS = from_vector(np.outer(np.radians(np.arange(0, 360, 15)), (0, 0, 1, 0, 0, 0)))[:, :3, :3]
"""Each view gives a template for each of these turns about the line of sight."""
_TRIPLETS, _GRID = 120, 12
"""The number of hash tables, each for one triplet, and the side of the grid that the triplets lie on."""
_DEPTH_BINS, _NORMAL_BINS = np.array([-0.14, -0.04, 0.04, 0.14]), 7
"""The edges of the bins of a difference in depth, in diameters, and the number of bins of a normal."""
_KEYS = (len(_DEPTH_BINS) + 1) ** 2 * _NORMAL_BINS**3
_FEATURES = 64
"""The feature points of a template, on its surface and on its edges each."""
_WINDOW_STEP, _WINDOWS_AT_ONCE = 0.07, 512
"""The stride of the windows in diameters, and how many vote together."""
_LEAST_EDGES = 0.3
"""A window needs this share of the depth edges of the template that has fewest."""
_PER_WINDOW, _VERIFIED = 4, 2500
"""The candidates that are kept from each window, and from the whole image."""
_LEAST_MATCH = 0.25
"""The share of a template's feature points that each test must find."""
_GRID_RADIUS = 0.55
"""The grid's radius is this times the root of the model's median area in view, about that of a disc."""
_CENTRE_BEHIND = 0.4
"""How far the model's centre is taken to lie behind the surface, in radii of the grid."""
_HEAD_ON_COSINE = 0.95
"""A normal within 18° of the line of sight has a bin of its own, since its direction round it is noise."""
_DISTINCT = 0.1
"""Poses that are nearer than this, in diameters, count as one."""
_SIZE_TOLERANCE, _NORMAL_COSINE, _DEPTH_TOLERANCE, _COLOUR_TOLERANCE = 0.15, 0.85, 0.06, 0.08
"""The limits of verification: a share of the distance, a cosine, a share of the diameter, and a chromaticity.
"""
_PRIOR_TRIPLETS = _TRIPLETS // 4
"""Votes are divided by a template's valid triplets plus this many, so that a thin template cannot win."""
_DETECTED, _DETECTED_PER_INSTANCE = 150, 50
"""The rough poses of an object that go on to ICP: this many, and this many more for each instance."""
_KEPT, _KEPT_PER_INSTANCE = 8, 6
"""The poses of an object that are kept after ICP, counted in the same way."""
_RESTARTS = 16
"""ICP is restarted this often for each pose that is kept."""


class _FeaturePoints(NamedTuple):
    """The feature points of one view, or of all stacked. They are seen head-on, from the model's centre."""

    rotation: Array
    points: Array
    normals: Array
    colours: Array
    """The chromaticity of each point, or NaN where the view was rendered."""
    edges: Array
    angles: Array


class ObjectTemplates:
    """One object's templates, and their hash tables."""

    def __init__(self, model: Model, training: Sequence[PosedView]) -> None:
        self.model = model
        self._radius = _GRID_RADIUS * np.sqrt(np.median(model.viewpoints.areas))
        grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, _GRID)] * 2, [0]), -1).reshape(-1, 3)
        self._grid = self._radius * grid[np.linalg.norm(grid, axis=1) <= 1]
        random = np.random.default_rng(0)
        self._triplets = np.array(
            [random.choice(len(self._grid), 3, replace=False) for _ in range(_TRIPLETS)]
        )
        keys, features, edge_mm, self.captured = [], [], [np.inf], 0
        for view in template_views(model.mesh, training):
            if (usable := view.cues.frame.valid).any():
                centre = apply(view.T_camera_model, model.viewpoints.centre)
                frames = facing_frames(centre) @ _ROLLS
                keys.append(self._keys(view.cues, np.tile(centre, (len(_ROLLS), 1)), frames))
                features.append(_features(view, centre, random))
                edge_mm.append((view.cues.depth_edges & usable).sum() * centre[2] / view.cues.frame.K[0, 0])
                self.captured += view.captured
        self.views, self._least_edge_mm = len(features), _LEAST_EDGES * min(edge_mm)
        self._features = _FeaturePoints(*map(np.array, zip(*features, strict=True)))
        by_template = _one_hot(np.vstack(keys))
        self._table, self._most_votes = by_template.T.tocsr(), np.diff(by_template.indptr)

    def detect(self, cues: Cues, free: Array, most: int) -> Array:
        """Returns up to `most` rough T_camera_model, the best first, from windows on the mask `free`."""
        centres = self.windows(cues, free)
        if not len(centres):
            return np.zeros((0, 4, 4))
        poses, scores = self._verify(cues, *self._vote(cues, centres))
        poses = poses[np.argsort(-scores)[: np.count_nonzero(scores)]]
        return poses[self.model.distinct(poses, _DISTINCT, most)]

    def windows(self, cues: Cues, free: Array) -> Array:
        """Returns the 3D centres of the windows with enough depth edges. Their distance sets their scale."""
        frame, diameter = cues.frame, self.model.diameter
        depth = np.where(free, frame.points[..., 2], 0)
        if not depth.any():
            return np.zeros((0, 3))
        step = max(1, round(_WINDOW_STEP * diameter * frame.K[0, 0] / np.median(depth[free])))
        depth = np.where(free, depth, cv2.dilate(depth, np.ones((2 * step + 1,) * 2)))  # parts have holes
        v, u = step * np.argwhere(depth[::step, ::step] > 0).T
        z, sums = depth[v, u], cv2.integral(cues.depth_edges.view(np.uint8))
        reach = np.outer((-1, 1), 0.5 * diameter * frame.K[0, 0] / z).astype(int)
        (top, bottom), (left, right) = (v + reach).clip(0, frame.size[1]), (u + reach).clip(0, frame.size[0])
        edges = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        rays = np.column_stack([u, v, np.ones(len(u))]) @ np.linalg.inv(frame.K).T
        return (rays * (z[:, None] + _CENTRE_BEHIND * self._radius))[
            edges * z / frame.K[0, 0] >= self._least_edge_mm
        ]

    def _keys(self, cues: Cues, centres: Array, frames: Array) -> Array:
        """The hash key of each (window, triplet), or -1 where one of its points has no depth.

        A key holds two quantised differences in depth and three quantised normals.
        """
        points, normals = cues.frame.surface(
            cues.frame.pixels(centres[:, None] + self._grid @ frames.swapaxes(1, 2))
        )
        depths, (x, y, z) = (points @ frames[..., 2:])[..., 0], np.moveaxis(normals @ frames, -1, 0)
        sectors = (np.arctan2(y, x) / np.pi + 1) * (_NORMAL_BINS - 1) / 2
        slopes = np.where(z < -_HEAD_ON_COSINE, _NORMAL_BINS - 1, sectors.astype(int) % (_NORMAL_BINS - 1))
        first, second, third = self._triplets.T
        keys = np.arange(_TRIPLETS)
        for other in (second, third):
            rise = (depths[:, other] - depths[:, first]) / self.model.diameter
            keys = keys * (len(_DEPTH_BINS) + 1) + np.searchsorted(_DEPTH_BINS, rise)
        for corner in (first, second, third):
            keys = keys * _NORMAL_BINS + slopes[:, corner]
        return np.where((points[:, self._triplets, 2] > 0).all(-1), keys, -1)

    def _vote(self, cues: Cues, centres: Array) -> tuple[Array, Array]:
        """Returns the centres and the templates of the candidates that most triplets agree on."""
        templates, shares = [], []
        for start in range(0, len(centres), _WINDOWS_AT_ONCE):
            some = centres[start : start + _WINDOWS_AT_ONCE]
            votes = (_one_hot(self._keys(cues, some, facing_frames(some))) @ self._table).toarray()
            votes /= self._most_votes.astype(np.float32) + _PRIOR_TRIPLETS
            templates.append(np.argpartition(votes, -_PER_WINDOW)[:, -_PER_WINDOW:])
            shares.append(np.take_along_axis(votes, templates[-1], 1))
        best = np.argsort(-np.vstack(shares), None)[:_VERIFIED]
        return centres[best // _PER_WINDOW], np.vstack(templates).take(best)

    def _verify(self, cues: Cues, centres: Array, templates: Array) -> tuple[Array, Array]:
        """Returns each candidate's pose and its summed matches, or 0 if it fails one of the five tests."""
        views, rolls = np.divmod(templates, len(_ROLLS))
        wanted, diameter = _FeaturePoints(*(each[views] for each in self._features)), self.model.diameter
        turns = _ROLLS[rolls] @ facing_frames(centres).swapaxes(1, 2)
        expected = centres[:, None] + wanted.points @ turns
        pixels = cues.frame.pixels(expected)
        points, normals = cues.frame.surface(pixels)
        gaps = points[..., 2] - expected[..., 2]
        offsets = np.median(gaps, axis=1, keepdims=True)
        centres = centres * (1 + offsets / centres[:, 2:])
        right_size = np.abs(offsets[:, 0]) < _SIZE_TOLERANCE * centres[:, 2]
        gradients = cues.orientations.take(cues.frame.pixels(centres[:, None] + wanted.edges @ turns))
        angles = wanted.angles - 2 * np.pi * rolls[:, None] / len(_ROLLS)
        tests = [
            np.einsum("nik,nik->ni", normals, wanted.normals @ turns) > _NORMAL_COSINE,
            gradients & orientation_bit(angles) > 0,
            np.abs(gaps - offsets) < _DEPTH_TOLERANCE * diameter,
            ~(np.abs(cues.colours[pixels] - wanted.colours).max(-1) > _COLOUR_TOLERANCE),
        ]
        matches = np.mean(tests, axis=2)
        poses = np.tile(np.eye(4), (len(centres), 1, 1))
        poses[:, :3, :3] = turns.swapaxes(1, 2) @ wanted.rotation
        poses[:, :3, 3] = centres - poses[:, :3, :3] @ self.model.viewpoints.centre
        return poses, matches.sum(0) * (right_size & (matches >= _LEAST_MATCH).all(0))


def _features(view: TemplateView, centre: Array, random: np.random.Generator) -> _FeaturePoints:
    """Draws a view's feature points: some anywhere on the surface, and some on its strongest gradients."""
    cues, head_on, inside = view.cues, facing_frames(centre), np.flatnonzero(view.cues.frame.valid)
    strength, angles = cues.gradients
    strongest = inside[np.argsort(-strength.take(inside))[: 2 * _FEATURES]]
    stable, edges = (np.resize(random.permutation(pixels), _FEATURES) for pixels in (inside, strongest))
    points, normals = cues.frame.surface(stable)
    return _FeaturePoints(
        head_on.T @ view.T_camera_model[:3, :3],
        (points - centre) @ head_on,
        normals @ head_on,
        cues.colours[stable] * (1 if view.captured else np.nan),
        (cues.frame.surface(edges)[0] - centre) @ head_on,
        angles.take(edges),
    )


def _one_hot(keys: Array) -> csr_array:
    """Encodes each row of keys as a sparse row. The product of two such tables counts agreeing triplets."""
    rows, columns = np.nonzero(keys >= 0)
    places = rows.astype(np.int32), keys[rows, columns].astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), places), (len(keys), _TRIPLETS * _KEYS))


class TemplateLocalizer:
    """Finds meshes, given by object id, with templates from `training` views or from renderings."""

    def __init__(self, meshes: Mapping[int, Mesh], training: Iterable[PosedView] = ()) -> None:
        alone = [view for view in training if len(view.instances) == 1]

        def learn(obj_id: int) -> ObjectTemplates:
            own = [view for view in alone if view.instances[0].obj_id == obj_id]
            return ObjectTemplates(Model(meshes[obj_id]), own)

        self.objects = dict(zip(meshes, parallel_map(learn, meshes, "Making templates"), strict=True))
        self.notices = [
            f"Object {obj_id}: {rendered} of {templates.views} template views are rendered from the"
            " model, for lack of training images."
            for obj_id, templates in self.objects.items()
            if (rendered := templates.views - templates.captured)
        ]

    def find(self, rgb: Array, depth: Array, K: Array, counts: Mapping[int, int]) -> list[Found]:
        """Returns at most `counts[obj_id]` poses of each object, in the camera's frame."""
        models = {obj_id: self.objects[obj_id].model for obj_id in counts}
        frame, view = lone_view(rgb, depth, K, models)
        cues, known, hypotheses = Cues(frame), unexplained([view]), {}
        free = frame.valid & (view.maps.state == FREE)
        for obj_id, count in counts.items():
            rough = self.objects[obj_id].detect(cues, free, _DETECTED + _DETECTED_PER_INSTANCE * count)
            pruned = prune(models[obj_id], rough, known, kept := _KEPT + _KEPT_PER_INSTANCE * count)
            hypotheses[obj_id] = refine_with_restarts(
                models[obj_id], pruned, known, kept, _RESTARTS * kept, np.random.default_rng(0)
            )
        best = [
            (models[f.obj_id], f.T_world_model) for f in select_instances(models, hypotheses, counts, known)
        ]
        known = learn_conditions(best[: len(best) // 2 + 1], known, view.planes)
        hypotheses = {
            obj_id: refine_in_all_views(models[obj_id], pool, known, len(pool))
            for obj_id, pool in hypotheses.items()
        }
        return select_instances(models, hypotheses, counts, known)
