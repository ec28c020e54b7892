import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import rigid
from viewsphere.io.mesh_files import encode_ply, read_mesh, write_ply


def lump(seed):
    sphere = trimesh.creation.icosphere(2)
    radii = np.random.default_rng(seed).uniform(20, 40, (len(sphere.vertices), 1))
    return Mesh(sphere.vertices * radii, sphere.faces)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_measures_are_trimeshs(seed):
    mesh = lump(seed)
    other = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert np.allclose(mesh.bounds, other.bounds) and np.allclose(mesh.face_areas, other.area_faces)
    assert np.allclose(mesh.face_normals, other.face_normals)
    assert np.allclose(mesh.vertex_normals, other.vertex_normals)
    assert mesh.diameter == pytest.approx(pdist(mesh.vertices).max())


def test_samples_lie_on_the_faces_in_proportion_to_area():
    box = trimesh.creation.box((10, 20, 40))
    points, normals = Mesh(box.vertices, box.faces).sample(1400)
    assert np.allclose((points * normals).sum(1), np.abs(normals) @ (5, 10, 20))
    assert np.abs(normals).sum(0) == pytest.approx([800, 400, 200], abs=4)


def test_joined_meshes_keep_their_triangles():
    a, b = lump(0), lump(1).transformed(rigid(translation=(100, 0, 0)))
    both = join([a, b])
    assert np.array_equal(both.vertices[both.faces], np.vstack([a.vertices[a.faces], b.vertices[b.faces]]))


def test_a_ply_keeps_order_origin_and_colours(tmp_path):
    shape = lump(2).transformed(rigid(translation=(300, 0, 0)))
    mesh = Mesh(shape.vertices, shape.faces, np.random.default_rng(0).integers(0, 256, shape.vertices.shape))
    write_ply(tmp_path / "a.PLY", mesh)
    again = read_mesh(tmp_path / "a.PLY")
    assert np.allclose(again.vertices, mesh.vertices, atol=1e-4)
    assert np.array_equal(again.faces, mesh.faces) and np.array_equal(again.colours, mesh.colours)


@pytest.mark.parametrize("share", [0, 0.005, 0.3])
def test_a_ply_that_is_cut_short_is_refused(tmp_path, share):
    data = encode_ply(lump(3))
    (tmp_path / "cut.ply").write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=r"cut\.ply"):
        read_mesh(tmp_path / "cut.ply")
