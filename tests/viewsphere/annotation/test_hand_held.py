"""The search and the verdict under real sensors' faults, as the simulator has them, in a cluttered room."""

import pytest

from tests.support.annotation_scenes import errors_of, hand_held_parts
from tests.viewsphere.annotation.scenes import model
from viewsphere.annotation.instances import find_in_scene
from viewsphere.annotation.scene import Scene


@pytest.mark.parametrize(("seed", "views"), [(20, 8), (21, 8), (22, 1)])
@pytest.mark.slow
def test_what_is_there_is_confirmed_and_what_is_not_is_left_out(seed, views):
    """Odd seeds put a wrinkled cloth under the parts."""
    seen, parts = hand_held_parts(seed, 3, views)
    listed = [part.obj_id for part in parts]
    absent = next(obj_id for obj_id in (3, 2, 6, 12) if obj_id not in listed)
    models = {obj_id: model(obj_id) for obj_id in [*listed, absent]}
    *findings, stranger, surplus = find_in_scene(Scene(seen), models, [*listed, absent, listed[0]])
    left_out = [found.flags[0] for found in findings if not found.confirmed]
    # In one view, clutter can fit nearly as well as a plain part does.
    assert len(left_out) <= (1 if views == 1 else 0), left_out
    assert all("one more place" in flag for flag in left_out)
    errors = errors_of(findings, parts, {i: model(i).symmetries for i in listed}, on_surface=True)
    # One view's camera pose is itself a few millimetres off.
    assert errors.max() < (2.5 if views > 1 else 8)
    assert not stranger.confirmed and not surplus.confirmed
