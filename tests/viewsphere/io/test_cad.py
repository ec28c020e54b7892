import json
from pathlib import Path

import numpy as np
import pytest
import trimesh

from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import apply, turn
from viewsphere.io.cad import read_model, read_models
from viewsphere.io.mesh_files import encode_ply

SAMPLES = Path(__file__).parents[2] / "samples" / "annotation"
PART, CORNER = part_mesh(2), np.array([100.0, -40.0, 7.0])


def save(path, scale=1.0, faces=PART.faces, **options):
    path.parent.mkdir(exist_ok=True)
    trimesh.Trimesh((PART.vertices + CORNER) * scale, faces, process=False).export(path, **options)
    return path


def volume(mesh):
    return np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ply", {}),
        ("a.ply", {"encoding": "ascii"}),
        ("a.STL", {}),
        ("a.stl", {"file_type": "stl_ascii"}),
        ("a.obj", {}),
        ("a.obj", {"faces": PART.faces[:, ::-1]}),
        (
            "a.stl",
            {"faces": np.where(np.arange(len(PART.faces))[:, None] % 3, PART.faces, PART.faces[:, ::-1])},
        ),
    ],
)
def test_every_format_gives_the_same_centred_solid_facing_outwards(tmp_path, name, options):
    model = read_model(save(tmp_path / name, **options))
    assert np.allclose(model.mesh.bounds, PART.bounds, atol=1e-3)
    assert np.allclose(apply(model.T_model_cad, CORNER), 0, atol=1e-3)
    assert volume(model.mesh) == pytest.approx(volume(PART), rel=1e-4)
    assert len(model.mesh.vertices) == len(PART.vertices)


def test_normals_of_a_box_point_along_its_diagonals_however_it_is_triangulated(tmp_path):
    trimesh.creation.box((20, 40, 80)).export(tmp_path / "box.stl")
    rows = encode_ply(read_model(tmp_path / "box.stl").mesh).split(b"end_header\n")[1].splitlines()[:8]
    table = np.array([row.split() for row in rows], float)
    assert np.allclose(table[:, 3:], np.sign(table[:, :3]) / 3**0.5, atol=1e-3)


def test_step_states_its_own_unit():
    """The sample is a wedge of 2 by 1 by 1.5 inches."""
    pytest.importorskip("cascadio")
    mesh = read_model(SAMPLES / "wedge.step").mesh
    assert np.allclose(mesh.bounds, np.outer([-12.7, 12.7], [2, 1, 1.5]), atol=1e-3)
    assert volume(mesh) == pytest.approx(0.5 * 25.4**3, rel=1e-4)


@pytest.mark.parametrize(("unit", "mm", "word"), [("m", 1000, "metres"), ("in", 25.4, "inches")])
def test_other_units_are_caught_and_the_remedy_works(tmp_path, unit, mm, word):
    path = save(tmp_path / "a.stl", 1 / mm)
    with pytest.raises(InputError, match=f"in {word}.*--unit {unit} makes it {PART.diameter:.0f} mm"):
        read_model(path)
    assert np.allclose(read_model(path, unit).mesh.bounds, PART.bounds, atol=1e-3)


@pytest.mark.parametrize("unit", [None, "m", "mm"])
def test_a_folder_may_mix_metres_and_millimetres(tmp_path, unit):
    save(tmp_path / "obj_01.stl", 1 / 1000), save(tmp_path / "obj_02.stl")
    save(tmp_path / "obj_03.glb", 1 / 1000), save(tmp_path / "obj_04.glb")
    for model in read_models(tmp_path, [1, 2, 3, 4], unit).values():
        assert np.allclose(model.mesh.bounds, PART.bounds, atol=1e-3)


def test_a_size_that_several_units_would_explain_is_refused(tmp_path):
    save(tmp_path / "obj_01.stl", 1.5 / PART.diameter), save(tmp_path / "obj_02.stl")
    with pytest.raises(InputError, match=r"obj_01\.stl.*--unit m makes it 1500 mm; --unit in makes it 38 mm"):
        read_models(tmp_path, [1, 2])


def test_glb_is_in_metres_whatever_the_files_beside_it_are_in(tmp_path):
    save(tmp_path / "obj_01.stl", 1 / 25.4), save(tmp_path / "obj_02.glb", 1 / 1000)
    for model in [*read_models(tmp_path, [1, 2], "in").values(), read_model(tmp_path / "obj_02.glb")]:
        assert np.allclose(model.mesh.bounds, PART.bounds, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["obj_000007.ply", "Object 7.stl", "7 lamp holder v2.obj", "rev3_obj-07.stl"]
)
def test_files_are_found_by_the_number_in_their_name(tmp_path, name):
    save(tmp_path / name), save(tmp_path / "obj_17.ply")
    assert read_models(tmp_path, [7])[7].source.name == name


@pytest.mark.parametrize("name", ["obj_01.ply", "obj_01.stl", "obj_01.obj", "obj_01.step"])
def test_a_corrupt_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"solid nothing\n" * 9)
    with pytest.raises(InputError, match=name):
        read_models(tmp_path, [1])


def test_a_missing_or_doubled_model_is_named(tmp_path):
    save(tmp_path / "obj_01.ply"), save(tmp_path / "1.stl")
    with pytest.raises(InputError, match="both name object 1"):
        read_models(tmp_path, [1])
    with pytest.raises(InputError, match=r"obj_02\.ply"):
        read_models(tmp_path, [2])


def test_stated_symmetries_move_with_the_origin_and_yaml_overrides_json(tmp_path):
    for obj_id in (1, 2, 3, 4):
        save(tmp_path / f"obj_{obj_id}.ply")
    half_turn = turn((0, 0, 1), 180, CORNER).ravel().tolist()
    info = {i: {"diameter": 1, "symmetries_discrete": [half_turn]} for i in (1, 2, 3)}
    (tmp_path / "models_info.json").write_text(json.dumps(info))
    (tmp_path / "symmetries.yml").write_text("2:\n3: {symmetries_continuous: [{axis: [1, 0, 0]}]}")
    one, two, three, four = (model.symmetries for model in read_models(tmp_path, [1, 2, 3, 4]).values())
    assert np.allclose(one.transforms()[1], turn((0, 0, 1), 180), atol=1e-3)
    assert len(two.transforms()) == 1 and four is None
    assert np.allclose(three.symmetries_continuous[0].offset, -CORNER, atol=1e-3)
