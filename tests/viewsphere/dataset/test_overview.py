"""What describes a whole dataset: checksums, the card, onboarding sequences and multi-view targets."""

import json
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.viewsphere.dataset import boxes
from viewsphere import InputError, Instance, SequenceId, check_dataset, convert_dataset
from viewsphere.dataset.writing import ledger


def listed_files(root):
    """Verifies each checksums.sfv without the project's code."""
    listed = set()
    for sfv in root.rglob("checksums.sfv"):
        for name, crc in (line.rsplit(" ", 1) for line in sfv.read_text().splitlines() if line[0] != ";"):
            assert zlib.crc32((sfv.parent / name).read_bytes()) == int(crc, 16), sfv.parent / name
            listed.add((sfv.parent / name).relative_to(root).as_posix())
    return listed


def assert_all_listed(root):
    unlisted = boxes.contents(root).keys() - listed_files(root)
    assert {name.rpartition("/")[2] for name in unlisted} == {
        "checksums.sfv",
        "dataset_info.md",
        "viewsphere.json",
    }


def test_checksums_stay_right_when_a_dataset_is_extended_converted_and_built_into(bop, tmp_path, monkeypatch):
    assert_all_listed(bop)
    opened, real_open = [], ledger.Path.open
    monkeypatch.setattr(ledger.Path, "open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k))
    boxes.write(bop, "bop", SequenceId("val", "primesense", 2), [boxes.view(0)])
    monkeypatch.undo()
    assert opened and not [
        p
        for p in opened
        if p.parents[1].name == "000001" or (p.name.startswith("scene_") and p.parent.name == "000001")
    ]
    assert_all_listed(bop)
    convert_dataset(bop, tmp_path / "tless", "tless")
    assert_all_listed(tmp_path / "tless")
    shutil.rmtree(tmp_path / "tless/val_primesense")
    boxes.write(tmp_path / "tless", views=[boxes.view(0, seed=1)])
    assert_all_listed(tmp_path / "tless")


def test_check_fails_a_changed_image_and_names_a_changed_table(tless, tmp_path):
    assert check_dataset(tless).checksums_verified == len(listed_files(tless))
    scene = tless / "test_primesense/01"
    pixels = np.array(Image.open(scene / "rgb/0003.png"))
    pixels[0, 0] ^= 1
    Image.fromarray(pixels).save(scene / "rgb/0003.png")
    for path in (scene / "gt.yml", tless / "models_cad/obj_01.ply"):
        path.write_text(path.read_text() + "\n")
    boxes.write(tless, sequence=SequenceId("val", "primesense", 2), views=[boxes.view(0)], models={})
    result = check_dataset(tless)
    [fault] = result.faults
    assert "rgb/0003.png: the image differs from its checksum" in fault
    edited = [line.rpartition(": ")[2] for line in result.notices if "edited or damaged" in line]
    assert edited == ["models_cad/obj_01.ply.", "gt.yml."]
    assert "rgb/0003.png" in convert_dataset(tless, tmp_path / "copy", "tless").notices[0]


@pytest.mark.parametrize("line", ["../../other.txt 00000000", "rgb/0000.png 12"])
def test_a_corrupt_list_is_refused(tless, tmp_path, line):
    (tless / "test_canon/01/checksums.sfv").write_text(line)
    with pytest.raises(InputError, match=r"checksums\.sfv: line 1"):
        convert_dataset(tless, tmp_path / "copy", "bop")


def test_the_card_has_the_datas_figures_and_an_edited_one_stays(tless, bop):
    infos = json.loads((bop / "test_primesense/000001/scene_gt_info.json").read_text()).values()
    counts, _ = np.histogram([each["visib_fract"] for view in infos for each in view], [0, 0.1, 0.5, 0.9, 1])
    card = (tless / "dataset_info.md").read_text()
    for line in (
        "Images: 10. Objects: 2. Annotated poses: 26.",
        "| canon | RGB | 160×120 | 330 | 2 |",
        "| primesense | RGB-D | 160×120 | 330 | 8 |",
        "| test_primesense | 1 | 6 | 18 | 30 to 65 |",
        "| 2 | test | 8 | 6% |",
        "| test_primesense | 18 | " + " | ".join(f"{count / 18:.0%}" for count in counts),
    ):
        assert line in card
    (tless / "dataset_info.md").write_text(card + "Licence: CC BY 4.0\n")
    boxes.write(tless, views=[boxes.view(0)])
    assert (tless / "dataset_info.md").read_text() == card + "Licence: CC BY 4.0\n"


def test_onboarding_sequences_follow_an_objects_two_sides(bop, tmp_path):
    convert_dataset(bop, copy := tmp_path / "copy", "bop")
    train, sides = copy / "train_primesense/000001", copy / "onboarding_static"
    for number, side in enumerate((sides / "obj_000001_up", sides / "obj_000001_down")):
        for kind, ending in (("rgb", ".png"), ("depth", ".png"), ("mask_visib", "_000000.png")):
            [image] = (side / kind).iterdir()
            assert image.name == f"000000{ending}" and image.samefile(train / kind / f"{number:06d}{ending}")
        for name in ("scene_gt.json", "scene_camera.json", "scene_gt_info.json"):
            assert json.loads((side / name).read_text()) == {
                "0": json.loads((train / name).read_text())[str(number)]
            }
    T = boxes.view(3).instances[0].T_camera_model
    upright = [replace(boxes.view(3), instances=(Instance(1, T),))]
    boxes.write(copy, "bop", SequenceId("train", "primesense", 1), upright)
    [side] = sides.iterdir()
    assert np.allclose(json.loads((side / "scene_gt.json").read_text())["0"][0]["cam_t_m2c"], T[:3, 3])
    assert_all_listed(copy)


def test_multiview_targets_join_the_sensors_and_forget_a_removed_scene(bop):
    targets = bop / "test_targets_multiview_bop25.json"
    pairs = [{"scene_id": 1, "im_id": [["primesense", n], ["canon", n]]} for n in range(2)]
    assert json.loads(targets.read_text()) == pairs
    boxes.write(bop, "bop", SequenceId("test", "primesense", 2), [boxes.view(0)])
    assert json.loads(targets.read_text()) == pairs
    for sensor in ("canon", "primesense"):
        shutil.rmtree(bop / f"test_{sensor}/000001")
    boxes.write(bop, "bop", SequenceId("val", "primesense", 1), [boxes.view(0)])
    assert json.loads(targets.read_text()) == []
    assert {t["scene_id"] for t in json.loads((bop / "test_targets_bop19.json").read_text())} == {2}
    targets.write_text(json.dumps(pairs))
    assert any("primesense has no image 0 in scene 1" in fault for fault in check_dataset(bop).faults)
