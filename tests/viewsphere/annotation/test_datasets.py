import json
from dataclasses import replace

import numpy as np
import pytest

from tests.manual import commands
from tests.support.annotation_scenes import cube_error, disturbed
from tests.viewsphere.annotation.scenes import views_of
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.views import Instance, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.sensors import CANON
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.io.mesh_files import read_mesh, write_ply
from viewsphere.symmetry.detection import Symmetries

MESH, NONE = part_mesh(2), Symmetries()
TRUE = resting(MESH, 4, -3, 50)
ROUGH = disturbed(TRUE, np.random.default_rng(0))


def seen(pose, stated=None, *arguments, **options):
    """Views of the part at `pose`, whose ground truth says `stated`."""
    views = views_of([Part(2, MESH, pose)], *arguments, **{"crop": (170, 170), **options})
    if stated is None:
        return views
    return [replace(view, instances=(Instance(2, view.T_camera_world @ stated),)) for view in views]


def written(root, format, views, split="test", sensor="primesense"):
    with SequenceWriter(root, format, SequenceId(split, sensor, 20), {"cad": {2: MESH}}, {2: NONE}) as writer:
        for number, view in enumerate(views):
            writer.add(replace(view, number=number))
    return writer.folder


def errors(root, true_poses, sensor="primesense"):
    views = open_dataset(root).views(sensor=sensor)
    pairs = zip(views, true_poses, strict=True)
    return [cube_error(view.instances[0].T_camera_model, T, NONE) for view, T in pairs]


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def views():
    return seen(TRUE, ROUGH, (55, 25), 90)


@pytest.fixture(scope="module")
def tless(tmp_path_factory, views):
    return written(tmp_path_factory.mktemp("data") / "tless", "tless", views)


def test_a_tless_scene_is_refined_and_searched_into_new_datasets(cli, tmp_path, monkeypatch, views):
    monkeypatch.chdir(tmp_path)
    stills = seen(TRUE, ROUGH, (45,), 120, CANON, crop=(480, 480))
    written(tmp_path / "tless", "tless", views), written(tmp_path / "tless", "tless", stills, sensor="canon")
    write_ply(tmp_path / "models" / "obj_02.ply", MESH)
    before = contents(tmp_path / "tless")
    for arguments in commands("ground-truth.md", "tless/test_primesense/20"):
        (arrangement,) = cli(*arguments, "--json").json["arrangements"]
        assert arrangement["instances"][0]["flags"] == []
        assert max(errors(arguments[-1], [view.T_camera_world @ TRUE for view in views])) < 0.2
    assert max(errors("sharper", [view.T_camera_world @ TRUE for view in stills], "canon")) < 0.1
    after = contents(tmp_path / "sharper")
    assert all(after[name] == before[name] for name in before if name.suffix in (".png", ".jpg", ".ply"))
    assert not any(path.is_symlink() for path in (tmp_path / "sharper").rglob("*"))
    assert contents(tmp_path / "tless") == before


def test_a_bop_scene_without_ground_truth_gets_poses_and_masks_of_the_users_cad(cli, tmp_path, views):
    folder = written(tmp_path / "in", "bop", [replace(view, instances=()) for view in views])
    write_ply(tmp_path / "cad" / "obj_02.ply", MESH.transformed(rigid(None, (100, 0, 20))))
    assert "--objects" in cli("annotate", folder, "--refine", "-o", tmp_path / "out", status=1).err
    cli("annotate", folder, "--objects", "2", "--models", tmp_path / "cad", "-o", tmp_path / "out")
    assert max(errors(tmp_path / "out", [view.T_camera_world @ TRUE for view in views])) < 0.2
    info = json.loads((tmp_path / "out/test_primesense/000020/scene_gt_info.json").read_text())
    assert info["0"][0]["visib_fract"] > 0.95


def test_moved_objects_and_views_without_a_camera_pose_are_fitted_apart(cli, tmp_path, views):
    elsewhere = resting(MESH, -8, 6, 200)
    moved = seen(elsewhere, disturbed(elsewhere, np.random.default_rng(1)), (45,), 90)
    folder = written(tmp_path / "in", "bop", [*views[:4], *moved, replace(views[4], T_camera_world=None)])
    result = cli("annotate", folder, "--refine", "-o", tmp_path / "out", "--json").json
    assert [each["views"] for each in result["arrangements"]] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
    truths = [view.T_camera_world @ TRUE for view in views[:5]]
    truths[4:4] = [view.T_camera_world @ elsewhere for view in moved]
    *several, single = errors(tmp_path / "out", truths)
    assert max(several) < 0.3 and single < 1
    assert "not one still scene" in cli("reconstruct", folder, "-o", tmp_path / "m.ply", status=1).err


def test_a_scene_is_reconstructed_without_its_table(cli, monkeypatch, tless):
    monkeypatch.chdir(tless.parents[2])
    cli(*commands("models.md", "tless/test_primesense/20")[0])
    mesh = read_mesh("scene-20.ply")
    assert mesh.colours is not None and len(mesh.vertices) > 5000
    assert np.quantile(distances_to(MESH, apply(invert(TRUE), mesh.vertices)), 0.99) < 2


def test_both_halves_of_training_images_make_one_model(cli, tmp_path):
    over = resting(MESH, 0, 0, 80, flipped=True)
    flipped = [replace(view, flipped=True) for view in seen(over, over, (55, 25), 90)]
    both = [replace(view, T_camera_world=None) for view in seen(TRUE, TRUE, (55, 25), 90) + flipped]
    cli("reconstruct", written(tmp_path / "in", "tless", both, "train"), "-o", tmp_path / "model.ply")
    mesh = read_mesh(tmp_path / "model.ply")
    assert distances_to(MESH, mesh.vertices).mean() < 0.3 and np.allclose(mesh.bounds, MESH.bounds, atol=1.5)


def test_what_cannot_be_done_to_a_dataset_names_the_remedy(cli, tmp_path, tless):
    out, root = ("-o", tmp_path / "out"), tless.parents[1]
    assert "name a new one" in cli("annotate", tless, "--refine", status=2).err
    assert "--objects" in cli("annotate", tless, *out, status=2).err
    assert "test_primesense/20" in cli("annotate", root, "--refine", *out, status=1).err
    assert "already exists" in cli("annotate", tless, "--refine", "-o", root, status=1).err
    assert "inside the dataset" in cli("annotate", tless, "--refine", "-o", root / "new", status=1).err
    assert "object 5 is missing" in cli("annotate", tless, "--objects", "5", *out, status=1).err
    assert not (tmp_path / "out").exists()
