import numpy as np
import pytest

from tests.viewsphere.segmentation.scenes import CAMERA, FLOOR, TABLE, WALL, block, heap, photograph
from viewsphere.errors import FitError
from viewsphere.geometry.transforms import orbit, turn
from viewsphere.io.point_clouds import Cloud
from viewsphere.segmentation.table import filter_cloud, find_table

CRATE_ON_THE_FLOOR = block((300, 300, 300), -900, 700, -750)


@pytest.mark.parametrize(
    ("room", "T_camera_world"),
    [
        ((TABLE, FLOOR, CRATE_ON_THE_FLOOR), orbit(40, 0, 1900)),
        ((TABLE, FLOOR, WALL), orbit(20, 0, 1300, (0, 0, 200))),
        ((TABLE, FLOOR, WALL), orbit(35, 30, 1000)),
        ((TABLE, FLOOR), orbit(89, 0, 1500)),
        ((TABLE, FLOOR), turn((0, 0, 1), 180) @ orbit(45, 0, 900)),
    ],
    ids=["mostly floor", "mostly wall", "oblique", "from above", "upside down"],
)
def test_the_filter_keeps_the_table_and_what_stands_on_it(room, T_camera_world):
    cloud, labels = photograph(heap(), room, T_camera_world)
    kept = filter_cloud(cloud).depth > 0
    assert kept[labels > 0].mean() > 0.995
    assert kept[labels == -1].mean() > 0.9
    assert kept[labels < -1].mean() < 0.02


@pytest.mark.parametrize(
    ("thing", "elevation"),
    [(block((120, 300, 280), 420, 0), 35), (block((260, 300, 30), 230, -300), 85)],
    ids=["foot below the picture", "over a corner"],
)
def test_an_object_that_the_picture_cuts_is_kept(thing, elevation):
    cloud, labels = photograph([thing], [block((2000, 2000, 30), 0, 0, -30)], orbit(elevation, 0, 800))
    assert (labels == 1).sum() > 3000
    assert find_table(cloud).objects[labels == 1].mean() > 0.95


def test_heights_are_measured_from_the_table():
    cloud, labels = photograph(heap())
    table = find_table(cloud)
    assert np.percentile(table.height[labels == 3], 98) == pytest.approx(130, abs=2)
    assert table.objects[labels > 0].mean() > 0.97
    assert table.objects[labels < 0].mean() < 0.001


@pytest.mark.parametrize("kind", ["objects alone", "noise", "no depth"])
def test_a_frame_without_a_table_is_refused(kind):
    noise = np.random.default_rng(0).uniform(500, 1500, (300, 400)) * (kind == "noise")
    cloud = photograph(heap(), ())[0] if kind == "objects alone" else Cloud.from_depth(noise, CAMERA)
    with pytest.raises(FitError, match="no table"):
        find_table(cloud)
