"""Photographs of a printed box are drawn here, and its plain shape must get the print back."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh

from viewsphere.dataset.views import PosedView
from viewsphere.drivers.mock.packaging import printed_box, random_label
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render_colours
from viewsphere.geometry.transforms import orbit
from viewsphere.reconstruction.texturing import textured
from viewsphere.reconstruction.unwrapping import unwrap

BOX = printed_box(cv2.GaussianBlur(random_label(0), (0, 0), 2))
K, SIZE = np.array([[700, 0, 99.5], [0, 700, 99.5], [0, 0, 1]]), (200, 200)


@pytest.fixture(scope="module")
def plain():
    """The box's shape in small triangles. Each 256 of them make one of the box's own."""
    parts = [trimesh.Trimesh(corners, [(0, 1, 2)]) for corners in BOX.vertices[BOX.faces]]
    for _ in range(4):
        parts = [part.subdivide() for part in parts]
    whole = trimesh.util.concatenate(parts)
    whole.merge_vertices()
    return Mesh(whole.vertices, whole.faces)


def photograph(elevation, azimuth, spoil=lambda rgb, depth: None):
    T = orbit(elevation, azimuth, 400)
    rgb, drawn = render_colours(BOX, T, K, SIZE)
    rgb[drawn.face < 0] = (0, 255, 0)
    spoil(rgb, drawn.depth)
    return PosedView(0, K, SIZE, rgb.view, drawn.depth.view, T)


def both_halves(spoil=lambda rgb, depth: None, start=0):
    return [photograph(up, start + round_, spoil) for up in (40, -40) for round_ in range(0, 360, 90)]


def errors(mesh):
    points, faces = mesh.sample_faces(5000)
    return np.abs(mesh.colours_at(faces, points).astype(int) - BOX.colours_at(faces // 256, points)).max(1)


def test_both_halves_give_the_whole_print_and_none_of_the_background(plain):
    mesh = textured(plain, both_halves())
    assert np.array_equal(mesh.vertices, plain.vertices) and np.array_equal(mesh.faces, plain.faces)
    assert np.mean(errors(mesh)) < 4 and np.mean(errors(mesh) > 40) < 0.01


def test_smeared_views_are_passed_over_for_sharp_ones(plain):
    def smear(rgb, depth):
        rgb[:] = cv2.blur(rgb, (15, 1))

    smeared = both_halves(smear) + both_halves(smear, start=3)
    assert np.mean(errors(textured(plain, smeared))) > 6
    assert np.mean(errors(textured(plain, smeared + both_halves(start=10)))) < 4


@pytest.mark.parametrize("has_depth", [True, False])
def test_what_stands_in_front_is_not_painted_on(plain, has_depth):
    def hand(rgb, depth):
        rgb[80:120], depth[80:120] = (255, 0, 255), 200

    views = [
        *both_halves(start=25),
        *both_halves(start=-25),
        photograph(40, 0, hand),
        photograph(80, 0, hand),
    ]
    views = views if has_depth else [replace(view, depth=None) for view in views]
    assert np.mean(errors(textured(plain, views)) > 40) < 0.01


def test_a_mesh_that_no_view_shows_is_left_as_it_is(plain):
    assert textured(plain, [replace(photograph(0, 0), T_camera_world=None)]) is plain


def test_a_surface_that_winds_over_itself_gets_a_texel_for_each_place():
    angle, radius = np.meshgrid(np.linspace(0, 5 * np.pi, 200), np.linspace(10, 20, 8), indexing="ij")
    vertices = np.stack([radius * np.cos(angle), radius * np.sin(angle), angle], axis=2)
    at = np.arange(angle.size).reshape(angle.shape)[:-1, :-1].ravel()
    ramp = Mesh(vertices, np.column_stack([at, at + 1, at + 9, at, at + 9, at + 8]))
    layout = unwrap(ramp, ramp.vertex_normals, 0.3)
    size = np.array(layout.nearest.shape[::-1])
    column, row = ((layout.uv.mean(1) * [1, -1] + [0, 1]) * size).astype(int).T
    gaps = layout.points[layout.nearest[row, column]] - ramp.vertices[ramp.faces].mean(1)
    assert np.quantile(np.linalg.norm(gaps, axis=1), 0.99) < 0.5
