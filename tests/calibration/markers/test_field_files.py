from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.calibration.markers.families import marker_family
from viewsphere.calibration.markers.field import MarkerField, encode_field, parse_field, read_field
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import from_vector

FILE = Path("field.cfg")
SAMPLE = Path(__file__).parents[2] / "samples/field/field-1.cfg"
MARKER = "{id}\n{width}\n10 0\n0 -1 0 100\n1 0 0 0\n0 0 1 5\n"
ONE = "1\n" + MARKER.format(id=7, width=20)


@given(st.integers(0, 10**6), st.sampled_from(["bch", "simple-standard", "DICT_4X4_50"]))
def test_round_trip(seed, family):
    random = np.random.default_rng(seed)
    poses = from_vector(random.normal(size=(5, 6)) * np.repeat([2, 300], 3))
    field = MarkerField(marker_family(family), random.permutation(50)[:5], random.uniform(5, 90, 5), poses)
    again = parse_field(encode_field(field), FILE)
    assert again.family.name == family and np.array_equal(again.ids, field.ids)
    assert np.abs(again.corners - field.corners).max() < 1e-5


@pytest.mark.parametrize(
    "text",
    [
        ONE,
        "\ufeff# côté\r\n" + ONE.replace("\n", " # note\r\n"),
        ONE.replace("100", "1e+02").replace(" ", "\t"),
    ],
)
def test_the_centre_shifts_a_marker_in_its_own_frame(tmp_path, text):
    (tmp_path / "é.CFG").write_bytes(text.encode())
    corners = read_field(tmp_path / "é.CFG").corners[0]
    assert corners == pytest.approx(np.array([[90, 0, 5], [90, 20, 5], [110, 20, 5], [110, 0, 5]]))


@pytest.mark.parametrize(
    "name, count, size", [("A3-small1.cfg", 8, 35), ("cube.cfg", 12, 55), ("markerboard_480-499.cfg", 20, 40)]
)
def test_artoolkitplus_own_files_load_and_survive_a_round_trip(shared, name, count, size):
    field = read_field(shared / "data/artoolkitplus" / name)
    assert len(field) == count and field.sizes[0] == size
    assert np.abs(parse_field(encode_field(field), FILE).corners - field.corners).max() < 1e-5


def test_the_first_release_of_the_format_still_opens():
    field = read_field(SAMPLE)
    assert (field.family.name, field.ids.tolist(), field.sizes.tolist()) == ("simple", [3, 9], [32, 32])
    assert field.corners[1, 0] == pytest.approx([-16, -200, -9])


@pytest.mark.parametrize(
    "text, cause",
    [
        ("2\n" + 2 * MARKER.format(id=7, width=20), "marker 7 is listed twice"),
        ("2" + ONE[1:], "2 markers are announced but 1 follow"),
        ("1\n" + MARKER.format(id=4096, width=20), "not in family bch"),
        ("1\n" + MARKER.format(id=7, width=0.02), "millimetres"),
        ("1\n" + MARKER.format(id=7, width="20,5"), "line 3: '20,5'"),
        ("1\n" + MARKER.format(id="patt.hiro", width=20), "line 2: 'patt.hiro'"),
        (ONE.replace("0 -1", "0 1"), "not a rotation"),
        ("# family: qr\n" + ONE, "family 'qr'"),
        ("# viewsphere field, format 2\n" + ONE, "newer"),
        ("", "marker count"),
    ],
)
def test_a_wrong_field_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=f"field.cfg.*{cause}"):
        parse_field(text, FILE)
