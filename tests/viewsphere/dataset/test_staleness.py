"""A dataset whose models change, and the files of the user's that no build or conversion may touch."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.viewsphere.dataset import boxes
from tests.viewsphere.dataset.boxes import SCENE, contents, view, write
from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.views import Instance, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import invert, mean_shift, rigid, turn
from viewsphere.io.mesh_files import write_ply
from viewsphere.registration.model_alignment import same_object, same_shape
from viewsphere.symmetry.detection import Symmetries

SAMPLES = Path(__file__).parents[2] / "samples" / "datasets"
PART, PLACE = part_mesh(1), rigid(None, (10, -5, 20))
OTHER_FRAME = turn((1, 2, 3), 144, (5, 0, 2))
TRAINING, SECOND = SequenceId("train", "primesense", 2), SCENE._replace(number=2)


def remeshed(mesh, noise=0.0):
    vertices, faces = trimesh.remesh.subdivide_to_size(mesh.vertices, mesh.faces, 8)
    return Mesh(vertices + np.random.default_rng(0).normal(0, noise, vertices.shape), faces)


def add(root, sequence, kind, mesh, frame=None, format="bop", stated=None, **options):
    """A view of `mesh` at PLACE, with the model given in another `frame`."""
    frame, seen = np.eye(4) if frame is None else frame, view(0)
    models, symmetries = {kind: {2: mesh.transformed(frame)}}, {2: stated or Symmetries()}
    with SequenceWriter(root, format, sequence, models, symmetries, **options) as writer:
        writer.add(replace(seen, instances=(Instance(2, seen.T_camera_world @ PLACE @ invert(frame)),)))


def worst_error(root, frame=None):
    """Of all poses, given that the dataset's model is PART in `frame`."""
    true = view(0).T_camera_world @ PLACE @ invert(np.eye(4) if frame is None else frame)
    poses = [each.instances[0].T_camera_model for each in open_dataset(root).views()]
    return max(mean_shift(T, true, PART.vertices) for T in poses)


def test_a_shape_is_recognised_in_any_frame_and_meshing_but_not_with_a_further_feature():
    T = same_shape(PART, remeshed(PART).transformed(OTHER_FRAME))
    assert mean_shift(T, OTHER_FRAME, PART.vertices) < 0.05
    knob = boxes.box(np.array([3, 3, 3])).transformed(rigid(None, (0, 0, 12)))
    assert same_shape(boxes.MODELS[1], join([boxes.MODELS[1], knob])) is None


def test_a_reconstruction_that_misses_the_feature_which_tells_the_way_round_is_not_placed():
    knob = boxes.box(np.array([2, 2, 2])).transformed(rigid(None, (20, 10, 12)))
    assert same_object(remeshed(boxes.MODELS[1], 0.2), join([boxes.MODELS[1], knob]), Symmetries()) is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_reconstruction_and_cad_share_the_cad_models_frame_in_either_order(tmp_path, order):
    scan = remeshed(PART, 0.2)
    for arguments in [(TRAINING, "reconst", scan, OTHER_FRAME), (SCENE, "cad", PART)][::order]:
        add(tmp_path, *arguments)
    dataset = open_dataset(tmp_path)
    assert worst_error(tmp_path) < 0.2 and not stale_faults(dataset)
    assert np.abs(dataset.model(2, "reconst").vertices - scan.vertices).max() < 0.3
    assert np.allclose(dataset.model(2, "eval").bounds, PART.bounds, atol=1)


def test_a_new_reconstruction_redraws_the_masks_of_other_sequences(tmp_path):
    small, large = boxes.MODELS[1], boxes.box(boxes.HALVES[1] + [1.5, 1.5, 0])
    add(tmp_path, SCENE, "reconst", small)
    add(tmp_path, TRAINING, "reconst", large)
    dataset = open_dataset(tmp_path)
    true = np.isfinite(boxes.cast(large.bounds[1], view(0).T_camera_world @ PLACE))
    assert (dataset.masks(dataset.select("test")[0], 0, visible=False)[0] != true).sum() < 5
    assert not stale_faults(dataset)


def test_the_same_shape_in_another_frame_joins_the_dataset_or_takes_it_along(tmp_path):
    add(tmp_path, SCENE, "cad", PART, format="tless")
    add(tmp_path, SECOND, "cad", PART, OTHER_FRAME, format="tless")
    assert worst_error(tmp_path) < 0.01
    (tmp_path / "models_cad/obj_02.ply").unlink()
    add(tmp_path, SECOND, "cad", PART, OTHER_FRAME, format="tless")
    assert worst_error(tmp_path, OTHER_FRAME) < 0.01 and not stale_faults(open_dataset(tmp_path))


def test_another_shape_replaces_a_model_only_with_all_its_sequences(tmp_path):
    add(tmp_path, SCENE, "cad", PART)
    add(tmp_path, SECOND, "cad", PART)
    (tmp_path / "models/obj_000002.ply").unlink()
    before = contents(tmp_path)
    with pytest.raises(InputError, match="test_primesense/000001 are for an earlier model of object 2"):
        add(tmp_path, SECOND, "cad", boxes.MODELS[1])
    assert contents(tmp_path) == before
    add(tmp_path, SECOND, "cad", boxes.MODELS[1], about_to_write=[SCENE])
    [fault] = stale_faults(open_dataset(tmp_path))
    assert fault.startswith("test_primesense/000001: its poses are for another model")
    add(tmp_path, SCENE, "cad", boxes.MODELS[1])
    assert not stale_faults(open_dataset(tmp_path))
    assert len(list(tmp_path.glob(".viewsphere/*.npz"))) == 1


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_a_first_release_dataset_is_rebuilt_and_a_swapped_model_is_noticed(tmp_path, format):
    root = shutil.copytree(SAMPLES / f"{format}-1", tmp_path / "set")
    assert not stale_faults(open_dataset(root))
    write_ply(file := open_dataset(root).model_file(1), boxes.MODELS[1].transformed(turn((1, 0, 0), 90)))
    assert "another model of object 1" in stale_faults(open_dataset(root))[0]
    write_ply(file, boxes.MODELS[1])
    write(root, format, SECOND, [view(1)])
    write(root, format, views=[view(0)])
    assert not stale_faults(open_dataset(root))


def test_a_withdrawn_symmetry_goes_whatever_older_recordings_state_or_never_stated(tmp_path):
    def symmetries(sequence, stated):
        with SequenceWriter(tmp_path, "bop", sequence, {"cad": {1: PART}}, stated) as writer:
            writer.add(replace(view(0), instances=view(0).instances[:1]))
        infos = [(tmp_path / name / "models_info.json").read_text() for name in ("models", "models_eval")]
        return ["symmetries_discrete" in json.loads(text)["1"] for text in infos]

    assert symmetries(SCENE, boxes.SYMMETRIES) == symmetries(SECOND, {}) == [True, True]
    symmetries(SECOND, boxes.SYMMETRIES)
    assert symmetries(SCENE, {}) == symmetries(SECOND, boxes.SYMMETRIES) == [False, False]
    assert symmetries(SCENE, boxes.SYMMETRIES) == [True, True]


def test_masks_go_stale_with_poses_that_are_edited_by_hand(bop, tmp_path, cli):
    table = json.loads((file := bop / "test_primesense/000001/scene_gt.json").read_text())
    table["0"][0]["cam_t_m2c"][0] += 3
    file.write_text(json.dumps(table))
    assert "masks were drawn for other poses" in stale_faults(open_dataset(bop))[0]
    cli("convert", bop, "-o", tmp_path / "copy", "--format", "bop")
    assert not stale_faults(open_dataset(tmp_path / "copy"))
    with pytest.raises(InputError, match=r"scene_gt\.json was not written by `build`"):
        write(tmp_path / "copy", "bop")


@pytest.mark.parametrize(
    "name",
    ["test_primesense/000001/scene_gt.json", "test_targets_bop19_primesense.json", "test_targets_bop24.json"],
)
def test_an_edited_table_or_index_is_named_and_kept(bop, name):
    (bop / name).write_text((bop / name).read_text() + "\n")
    before = contents(bop)
    with pytest.raises(InputError, match=f"{name} was changed after"):
        write(bop, "bop", views=[view(0)])
    assert contents(bop) == before


def test_a_retouched_image_is_kept(tless):
    Image.new("RGB", boxes.SIZE).save(tless / "test_primesense/01/rgb/0002.png")
    with pytest.raises(InputError, match=r"0002\.png was changed after"):
        write(tless)


def test_edits_to_descriptions_outlast_builds_that_do_not_contradict_them(bop):
    (bop / "dataset_info.md").write_text("Our parts")
    infos = json.loads((file := bop / "models/models_info.json").read_text())
    del infos["1"]["symmetries_discrete"]
    file.write_text(json.dumps(infos))
    write(bop, "bop", SECOND, [view(0)])
    assert (bop / "dataset_info.md").read_text() == "Our parts" and json.loads(file.read_text()) == infos
    quarter = Symmetries(symmetries_discrete=[turn((0, 0, 1), 90)])
    with (
        pytest.raises(InputError, match="the entry of object 1 is not as `build` wrote it"),
        SequenceWriter(bop, "bop", SECOND, {"cad": boxes.MODELS}, {1: quarter}) as writer,
    ):
        writer.add(view(0))


def test_somebody_elses_reconstruction_is_kept(tless):
    (tless / "models_reconst").mkdir()
    trimesh.creation.box(2 * boxes.HALVES[2]).export(tless / "models_reconst/obj_02.ply")
    with pytest.raises(InputError, match=r"obj_02\.ply was not written by `build`"):
        add(tless, TRAINING, "reconst", boxes.MODELS[2], format="tless")


def test_convert_follows_no_link_out_of_the_dataset(tless, tmp_path, cli):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/diary.txt").write_text("secret")
    (tless / "docs").mkdir()
    (tless / "docs/more").symlink_to(tmp_path / "private")
    (tless / "alias").symlink_to(tless / "docs")
    (tless / "test_primesense/01/notes.txt").symlink_to(tmp_path / "private/diary.txt")
    assert "docs/more leads out" in cli("convert", tless, "-o", tmp_path / "copy", "--format", "tless").err
    assert b"secret" not in contents(tmp_path / "copy").values()
    image = tless / "test_primesense/01/rgb/0000.png"
    image.symlink_to(image.rename(tmp_path / "private/photo.png"))
    start = "convert", tless, "-o", tmp_path / "second", "--format", "tless"
    assert "0000.png leads out of the dataset" in cli(*start, status=1).err
    cli(*start, "--follow-links")
    assert b"secret" in contents(tmp_path / "second").values()
