"""A feature that cameras can see breaks a symmetry; facets and noise do not."""

import pytest

from tests.viewsphere.geometry.solids import block, flange, mesh_of, ring_of, rod, scan_of
from tests.viewsphere.reconstruction.solids import ring_views, solid_from
from viewsphere.geometry.transforms import turn
from viewsphere.io.cad import read_model
from viewsphere.symmetry.description import describe_symmetries
from viewsphere.symmetry.detection import Axis, Symmetries, find_symmetries, stored

STEPPED = block((70, 40, 20)) + block((30, 20, 10), (0, 0, 14))
GEAR = rod(28, 10) + ring_of(block((6, 2.4, 10), (29, 0, 0)), 36) + rod(12, 20, (0, 0, 5)) - rod(6, 99)
WASHER = rod(30, 8) - rod(12, 99)
NONE = "no symmetry"
PARTS = {
    "bolt holes, 21 mm": (lambda: mesh_of(flange(4), 0.35), "4-fold about z"),
    "bolt holes, 270 mm": (lambda: mesh_of(flange(4), 4.5), "4-fold about z"),
    "bolt holes, coarse": (lambda: mesh_of(flange(5, sides=24)), "5-fold about z"),
    "bolt holes, scanned": (lambda: scan_of(flange(4), 0.3), "4-fold about z"),
    "no holes, coarse": (lambda: mesh_of(flange(sides=16), 4.5), "any angle about z"),
    "no holes, scanned": (lambda: scan_of(flange(), 0.3), "any angle about z"),
    "gear": (lambda: mesh_of(GEAR), "36-fold about z"),
    "gear with a keyway": (lambda: mesh_of(GEAR - block((5, 4, 99), (6, 0, 0))), NONE),
    "washer with a keyway": (
        lambda: mesh_of((WASHER - block((6, 5, 99), (12, 0, 0))).rotate((0, 0, 45))),
        "a half turn about (0.71, 0.71, 0)",
    ),
    "pin": (lambda: mesh_of(STEPPED + rod(2, 8, (27, 10, 12))), NONE),
    "pin, scanned": (lambda: scan_of(STEPPED + rod(2.5, 10, (27, 10, 12)), 0.1), NONE),
    "blind hole": (lambda: mesh_of(STEPPED - rod(3, 6, (25, 8, 10))), NONE),
    "engraving": (lambda: mesh_of(STEPPED - block((10, 6, 0.4), (25, 5, 10))), "a half turn about z"),
    "small hole, large plate": (lambda: mesh_of(block((250, 150, 10)) - rod(2.5, 99, (90, 40, 0))), NONE),
    "notched sheet": (lambda: mesh_of(block((70, 40, 1.5)) - block((6, 8, 9), (20, 20, 0))), NONE),
    "hexagonal bar": (
        lambda: mesh_of(rod(11, 200, sides=6)),
        "6-fold about z, turns about 6 more axes: 12 equal poses",
    ),
}


@pytest.mark.parametrize("name", PARTS)
def test_machined_parts(name):
    build, expected = PARTS[name]
    assert describe_symmetries(find_symmetries(build()), stated=False) == f"{expected} (found)"


@pytest.mark.parametrize(
    ("file", "expected"),
    [("awkward/notched_plate.stl", NONE), ("traced/matte/recording/models/obj_02.ply", "4-fold about z")],
)
def test_a_notched_plate_and_a_flange_from_files(shared, file, expected):
    found = find_symmetries(read_model(shared / "data" / file).mesh)
    assert describe_symmetries(found, stated=False) == f"{expected} (found)"


@pytest.mark.slow
@pytest.mark.parametrize(("holes", "expected"), [(0, "any angle about z"), (4, "4-fold about z")])
def test_a_reconstruction_is_judged_by_its_holes_and_not_by_its_artefacts(holes, expected):
    views = ring_views(
        flange(holes).translate((0, 0, 3.5)), elevations=(65, 40, 20), step=45, crop=(170, 170)
    )
    solid = solid_from(views)
    assert describe_symmetries(find_symmetries(solid.mesh), stated=False) == f"{expected} (found)"


def test_stated_symmetries_in_words():
    cylinder = Symmetries(
        symmetries_discrete=(stored(turn((1, 0, 0), 180)),), symmetries_continuous=(Axis(axis=(0, -2, 0)),)
    )
    assert describe_symmetries(cylinder, stated=True) == "any angle about y, a half turn about x (stated)"
