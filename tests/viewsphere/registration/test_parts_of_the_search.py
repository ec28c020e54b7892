import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import OrientedPoints, distances_to
from viewsphere.geometry.transforms import apply, invert, orbit, rigid, turn
from viewsphere.registration.search import evidence
from viewsphere.registration.search.collision import CollisionShape
from viewsphere.registration.search.conditions import learn_conditions
from viewsphere.registration.search.edge_maps import edge_map, nearest_edges
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.greedy_selection import select_instances
from viewsphere.registration.search.look_alikes import LookAlikes
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.search import prepare_view, unexplained
from viewsphere.registration.search.viewpoints import KIND, OUTWARDS, SILHOUETTE, nearest_viewpoint

K, SIZE = np.array([[700.0, 0, 200], [0, 700, 150], [0, 0, 1]]), (400, 300)
PART, CAMERA = Model(part_mesh(2)), orbit(50, 10, 650)
TRUE = resting(PART.mesh, 0, 0, 40)


def box(*sides):
    solid = trimesh.creation.box(sides)
    return Mesh(solid.vertices, solid.faces)


TABLE = box(900, 900, 2), rigid(translation=(0, 0, -1))


def view_of(placed, camera=CAMERA, depth_offset=0.0):
    image = render([(mesh, camera @ T) for mesh, T in [TABLE, *placed]], K, SIZE)
    rgb = np.dstack([np.uint8(40 + 90 * image.instance.clip(0))] * 3)
    frame = ReducedView.of(rgb, image.depth + np.float32(depth_offset), K, PART.diameter)
    return prepare_view(frame, camera, PART.diameter)


@given(st.floats(0, 360), st.floats(-2, 2))
def test_an_edge_is_found_to_a_fraction_of_a_pixel_and_only_across_its_normal(degrees, offset):
    normal = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    across = (np.dstack(np.meshgrid(np.arange(41), np.arange(41))) - 20) @ normal - offset
    edges = edge_map(np.dstack([np.uint8(100.5 + 60 * np.tanh(across))] * 3))
    found = np.empty((2, 2))
    nearest_edges(edges, np.array([[20, 20, *normal], [20, 20, -normal[1], normal[0]]]), 5.0, found)
    assert found[0, 1] == pytest.approx(offset, abs=0.2) and found[0, 0] > 0.7
    assert found[1, 0] == 0


@given(st.integers(0, 1 << 30))
def test_an_aspect_lies_on_the_model_and_on_its_outline_in_any_pose(seed):
    random = np.random.default_rng(seed)
    T = rigid(Rotation.random(rng=random).as_matrix(), (*random.uniform(-60, 60, 2), 650))
    contours = PART.viewpoints.contours[nearest_viewpoint(PART.viewpoints, T)]
    rim = contours[contours[:, KIND] == SILHOUETTE]
    mask = np.uint8(render([(PART.mesh, T)], K, SIZE).depth > 0)
    inside = cv2.distanceTransform(mask, cv2.DIST_L2, 5) - cv2.distanceTransform(1 - mask, cv2.DIST_L2, 5)
    u, v = np.rint(project_pinhole(K, apply(T, rim[:, :3]))).astype(int).T
    assert np.median(np.abs(inside[v, u])) <= 1.5
    u, v = (
        np.rint(project_pinhole(K, apply(T, rim[:, :3] + 5 * rim[:, OUTWARDS : OUTWARDS + 3]))).astype(int).T
    )
    assert (inside[v, u] < 0).mean() > 0.7


def test_an_exact_aspect_holds_only_surface_that_faces_the_eye():
    eye = np.array([300.0, -400, 500])
    (rows,) = PART.sampler.seen_from(eye, 1).surface
    assert distances_to(PART.mesh, rows[:, :3]).max() < 0.3
    assert (((eye - rows[:, :3]) * rows[:, 3:6]).sum(1) > 0).all()


def test_evidence_tells_a_right_pose_from_one_in_the_air_one_in_the_table_and_one_behind_a_wall():
    poses = np.array([rigid(None, shift) @ TRUE for shift in ((0, 0, 0), (0, 110, 30), (0, 110, -60))])
    right, aloft, sunk = unexplained([view_of([(PART.mesh, TRUE)])]).evidence(PART, poses, 400)[0]
    assert right[evidence.ON] > 0.7 and right[evidence.THROUGH] == 0 and right[evidence.OUTLINE_FOUND] > 0.5
    assert aloft[evidence.THROUGH] > 0.9 and sunk[evidence.BURIED] > 0.95
    wall = box(4, 100, 100), rigid(None, (90, 15, 110))
    (hidden,) = unexplained([view_of([(PART.mesh, TRUE), wall])]).evidence(PART, poses[:1], 400)[0]
    assert hidden[evidence.BEHIND_CLUTTER] + hidden[evidence.BURIED] > 0.6 and hidden[evidence.THROUGH] == 0


def test_each_views_depth_offset_is_measured_and_the_table_is_the_plane_underneath():
    offsets, cameras = (3.0, -3.0, 0.0), [orbit(50, azimuth, 650) for azimuth in (0, 120, 240)]
    views = [view_of([(PART.mesh, TRUE)], *each) for each in zip(cameras, offsets, strict=True)]
    known = learn_conditions([(PART, TRUE)], unexplained(views), views[2].planes)
    assert [view.depth_shift[2] for view in known.views] == pytest.approx(offsets, abs=0.8)
    assert known.views[0].tolerance < 0.003 and known.table == pytest.approx([0, 0, 1, 0], abs=0.1)


def test_the_top_of_a_box_is_no_table():
    plinth, T = (box(70, 60, 40), rigid(None, (0, 0, 20))), rigid(None, (0, 0, 40)) @ TRUE
    known = unexplained([view_of([(PART.mesh, T), plinth])])
    assert learn_conditions([(PART, T)], known, [np.array([0.0, 0, 1, -40])]).table is None


def test_poses_that_differ_by_a_symmetry_are_not_distinct():
    round_part, T = Model(part_mesh(4)), orbit(30, 70, 600)
    poses = np.array([T, T @ turn((0, 0, 1), 77), T @ turn((1, 0, 0), 77), rigid(None, (9, 0, 0)) @ T])
    assert round_part.distinct(poses, 0.08, 9).tolist() == [0, 2, 3]
    assert PART.distinct(poses, 0.08, 3).tolist() == [0, 1, 2]


def test_the_table_is_background_but_two_flush_parts_are_not():
    block = box(70, 40, 30)
    placed = [TABLE, *((block, resting(block, x)) for x in (-35, 35))]
    image = render([(mesh, CAMERA @ pose) for mesh, pose in placed], K, SIZE)
    background, planes = ReducedView.of(np.zeros((300, 400, 3), np.uint8), image.depth, K, 40).background(
        block.diameter
    )
    assert background[image.instance == 0].mean() > 0.97 and background[image.instance > 0].mean() < 0.1
    assert planes[0] == pytest.approx([0, 0, 1, 0] @ invert(CAMERA), abs=0.2)


def test_a_box_lies_on_its_faces_and_overlaps_as_boxes_do():
    block, T = box(60, 40, 20), orbit(50, 10, 650)
    solid, table = (
        CollisionShape(block, OrientedPoints(*block.sample(3000))),
        np.append(T[:3, 2], -T[:3, 2] @ T[:3, 3]),
    )
    assert np.abs(solid.ups).max(1) == pytest.approx(1) and (np.abs(solid.ups[:, 2]) > 0.9).mean() > 0.5
    seen = OrientedPoints(np.array([[5.0, 8, 12]]), np.array([[0.6, 0.8, 0]])).transformed(T)
    poses = solid.laid_on(table, seen, 50, np.random.default_rng(0))
    assert apply(np.linalg.inv(T) @ poses, block.vertices)[..., 2].min(1) == pytest.approx(0, abs=1e-3)
    inside = np.abs(apply(np.linalg.inv(poses), seen.points)[:, 0]) - (30, 20, 10)
    assert inside.max(1) == pytest.approx(0, abs=0.01)
    lift, upright = solid.stance(np.array([T @ rigid(translation=(0, 0, 17))]), table)
    assert (lift[0], upright[0]) == pytest.approx((7, 1))
    shifted = np.array([rigid(translation=(x, 0, 0)) for x in (0, 30, 61, 500)])
    assert solid.overlap(shifted, [(solid.walls, solid.volume)]) == pytest.approx([1, 0.5, 0, 0], abs=0.15)


def test_a_round_part_votes_for_its_pose_with_a_small_share_of_its_points():
    round_part, T = Model(part_mesh(4)), orbit(30, 70, 600)
    assert len(round_part.pairs.frames) < len(round_part.pairs.cloud) / 4
    scene = round_part.surface[-8000:].transformed(T).thinned(round_part.pairs.spacing)
    poses, _ = round_part.pairs.vote(scene[(scene.points * scene.normals).sum(1) < 0], 40)
    assert np.mean([round_part.apart(pose, T) < 0.1 * round_part.diameter for pose in poses]) > 0.5


def test_a_look_alike_is_laid_over_an_instance_whatever_its_axes_and_a_rod_is_not():
    T_other_part = turn((1, 2, 3), 70, (40, 0, 10))
    other, rod = Model(PART.mesh.transformed(T_other_part)), Model(box(PART.diameter, 3, 3))
    look_alikes = LookAlikes({1: PART, 2: other, 3: rod})
    poses = look_alikes.poses(2, [Found(1, TRUE)])
    assert min(PART.apart(pose @ T_other_part, TRUE) for pose in poses) < 2
    assert not len(look_alikes.poses(1, [Found(3, TRUE)]))


def test_selection_passes_over_a_second_pose_on_the_same_pixels():
    far, lifted = resting(PART.mesh, 0, 130, 10), rigid(None, (0, 0, 4))
    known = unexplained([view_of([(PART.mesh, TRUE), (PART.mesh, far)])])
    poses = np.array([TRUE, rigid(None, (0.1, 0, 0)) @ TRUE, lifted @ far])
    assert known.score(PART, poses, 400).argmin() == 2
    first, second = select_instances({1: PART}, {1: poses}, {1: 2}, known)
    assert first.T_world_model == pytest.approx(TRUE, abs=0.2)
    assert second.T_world_model == pytest.approx(poses[2])


def test_a_finely_meshed_thin_rod_keeps_its_thickness_when_simplified():
    rod = trimesh.creation.cylinder(radius=1, height=200, sections=6000)
    coarse = Model(Mesh(rod.vertices, rod.faces)).coarse_mesh
    assert len(coarse.faces) < 1000 and np.ptp(coarse.bounds, axis=0) == pytest.approx([2, 2, 200], abs=0.3)
