"""Each fault alone, on shapes whose depth is known, and all of them together beside a real Kinect."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage

from tests.drivers.mock import fault_measures, real_faults
from viewsphere.drivers.mock.cameras import MockStructuredLight
from viewsphere.drivers.mock.lab import SimulatedLab
from viewsphere.drivers.mock.sensors import (
    KINECT,
    KINECT_V1,
    PRESETS,
    SensorModel,
    observe_depth,
    observe_rgb,
)
from viewsphere.drivers.mock.stage import bare_floor
from viewsphere.drivers.mock.world import Part, World
from viewsphere.drivers.protocols import Context
from viewsphere.geometry.camera import CameraModel, back_project
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import orbit, rigid, turn

CAMERA = CameraModel(width=320, height=240, fx=500, fy=500, cx=159.5, cy=119.5)
EXACT = SensorModel(kind="structured-light", camera=CAMERA, noise=0)
ABOVE = rigid(np.diag([1, -1, -1]), (0, 0, 1000))
FLOOR = World(bare_floor(0))
FAULTS = list(SensorModel.model_fields)[list(SensorModel.model_fields).index("swelling_px") :]


def part(shape, T):
    return Part(1, Mesh(shape.vertices, shape.faces), T)


def strips(*spans):
    """Flat strips 100 mm over the floor, each from one column of the picture to another."""
    spans = (np.array(spans) - 160) * 900 / 500
    boxes = [(trimesh.creation.box((b - a, 900, 0.01)), (a + b) / 2) for a, b in spans]
    return World(FLOOR.stage, [part(box, rigid(translation=(x, 0, 100))) for box, x in boxes])


def seen(world, T=ABOVE, seed=0, **faults):
    return observe_depth(world, EXACT.changed(**faults), T, seed)


def test_only_the_kinect_v1_has_these_faults():
    for name in FAULTS:
        assert np.any(getattr(KINECT_V1, name))
        assert not any(np.any(getattr(sensor, name)) for sensor in (EXACT, *PRESETS.values()))
        assert getattr(KINECT_V1.calibrated(), name) == getattr(KINECT_V1, name)
    assert [name for name in FAULTS if getattr(KINECT_V1.noiseless(), name)] == [
        "warp_mm",
        "depth_tilt_degrees",
    ]


@pytest.mark.parametrize("swelling", [-2, 1, 3])
def test_a_disc_grows_by_the_swelling_and_keeps_its_depth(swelling):
    disc = part(trimesh.creation.cylinder(90, 0.01, sections=90), rigid(translation=(0, 0, 100)))
    depth = seen(World(FLOOR.stage, [disc]), swelling_px=swelling)
    assert np.sqrt((depth < 950).sum() / np.pi) == pytest.approx(50 + swelling, abs=0.3)
    assert set(np.unique(depth.round(1))) == {900, 1000}


def test_a_straight_edge_wanders_by_the_raggedness():
    world = strips((0, 160))
    ends = np.array(
        [(seen(world, seed=seed, swelling_px=0.5, ragged_px=1.5) < 950).sum(1) for seed in range(8)]
    )
    assert ends.mean() == pytest.approx(160.5, abs=0.3)
    assert ends.std() == pytest.approx(1.5, rel=0.2)
    assert np.corrcoef(ends[:, 1:].ravel(), ends[:, :-1].ravel())[0, 1] > 0.8
    assert abs(np.corrcoef(ends[1:].ravel(), ends[:-1].ravel())[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({"gap_px": 6}, [(20, 26), (50, 57), (100, 160), (167, 200)]),
        ({"thin_px": 6}, [(50, 57), (100, 130), (136, 160), (167, 200)]),
    ],
)
def test_narrow_gaps_are_filled_and_thin_parts_lost(faults, expected):
    world = strips((20, 26), (50, 57), (100, 130), (136, 160), (167, 200))
    runs = ndimage.find_objects(ndimage.label(seen(world, **faults)[120] < 950)[0])
    assert [(run.start, run.stop) for [run] in runs] == expected


def test_a_ridge_is_rounded_as_by_a_gaussian_and_a_step_stays_sharp():
    roof = World(FLOOR.stage, [part(trimesh.creation.box((150, 900, 150)), turn((0, 1, 0), 45))])
    exact, rounded = seen(roof)[120], seen(roof, smoothing_px=2)[120]
    assert (rounded - exact).max() > 1.5
    assert rounded == pytest.approx(ndimage.gaussian_filter1d(exact, 2), abs=0.2)
    assert seen(strips((0, 160)), smoothing_px=2) == pytest.approx(seen(strips((0, 160))), abs=0.01)


def test_faults_at_edges_leave_a_slanted_plane_exact():
    faults = {"swelling_px": 2, "ragged_px": 2, "gap_px": 8, "thin_px": 8, "smoothing_px": 3}
    T = turn((0, 0, 1), 30) @ orbit(35, 0, 900)
    assert np.abs(seen(FLOOR, T, **faults) - seen(FLOOR, T)).max() < 0.02


@pytest.mark.parametrize("kind", ["structured-light", "time-of-flight"])
@pytest.mark.parametrize("length", [2, 5, 9])
def test_noise_has_its_size_and_correlation_length(kind, length):
    faults = {"kind": kind, "depth_noise_mm": 2, "noise_length_px": length}
    noise = np.array([seen(FLOOR, seed=seed, **faults) - 1000 for seed in range(4)])
    assert noise.std() == pytest.approx(2, rel=0.06)
    for axis, expected in ((0, 0), (1, 1 / np.e), (2, 1 / np.e)):
        shifted = np.roll(noise, length if axis else 1, axis)
        assert (noise * shifted).mean() / noise.var() == pytest.approx(expected, abs=0.07)


def test_the_warp_is_smooth_and_belongs_to_the_sensor():
    near, far = (seen(FLOOR, orbit(90, z, z), seed=z, warp_mm=3) - z for z in (1000, 2000))
    assert near.std() == pytest.approx(3, rel=0.25)
    assert np.abs(np.diff(near)).max() < 0.6
    assert np.abs(far - 4 * near).max() < 0.6


def test_a_facing_wall_seems_tilted():
    points = back_project(CAMERA.K, seen(FLOOR, depth_tilt_degrees=(1, -2))).reshape(-1, 3).astype(float)
    *slopes, distance = np.linalg.lstsq(np.insert(points[:, :2], 2, 1, axis=1), points[:, 2])[0]
    assert [*np.degrees(np.arctan(slopes)), distance] == pytest.approx([1, -2, 1000], abs=0.01)


def test_depth_offset_and_exposure_change_from_frame_to_frame():
    sensor = EXACT.scaled(0.05).changed(depth_jitter_mm=2, exposure_stops=0.3)
    depths = np.array([observe_depth(FLOOR, sensor, ABOVE, seed) for seed in range(150)])
    assert depths.std((1, 2)).max() < 1e-3
    assert depths.std() == pytest.approx(2, rel=0.15)
    greys = [observe_rgb(FLOOR, sensor, ABOVE, seed).mean() for seed in range(150)]
    assert np.std(2.2 * np.log2(greys)) == pytest.approx(0.3, rel=0.15)


def test_a_scaled_sensor_swells_by_as_many_millimetres():
    sensor = EXACT.changed(swelling_px=4)
    for factor in (1, 0.5):
        depth = observe_depth(strips((100, 200)), sensor.scaled(factor), ABOVE)
        assert (depth[50] < 950).sum() / factor == 108


def test_faults_hold_where_a_lens_bends_and_nothing_is_seen():
    sensor = KINECT.scaled(0.15).changed(**{name: getattr(KINECT_V1, name) for name in FAULTS})
    T = orbit(8, 0, 900)
    depth, exact = observe_depth(FLOOR, sensor, T), FLOOR.depth(sensor.camera, T)
    assert np.isfinite(depth).all()
    assert not depth[ndimage.distance_transform_edt(exact == 0) > 8].any()
    assert depth[(exact > 250) & (exact < 2000)].all()


def test_a_simulated_rig_takes_the_faults_as_settings(tmp_path):
    def depth(**faults):
        settings = SimulatedLab.Settings(scale=0.2, sensors={"primesense": faults})
        lab = SimulatedLab(settings, Context(folder=tmp_path))
        context = Context(folder=tmp_path, clock=lab.clock, simulation=lab)
        camera = MockStructuredLight(MockStructuredLight.Settings(), context)
        camera.open()
        try:
            return camera.grab(1).depth
        finally:
            camera.close()

    plain, swollen = depth(), depth(swelling_px=10)
    change = (swollen - plain)[(plain > 0) & (swollen > 0)]
    assert (change < -15).sum() > 200 > 10 * (change > 15).sum()


def test_the_kinect_v1_measures_like_the_real_one(shared):
    def figures(shots):
        flats = [shot.bare_ground(real_faults.BOARD_HALF_MM) for shot in shots]
        noise = real_faults.noise_figures([shot.depth for shot in shots], flats)
        return noise | real_faults.edge_figures([fault_measures.aligned(shot) for shot in shots])

    shots = real_faults.linemod(shared / "data", 2, every=7)
    real, simulated = figures(shots), figures(real_faults.simulated(shots))
    for name in ("noise at 1 m, mm", "correlation length, px", "warp, mm", "raggedness, px"):
        assert simulated[name] == pytest.approx(real[name], rel=0.3), name
    assert 0 < simulated["swelling, px"] - real["swelling, px"] < 1
