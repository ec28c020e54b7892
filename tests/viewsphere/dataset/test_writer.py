import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.viewsphere.dataset import boxes
from tests.viewsphere.dataset.boxes import SCENE, contents, view, write
from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.errors import InputError


def unreadable(each):
    def fail():
        raise AssertionError("the pixels were asked for again")

    return replace(each, rgb=fail, depth=fail)


def test_the_tless_layout_as_pyyaml_and_pillow_read_it(tless):
    scene, expected = tless / "test_primesense/01", view(3)
    info, truth = (yaml.safe_load((scene / name).read_text()) for name in ("info.yml", "gt.yml"))
    assert list(info) == list(truth) == list(range(6))
    assert info[3].keys() == {"cam_K", "cam_R_w2c", "cam_t_w2c", "depth_scale", "elev", "mode"}
    assert (info[3]["depth_scale"], info[3]["elev"], info[3]["mode"]) == (0.1, 51, 0)
    assert np.allclose(info[3]["cam_K"], boxes.K.ravel())
    assert np.allclose(info[3]["cam_R_w2c"], expected.T_camera_world[:3, :3].ravel())
    assert np.array_equal(Image.open(scene / "rgb/0003.png"), expected.rgb())
    assert np.abs(np.array(Image.open(scene / "depth/0003.png")) * 0.1 - expected.depth()).max() < 0.051
    for entry, instance in zip(truth[3], expected.instances, strict=True):
        assert np.allclose(entry["cam_t_m2c"], instance.T_camera_model[:3, 3])
        v, u = np.nonzero(np.isfinite(boxes.cast(boxes.HALVES[entry["obj_id"]], instance.T_camera_model)))
        assert np.allclose(entry["obj_bb"], [u.min(), v.min(), np.ptp(u), np.ptp(v)], atol=3)
    files = ["checksums.sfv", "gt.yml", "info.yml", "rgb/0000.jpg", "rgb/0001.jpg"]
    assert sorted(contents(tless / "test_canon/01")) == files
    assert yaml.safe_load((tless / "train_primesense/01/info.yml").read_text())[1]["mode"] == 1
    described = json.loads((tless / "models_cad/models_info.json").read_text())["1"]
    assert described["diameter"] == pytest.approx(np.linalg.norm([60, 40, 24]))
    assert (described["min_x"], described["size_z"], len(described["symmetries_discrete"])) == (-30, 24, 1)
    assert (tless / "models_cad/obj_02.ply").read_bytes().startswith(b"ply\nformat ascii 1.0\n")


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_a_new_sequence_leaves_the_others_untouched(request, format):
    root = request.getfixturevalue(format)
    before = {path: path.stat().st_mtime_ns for path in root.glob("*/*/**/*")}
    write(root, format, SCENE._replace(number=2), [view(0)])
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    if format == "bop":
        targets = json.loads((root / "test_targets_bop24.json").read_text())
        assert [(t["scene_id"], t["im_id"]) for t in targets] == [*((1, n) for n in range(6)), (2, 0)]


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_a_rebuild_redoes_what_changed_and_equals_a_fresh_one(tmp_path, format):
    old, new = tmp_path / "old/set", tmp_path / "new/set"
    folder = write(old, format, views=map(view, range(4))).folder
    (folder / "notes.txt").write_text("the lamp flickered")
    sorted(folder.glob("depth/*"))[2].write_bytes(b"spoilt")
    assert write(old, format, views=[unreadable(view(0)), view(1, seed=1), view(2)]).reused == {0}
    (write(new, format, views=[view(0), view(1, seed=1), view(2)]).folder / "notes.txt").write_text(
        "the lamp flickered"
    )
    assert contents(old) == contents(new)


def test_new_poses_give_new_masks_for_the_same_images(bop):
    mask = bop / "test_primesense/000001/mask/000000_000000.png"
    third = mask.with_name("000000_000002.png").read_bytes()
    write(bop, "bop", views=[replace(view(0), instances=view(0).instances[::-1])])
    assert mask.read_bytes() == third


def test_an_interrupted_writer_is_taken_up_but_a_torn_file_is_not(tmp_path):
    def interrupted():
        yield from map(view, range(3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "set", views=interrupted())
    assert not contents(tmp_path / "set")
    [torn] = (tmp_path / "set").rglob("rgb/0001.png")
    torn.write_bytes(torn.read_bytes()[:500])
    assert write(tmp_path / "set").reused == {0, 2}
    write(tmp_path / "fresh")
    assert contents(tmp_path / "set") == contents(tmp_path / "fresh")


def test_a_failed_first_sequence_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="no view to write"):
        write(tmp_path / "set", views=[])
    assert not any(tmp_path.iterdir())


def test_what_would_spoil_a_dataset_is_refused(tless):
    (tless / "train_primesense/01/.fingerprints.jsonl").unlink()
    before = contents(tless)
    with pytest.raises(InputError, match="is a T-LESS dataset"):
        write(tless, "bop")
    with pytest.raises(InputError, match=r"obj_01\.ply is another model"):
        write(tless, sequence=SCENE._replace(number=2), models={1: boxes.MODELS[2]})
    with pytest.raises(InputError, match="was not built by viewsphere"):
        write(tless, sequence=SequenceId("train", "primesense", 1))
    with pytest.raises(InputError, match="cannot be a sequence"):
        write(tless, sequence=SCENE._replace(sensor="a/b"))
    with SequenceWriter(tless, "tless", SCENE) as first:
        with pytest.raises(InputError, match="another process is writing it"):
            write(tless)
        assert contents(tless) == before
        first.add(view(0))
    assert len(list(tless.glob("test_primesense/01/rgb/*"))) == 1


def test_a_reconstruction_stands_in_until_there_is_cad(tmp_path):
    rough, only = boxes.box(np.array([31, 20, 12])), replace(view(0), instances=view(0).instances[:1])
    for models, length in (({"reconst": {1: rough}}, 62), ({"cad": {1: boxes.MODELS[1]}}, 60)):
        with SequenceWriter(tmp_path, "bop", SCENE, models, boxes.SYMMETRIES) as writer:
            writer.add(only)
        assert json.loads((tmp_path / "models_eval/models_info.json").read_text())["1"]["size_x"] == length
        assert f"\n{length / 2:.4f} " in (tmp_path / "models/obj_000001.ply").read_text()


def test_a_view_costs_a_few_kilobytes_of_memory(tmp_path):
    crowded = replace(view(0), depth=None, instances=view(0).instances * 6)
    with SequenceWriter(tmp_path, "tless", SCENE) as writer:
        writer.add(crowded)
        tracemalloc.start()
        for number in range(1, 51):
            writer.add(replace(crowded, number=number))
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held / 50 < 6000
