"""`annotate` on real and path-traced scenes, against published or independently made poses."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support import real_scenes
from tests.support.annotation_scenes import depth_residual, disturbed
from tests.support.real_scenes import confirmed, surplus_try
from tests.viewsphere.annotation.scenes import views_of
from viewsphere.annotation.instances import find_in_scene, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.calibration import read_camera_file
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import angle_between, apply, invert, mean_shift
from viewsphere.registration.search.model import Model

pytestmark = pytest.mark.slow


def exported(cli, scene, sequence, out):
    """The tally of what the command puts in the new dataset's ground truth."""
    cli("annotate", sequence, "--objects", ",".join(map(str, scene.listed)), "-o", out)
    first, T_world_camera = next(iter(open_dataset(out).views())), invert(scene.views[0].T_camera_world)
    return scene.tally((each.obj_id, T_world_camera @ each.T_camera_model) for each in first.instances)


def test_three_cluttered_linemod_scenes(cli, shared, tmp_path):
    folders = {number: shared / f"data/linemod/test/{number:06d}" for number in (1, 2, 3)}
    tallies = [
        exported(cli, real_scenes.linemod(n), folder, tmp_path / str(n)) for n, folder in folders.items()
    ]
    assert sum(tally["right"] for tally in tallies) >= 19 and not any(tally["wrong"] for tally in tallies)


def test_one_image_of_eighteen_look_alikes(cli, shared, tmp_path):
    tally = exported(cli, real_scenes.tless(), shared / "data/tless/test_primesense/20", tmp_path / "out")
    assert tally["right"] >= 14 and not tally["wrong"]


def test_too_many_of_one_object_are_not_put_on_its_unlisted_look_alikes(cli, shared, tmp_path):
    scene = real_scenes.tless()
    only_twos = replace(scene, truth=[placed for placed in scene.truth if placed[0] == 2])
    cli(
        "annotate",
        shared / "data/tless/test_primesense/20",
        "--objects",
        "2,2,2,2,2,2,2",
        "-o",
        tmp_path / "out",
    )
    first, T_world_camera = (
        next(iter(open_dataset(tmp_path / "out").views())),
        invert(scene.views[0].T_camera_world),
    )
    tally = only_twos.tally((each.obj_id, T_world_camera @ each.T_camera_model) for each in first.instances)
    assert tally["right"] >= 2 and not tally["wrong"]


def test_a_cube_and_a_dragon_before_a_wall_of_markers(cli, shared, tmp_path):
    scene, source = real_scenes.desk(tmp_path), shared / "data/desk"
    options = ("--models", source / "models", "--objects", "1,2", "--unit", "m", "--json")
    instances = cli("annotate", tmp_path / "desk", *options).json["instances"]
    assert [each["in_ground_truth"] for each in instances] == [True, True]
    # The references are good to a few pixels through the factory's lens, which is 2% too long.
    first, K = scene.views[0], read_camera_file(source / "camera.json").camera.K
    for each, (obj_id, reference) in zip(instances, scene.truth, strict=True):
        T, middle = np.reshape(each["T_world_model"], (4, 4)), scene.models[obj_id].mesh.bounds.mean(0)
        ours, theirs = (apply(first.T_camera_world @ pose, middle) for pose in (T, reference))
        assert np.linalg.norm(project_pinhole(first.K, ours) - project_pinhole(K, theirs)) < 7
        assert ours[2] == pytest.approx(theirs[2], rel=0.04)
        assert min(angle_between(T @ S, reference) for S in scene.models[obj_id].symmetries.transforms()) < 10
        # Once the rolling shutter is undone, one pose fits nearly all views.
        assert sum(part["last"] + 1 - part["first"] for part in each["displacements"]) <= 2
    assert json.loads((tmp_path / "desk/annotations/annotations.json").read_text())["format_version"] == 3


def test_an_eraser_stands_on_its_bed_sheet(shared, tmp_path):
    scene = real_scenes.eraser(tmp_path)
    found, second = find_in_scene(Scene(scene.views), scene.models, [1, 1])
    assert found.confirmed and not second.confirmed
    # The markers lie on the sheet in a ring round the eraser, which stands on end.
    corners = apply(found.fit.T_world_model, scene.models[1].mesh.vertices)
    assert np.hypot(*corners[:, :2].T).max() < 80 and corners[:, 2].min() == pytest.approx(0, abs=8)
    assert np.ptp(corners[:, 2]) == pytest.approx(75, abs=3)


@pytest.mark.parametrize(("name", "least"), [("matte", 6), ("mixed", 6)])
def test_traced_parts_are_right_or_left_out(shared, tmp_path, name, least):
    scene = real_scenes.traced(name, tmp_path)
    placed = confirmed(find_in_scene(Scene(scene.views), scene.models, scene.listed))
    tally = scene.tally(placed)
    assert tally["right"] >= least and not tally["wrong"]
    # The flange's four holes are in place, and so are the pins and knurls of the T-LESS parts 5 and 6.
    for obj_id, T in placed:
        if period := {2: 90, 5: 360, 6: 360}.get(obj_id):
            off = angle_between(T, dict(scene.truth)[obj_id]) % period
            assert min(off, period - off) < 1, obj_id


@pytest.mark.parametrize("seed", range(4))
def test_an_absent_object_or_one_too_many_adds_no_pose_to_one_real_image(shared, seed):
    scene = real_scenes.linemod(1 + seed % 3, slice(3 * seed, 3 * seed + 1))
    tally = surplus_try(scene, [Model(part_mesh(obj_id)) for obj_id in (2, 4, 8)], seed)
    assert tally["right"] >= 4 and not tally["wrong"]


def test_disturbed_poses_of_a_real_image_return_to_the_published_depth_residual(shared):
    scene, random = real_scenes.tless(), np.random.default_rng(7)
    (view,), meshes = scene.views, {obj_id: model.mesh for obj_id, model in scene.models.items()}
    findings = snap_poses(Scene([view]), scene.models, [(i, disturbed(T, random)) for i, T in scene.truth])
    refined = [(found.obj_id, found.fit.T_world_model) for found in findings]
    theirs, ours = (
        depth_residual(view, meshes, [(i, view.T_camera_world @ T) for i, T in poses])
        for poses in (scene.truth, refined)
    )
    assert all(ours[key] <= theirs[key] for key in ("std_mm", "mean_abs_mm", "median_abs_mm"))
    # A fit to depth alone meets that too, but strays from the outlines by 5 mm.
    gaps = [scene.models[i].apart(T, S) for (i, T), (_, S) in zip(scene.truth, refined, strict=True)]
    assert np.median(gaps) < 3


def test_a_nearly_symmetric_model_is_turned_so_that_its_details_fit(shared):
    """T-LESS's object 25 counts as symmetric, but a half turn moves some of it. The views are simulated."""
    model = real_scenes.dataset_models(shared / "data/tless")[25]
    assert len(model.rough_symmetries) == 1
    for degrees in (20, 200):
        part = Part(25, model.mesh, resting(model.mesh, 0, 0, degrees))
        (found,) = find_in_scene(Scene(views_of([part], crop=(260, 260))), {25: model}, [25])
        assert mean_shift(found.fit.T_world_model, part.T_world_model, model.landmarks) < 0.3
