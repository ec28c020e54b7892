import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.geometry import transforms as tf

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_vectors(random, count):
    return np.hstack([random.uniform(-1.7, 1.7, (count, 3)), random.normal(0, 500, (count, 3))])


@given(generators)
def test_vectors_are_opencvs_and_round_trip(random):
    vectors = random_vectors(random, 3)
    transforms = tf.from_vector(vectors)
    for vector, T in zip(vectors, transforms, strict=True):
        assert np.allclose(T, tf.rigid(cv2.Rodrigues(vector[:3])[0], vector[3:]))
        assert tf.angle_between(np.eye(4), T) == pytest.approx(np.degrees(np.linalg.norm(vector[:3])))
    assert np.allclose(tf.to_vector(transforms), vectors)


@given(generators)
def test_transforms_invert_chain_and_broadcast(random):
    transforms, points = tf.from_vector(random_vectors(random, 2)), random.normal(0, 100, (2, 5, 3))
    a, b = transforms
    assert np.allclose(tf.invert(transforms), np.linalg.inv(transforms))
    assert np.allclose(tf.apply(a @ b, points), tf.apply(a, tf.apply(b, points)))
    assert np.allclose(tf.apply(transforms, points), [tf.apply(a, points[0]), tf.apply(b, points[1])])
    assert np.allclose(tf.cross_matrix(points[0]) @ points[1, 0], np.cross(points[0], points[1, 0]))


def test_a_turn_is_right_handed_about_its_line():
    assert np.allclose(
        tf.apply(tf.turn((0, 0, 2), 90, (1, 0, 0)), [[2, 0, 5], [1, 0, 9]]), [[1, 1, 5], [1, 0, 9]]
    )


@given(generators)
def test_a_rigid_fit_recovers_flat_points_and_ignores_unweighted_ones(random):
    T, points = tf.from_vector(random_vectors(random, 1)[0]), random.normal(0, 50, (8, 3)) * (1, 1, 0)
    target = tf.apply(T, points)
    target[0] += 100
    assert np.allclose(tf.fit_rigid(points, target, np.arange(8.0)), T, atol=1e-6)


@given(generators)
def test_rotations_are_told_from_other_matrices(random):
    R = tf.from_vector(random_vectors(random, 1)[0])[:3, :3]
    assert tf.is_rotation(R.round(3)) and not any(map(tf.is_rotation, (-R, 1.1 * R, R * np.nan)))
    assert np.allclose(tf.nearest_rotation(R @ np.diag([2, 1, 0.5])), R)


@given(st.floats(-89, 89), st.floats(0.01, 359.99), st.floats(100, 2000))
def test_an_orbit_looks_upright_at_the_origin(elevation, azimuth, distance):
    T = tf.orbit(elevation, azimuth, distance)
    origin, above = tf.apply(T, [[0, 0, 0], [0, 0, 1]])
    assert tf.is_rotation(T[:3, :3], 1e-9) and np.allclose(origin, (0, 0, distance))
    assert abs(above[0]) < 1e-9 and above[1] < 0
    assert tf.view_angles(T) == pytest.approx((elevation, azimuth), abs=1e-6)
