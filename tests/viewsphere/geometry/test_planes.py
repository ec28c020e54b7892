import numpy as np
import pytest

from viewsphere.errors import FitError
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.planes import dominant_plane, on_plane
from viewsphere.geometry.transforms import apply, from_vector

UP = np.array([0.0, 0.0, 1.0])


def sheet(random, count, height=0.0, facing=1, noise=0.0, normal_noise=0.0):
    points = np.column_stack([random.uniform(-500, 500, (count, 2)), random.normal(height, noise, count)])
    return points, unit(facing * UP + random.normal(0, normal_noise, (count, 3)))


def together(*clouds):
    return tuple(np.vstack(each) for each in zip(*clouds, strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_a_noisy_plane_is_found_among_clutter_and_a_smaller_plane(seed):
    random = np.random.default_rng(seed)
    clutter = random.uniform(-500, 500, (12_000, 3)), unit(random.normal(size=(12_000, 3)))
    table, shelf = sheet(random, 6000, 0, 1, 1, 0.08), sheet(random, 2500, 200, 1, 1, 0.08)
    points, normals = together(table, shelf, clutter)
    T = from_vector(random.normal(size=6) * [1, 1, 1, 900, 900, 900])
    plane, inliers = dominant_plane(apply(T, points), normals @ T[:3, :3].T, 3.0)
    corners = apply(T, [[-500, -500, 0], [500, -500, 0], [500, 500, 0], [-500, 500, 0]])
    assert np.abs(corners @ plane[:3] + plane[3]).max() < 0.4
    assert plane[:3] @ T[:3, 2] == pytest.approx(1, abs=1e-5)
    assert inliers[:6000].mean() > 0.99
    assert inliers[6000:].mean() < 0.002


@pytest.mark.parametrize("facing", [1, -1])
def test_the_two_sides_of_a_thin_sheet_are_different_planes(facing):
    random = np.random.default_rng(0)
    plane, inliers = dominant_plane(
        *together(sheet(random, 300, 7, facing), sheet(random, 200, 8, -facing)), 2
    )
    assert plane == pytest.approx(facing * np.array([0, 0, 1, -7]), abs=1e-9)
    assert inliers.tolist() == [True] * 300 + [False] * 200


def test_each_point_may_have_its_own_tolerance():
    random = np.random.default_rng(0)
    cloud = together(sheet(random, 3000, 0, noise=5), sheet(random, 2000, 100))
    assert dominant_plane(*cloud, 1.0)[0][3] == pytest.approx(-100)
    plane, inliers = dominant_plane(*cloud, np.repeat([20.0, 1.0], [3000, 2000]))
    assert abs(plane[3]) < 0.5
    assert inliers.sum() == pytest.approx(3000, abs=3)


def test_the_same_points_give_the_same_plane():
    cloud = sheet(np.random.default_rng(0), 20_000, noise=1, normal_noise=0.1)
    first, again, other = (dominant_plane(*cloud, 2.0, seed=seed)[0].tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("count", [1, 2, 50])
def test_points_in_a_line_give_the_plane_of_their_normals(count):
    plane, inliers = dominant_plane(np.outer(range(count), [1, 2, 0]) + 5 * UP, np.tile(UP, (count, 1)), 1.0)
    assert plane == pytest.approx([0, 0, 1, -5])
    assert inliers.all()


def test_points_without_normals_are_ignored():
    random = np.random.default_rng(0)
    blank = sheet(random, 5000, 40)[0], np.zeros((5000, 3))
    plane, inliers = dominant_plane(*together(blank, sheet(random, 20)), 1.0)
    assert plane == pytest.approx([0, 0, 1, 0], abs=1e-9)
    assert inliers.sum() == 20
    for nothing in (blank, np.zeros((2, 0, 3))):
        with pytest.raises(FitError, match="no points with normals"):
            dominant_plane(*nothing, 1.0)


def test_several_planes_are_tested_at_once():
    planes = np.array([[0, 0, 1, 0], [0, 0, 1, -10], [0, 0, -1, 0]])
    found = on_plane(planes, np.outer([0, 10], UP), np.tile(UP, (2, 1)), 1.0)
    assert found.tolist() == [[True, False], [False, True], [False, False]]
