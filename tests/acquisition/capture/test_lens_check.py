import numpy as np
import pytest

from viewsphere.acquisition.capture.lens_check import lens_fault
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import read_field
from viewsphere.drivers.mock.sensors import CARMINE, observe_rgb
from viewsphere.drivers.mock.stage import FieldFaults
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import orbit
from viewsphere.io.images import read_rgb


def stored_view(folder):
    files = sorted((folder / "rgb").iterdir())
    picture = read_rgb(files[len(files) // 2])  # of three rings, the one at 40°
    return read_field(folder / "field.cfg"), read_camera_file(folder / "camera.yml").camera, picture


@pytest.mark.parametrize("error", [-0.025, 0.03])
def test_a_path_traced_view_gives_the_true_focal_length(shared, error):
    field, camera, picture = stored_view(shared / "data/traced/mixed/recording")
    assert lens_fault(field, camera, picture) is None
    shown = lens_fault(field, camera.zoomed(error), picture).partition("the markers show ")[2]
    assert float(shown.split()[0]) == pytest.approx(camera.fx, rel=0.01)


def test_six_real_markers_pass_the_published_lens_and_fail_a_far_longer_one(shared):
    field, camera, picture = stored_view(shared / "data/tless/frame/recording")
    assert lens_fault(field, camera, picture) is None
    assert lens_fault(field, camera.zoomed(0.3), picture)


@pytest.mark.parametrize("seed", range(3))
def test_a_crooked_bowed_misprinted_field_neither_blames_the_lens_nor_hides_its_error(seed):
    random, drawing, sensor = np.random.default_rng(seed), design_field(TableShape()), CARMINE.scaled(0.5)
    faults = FieldFaults(shift_mm=0.4, turn_degrees=0.4, bow_mm=random.normal(), scale=0.98, seed=seed)
    world = turntable_world(field=drawing, faults=faults)
    slanted, steep = (observe_rgb(world, sensor, orbit(up, 50 * seed, 700), seed) for up in (40, 85))
    assert lens_fault(drawing, sensor.camera, slanted) is None
    assert lens_fault(drawing, sensor.camera, steep) is None
    assert lens_fault(drawing, sensor.camera.zoomed(random.choice([-0.06, 0.06])), slanted)
