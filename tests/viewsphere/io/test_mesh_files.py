import numpy as np
import pytest
import trimesh

from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.mesh_files import read_mesh, write_ply

BOX = trimesh.creation.box((30, 20, 16)).apply_translation((1, 2, 3))
TEXTS = {
    "ply": BOX.export(file_type="ply", encoding="ascii").decode(),
    "stl": BOX.export(file_type="stl_ascii"),
    "obj": BOX.export(file_type="obj", header=None),
}
BINARIES = {"ply": BOX.export(file_type="ply"), "stl": BOX.export(file_type="stl")}
HABITS = {
    "as it is": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "old Mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "tabs and indents": lambda text: text.replace(" ", " \t").replace("\n", " \n  ").encode(),
    "exponents": lambda text: text.replace("-14.0", "-1400000e-05 ").replace("e-05 0000000", "e-05").encode(),
}


def read(folder, suffix, content):
    (file := folder / f"pièce 1.{suffix}").write_bytes(content)
    return read_mesh(file)


def assert_is_the_box(mesh):
    assert len(mesh.vertices) == 8 and np.array_equal(mesh.vertices[mesh.faces], BOX.triangles)


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("suffix", TEXTS)
def test_text_as_people_save_it(tmp_path, suffix, habit):
    assert_is_the_box(read(tmp_path, suffix.upper(), HABITS[habit](TEXTS[suffix])))


@pytest.mark.parametrize(
    "suffix, content",
    [
        *BINARIES.items(),
        ("stl", "solid pièce".encode("latin-1").ljust(80) + BINARIES["stl"][80:] + b"\n"),
        ("stl", TEXTS["stl"].replace("solid", "solid pièce").upper().encode("latin-1")),
        ("ply", BINARIES["ply"].replace(b"comment", "comment élément vertex".encode("latin-1"))),
        ("obj", ("# pièce\nmtllib absent.mtl\n" + TEXTS["obj"]).encode("latin-1")),
    ],
    ids=range(6),
)
def test_binary_files_and_names_in_any_encoding(tmp_path, suffix, content):
    assert_is_the_box(read(tmp_path, suffix, content))


def test_an_obj_with_quads_textures_and_materials_stays_one_mesh(tmp_path):
    text = b"""v 0 0 0\nv 4 0 0\nv 4 3 0\nv 0 3 0\nv 0 0 2\nvt 0 0\nvt 1 1\nvn 0 0 1
        usemtl a\nf 1/1/1 2/2/1 3/1/1 4/2/1\nusemtl b\nf 1//1 2//1 -1//1 # a side\n"""
    mesh = read(tmp_path, "obj", text)
    assert len(mesh.vertices) == 5 and sorted(mesh.face_areas) == [4, 6, 6]


def test_a_ply_of_quads_and_triangles(tmp_path):
    text = TEXTS["ply"].replace("face 12", "face 13") + "4 0 1 3 2\n"
    assert read(tmp_path, "ply", text.encode()).face_areas.sum() == pytest.approx(BOX.area + 20 * 16)


@pytest.mark.parametrize("name", ["models_cad/obj_29.ply", "models_reconst/obj_01.ply"])
def test_tless_models_are_what_trimesh_reads(shared, name):
    ours, theirs = (
        read_mesh(shared / "data/tless" / name),
        trimesh.load(shared / "data/tless" / name, process=False),
    )
    assert np.allclose(ours.vertices, theirs.vertices, atol=1e-5) and np.array_equal(ours.faces, theirs.faces)
    assert np.array_equal(ours.colours, theirs.visual.vertex_colors[:, :3] if "reconst" in name else None)


def test_text_coordinates_keep_every_decimal(tmp_path):
    vertices = BOX.vertices + 1500.0001  # finer than float32 resolves
    write_ply(tmp_path / "a.ply", Mesh(vertices, BOX.faces))
    assert np.abs(read_mesh(tmp_path / "a.ply").vertices - vertices).max() < 1e-9


def test_ply_round_trip_keeps_order_and_colour(tmp_path):
    colours = np.arange(24, dtype=np.uint8).reshape(8, 3)
    write_ply(tmp_path / "a.ply", Mesh(BOX.vertices, BOX.faces, colours))
    mesh = read_mesh(tmp_path / "a.ply")
    assert np.array_equal(mesh.faces, BOX.faces) and np.array_equal(mesh.colours, colours)
    assert_is_the_box(mesh)


@pytest.mark.parametrize(
    "suffix, content, cause",
    [
        ("ply", "\n".join(TEXTS["ply"].splitlines()[:-2]).encode(), "announces 20 lines, but 18"),
        ("ply", BINARIES["ply"][:-13], "cut short"),
        ("stl", BINARIES["stl"][:-50], "cut short"),
        ("stl", TEXTS["stl"][:-300].encode(), "cut short"),
        ("stl", TEXTS["stl"].replace("-14.0", "nan", 1).encode(), "not numbers"),
        ("stl", TEXTS["stl"].replace(".", ",").encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", "\n3 8 ", 1).encode(), "missing"),
        ("ply", trimesh.PointCloud(BOX.vertices).export(file_type="ply"), "no surface"),
        ("3mf", b"", "not a mesh format"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", "\n3 1.5 ", 1).encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", "\n3 1 1 ", 1).encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", "\n3 ", 1).encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", f"\n3 {2**32 + 1} ", 1).encode(), "missing"),
        ("ply", TEXTS["ply"].replace("\n-14.0", "\n7 -14.0", 1).encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n-14.0", "\n-14,0", 1).encode(), "corrupt"),
        ("ply", TEXTS["ply"].replace("\n3 1 ", "\n3 one ", 1).encode(), "corrupt"),
    ],
    ids=range(16),
)
def test_a_damaged_mesh_is_never_read_in_part(tmp_path, suffix, content, cause):
    with pytest.raises(InputError, match=f"pièce 1.*{cause}"):
        read(tmp_path, suffix, content)
