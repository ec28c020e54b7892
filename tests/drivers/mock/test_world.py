import cv2
import numpy as np
import pytest

from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import TWO_COLOURED, part_mesh
from viewsphere.drivers.mock.sensors import CANON, CARMINE, KINECT, observe, observe_depth, observe_rgb
from viewsphere.drivers.mock.stage import FieldFaults, plain_table
from viewsphere.drivers.mock.world import Part, World, turntable_world
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert, orbit

LENSES = {
    "carmine": CARMINE.camera,
    "barrel": CameraModel(
        width=960,
        height=720,
        fx=560,
        fy=565,
        cx=470.3,
        cy=366.8,
        distortion=(-0.28, 0.09, 1e-3, -1e-3, -0.01),
    ),
    "fisheye": CameraModel(
        width=960, height=720, fx=300, fy=300, cx=481, cy=355, distortion=(0.03, -0.01, 0, 0), lens="fisheye"
    ),
}


def opencv_rays(camera, pixels):
    stop = cv2.TERM_CRITERIA_COUNT, 60, 0
    undistort = cv2.fisheye.undistortPoints if camera.lens == "fisheye" else cv2.undistortPoints
    flat = undistort(pixels.reshape(-1, 1, 2), camera.K, np.array(camera.distortion), criteria=stop)
    return np.column_stack([flat.reshape(-1, 2), np.ones(len(flat))])


def on_plane(camera, T_camera_plane, pixels):
    """Where the pixels' rays meet z = 0, in the plane's frame, and at which depth."""
    T = invert(T_camera_plane)
    directions = opencv_rays(camera, pixels) @ T[:3, :3].T
    depth = -T[2, 3] / directions[:, 2]
    return T[:3, 3] + depth[:, None] * directions, depth


def slab(height):
    """An 80 mm square, level above the table's centre."""
    corners = [[-40, -40, height], [40, -40, height], [40, 40, height], [-40, 40, height]]
    return Part(1, Mesh(corners, [[0, 1, 2], [0, 2, 3]]), np.eye(4))


@pytest.mark.parametrize("lens", LENSES)
def test_ink_lies_where_cast_rays_find_it(lens):
    camera, world = LENSES[lens], turntable_world(faults=FieldFaults(shift_mm=0.5, turn_degrees=1))
    T, field = orbit(55, 20, 0.75 * camera.fx), world.field
    light = world.light(camera, T)[0]
    index = int(np.argmin(apply(T, field.T_world_marker[:40, :3, 3])[:, 2]))
    corners = camera.project(apply(T, field.corners[index]))
    (left, top), (right, bottom) = corners.min(0).astype(int) - 2, corners.max(0).astype(int) + 3
    pixels = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), -1).reshape(-1, 2)
    # A Fibonacci lattice of 89 rays in each pixel.
    offsets = (np.outer(np.arange(89), (1, 55)) % 89 + 0.5) / 89 - 0.5
    hits, _ = on_plane(camera, T @ field.T_world_marker[index], pixels[:, None] + offsets)
    cells = np.floor((hits[:, :2] * (1, -1) / field.sizes[index] + 0.5) * 8).astype(int).clip(-1, 8) + 1
    cast = np.pad(~field.family.cells(field.ids[index]), 1)[cells[:, 1], cells[:, 0]].reshape(-1, 89).mean(1)
    near = np.abs(hits[:, :2]).max(1).reshape(-1, 89).max(1) < 0.62 * field.sizes[index]
    seen = light[pixels[near, 1], pixels[near, 0]]
    drawn = (seen.max() - seen) / np.ptp(seen)
    assert np.abs(drawn - cast[near]).max() < 0.06
    centres = [np.average(pixels[near], 0, ink) for ink in (drawn, cast[near])]
    assert np.abs(centres[0] - centres[1]).max() < 0.005
    assert drawn.sum() == pytest.approx(cast.sum(), rel=5e-4)


def test_stock_aruco_reads_plate_and_rim_in_their_places():
    field = design_field(TableShape(), "DICT_6X6_250")
    T, camera = orbit(40, 7, 600), CARMINE.camera
    rgb = observe_rgb(turntable_world(field=field), CARMINE, T)
    detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250))
    corners, ids, _ = detector.detectMarkers(rgb)
    found = [field.index_of[marker] for marker in ids.ravel()]
    assert len(found) > 30 and (field.T_world_marker[found, 2, 3] < 0).sum() >= 5
    assert np.abs(camera.project(apply(T, field.corners[found])) - np.vstack(corners)).max() < 3


@pytest.mark.parametrize("lens", LENSES)
def test_depth_of_a_plane_is_exact(lens):
    camera, T = LENSES[lens], orbit(50, 30, 600)
    depth = World(plain_table()).depth(camera, T)
    pixels = np.random.default_rng(0).integers(
        0.25 * np.array(camera.size), 0.75 * np.array(camera.size), (400, 2)
    )
    hits, expected = on_plane(camera, T, pixels.astype(float))
    on_table = (np.abs(hits[:, :2]) < 400).all(1) & (expected > 0)
    assert on_table.sum() > 100
    assert np.abs(depth[pixels[:, 1], pixels[:, 0]] - expected)[on_table].max() < 0.01


def test_a_part_covers_its_true_outline_in_colour_and_labels():
    camera, T, part = LENSES["barrel"], orbit(60, 25, 420, (60, 0, 0)), slab(30)
    world = World(plain_table(), [part])
    along = np.linspace(0, 1, 50)[:, None, None]
    border = part.mesh.vertices * (1 - along) + np.roll(part.mesh.vertices, -1, 0) * along
    true = cv2.moments(camera.project(apply(T, border.swapaxes(0, 1).reshape(-1, 3))).astype(np.float32))
    _, (rows, columns), added = world.light(camera, T)
    cover = np.zeros(camera.size[::-1], np.float32)
    cover[rows, columns] = added[..., 0] / added[..., 0].max()
    for image, limit in ((cover, 0.05), (world.labels(camera, T).astype(np.float32), 0.15)):
        drawn = cv2.moments(image)
        assert drawn["m00"] == pytest.approx(true["m00"], rel=0.002)
        for key in ("m10", "m01"):
            assert drawn[key] / drawn["m00"] == pytest.approx(true[key] / true["m00"], abs=limit)


def test_the_red_end_shows_on_its_side():
    mesh, sensor, T = part_mesh(TWO_COLOURED), CANON.scaled(0.15).noiseless(), orbit(90, -90, 500)
    rgb = observe_rgb(turntable_world([Part(TWO_COLOURED, mesh, resting(mesh))]), sensor, T).astype(int)
    (u, v), (other_u, other_v) = sensor.camera.project(apply(T, [[25, 0, 18], [-25, 0, 18]])).astype(int)
    assert rgb[v, u, 0] > 3 * rgb[v, u, 1] and abs(rgb[other_v, other_u, 0] - rgb[other_v, other_u, 1]) < 5


@pytest.mark.parametrize("sensor, slope, offset", [(CARMINE, 1.0247, -5.19), (KINECT, 1.0266, -26.88)])
def test_the_papers_line_corrects_depth_and_noise_grows_with_distance(sensor, slope, offset):
    spreads = []
    for distance in (550, 900):
        depth = observe_depth(World(plain_table(3000, 3000)), sensor.scaled(0.2), orbit(90, 0, distance))
        assert slope * depth.mean(dtype=float) + offset == pytest.approx(distance, abs=0.05)
        spreads.append(depth.std())
    power = 2 if sensor.kind == "structured-light" else 1
    assert spreads[1] / spreads[0] == pytest.approx((900 / 550) ** power, rel=0.05)


def test_structured_light_casts_a_shadow_of_the_right_width():
    sensor = CARMINE.calibrated().scaled(0.5)
    row = observe_depth(World(plain_table(), [slab(100)]), sensor, orbit(90, 0, 600))[254]
    shadow, part = np.flatnonzero(row[100:-100] == 0), np.flatnonzero(np.abs(row[100:-100] - 500) < 10)
    assert len(shadow) == pytest.approx(sensor.camera.fx * 75 * (1 / 500 - 1 / 600), abs=1.5)
    assert shadow[-1] + 1 == part[0]


def test_time_of_flight_mixes_only_at_edges():
    world, sensor, T = (
        World(plain_table(3000, 3000), [slab(100)]),
        KINECT.calibrated().scaled(0.25),
        orbit(90, 0, 600),
    )
    depth = observe_depth(world, sensor, T)
    mixed = (depth > 506) & (depth < 594)
    edge = cv2.morphologyEx(world.labels(sensor.camera, T), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    assert mixed[edge].mean() > 0.5 and not mixed[~edge].any()


def test_misregistration_and_drift():
    world, T = World(plain_table(3000, 3000), [slab(100)]), orbit(90, 0, 600)
    sensor = CARMINE.calibrated().noiseless().scaled(0.25)
    right = observe_depth(world, sensor, T)
    cold = observe_depth(world, sensor.changed(depth_shift_px=(3, 0), drift_mm=4), T, seconds_on=600)
    assert np.allclose(cold[:, 3:], right[:, :-3] + 4 / np.e, atol=0.01)


def test_the_seed_decides_the_noise():
    world, sensor, T = turntable_world(), CARMINE.scaled(0.2), orbit(45, 0, 700)
    first, same, other = (observe(world, sensor, T, seed) for seed in (1, 1, 2))
    assert all(np.array_equal(a, b) for a, b in zip(first, same, strict=True))
    assert (first[0].astype(float) - other[0]).std() / np.sqrt(2) == pytest.approx(1.53, abs=0.05)
    assert observe(world, CANON.scaled(0.1), T)[1] is None


def test_faults_move_the_true_field_and_the_surface_together():
    drawn = design_field(TableShape())
    faults = FieldFaults(shift_mm=0.5, scale=1.01, bow_mm=2, peeling=1, duplicates=2)
    world, T, camera = turntable_world(faults=faults), orbit(70, 0, 700), CARMINE.camera
    centres, plate = world.field.T_world_marker[:, :3, 3], drawn.T_world_marker[:, 2, 2] > 0.5
    shifts = (centres / 1.01 - drawn.T_world_marker[:, :3, 3])[plate]
    assert shifts[:, :2].std() == pytest.approx(0.5, abs=0.1) and shifts[:, 2].max() == pytest.approx(
        1.55, abs=0.1
    )
    points = apply(T, centres[plate])
    pixels = camera.project(points).astype(np.float32)
    assert np.abs(cv2.remap(world.depth(camera, T), pixels[None], None, 1)[0] - points[:, 2]).max() < 0.05
    ids, counts = np.unique(world.field.ids, return_counts=True)
    assert sorted(world.stage.duplicated_ids) == ids[counts == 2].tolist()
    flat = turntable_world(faults=faults.model_copy(update={"peeling": 0, "duplicates": 0}))
    peeled = turntable_world(faults=faults.model_copy(update={"duplicates": 0}))
    changed = np.argwhere(np.abs(peeled.light(camera, T)[0] - flat.light(camera, T)[0]) > 0.05)[:, ::-1]
    assert np.abs(changed - pixels[drawn.index_of[peeled.stage.peeling_ids[0]]]).max() < 45
