"""Two poses compete where they claim the same matter, and not where two parts can really lie so."""

import pytest
from manifold3d import Manifold

from tests.viewsphere.reconstruction.solids import mesh_of
from viewsphere.geometry.transforms import rigid, turn
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.same_place import is_same_place

SHEET = Manifold.cube((68, 32, 1.5), True)
SOLIDS = {
    "sheet": SHEET,
    "bracket": SHEET + Manifold.cube((1.5, 32, 38), True).translate((33.25, 0, 19)),
    "block": Manifold.cube((68, 32, 25), True),
}
MODELS = {name: Model(mesh_of(solid)) for name, solid in SOLIDS.items()}
ANYWHERE = rigid(None, (120, -40, 15)) @ turn((1, 2, 3), 50)


@pytest.mark.parametrize(
    ("first", "second", "T", "expected"),
    [
        pytest.param("bracket", "bracket", turn((0, 1, 0), 180), True, id="bracket turned over on its leg"),
        pytest.param("sheet", "sheet", rigid(None, (30, 0, 0)), True, id="sheet slid in its plane"),
        pytest.param("block", "block", rigid(None, (30, 5, 3)), True, id="blocks in each other"),
        pytest.param("sheet", "sheet", rigid(None, (30, 0, 1.5)), False, id="sheet on a sheet"),
        pytest.param("block", "sheet", rigid(None, (20, 0, 13.25)), False, id="sheet on a block"),
        pytest.param("block", "block", rigid(None, (0, 32, 0)), False, id="blocks side by side"),
        pytest.param("block", "block", rigid(None, (0, 0, 25)), False, id="block on a block"),
    ],
)
def test_poses_compete_only_for_the_same_matter(first, second, T, expected):
    pair = (MODELS[first], ANYWHERE), (MODELS[second], ANYWHERE @ T)
    assert is_same_place(*pair[0], *pair[1]) == is_same_place(*pair[1], *pair[0]) == expected
