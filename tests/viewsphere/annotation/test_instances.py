from dataclasses import replace

import numpy as np
import pytest
from manifold3d import Manifold

from benchmarks.annotation_scenes import cube_error, depth_residual, disturbed, errors_of
from drivers.mock.clutter import arrange, resting
from drivers.mock.parts import part_mesh
from drivers.mock.sensors import CANON, CARMINE
from drivers.mock.world import DISTRACTOR, Part
from tests.viewsphere.annotation.scenes import model, views_of
from viewsphere.annotation.instances import find_in, find_instances, snap, snap_all, snap_to_outlines
from viewsphere.annotation.refine import Model, refine_pose
from viewsphere.annotation.scene import Scene
from viewsphere.dataset.reader import open_dataset
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.symmetry import Symmetries
from viewsphere.geometry.transforms import invert, rigid, turn

LISTED = [1, 9, 7, 8, 4, 4]
"""Look-alikes, a part beside its whole, and a repeat."""
NONE = Symmetries()


def flags_of(finding):
    return [flag.split(":")[0] for flag in finding.flags]


@pytest.fixture(scope="module")
def heap():
    """In a world frame in which no axis is up."""
    T_new_old = rigid(None, (300, -150, 80)) @ turn((1, 2, 0.5), 115)
    parts = arrange(LISTED, seed=2, radius=100, stacked=1, distractors=1)
    views = views_of(parts, (65, 25), 45, crop=(340, 300))
    views = [replace(view, T_camera_world=view.T_camera_world @ invert(T_new_old)) for view in views]
    moved = [replace(p, T_world_model=T_new_old @ p.T_world_model) for p in parts if p.obj_id != DISTRACTOR]
    return Scene(views, 100), moved


@pytest.fixture(scope="module")
def lone():
    part = Part(2, part_mesh(2), resting(part_mesh(2), 4, -3, 50))
    return part, views_of([part], crop=(170, 170))


def test_every_listed_instance_is_found_within_its_error_bar_and_an_absent_one_is_flagged(heap):
    scene, parts = heap
    *findings, absent = find_in(scene, {i: model(i) for i in [*LISTED, 2]}, [*LISTED, 2])
    errors = errors_of(findings, parts, {i: model(i).symmetries for i in LISTED}, on_surface=True)
    assert errors.max() < 0.3 and [found.flags for found in findings] == [()] * len(LISTED)
    assert (errors < [found.fit.error_mm for found in findings]).all()
    assert not absent.confirmed and absent.flags


def test_one_of_two_equal_instances_is_ambiguous(heap):
    scene, parts = heap
    settled = [(part.obj_id, part.T_world_model) for part in parts if part.obj_id != 4]
    (found,) = find_in(scene, {i: model(i) for i in LISTED}, [4], settled)
    assert "more of this object than were listed" in " ".join(found.flags)


def test_a_disturbed_pose_snaps_back_and_one_in_the_air_is_left_alone(heap):
    scene, (part, *_) = heap
    found = snap(scene, model(1), 1, disturbed(part.T_world_model, np.random.default_rng(0)))
    assert cube_error(found.fit.T_world_model, part.T_world_model, NONE) < 0.2 and not found.flags
    aloft = part.T_world_model.copy()
    aloft[:3, 3] += scene.planes[0, :3] * 75
    found = snap(scene, model(1), 1, aloft)
    assert flags_of(found) == ["unconfirmed"] and np.array_equal(found.fit.T_world_model, aloft)


def test_a_model_that_differs_only_on_its_hidden_side_is_ambiguous():
    solid = Manifold.cube((60, 40, 24), True) - Manifold.cube((22, 26, 30), True).translate((14, 0, -9))
    mesh = Mesh(np.array(solid.to_mesh().vert_properties), solid.to_mesh().tri_verts)
    (found,) = find_instances(views_of([Part(1, mesh, resting(mesh))], crop=(170, 170)), {1: mesh}, [1])
    assert "ambiguous" in flags_of(found)


def test_the_sharpest_camera_leads(lone):
    """The coarse sensor's stated poses are 0.6 mm off, all alike."""
    part, _ = lone
    coarse = views_of([part], (45,), 60, CARMINE.scaled(0.6), (110, 110))
    coarse = [replace(v, T_camera_world=v.T_camera_world @ rigid(None, (0.6, 0, 0))) for v in coarse]
    sharp = views_of([part], (45,), 60, CANON, (480, 480), name="canon")
    fits = [
        refine_pose(model(2), part.T_world_model, Scene(v, 90).pictures) for v in (coarse, coarse + sharp)
    ]
    alone, together = (cube_error(fit.T_world_model, part.T_world_model, NONE) for fit in fits)
    assert alone > 0.45 and together < 0.12


def test_outlines_alone_refine_a_given_pose(lone):
    part, views = lone
    starts = [(2, disturbed(part.T_world_model, np.random.default_rng(1))), (2, rigid(None, (0, 0, 900)))]
    near, far = snap_to_outlines([replace(view, depth=None) for view in views], {2: model(2)}, starts)
    assert cube_error(near.fit.T_world_model, part.T_world_model, NONE) < 0.2 and not near.flags
    assert flags_of(far) == ["unconfirmed"]


def test_one_view_gives_a_pose_with_a_wide_error_bar(lone):
    part, views = lone
    (found,) = find_in(Scene(views[:1], 90), {2: model(2)}, [2])
    assert cube_error(found.fit.T_world_model, part.T_world_model, NONE) < min(found.fit.error_mm, 1.0)
    assert "uncertain" in flags_of(found)


@pytest.mark.slow
def test_disturbed_poses_of_a_real_image_return_to_the_published_depth_residual(shared):
    dataset = open_dataset(shared / "data" / "tless")
    view = replace(dataset.select("test", "primesense", 20)[0][13], T_camera_world=np.eye(4))
    published = [(instance.obj_id, instance.T_camera_model) for instance in view.instances]
    meshes = {obj_id: dataset.model(obj_id) for obj_id, _ in published}
    models = {obj_id: Model(mesh, dataset.model_info(obj_id)) for obj_id, mesh in meshes.items()}
    random = np.random.default_rng(7)
    findings = snap_all(Scene([view], 81), models, [(i, disturbed(T, random)) for i, T in published])
    refined = [(found.obj_id, found.fit.T_world_model) for found in findings]
    theirs, ours = (depth_residual(view, meshes, poses) for poses in (published, refined))
    assert all(ours[key] <= theirs[key] for key in ("std_mm", "mean_abs_mm", "median_abs_mm"))
    # A fit to depth alone meets that too, but strays from the outlines by 5 mm.
    gaps = [models[i].apart(T, S) for (i, T), (_, S) in zip(published, refined, strict=True)]
    assert np.median(gaps) < 3
