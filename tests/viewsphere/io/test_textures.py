"""Textured files are written here by hand or by trimesh, and must show known colours at known places."""

import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

from viewsphere.errors import InputError
from viewsphere.geometry.render import render_colours
from viewsphere.geometry.transforms import rigid, turn
from viewsphere.io.cad import read_model
from viewsphere.io.mesh_files import read_mesh, texture_fingerprint, write_obj, write_ply

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUARTERS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)
IMAGE = Image.fromarray(QUARTERS.repeat(16, 0).repeat(16, 1))
CORNERS = [(0, 0, 0), (40, 0, 0), (40, 40, 0), (0, 40, 0)]
UV = [(0, 0), (1, 0), (1, 1), (0, 1)]
POINTS = "".join(f"v {x} {y} {z}\n" for x, y, z in CORNERS) + "".join(f"vt {u} {v}\n" for u, v in UV)
OBJ = f"mtllib a.mtl\n{POINTS}usemtl print\nf 1/1 2/2 3/3 4/4\n"
MTL = "newmtl print\nKd 0.8 0.8 0.8\nmap_Kd print.png\n"
PLY_HEADER = (
    "ply\nformat ascii 1.0\ncomment TextureFile print.png\nelement vertex 4\nproperty float x\n"
    "property float y\nproperty float z\n{}element face 2\n"
    "property list uchar int vertex_indices\n{}end_header\n"
)
VERTEX_PLY = PLY_HEADER.format("property float texture_u\nproperty float texture_v\n", "") + (
    "0 0 0 0 0\n40 0 0 1 0\n40 40 0 1 1\n0 40 0 0 1\n3 0 1 2\n3 2 3 0\n"
)
FACE_PLY = PLY_HEADER.format("", "property list uchar float texcoord\n") + (
    "0 0 0\n40 0 0\n40 40 0\n0 40 0\n3 0 1 2 6 0 0 1 0 1 1\n3 2 3 0 6 1 1 0 1 0 0\n"
)


def from_above(mesh, left=0):
    """The colours at the middle of each quarter of the square that starts at x = `left`."""
    T = rigid(None, (0, 0, 1000)) @ turn((1, 0, 0), 180) @ rigid(None, (-left - 20, -20, 0))
    K = np.array([[1000, 0, 19.5], [0, 1000, 19.5], [0, 0, 1]])
    return render_colours(mesh, T, K, (40, 40))[0][10::20, 10::20]


def read(folder, name, text, mtl=MTL):
    IMAGE.save(folder / "print.png")
    (folder / "a.mtl").write_text(mtl)
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_mesh(folder / name)


def square(image=IMAGE):
    visual = trimesh.visual.TextureVisuals(uv=UV, image=image)
    return trimesh.Trimesh(CORNERS, [(0, 1, 2), (2, 3, 0)], visual=visual, process=False)


def edited_glb(change):
    data = square().export(file_type="glb")
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    change(document := json.loads(data[20:end]))
    text = json.dumps(document).encode()
    return (
        struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text + data[end:]), len(text), b"JSON")
        + text
        + data[end:]
    )


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.obj", OBJ),
        ("a.obj", OBJ.replace("\n", " \r\n\t")),
        ("a.obj", OBJ.replace("usemtl print\n", "")),
        ("a.obj", OBJ.replace("a.mtl", "before it was renamed.mtl")),
        ("a.obj", OBJ.replace("1/1 2/2 3/3 4/4", "-4/-4/1 -3/-3/1 -2/-2/1 -1/-1/1\nv 9 9 9\nvt 1 1")),
        ("a.ply", VERTEX_PLY),
        ("a.ply", VERTEX_PLY.replace("texture_u", "s").replace("texture_v", "t").replace("\n", "\r\n")),
        ("a.ply", VERTEX_PLY.replace("print.png", r"C:\Users\me\My scans\PRINT.PNG")),
        ("a.ply", FACE_PLY),
        ("a.glb", square().export(file_type="glb")),
    ],
    ids=range(10),
)
def test_each_form_shows_the_image_the_right_way_up(tmp_path, name, content):
    mesh = read(tmp_path, name, content)
    assert np.array_equal(from_above(mesh), QUARTERS) and np.array_equal(mesh.texture.image, IMAGE)
    assert len(mesh.vertices) == 4 and {*map(tuple, mesh.colours)} == {RED, GREEN, BLUE, WHITE}


def test_an_obj_beside_an_image_needs_its_materials(tmp_path):
    with pytest.raises(InputError, match=r"MTL file is missing or empty.*print\.png"):
        read(tmp_path, "a.obj", OBJ, mtl="")
    assert read(tmp_path, "a.obj", OBJ, mtl="newmtl print\nKd 1 0 0").texture is None


def test_several_materials_become_one_texture(tmp_path):
    IMAGE.rotate(180).resize((50, 20), Image.NEAREST).save(tmp_path / "other.png")
    more = "".join(f"v {x + left} {y} 0\n" for left in (50, 100) for x, y, _ in CORNERS)
    text = f"{OBJ}{more}usemtl b\nf 5/1 6/2 7/3 8/4\nusemtl plain\nf 9 10 11 12\n"
    obj = read(tmp_path, "a.obj", text, MTL + "newmtl b\nmap_Kd other.png\nnewmtl plain\nKd 1 0.2 0\n")
    scene, plain = trimesh.Scene([square()]), square()
    plain.visual.material = trimesh.visual.material.PBRMaterial(baseColorFactor=[1, 0.2**2.2, 0, 1])
    scene.add_geometry(square(IMAGE.rotate(180)), transform=rigid(None, (50, 0, 0)))
    scene.add_geometry(plain, transform=rigid(None, (100, 0, 0)))
    for mesh in (obj, read(tmp_path, "a.glb", scene.export(file_type="glb"))):
        assert np.array_equal(from_above(mesh), QUARTERS)
        assert np.array_equal(from_above(mesh, 50), QUARTERS[::-1, ::-1])
        assert np.allclose(from_above(mesh, 100), (255, 51, 0), atol=2)


def test_a_binary_ply_with_mixed_faces_and_an_image_for_each(tmp_path):
    Image.new("RGB", (3, 3), (9, 8, 7)).save(tmp_path / "dark.png")
    header = PLY_HEADER.format("", "property list uchar float texcoord\nproperty int texnumber\n")
    header = header.replace("ascii", "binary_big_endian").replace("vertex 4", "vertex 7")
    body = struct.pack(">21f", *np.ravel([*CORNERS, (50, 0, 0), (150, 0, 0), (50, 100, 0)]))
    body += struct.pack(">B4iB8fi", 4, 0, 1, 2, 3, 8, *np.ravel(UV), 1)
    body += struct.pack(">B3iB6fi", 3, 4, 5, 6, 6, *np.ravel(UV[:3]), 0)
    content = header.replace("comment", "comment TextureFile dark.png\ncomment").encode() + body
    mesh = read(tmp_path, "a.ply", content)
    assert np.array_equal(from_above(mesh), QUARTERS) and (from_above(mesh, 50) == (9, 8, 7)).all()
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, "a.ply", content[:-5])


def test_an_image_repeats_outside_its_square(tmp_path):
    def shift(document):
        info = document["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]
        info["extensions"] = {"KHR_texture_transform": {"offset": [-2.5, 3]}}

    obj = read(tmp_path, "a.obj", OBJ, MTL.replace("map_Kd", "map_Kd -bm 1 -o -2.5 3 0"))
    for mesh in (obj, read(tmp_path, "a.glb", edited_glb(shift))):
        assert np.array_equal(from_above(mesh), QUARTERS[:, ::-1])
        assert 0 <= mesh.texture.uv.min() <= mesh.texture.uv.max() <= 1


@pytest.mark.parametrize("name", ["../private.png", "{}/private.png", "link.png", "up/private.png"])
def test_no_image_is_read_from_outside_the_folder(tmp_path, name):
    IMAGE.save(tmp_path / "private.png")
    (models := tmp_path / "models").mkdir()
    (models / "link.png").symlink_to(tmp_path / "private.png")
    (models / "up").symlink_to(tmp_path)
    name = name.format(tmp_path)
    glb = edited_glb(lambda document: document.update(images=[{"uri": name}]))
    for file, content in {"a.obj": OBJ, "a.ply": FACE_PLY.replace("print.png", name), "a.glb": glb}.items():
        with pytest.raises(InputError, match=r"\.png' is not in its folder"):
            read(models, file, content, MTL.replace("print.png", name))


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda d: d.update(extensionsRequired=["KHR_draco_mesh_compression"]), "without compression"),
        (lambda d: d["buffers"][0].update(uri="../a.bin"), "outside the file"),
        (lambda d: d["nodes"][0].update(children=[0]), "tree"),
        (lambda d: d["accessors"][0].update(count=10**12), "Decimate"),
        (lambda d: d["accessors"][1].pop("bufferView"), "sparse"),
        (lambda d: d["nodes"].extend([{}] * 3000), "nodes; the limit"),
        (lambda d: d["bufferViews"].extend(d["bufferViews"] * 999), "more data than it holds"),
        (lambda d: d["images"][0].update(bufferView=0), "not an image"),
    ],
    ids=range(8),
)
def test_a_glb_that_would_be_misread_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "a.glb", edited_glb(change))


def seamed_box(folder):
    """Each face of a box shows the whole image, and a third of the triangles are wound inwards."""
    box = trimesh.creation.box((40, 40, 20)).apply_translation((20, 20, -10))
    text = "mtllib a.mtl\n" + "".join(f"v {x} {y} {z}\n" for x, y, z in box.vertices)
    for number, (face, normal) in enumerate(zip(box.faces, box.face_normals, strict=True)):
        face = face if number % 3 else face[::-1]
        for point in np.delete(
            (box.vertices[face] - box.bounds[0]) / box.extents, np.abs(normal).argmax(), 1
        ):
            text += "vt {} {}\n".format(*point)
        text += "f {}/-3 {}/-2 {}/-1\n".format(*face + 1)
    read(folder, "a.obj", text)
    model = read_model(folder / "a.obj")
    return model.mesh.transformed(np.linalg.inv(model.T_model_cad))


def test_a_texture_survives_tidying_and_both_writers(tmp_path):
    box = seamed_box(tmp_path)
    assert np.array_equal(from_above(box), QUARTERS) and np.linalg.det(box.vertices[box.faces]).sum() > 0
    write_ply(tmp_path / "out" / "my box.ply", box)
    write_obj(tmp_path / "out" / "box.obj", box, "m")
    again = read_mesh(tmp_path / "out" / "my box.ply")
    assert np.array_equal(again.vertices, box.vertices) and np.array_equal(again.faces, box.faces)
    assert texture_fingerprint(again.texture) == texture_fingerprint(box.texture)
    for name, scale in (("my box.ply", 1), ("box.obj", 1000)):
        theirs = trimesh.load_mesh(tmp_path / "out" / name, process=False)
        assert np.allclose(theirs.triangles * scale, box.vertices[box.faces])
        assert np.allclose(theirs.visual.uv[theirs.faces], box.texture.uv)
        assert np.array_equal(theirs.visual.material.image, IMAGE)


def test_the_awkward_files(shared):
    folder = shared / "data/awkward"
    for name in ("face_texture.ply", "vertex_texture.ply", "box_in_metres.glb"):
        mesh = read_model(folder / name).mesh
        assert np.allclose(mesh.bounds[1], (20, 15, 10)) and len(mesh.vertices) == 8
        assert name.endswith("glb") or np.array_equal(mesh.texture.image, Image.open(folder / "tex.png"))
    pyramid = read_mesh(folder / "triangles_and_quads.ply")
    assert np.linalg.det(pyramid.vertices[pyramid.faces]).sum() / 6 == pytest.approx(40 * 30 * 25 / 3)
