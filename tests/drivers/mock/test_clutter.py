from itertools import combinations

import numpy as np
import pytest
from manifold3d import Manifold
from manifold3d import Mesh as SolidMesh

from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.parts import ASYMMETRIC, CATALOGUE_IDS, PART_AND_WHOLE, TURNS_ABOUT_Z, part_mesh
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.sensors import CARMINE
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.errors import InputError
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, rigid, turn
from viewsphere.io.mesh_files import read_mesh


def solid(mesh, T=None):
    vertices = mesh.vertices if T is None else apply(T, mesh.vertices)
    return Manifold(SolidMesh(vertices.astype(np.float32), mesh.faces.astype(np.uint32)))


def outside_share(a, b):
    return (a - b).volume() / a.volume()


@pytest.mark.parametrize("obj_id", [*CATALOGUE_IDS, 13, 14])
def test_parts_are_solid_and_have_the_stated_symmetry(obj_id):
    mesh = part_mesh(obj_id)
    assert solid(mesh).volume() > 5000 and len(solid(mesh).decompose()) == 1
    assert np.allclose(mesh.bounds.mean(0), 0)
    order = TURNS_ABOUT_Z.get(obj_id, 1)
    assert (order == 1) == (obj_id in ASYMMETRIC or obj_id not in CATALOGUE_IDS)
    for degrees in (60, 90, 180):
        same = outside_share(solid(mesh), solid(mesh, turn((0, 0, 1), degrees))) < 1e-3
        assert same == (degrees * order % 360 == 0)
    assert outside_share(solid(mesh), solid(mesh, turn((1, 0, 0), 180))) > 0.02


def test_one_part_is_half_of_another():
    part, whole = map(part_mesh, PART_AND_WHOLE)
    assert outside_share(solid(part, rigid(translation=(18, 0, 0))), solid(whole)) < 1e-4


def test_a_heap_touches_without_overlap():
    parts = arrange([1, 2, 4, 5, 8, 8], seed=3, stacked=2, distractors=1)
    assert [part.obj_id for part in parts] == [1, 2, 4, 5, 8, 8, 0]
    solids = [solid(part.mesh, part.T_world_model) for part in parts]
    assert max((a ^ b).volume() for a, b in combinations(solids, 2)) == 0
    for a in solids:
        assert min(a.min_gap(b, 10) for b in solids if b is not a) < 2
    lowest = np.array([a.bounding_box()[2] for a in solids])
    assert lowest.min() > -1e-3 and (lowest < 1e-3).sum() >= 4
    assert any(part.T_world_model[2, 3] > 30 for part in parts)


def test_gap_radius_and_seed_hold():
    parts, again = (arrange([1, 2, 3], seed=5, gap=12, upright=True) for _ in range(2))
    solids = [solid(part.mesh, part.T_world_model) for part in parts]
    assert min(a.min_gap(b, 50) for a, b in combinations(solids, 2)) > 11.5
    for part, twin in zip(parts, again, strict=True):
        assert np.array_equal(part.T_world_model, twin.T_world_model) and part.T_world_model[2, 2] == 1
        assert np.linalg.norm(apply(part.T_world_model, part.mesh.vertices)[:, :2], axis=1).max() <= 100
    with pytest.raises(InputError, match="do not fit"):
        arrange([8], radius=30, upright=True)


def test_posed_views_of_real_models_agree_with_their_truth(shared):
    meshes = {n: read_mesh(shared / f"data/tless/models_cad/obj_{n:02}.ply") for n in (4, 25, 30)}
    world = turntable_world(arrange([4, 25, 30, 4], meshes, stacked=1, distractors=1, radius=110))
    scene = posed_scene(world, ring_poses([50], 180), CARMINE.scaled(0.5), crop=(360, 270))
    assert sorted(scene.models) == [4, 25, 30]
    for view in scene.views:
        drawn = render([(meshes[i.obj_id], i.T_camera_model) for i in view.instances], view.K, view.size)
        labels, depth = scene.labels(view.number), view.depth()
        known = (labels > 0) & (labels <= 4)
        assert view.rgb().shape == (270, 360, 3) and view.elevation == 50
        assert np.array_equal(drawn.instance[known] + 1, labels[known])
        errors = (depth - drawn.depth)[known & (depth > 0)]
        assert abs(errors.mean()) < 0.1 and 0.5 < errors.std() < 1.2
