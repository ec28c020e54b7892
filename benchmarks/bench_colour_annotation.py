"""Ground truth for parts that depth cannot see, and without any depth.

`VIEWSPHERE_TRACED_SETS=FOLDER,...` adds path-traced scenes that are laid out like those in `../shared`.
"""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, timed
from tests.support import real_scenes
from tests.support.annotation_scenes import cube_error, errors_of
from tests.support.awkward_heaps import awkward_heap
from viewsphere.annotation.instances import find_in_scene
from viewsphere.annotation.scene import Scene
from viewsphere.registration.search.model import Model


def run(large):
    yield heaps_row(range(10, 16 if large else 11))
    if not real_scenes.DATA.is_dir():
        yield Row("annotate real and path-traced scenes", remark="../shared is absent")
        return
    further = [
        Path(folder).resolve() for folder in os.environ.get("VIEWSPHERE_TRACED_SETS", "").split(",") if folder
    ]
    for name in ["mixed", *["matte", *further] * large]:
        with tempfile.TemporaryDirectory() as folder:
            scene = real_scenes.traced(name, Path(folder))
        yield from (traced_row(scene, depth) for depth in (True, False))
    for number in (1, 2, 3) if large else ():
        scene = real_scenes.linemod(number)
        seconds, findings = _annotated(scene, depth=False)
        tally = scene.tally(real_scenes.confirmed(findings))
        yield Row(
            f"{scene.name} without depth",
            seconds,
            remark=f"{tally['right']} of 7 right, {tally['wrong']} wrong",
        )


def _annotated(scene, depth):
    views = [view if depth else replace(view, depth=None) for view in scene.views]
    return timed(lambda: find_in_scene(Scene(views), scene.models, scene.listed))


def traced_row(scene, depth):
    seconds, findings = _annotated(scene, depth)
    errors = [
        cube_error(found.fit.T_world_model, truth, scene.models[obj_id].symmetries)
        for found, (obj_id, truth) in zip(findings, scene.truth, strict=True)
        if found.confirmed
    ]
    partly = sum(bool(found.displacements) for found in findings if found.confirmed)
    remark = f"{len(errors)} of 6 written, {partly} not in every view; worst {max(errors, default=0):.2f} mm"
    return Row(f"{scene.name}, {'with' if depth else 'without'} depth", seconds, remark=remark)


def heaps_row(seeds):
    total, worst, times = Counter(), 0.0, []
    for seed in seeds:
        views, parts = awkward_heap(seed)
        models = {part.obj_id: Model(part.mesh) for part in parts}
        listed = [part.obj_id for part in parts]
        seconds, findings = timed(lambda: find_in_scene(Scene(views), models, listed))  # noqa: B023
        errors = errors_of(findings, parts, {obj_id: each.symmetries for obj_id, each in models.items()})
        written = errors[[found.confirmed for found in findings]]
        total.update(written=len(written), of=len(parts))
        worst, times = max(worst, written.max(initial=0)), [*times, seconds]
    remark = f"{total['written']} of {total['of']} written; worst {worst:.2f} mm"
    return Row("simulated heaps without depth, each", float(np.median(times)), remark=remark)
