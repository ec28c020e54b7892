"""The choice among near-symmetric poses, where there are more views than its first comparison takes."""

from dataclasses import replace

import pytest
from manifold3d import Manifold, Mesh

from tests.support import real_scenes
from tests.viewsphere.annotation.scenes import views_of
from tests.viewsphere.geometry.solids import mesh_of, ring_of, rod
from viewsphere.annotation.fitting.disambiguation import disambiguate
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.scene import Scene
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import angle_between, rigid, turn
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained

pytestmark = pytest.mark.slow


def without_depth(views):
    return Scene([replace(view, depth=None, number=number) for number, view in enumerate(views)])


def disambiguated(scene, model, start, others=()):
    model.prepare()
    crops = scene.crops([(model, start), *others])
    return disambiguate(model, refine_pose(model, start, crops), crops, unexplained(scene.prepared([model])))


def side_hole(radius, at):
    return rod(radius, 30).rotate((0, 90, 0)).translate(at)


def test_a_hole_is_found_though_only_every_other_view_shows_it():
    mesh, T = mesh_of(rod(25, 40) - side_hole(6, (30, 0, 0))), rigid(None, (0, 0, 20))
    ring = views_of([Part(1, mesh, T)], elevations=(25,), step=10)
    ring = sorted(ring, key=lambda view: view.T_camera_world[2, 0])
    facing, behind = ring[:9], ring[-10:]
    views = [facing[number // 2] if number % 2 else behind[number // 2] for number in range(19)]
    result = disambiguated(without_depth(views), Model(mesh), T @ turn((0, 0, 1), 50))
    assert result.rival is None and angle_between(result.T_world_model, T) < 2


@pytest.mark.parametrize(("count", "radius", "height"), [(1, 3, 12), (1, 4, -5), (2, 3, 0), (3, 2, 5)])
def test_holes_that_the_part_lacks_do_not_decide_its_turn(shared, tmp_path, count, radius, height):
    scene = real_scenes.traced("matte", tmp_path)
    beaker, poses = scene.models[4].mesh, dict(scene.truth)
    solid = Manifold(Mesh(beaker.vertices.astype("f4"), beaker.faces.astype("u4")))
    model = Model(mesh_of(solid - ring_of(side_hole(radius, (22, 0, height)), count)))
    others = [(scene.models[obj_id], T) for obj_id, T in poses.items() if obj_id != 4]
    assert disambiguated(without_depth(scene.views), model, poses[4], others).rival is not None
