"""The search and the verdict on clean simulated views."""

from dataclasses import replace

import numpy as np
import pytest
from manifold3d import Manifold

from tests.support.annotation_scenes import cube_error, disturbed, errors_of
from tests.viewsphere.annotation.scenes import model, views_of
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.instances import find_in_scene, find_instances, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.drivers.mock.clutter import arrange, resting
from viewsphere.drivers.mock.parts import TWO_COLOURED, part_mesh
from viewsphere.drivers.mock.sensors import CANON, CARMINE
from viewsphere.drivers.mock.world import DISTRACTOR, Part
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert, rigid, turn
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Symmetries

LISTED = [1, 9, 7, 8, 4, 4]
"""Look-alikes, a part beside its whole, and a repeat."""
NONE = Symmetries()
TILTED = rigid(None, (300, -150, 80)) @ turn((1, 2, 0.5), 115)
"""To a world frame in which no axis is up."""


def flags_of(finding):
    return [flag.split(":")[0] for flag in finding.flags]


def mesh_of(solid):
    return Mesh(np.array(solid.to_mesh().vert_properties), solid.to_mesh().tri_verts)


def snap(scene, obj_id, T, its_model=None):
    return snap_poses(scene, {obj_id: its_model or model(obj_id)}, [(obj_id, T)])[0]


@pytest.fixture(scope="module")
def heap():
    parts = arrange(LISTED, seed=2, radius=100, stacked=1, distractors=1)
    views = views_of(parts, (65, 25), 45, crop=(340, 300))
    views = [replace(view, T_camera_world=view.T_camera_world @ invert(TILTED)) for view in views]
    moved = [replace(p, T_world_model=TILTED @ p.T_world_model) for p in parts if p.obj_id != DISTRACTOR]
    return Scene(views), moved


@pytest.fixture(scope="module")
def lone():
    part = Part(2, part_mesh(2), resting(part_mesh(2), 4, -3, 50))
    return part, views_of([part], crop=(170, 170))


def test_every_listed_instance_is_found_within_its_error_bar_and_an_absent_one_is_flagged(heap):
    scene, parts = heap
    *findings, absent, surplus = find_in_scene(scene, {i: model(i) for i in [*LISTED, 2]}, [*LISTED, 2, 7])
    errors = errors_of(findings, parts, {i: model(i).symmetries for i in LISTED}, on_surface=True)
    assert errors.max() < 0.3 and [found.flags for found in findings] == [()] * len(LISTED)
    assert (errors < [found.fit.error_mm for found in findings]).all()
    assert not absent.confirmed and absent.flags and not surplus.confirmed
    assert "one more place" not in " ".join(surplus.flags)


def test_one_of_two_equal_instances_is_ambiguous_and_not_confirmed(heap):
    scene, parts = heap
    settled = [(part.obj_id, part.T_world_model) for part in parts if part.obj_id != 4]
    (found,) = find_in_scene(scene, {i: model(i) for i in LISTED}, [4], settled)
    assert "one more place than you listed" in found.flags[0] and not found.confirmed


@pytest.mark.parametrize(("there", "listed", "others"), [(1, 9, []), (8, 7, [8])])
def test_an_absent_object_is_not_confirmed_on_its_look_alike(there, listed, others):
    """Part 9 has its boss elsewhere than part 1. Part 7 is half of part 8, whose model is in the folder."""
    views = views_of([Part(there, part_mesh(there), resting(part_mesh(there), 2, 1, 30))], step=90)
    (found,) = find_in_scene(Scene(views), {i: model(i) for i in [listed, *others]}, [listed])
    assert not found.confirmed


def test_a_disturbed_pose_snaps_back_and_one_in_the_air_is_left_alone(heap):
    scene, (part, *_) = heap
    found = snap(scene, 1, disturbed(part.T_world_model, np.random.default_rng(0)))
    assert cube_error(found.fit.T_world_model, part.T_world_model, NONE) < 0.2 and not found.flags
    aloft = rigid(None, 110 * TILTED[:3, 2]) @ part.T_world_model
    found = snap(scene, 1, aloft)
    assert flags_of(found) == ["unconfirmed"] and np.array_equal(found.fit.T_world_model, aloft)


@pytest.mark.slow
def test_a_taller_model_is_not_sunk_into_the_table_to_fit():
    block, tall = (mesh_of(Manifold.cube((60, 40, height), True)) for height in (20, 32))
    scene = Scene(views_of([Part(1, block, rigid(None, (0, 0, 10)))], step=90, crop=(260, 260)))
    assert "inside the surface" in snap(scene, 1, rigid(None, (0, 0, 4)), Model(tall)).flags[0]
    assert not find_in_scene(scene, {1: Model(tall)}, [1])[0].confirmed
    assert not snap(scene.without_depth, 1, rigid(None, (0, 0, 4)), Model(tall)).confirmed


def test_a_model_that_differs_only_on_its_hidden_side_is_ambiguous():
    mesh = mesh_of(
        Manifold.cube((60, 40, 24), True) - Manifold.cube((22, 26, 30), True).translate((14, 0, -9))
    )
    (found,) = find_instances(views_of([Part(1, mesh, resting(mesh))], crop=(170, 170)), {1: mesh}, [1])
    assert flags_of(found) == ["ambiguous"] and not found.confirmed


@pytest.mark.parametrize("degrees", [20, 200])
def test_colour_fixes_the_turn_of_a_symmetric_shape(degrees):
    mesh = part_mesh(TWO_COLOURED)
    part = Part(TWO_COLOURED, mesh, resting(mesh, 0, 0, degrees))
    (found,) = find_in_scene(
        Scene(views_of([part], (50,), 120)), {TWO_COLOURED: model(TWO_COLOURED)}, [TWO_COLOURED]
    )
    assert found.confirmed and cube_error(found.fit.T_world_model, part.T_world_model, NONE) < 0.5


def test_the_sharpest_camera_leads(lone):
    """The coarse sensor's stated poses are 0.6 mm off, all alike."""
    part, _ = lone
    coarse = views_of([part], (45,), 60, CARMINE.scaled(0.6), (110, 110))
    coarse = [replace(v, T_camera_world=v.T_camera_world @ rigid(None, (0.6, 0, 0))) for v in coarse]
    sharp, placed = (
        views_of([part], (45,), 60, CANON, (480, 480), name="canon"),
        (model(2), part.T_world_model),
    )
    fits = [refine_pose(*placed, Scene(views).crops([placed])) for views in (coarse, coarse + sharp)]
    alone, together = (cube_error(fit.T_world_model, part.T_world_model, NONE) for fit in fits)
    assert alone > 0.45 and together < 0.12


def test_outlines_alone_refine_a_given_pose(lone):
    part, views = lone
    starts = [(2, disturbed(part.T_world_model, np.random.default_rng(1))), (2, rigid(None, (0, 0, 900)))]
    scene = Scene([replace(view, depth=None) for view in views])
    near, far = snap_poses(scene, {2: model(2)}, starts)
    assert cube_error(near.fit.T_world_model, part.T_world_model, NONE) < 0.2 and not near.flags
    assert flags_of(far) == ["unconfirmed"]
    with pytest.raises(FitError, match="Without depth, the search needs 3 views"):
        find_in_scene(Scene(scene.views[:2]), {2: model(2)}, [2])


def test_one_view_gives_a_confirmed_pose_with_a_wide_error_bar(lone):
    part, views = lone
    (found,) = find_in_scene(Scene(views[:1]), {2: model(2)}, [2])
    assert cube_error(found.fit.T_world_model, part.T_world_model, NONE) < min(found.fit.error_mm, 1.0)
    assert flags_of(found) == ["uncertain"] and found.confirmed


def test_a_view_whose_camera_pose_is_astray_gets_a_pose_of_its_own(lone):
    part, views = lone
    views = [replace(views[0], T_camera_world=rigid(None, (12, 0, 0)) @ views[0].T_camera_world), *views[1:]]
    (found,) = find_in_scene(Scene(views), {2: model(2)}, [2])
    assert found.confirmed and cube_error(found.fit.T_world_model, part.T_world_model, NONE) < 0.3
    assert [(each.first, each.last) for each in found.displacements] == [(0, 0)] and not found.flags
    written, true = views[0].T_camera_world @ found.fit_in(0).T_world_model, lone[1][0].T_camera_world
    assert cube_error(written, true @ part.T_world_model, NONE) < 1


@pytest.mark.parametrize("depth", [0.0, 700.0])
def test_views_of_nothing_give_no_pose(lone, depth):
    flat = [replace(view, depth=np.full((170, 170), depth, np.float32).copy) for view in lone[1][:2]]
    if depth:
        assert not find_in_scene(Scene(flat), {2: model(2)}, [2])[0].confirmed
    else:
        with pytest.raises(FitError, match="depth images are empty"):
            find_in_scene(Scene(flat), {2: model(2)}, [2])
