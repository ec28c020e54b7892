"""How much volume two convex hulls share."""

import numpy as np
import pytest
import trimesh

from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.registration.search.model import Model


def box(*sides):
    made = trimesh.creation.box(sides)
    return Model(Mesh(made.vertices, made.faces)).solid


@pytest.mark.parametrize(("x", "share"), [(0, 1), (50, 1), (-50, 1), (110, 0)])
def test_a_cube_anywhere_in_a_bar_is_wholly_shared(x, share):
    bar, cube = box(150, 50, 50), box(50, 50, 50)
    overlap = bar.overlap(np.eye(4)[None], [(cube.walls @ invert(rigid(None, (x, 0, 0))), cube.volume)])
    assert overlap[0] == pytest.approx(share, abs=0.35)
