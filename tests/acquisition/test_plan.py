import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.acquisition.plan import Plan
from viewsphere.errors import InputError


def test_the_ready_plans_are_those_of_tless():
    whole, upper, scene = Plan.for_object(7), Plan.load("tless-object-upper"), Plan.for_scene(2)
    assert [len(plan.views) for plan in (whole, upper, scene)] == [1296, 648, 504]
    assert [ring.elevation for ring in scene.rings] == list(range(75, 14, -10))
    signed = [-ring.elevation if ring.flipped else ring.elevation for ring in whole.rings]
    assert signed == list(range(85, -86, -10))
    assert vars(whole.views[650]) == {"number": 650, "elevation": 5, "azimuth": 10, "flipped": True}
    assert upper.with_flip(True).views == whole.views
    assert whole.with_flip(False).views == upper.views


@given(st.floats(0.5, 360), st.lists(st.integers(1, 90), min_size=1, max_size=4, unique=True))
def test_any_step_goes_round_once_and_numbers_run_on(step, elevations):
    plan = Plan.for_scene(1, elevations, step)
    assert [view.number for view in plan.views] == list(range(len(plan.views)))
    for ring in plan.rings:
        assert ring.views[0].azimuth == 0
        assert 0.04 * step < 360 - ring.views[-1].azimuth < 1.06 * step
        assert all(plan.ring_of(view.number) is ring for view in ring.views)


def test_a_rounded_step_gives_no_extra_view():
    assert len(Plan.for_scene(1, [45], 51.42).views) == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: scene\nelevations: [45, -45]", "cannot be turned over"),
        ("kind: object\nelevations: [-45, 45]", "negative elevations last"),
        ("kind: object\nelevations: [45, 45]", "listed twice"),
        ("kind: object\nelevations: [95]", "at most at 90"),
        ("kind: object\nelevations: [.nan]", "finite"),
        ("kind: object\nelevations: [45]\nazimuth_step: 0", "azimuth_step"),
        ("kind: object\nelevations: [45]\nstep: 5", "unknown key 'step'"),
        (f"kind: scene\nazimuth_step: 0.1\nelevations: {list(range(1, 60))}", "limit of 100,000"),
        ("format_version: 2\nkind: scene", "newer"),
        ("kind: snapshots", "count of at least 1"),
        ("[45, 35]", "not a plan"),
    ],
)
def test_a_bad_plan_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        Plan.load(tmp_path / "mine.yaml")
