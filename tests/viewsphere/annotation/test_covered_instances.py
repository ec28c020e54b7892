"""A part behind another instance that depth does not show, as if that were glass or a mirror."""

from dataclasses import replace
from functools import cache

import pytest
from manifold3d import Manifold

from tests.viewsphere.annotation.scenes import model
from tests.viewsphere.reconstruction.solids import mesh_of
from viewsphere.annotation.tracking.observations import Presence, observe_view
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene
from viewsphere.drivers.mock.world import Part, turntable_world
from viewsphere.geometry.transforms import invert, orbit, rigid
from viewsphere.registration.search.model import Model

CAMERA = orbit(20, 0, 600)
BOX = Model(mesh_of(Manifold.cube((60, 110, 100), True)))
PLACE = resting(part_mesh(2), 0, 0, 50)
T_BOX = rigid(None, invert(CAMERA)[:3, 3] * [0.14, 0.14, 0] + [0, 0, 50])


@cache
def view_with(has_box):
    parts = [Part(1, BOX.mesh, T_BOX, (60, 90, 170))] * has_box
    return posed_scene(turntable_world(parts), [CAMERA], crop=(600, 560)).views[0]


@pytest.mark.parametrize(("has_box", "expected"), [(True, Presence.HIDDEN), (False, Presence.ABSENT)])
def test_only_a_box_that_the_picture_shows_excuses_the_part(has_box, expected):
    view = replace(view_with(has_box), depth=view_with(False).depth)
    _, part = observe_view(view, [(BOX, CAMERA @ T_BOX), (model(2), CAMERA @ PLACE)])
    assert part.presence is expected
