"""The default localiser: point-pair voting, then again on what the sure instances leave unexplained."""

from collections import Counter
from collections.abc import Mapping

import cv2
import numpy as np

from viewsphere.annotation.voting import PairTable
from viewsphere.arrays import Array
from viewsphere.geometry.icp import step_about
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.surface import Cloud
from viewsphere.localization.aspects import Aspects
from viewsphere.localization.choosing import ROUGH, Found, choose, sift
from viewsphere.localization.conditions import learn_conditions
from viewsphere.localization.explanation import Explanation
from viewsphere.localization.frame import FREE, Frame
from viewsphere.progress import parallel_map

_SPACING = 0.08
_ROUNDS = ((24, 0.85), (10, 0.7), (5, 0.55), (5, np.inf))
"""One in so many points votes; and the share of a good score above which an instance counts as sure."""
_GOOD_SCORE = 0.75
_MOST_REFERENCES = 300
_LAID, _LAID_KEPT = 4000, 200
_VARIANTS = 60


class PairLocalizer:
    def __init__(self, meshes: Mapping[int, Mesh]) -> None:
        def learn(mesh: Mesh) -> tuple[Aspects, PairTable]:
            model = Aspects(mesh)
            return model, PairTable(model.cloud, _SPACING * mesh.diameter, 0.7 * mesh.diameter)

        learnt = dict(zip(meshes, parallel_map(learn, meshes.values(), "Learning the models"), strict=True))
        self._models = {obj_id: model for obj_id, (model, _) in learnt.items()}
        self._tables = {obj_id: table for obj_id, (_, table) in learnt.items()}

    def find(self, rgb: Array, depth: Array, K: Array, counts: Mapping[int, int]) -> list[Found]:
        """At most `counts[obj_id]` poses of each object."""
        diameters = [self._models[obj_id].diameter for obj_id in counts]
        frame = Frame.of(rgb, depth, K, min(diameters))
        state, planes = frame.without_background(max(diameters))
        known = start = Explanation(frame, state)
        pools = {obj_id: np.zeros((0, 4, 4)) for obj_id in counts}
        lacking, random, found = +Counter(counts), np.random.default_rng(0), list[Found]()
        for sparseness, sure in _ROUNDS:
            free = cv2.morphologyEx((known.state == FREE).view(np.uint8), cv2.MORPH_OPEN, None)
            rest = frame.cloud(free > 0)
            if known.table is not None and sure < np.inf:
                rest = rest[rest.points @ known.table[:3] + known.table[3] > 0]
            if not lacking or len(rest) < 20:
                continue
            rest = rest[random.permutation(len(rest))]
            for obj_id, count in lacking.items():
                guesses = self._guess(obj_id, rest, sparseness, known, random)
                model, doubtful = self._models[obj_id], [f for f in found if f.obj_id == obj_id][-count:]
                guesses = np.vstack([guesses, *(_varied(model, f.T_camera_model, random) for f in doubtful)])
                pools[obj_id] = np.vstack([pools[obj_id], sift(model, guesses, known, count)])
            if sure < np.inf:
                found = found or choose(self._models, pools, counts, start)
                start = learn_conditions(self._models, found, Explanation(frame, state), planes)
            found = choose(self._models, pools, counts, start)
            # A poor sensor lowers every score, but a few low scores do not show that it is poor.
            scores = [_GOOD_SCORE, _GOOD_SCORE, *(instance.score for instance in found)]
            usual = np.clip(np.quantile(scores, 0.75), _GOOD_SCORE / 2, _GOOD_SCORE)
            known, lacking = start.copy(), +Counter(counts)
            for instance in found:
                if instance.score > sure * usual:
                    known.claim(self._models[instance.obj_id], instance.T_camera_model)
                    lacking -= Counter([instance.obj_id])
        return found

    def _guess(
        self, obj_id: int, rest: Cloud, sparseness: int, known: Explanation, random: np.random.Generator
    ) -> Array:
        model, pairs = self._models[obj_id], self._tables[obj_id]
        points = rest.thinned(pairs.spacing)
        voted, _ = pairs.vote(points, min(_MOST_REFERENCES, len(points) // sparseness + 30))
        if known.table is None:
            return voted
        # A part that is mostly hidden has too few pairs, but is likely to lie on the table.
        laid = model.solid.laid_on(known.table, points, _LAID, random)
        by_depth_alone = Explanation(known.frame, known.state).merit(model, laid, 28, ROUGH)
        laid = laid[np.argsort(-by_depth_alone)[: _LAID // 4]]
        return np.vstack([voted, laid[np.argsort(-known.merit(model, laid, 60, ROUGH))[:_LAID_KEPT]]])


def _varied(model: Aspects, T_camera_model: Array, random: np.random.Generator) -> Array:
    """The pose slid and given quarter turns on the face that it shows, which neither votes nor ICP can do."""
    middle, normal = model.surface[model.facing(T_camera_model[None])[0]].mean(0).reshape(2, 3)
    angles = random.integers(4, size=_VARIANTS) * np.pi / 2 + random.normal(0, 0.08, _VARIANTS)
    spreads = np.geomspace(0.03, 0.15, _VARIANTS)[:, None] * model.diameter
    slides = np.cross(unit(normal), spreads * random.normal(size=(_VARIANTS, 3)))
    return T_camera_model @ step_about(np.hstack([np.outer(angles, unit(normal)), slides]), middle)
