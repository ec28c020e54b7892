"""Ground truth: simulated crowded scenes, refining a real image, and symmetries.

No other tool does these jobs without a user's hand, so there is no peer.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.timing import Row, timed
from tests.support.annotation_scenes import (
    TLESS_IDS,
    crowded_scene,
    depth_residual,
    disturbed,
    errors_of,
    symmetry_gap,
)
from tests.support.reference import SHARED
from viewsphere.annotation.instances import find_in_scene, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.dataset.reader import open_dataset
from viewsphere.io.cad import read_models
from viewsphere.registration.search.model import Model

TLESS = SHARED / "data" / "tless"


def run(large):
    if not TLESS.is_dir():
        yield Row("annotate T-LESS models", remark="../shared is absent")
        return
    cad = read_models(TLESS / "models_cad", TLESS_IDS)
    models = {obj_id: Model(model.mesh) for obj_id, model in cad.items()}
    yield symmetry_row(models, cad)
    yield from scene_rows(models, cad, range(20 if large else 1))
    yield from real_rows(models, range(5 if large else 1))


def symmetry_row(models, cad):
    seconds, found = timed(lambda: {obj_id: model.symmetries for obj_id, model in models.items()})
    gaps = {i: symmetry_gap(model.mesh, found[i], model.symmetries) for i, model in cad.items()}
    alike = [i for i in cad if len(found[i].transforms()) == len(cad[i].symmetries.transforms())]
    remark = f"{len(alike)} as in models_info.json, within {max(gaps[i] for i in alike):.2f} mm"
    return Row(f"symmetries of {len(cad)} T-LESS models", seconds, remark=remark)


def scene_rows(models, cad, seeds):
    """Poses are found without the published symmetries, and scored up to them."""
    meshes, published = ({i: getattr(m, name) for i, m in cad.items()} for name in ("mesh", "symmetries"))
    times, errors, findings = [], [], []
    for seed in seeds:
        views, parts = crowded_scene(meshes, seed)
        seconds, found = timed(partial(_find, views, models, [part.obj_id for part in parts]))
        own = np.column_stack([errors_of(found, parts, published, surface) for surface in (False, True)])
        times, errors, findings = [*times, seconds], [*errors, *own], [*findings, *found]
        if len(seeds) > 1:
            yield Row(f"annotate scene {seed}, {len(parts)} instances", seconds, remark=_tally(own, found))
    feature = f"annotate {len(seeds)} scenes of 36 views, each"
    yield Row(feature, float(np.mean(times)), remark=_tally(np.array(errors), findings))


def _find(views, models, obj_ids):
    return find_in_scene(Scene(views), {obj_id: models[obj_id] for obj_id in obj_ids}, obj_ids)


def _tally(both, findings):
    errors, on_surface = both.T
    right, flagged = errors <= 0.5, np.array([bool(found.flags) for found in findings])
    left_out = np.array([not found.confirmed for found in findings])
    bars = np.array([found.fit.error_mm if found.fit else 0 for found in findings])
    return (
        f"{right.sum()} of {len(errors)} within 0.5 mm, median {np.median(errors):.3f} mm;"
        f" {(~right & ~flagged).sum()} others unflagged, {(right & flagged).sum()} right ones flagged,"
        f" {(right & left_out).sum()} left out;"
        f" {(on_surface <= bars).mean():.0%} within their error bar"
    )


def real_rows(models, seeds):
    view = replace(open_dataset(TLESS).select("test", "primesense", 20)[0][13], T_camera_world=np.eye(4))
    published = [(instance.obj_id, instance.T_camera_model) for instance in view.instances]

    def residual(placed):
        figures = depth_residual(view, {i: model.mesh for i, model in models.items()}, placed)
        return " / ".join(
            f"{figures[f'{name}_mm']:.2f}" for name in ("mean", "std", "mean_abs", "median_abs")
        )

    for seed in seeds:
        random = np.random.default_rng([20, seed])
        starts = [(obj_id, disturbed(T, random)) for obj_id, T in published]
        seconds, findings = timed(lambda starts=starts: snap_poses(Scene([view]), models, starts))
        refined = [(found.obj_id, found.fit.T_world_model) for found in findings]
        remark = f"mean / σ / mean abs / median abs {residual(refined)} mm; published {residual(published)}"
        yield Row("refine real image 20/13 from 5 mm and 5°", seconds, remark=remark)
