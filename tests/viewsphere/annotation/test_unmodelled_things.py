"""A part that views without depth miss: behind a box that has no model, or taken away."""

from dataclasses import replace
from functools import cache

import pytest
from manifold3d import Manifold

from tests.support.annotation_scenes import cube_error, in_memory
from tests.support.awkward_heaps import colour_views
from tests.viewsphere.annotation.scenes import model
from tests.viewsphere.reconstruction.solids import mesh_of
from viewsphere.annotation.instances import find_in_scene
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.given_poses import verify_given_poses
from viewsphere.dataset.checking.check import check_dataset
from viewsphere.dataset.views import Instance, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.world import DISTRACTOR, Part, turntable_world
from viewsphere.geometry.transforms import invert, orbit, rigid, turn
from viewsphere.registration.search.colour_search import ColourSearch
from viewsphere.registration.search.contour_support import ContourSupport, PosedContours
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained
from viewsphere.registration.search.sweep_area import SweepArea
from viewsphere.symmetry.detection import Symmetries

pytestmark = pytest.mark.slow
PLACE = resting(part_mesh(2), 0, 0, 50)
POSES = [*ring_poses((65, 45), 45, 600), *(orbit(15, azimuth, 600) for azimuth in (-8, 0, 8))]
LAST = range(len(POSES) - 3, len(POSES))


@cache
def views_with(has_part, box_degrees):
    """The box stands between the part and the last views, turned round the part by this angle."""
    towards = invert(POSES[-2])[:3, 3] * [1, 1, 0] / 600
    box = mesh_of(Manifold.cube((90, 90, 80), True))
    T_box = turn((0, 0, 1), box_degrees) @ rigid(None, 100 * towards + [0, 0, 40])
    parts = [Part(DISTRACTOR, box, T_box, (60, 90, 170)), *[Part(2, part_mesh(2), PLACE)] * has_part]
    views = posed_scene(turntable_world(parts), POSES, crop=(600, 560)).views
    return in_memory([replace(view, depth=None) for view in views])


def omitted_views(views):
    (found,) = verify_given_poses(Scene(views), {2: model(2)}, [(2, PLACE)], {2: rigid()})
    assert found.confirmed
    return [view.number for view in views if found.fit_in(view.number) is None]


def wrong_views(views, root):
    """What `check` says of a dataset that has the part in all views."""
    with SequenceWriter(root, "bop", SequenceId("test", "camera", 1), {"cad": {2: part_mesh(2)}}) as writer:
        for view in views:
            writer.add(replace(view, instances=(Instance(2, view.T_camera_world @ PLACE),)))
    return [number for pose in check_dataset(root).wrong_poses for number in pose["views"]]


def test_a_part_behind_a_box_keeps_its_pose(tmp_path):
    views = views_with(True, 0)
    assert omitted_views(views) == wrong_views(views, tmp_path) == []


@pytest.mark.parametrize("box_degrees", [90, 180])
def test_a_box_beside_or_behind_it_does_not_excuse_a_part_that_is_gone(tmp_path, box_degrees):
    views = views_with(True, box_degrees)[: LAST.start] + views_with(False, box_degrees)[LAST.start :]
    assert omitted_views(views) == wrong_views(views, tmp_path) == list(LAST)


@cache
def scene_in_a_gap():
    """The part lies between two walls, which hide it from most directions."""
    wall = mesh_of(Manifold.cube((20, 150, 130), True))
    walls = [Part(DISTRACTOR, wall, rigid(None, (x, 0, 65)), (60, 90, 170)) for x in (-44, 44)]
    return Scene(colour_views([*walls, Part(2, part_mesh(2), PLACE)]))


def test_a_part_that_most_views_see_only_in_part_is_found():
    (found,) = find_in_scene(scene_in_a_gap(), {2: model(2)}, [2])
    assert found.confirmed and cube_error(found.fit.T_world_model, PLACE, Symmetries()) < 0.3


@pytest.mark.parametrize("absent", [1, 5])
def test_an_absent_part_is_not_found_behind_the_walls(absent):
    findings = find_in_scene(scene_in_a_gap(), {2: model(2), absent: model(absent)}, [2, absent])
    assert [found.confirmed for found in findings] == [True, False]


def test_a_pose_is_outvoted_by_the_right_one_that_shares_a_plate_with_it():
    """The search then looks for an occluder, which may be why the right pose did not take the place."""
    plate, leg = Manifold.cube((60, 36, 2), True), Manifold.cube((2, 36, 30), True).translate((29, 0, 14))
    bracket, T = Model(mesh_of(plate + leg)), rigid(None, (0, 0, 1))
    scene = Scene(colour_views([Part(1, bracket.mesh, T)]))
    blank = unexplained(scene.prepared([bracket]))
    search = ColourSearch(blank, SweepArea.of(scene.support([bracket]), scene.focus), {1: bracket}, {1: 1})
    search.run()
    turned = ContourSupport(PosedContours(1, bracket, T @ turn((0, 0, 1), 180), blank.views), blank)
    right, search.places = search.places[0], []
    assert search.is_outvoted(turned) and not search.is_outvoted(right)
