import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import rigid
from viewsphere.registration.point_to_plane import add_pairs, empty_sums, stepped


def one_step(T, arms, normals, gaps, weights, pivot, damping):
    sums, none = empty_sums(1), np.zeros(len(gaps))
    add_pairs(sums, none.astype(int), arms, normals, none, gaps, weights)
    return stepped(T[None], sums, pivot, 10.0, damping)[0]


@given(st.integers(0, 1 << 30))
def test_a_step_is_the_weighted_least_squares_solution(seed):
    random = np.random.default_rng(seed)
    arms, normals = random.normal(0, 20, (40, 3)), unit(random.normal(size=(40, 3)))
    gaps, weights, pivot = random.normal(size=40), random.uniform(0.1, 2, 40), random.normal(0, 50, 3)
    T = rigid(Rotation.random(rng=random).as_matrix(), random.normal(0, 300, 3))
    rows = np.hstack([np.cross(arms, normals), normals]) * np.sqrt(weights)[:, None]
    step = np.linalg.lstsq(rows, gaps * np.sqrt(weights))[0]
    R = Rotation.from_rotvec(step[:3]).as_matrix()
    expected = T @ rigid(R, step[3:] + pivot - R @ pivot)
    assert np.allclose(one_step(T, arms, normals, gaps, weights, pivot, 0.0), expected, atol=1e-7)


def test_what_no_pair_holds_stays_as_it_is():
    arms = np.array([[x, y, 0.0] for x in (-9, 9) for y in (-9, 9)])
    up = np.tile([0.0, 0, 1], (4, 1))
    lifted = one_step(np.eye(4), arms, up, np.full(4, 2.0), np.ones(4), np.zeros(3), 1e-6)
    assert np.allclose(lifted, rigid(None, (0, 0, 2)), atol=1e-4)
    assert np.array_equal(one_step(np.eye(4), arms, up, np.ones(4), np.zeros(4), np.zeros(3), 0.1), np.eye(4))
