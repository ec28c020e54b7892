"""The cluttered room, and the hand-held camera that is carried through it."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from viewsphere.drivers.mock.clutter import arrange, resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import arc_poses, hand_held_scene, posed_scene
from viewsphere.drivers.mock.room import cluttered_room
from viewsphere.drivers.mock.sensors import KINECT_V1
from viewsphere.drivers.mock.world import Part, World
from viewsphere.errors import InputError
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.transforms import apply, invert, orbit

SMALL = KINECT_V1.scaled(0.25)
FIXTURES = 4


@pytest.fixture(scope="module")
def parts():
    return arrange([1, 2, 5], radius=150, gap=20, distractors=1)


def points_seen(world, T, camera=SMALL.camera):
    return apply(invert(T), back_project(camera.K, world.depth(camera, T)))


def test_the_room_surrounds_the_parts_and_hides_none(parts):
    scene = hand_held_scene(cluttered_room(parts), 3, SMALL)
    assert sorted(scene.models) == [1, 2, 5]
    shown = set()
    for view, T in zip(scene.views, scene.true_poses, strict=True):
        assert [instance.obj_id for instance in view.instances] == [1, 2, 5]
        labels, alone = scene.labels(view.number), World(scene.world.stage, parts).labels(scene.camera, T)
        assert np.array_equal(np.where(labels <= len(parts), labels, 0), alone)
        assert (view.depth() > 0).mean() > 0.9
        assert (labels > len(parts) + FIXTURES).mean() > 0.05
        shown |= set(np.unique(labels).tolist())
    mat, desk, walls, floor = len(parts) + 1, len(parts) + 2, len(parts) + FIXTURES, 0
    assert {mat, desk, walls, floor} <= shown


@pytest.mark.parametrize("seed", range(3))
def test_things_stand_on_the_desk_clear_of_the_mat_and_each_other(parts, seed):
    world = cluttered_room(parts, seed=seed)
    mat, desk, _, _, *things = (apply(p.T_world_model, p.mesh.vertices) for p in world.parts[len(parts) :])
    assert 10 <= len(things) <= 16
    for thing in things:
        assert thing[:, 2].min() == pytest.approx(desk[:, 2].max())
        assert ((thing[:, :2] > desk[:, :2].min(0)) & (thing[:, :2] < desk[:, :2].max(0))).all()
        assert np.abs(thing[:, :2]).max(1).min() > mat[:, 0].max()
    for a, b in combinations([thing[:, :2] for thing in things], 2):
        towards = (b.min(0) + b.max(0)) - (a.min(0) + a.max(0))
        assert (a @ towards).max() < (b @ towards).min()


@pytest.mark.parametrize("uneven", [0, 5])
def test_a_cloth_is_uneven_but_flat_under_the_parts(uneven):
    part = Part(1, part_mesh(1), resting(part_mesh(1), 60, -90, 30))
    room = cluttered_room([part], uneven_mm=uneven, things=0)
    points = points_seen(World(room.stage, room.parts[1:]), orbit(90, 0, 700)).reshape(-1, 3)
    on_mat = points[np.abs(points[:, :2]).max(1) < 240]
    assert on_mat[:, 2].std() == pytest.approx(uneven, rel=0.25, abs=0.01)
    under = (np.abs(apply(invert(part.T_world_model), on_mat)) <= part.mesh.bounds[1])[:, :2].all(1)
    assert under.sum() > 50
    assert np.abs(on_mat[under, 2]).max() < 0.01


@pytest.mark.parametrize("wrong", [{"things": -1}, {"uneven_mm": -1}, {"uneven_mm": np.nan}])
def test_impossible_rooms_are_refused(wrong):
    with pytest.raises(InputError, match="0 or more"):
        cluttered_room([], **wrong)


def test_the_same_seeds_give_the_same_pixels(parts):
    def pixels(room, hand):
        [view] = hand_held_scene(cluttered_room(parts, seed=room), 1, SMALL, seed=hand).views
        return view.rgb().tobytes(), view.depth().tobytes()

    assert pixels(0, 0) == pixels(0, 0)
    assert len({*pixels(0, 0), *pixels(0, 1), *pixels(1, 0)}) == 6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("degrees", [20, 50])
def test_an_arc_covers_its_angle_and_looks_at_the_parts(degrees, seed):
    poses = np.array(arc_poses(12, degrees, seed=seed))
    axes = poses[:, 2, :3]
    assert np.degrees(np.arccos((axes @ axes.T).min())) == pytest.approx(degrees, rel=0.12)
    assert np.abs(poses[:, :3, 3] - (0, 0, 900)).max() < 90
    assert (invert(poses)[:, 0, 3] > 400).all()


def test_a_single_view_stands_in_the_middle_of_the_arc():
    [T] = arc_poses(1)
    assert abs(invert(T)[1, 3]) < 30


def test_stated_poses_are_off_by_the_errors_asked_for(parts):
    world = cluttered_room(parts, things=0)
    scenes = {
        (1.7, 0.4): hand_held_scene(world, 150),
        (3, 0): posed_scene(world, arc_poses(150), pose_error_mm=3, pose_error_degrees=0),
        (1, 0.573): posed_scene(world, arc_poses(150), pose_error_mm=1),
    }
    for expected, scene in scenes.items():
        errors = invert(np.array(scene.true_poses)) @ [view.T_camera_world for view in scene.views]
        turns = Rotation.from_matrix(errors[:, :3, :3]).as_rotvec(degrees=True)
        assert (errors[:, :3, 3].std(), turns.std()) == pytest.approx(expected, rel=0.1, abs=1e-6)


def test_the_documented_example_runs():
    page = (Path(__file__).parents[3] / "docs/simulator.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[1], names := {})
    assert len(names["scene"].views) == 12
    assert names["depth"].shape == names["rgb"].shape[:2] == (480, 640)
