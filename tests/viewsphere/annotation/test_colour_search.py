"""Finding objects without depth, and where depth cannot see them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import real_scenes
from tests.support.annotation_scenes import cube_error, disturbed, errors_of
from tests.support.awkward_heaps import PLATE, awkward_heap, colour_views, leaning, lone_plate, plate_mesh
from tests.support.real_scenes import confirmed
from tests.viewsphere.annotation.scenes import model
from viewsphere.annotation.instances import find_in_scene, find_near, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.consistency import SUNK_CLAUSE
from viewsphere.annotation.verification.contour_acceptance import candidate_of, contour_flags
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import apply, rigid, turn
from viewsphere.registration.search.contour_support import ContourSupport, PosedContours
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained
from viewsphere.symmetry.detection import Symmetries


def without_depth(scene):
    return replace(scene, views=[replace(view, depth=None) for view in scene.views])


@pytest.mark.parametrize("depth", [False, True])
def test_sheet_metal_is_found(depth):
    views, part = lone_plate(depth)
    (found,) = find_in_scene(Scene(views), {PLATE: Model(part.mesh)}, [PLATE])
    assert found.confirmed and cube_error(found.fit.T_world_model, part.T_world_model, Symmetries()) < 0.3


@pytest.mark.slow
def test_a_point_finds_a_part_that_is_tilted_and_held_in_the_air():
    part = leaning(Part(1, part_mesh(1), resting(part_mesh(1), 10, 5, 70)), np.random.default_rng(0))
    part = replace(part, T_world_model=rigid(None, (0, 0, 30)) @ part.T_world_model)
    scene = Scene(colour_views([part], azimuth_step=90, crop=(340, 400)))
    found = find_near(scene, {1: model(1)}, 1, apply(part.T_world_model, part.mesh.sample(1)[0][0]))
    assert found.confirmed and cube_error(found.fit.T_world_model, part.T_world_model, Symmetries()) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "least"), [(3, 4), (4, 5)])
def test_parts_that_lean_repeat_or_lie_on_others_are_right_or_left_out(seed, least):
    views, parts = awkward_heap(seed)
    models = {part.obj_id: Model(part.mesh) for part in parts}
    findings = find_in_scene(Scene(views), models, [part.obj_id for part in parts])
    errors = errors_of(findings, parts, {obj_id: each.symmetries for obj_id, each in models.items()})
    written = errors[[found.confirmed for found in findings]]
    assert len(written) >= least and written.max() < 0.3


@pytest.mark.slow
def test_an_absent_plate_is_not_found_on_the_markers():
    views = colour_views([Part(1, part_mesh(1), resting(part_mesh(1)))])
    (found,) = find_in_scene(Scene(views), {PLATE: Model(plate_mesh())}, [PLATE])
    assert not found.confirmed and not found.is_ambiguous


@pytest.mark.slow
@pytest.mark.parametrize("depth", [False, True])
def test_metal_black_and_glass_are_found_in_every_view(shared, tmp_path, depth):
    scene = real_scenes.traced("mixed", tmp_path)
    findings = find_in_scene(
        Scene((scene if depth else without_depth(scene)).views), scene.models, scene.listed
    )
    for found, (obj_id, truth) in zip(findings, scene.truth, strict=True):
        assert found.confirmed and not found.displacements, obj_id
        assert cube_error(found.fit.T_world_model, truth, scene.models[obj_id].symmetries) < 0.3, obj_id


@pytest.mark.slow
def test_a_right_start_is_not_refused_because_depth_sees_through_the_part(shared, tmp_path):
    scene, random = real_scenes.traced("mixed", tmp_path), np.random.default_rng(0)
    starts = [(obj_id, disturbed(T, random, 2, 2)) for obj_id, T in scene.truth]
    for found, (obj_id, truth) in zip(
        snap_poses(Scene(scene.views), scene.models, starts), scene.truth, strict=True
    ):
        assert found.confirmed, (obj_id, found.flags)
        assert cube_error(found.fit.T_world_model, truth, scene.models[obj_id].symmetries) < 0.3, obj_id


@pytest.mark.slow
def test_real_objects_in_clutter_are_right_or_left_out_without_depth(shared):
    scene = without_depth(real_scenes.linemod(2))
    tally = scene.tally(confirmed(find_in_scene(Scene(scene.views), scene.models, scene.listed)))
    assert tally["right"] >= 5 and not tally["wrong"]


def test_a_chance_match_that_lies_half_sunk_in_the_desk_is_not_confirmed(shared):
    """The glue bottle's model follows the side of a picture frame here, 31 mm deep in the desk."""
    scene = without_depth(real_scenes.linemod(1))
    glue, views = scene.models[11], Scene(scene.views)
    T = rigid(translation=(-410.5, 45.3, 3.8)) @ turn((61.56, 94.87, 58.4), 127.28)
    known = replace(unexplained(views.prepared([glue], views.focus)), measured=True)
    support = ContourSupport(PosedContours(11, glue, T, known.views), known)
    assert support.beats_chance
    (flag,) = contour_flags(candidate_of(support, known), support, np.array([0, 0, 1, 0]))
    assert SUNK_CLAUSE in flag
