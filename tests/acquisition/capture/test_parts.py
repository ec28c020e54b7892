"""Parts that move are noticed, and parts that stay raise no alarm."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import CaptureStoppedError, capture
from viewsphere.acquisition.capture.crossings import find_slide, triangulate_corners
from viewsphere.acquisition.capture.footprints import find_footprint_change
from viewsphere.acquisition.capture.free_space import find_vacated
from viewsphere.acquisition.capture.parts import find_movement
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.field import read_field
from viewsphere.drivers.mock.sensors import CARMINE, observe_rgb
from viewsphere.drivers.mock.setups import scene_parts
from viewsphere.drivers.mock.world import World, turntable_world
from viewsphere.geometry.transforms import orbit, rigid
from viewsphere.io.images import read_depth, read_rgb

PLAN = Plan.for_scene(1, [60], 90)


@pytest.fixture(scope="module")
def still():
    return turntable_world(scene_parts((1, 4, 6), 11, 105.0))


def pushed(world, x, y):
    first, *others = world.parts
    return World(
        world.stage,
        [replace(first, T_world_model=rigid(translation=(x, y, 0)) @ first.T_world_model), *others],
    )


def picture(world, elevation, azimuth, seed, sensor=CARMINE):
    T = orbit(elevation, azimuth, 750)
    return observe_rgb(world, sensor, T, seed), T


@pytest.mark.parametrize(("elevation", "push"), [(85, (1.4, 1.4)), (45, (2, 0)), (15, (0, -2))])
def test_two_millimetres_are_noticed_and_a_change_of_light_is_not(still, elevation, push):
    before, dimmer = picture(still, elevation, 0, 1), CARMINE.changed(exposure=0.7)
    after = [picture(world, elevation, 0.1, 2, dimmer) for world in (still, pushed(still, *push))]
    unmoved, moved = (find_movement(still.field, CARMINE.camera, before, now, 0.7) for now in after)
    assert unmoved is None and moved is not None
    if elevation == 85:
        assert np.linalg.norm(moved - still.parts[0].T_world_model[:2, 3]) < 50


def test_two_millimetres_are_noticed_across_a_tilt(still):
    before, found = {azimuth: picture(still, 55, azimuth, 1) for azimuth in range(0, 360, 90)}, []
    for world in (still, pushed(still, -1.2, 1.6)):
        pairs = [(old, picture(world, 45, azimuth, 2)) for azimuth, old in before.items()]
        found.append(
            find_slide(np.vstack([triangulate_corners(still.field, CARMINE.camera, *p) for p in pairs]), 0.7)
        )
    assert found[0] is None
    assert np.linalg.norm(found[1] - still.parts[0].T_world_model[:2, 3]) < 50


def test_coarse_pixels_raise_no_alarm_across_a_tilt(tmp_path):
    rig = labs.small_rig(tmp_path / "lab", lab={"elevation": 60})
    assert len(capture(rig, Plan.for_scene(1, [60, 35], 60), tmp_path / "rec").views()) == 12


def test_a_nudge_in_a_ring_discards_the_doubtful_views_until_the_part_is_back(tmp_path):
    rig = labs.small_rig(tmp_path / "lab", lab={"mishaps": [{"kind": "nudge", "at": 2, "amount": 2}]})
    out = tmp_path / "rec"
    for _ in range(2):
        with pytest.raises(CaptureStoppedError, match="parts have moved since view 0"):
            capture(rig, PLAN, out)
        assert list(Recording.open(out).views()) == [0]
    rig.context().simulation.nudge(-2, 0)
    views = capture(rig, PLAN, out).views()
    assert [view.frames["primesense"].rgb[-10:] for view in views.values()][1:] == [
        f"000{number}-2.png" for number in (1, 2, 3)
    ]
    assert (out / "frames/primesense/rgb/0003.png").exists()


def test_a_nudge_in_a_pause_is_noticed_before_another_view_is_taken(tmp_path):
    rig, out = labs.small_rig(tmp_path / "lab"), tmp_path / "rec"
    labs.capture_until(1, rig, PLAN, out)
    before = list(Recording.open(out).views())
    rig.context().simulation.nudge(0, 2)
    with pytest.raises(CaptureStoppedError, match="parts have moved"):
        capture(rig, PLAN, out)
    assert list(Recording.open(out).views()) == before


def test_a_nudge_while_the_jig_is_tilted_discards_the_next_ring(tmp_path):
    camera = {"width": 640, "height": 560, "fx": 800, "fy": 800, "cx": 320, "cy": 280}
    rig = labs.small_rig(tmp_path / "lab", camera=camera, lab={"asks": True})

    def clumsy(request):
        if request.kind == "problem":
            raise CaptureStoppedError(request.message)
        if "50°" in request.message:
            rig.context().simulation.nudge(2, 0)

    with pytest.raises(CaptureStoppedError, match="parts have moved since ring 1"):
        capture(rig, Plan.for_scene(1, [60, 50], 90), tmp_path / "rec", operator=clumsy)
    assert list(Recording.open(tmp_path / "rec").views()) == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["traced/matte", "traced/mixed", "rendered/kinect"])
def test_distant_rings_of_other_renderers_agree_until_the_parts_slide(shared, name):
    """Moving one ring's poses slides all its parts. Glass and steel on cardboard show no footprint."""
    folder = shared / "data" / name / "recording"
    field, camera = read_field(folder / "field.cfg"), read_camera_file(folder / "camera.yml").camera
    views = json.loads((folder.parent / "truth.json").read_text())["views"]
    count = sum(view["elevation"] == views[0]["elevation"] for view in views)
    poses = [np.array(view["world_to_camera"]) for view in views[: 2 * count]]
    for kind, read, find in (
        ("depth", lambda file: read_depth(file, 1), find_vacated),
        ("rgb", read_rgb, find_footprint_change),
    ):
        pictures = list(zip(map(read, sorted((folder / kind).iterdir())[: 2 * count]), poses, strict=True))
        slid = [(image, T @ rigid(translation=(6, 8, 0))) for image, T in pictures[count:]]
        assert find(field, camera, pictures[:count], pictures[count:], 0.7) is None
        assert (name, kind) == ("traced/mixed", "rgb") or find(field, camera, pictures[:count], slid, 0.7)
