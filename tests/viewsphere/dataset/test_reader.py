import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.viewsphere.dataset import boxes
from viewsphere.dataset.checking.check import check_dataset
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.tables import read_table, read_truths, write_table
from viewsphere.errors import InputError

SAMPLES = Path(__file__).resolve().parents[2] / "samples/datasets"


def assert_shows(found, expected):
    assert np.allclose(found.K, expected.K) and found.size == expected.size
    assert np.allclose(found.T_camera_world, expected.T_camera_world)
    assert np.array_equal(found.rgb(), expected.rgb())
    assert np.abs(found.depth() - expected.depth()).max() < 0.051
    for a, b in zip(found.instances, expected.instances, strict=True):
        assert a.obj_id == b.obj_id and np.allclose(a.T_camera_model, b.T_camera_model)


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_either_layout_gives_the_views_and_masks(request, format):
    dataset = open_dataset(request.getfixturevalue(format))
    assert (dataset.format, len(list(dataset.views())), dataset.missing) == (format, 10, [])
    [scene] = dataset.select("test", "primesense")
    assert_shows(scene[4], boxes.view(4))
    assert next(dataset.views(sensor="canon")).depth is None
    assert [view.flipped for view in dataset.views("train")] == [False, True]
    drawn = np.array([boxes.cast(boxes.HALVES[i.obj_id], i.T_camera_model) for i in scene[0].instances])
    assert np.array_equal(dataset.masks(scene, 0, visible=False), np.isfinite(drawn))
    assert (dataset.masks(scene, 0) != (drawn < scene[0].depth() + 14.8)).sum() < 10


def test_a_dataset_can_be_sent_to_a_data_loaders_workers(tless):
    dataset = open_dataset(tless)
    [scene] = dataset.select("test", "primesense")
    masks = dataset.masks(scene, 1)
    copy, view = pickle.loads(pickle.dumps((dataset, scene[1])))
    assert_shows(view, boxes.view(1))
    assert np.array_equal(copy.masks(copy.select("test", "primesense")[0], 1), masks)


def test_the_partial_copy_of_tless_opens_and_says_what_it_lacks(shared):
    dataset = open_dataset(shared / "data/tless")
    views = {(s.name, view.number): view for s in dataset.sequences for view in s}
    assert list(views) == [("test_primesense/20", 13), *(("train_primesense/02", n) for n in (0, 400, 800))]
    view = views["test_primesense/20", 13]
    assert (view.rgb().shape, len(view.instances)) == ((540, 720, 3), 18)
    assert 600 < np.median(view.depth()) < 900
    assert "test_primesense/20: the colour image is missing for views 0-12, 14-503." in dataset.missing
    assert "test_primesense/05: info.yml is missing." in dataset.missing
    assert dataset.model_info(1).diameter == pytest.approx(63.5151)


def test_files_as_people_save_them(tless):
    scene = tless / "test_primesense/01"
    truth = yaml.safe_load((scene / "gt.yml").read_text())
    (scene / "gt.yml").write_text("# checked\n" + yaml.safe_dump(truth, default_flow_style=False))
    info = (scene / "info.yml").read_text().replace("depth_scale: 0.1", "depth_scale: 1e-01")
    (scene / "info.yml").write_bytes(info.replace("\n", "\r\n").encode("utf-8-sig"))
    (scene / "rgb/0004.png").rename(scene / "rgb/4.PNG")
    for stray in (tless / ".DS_Store", scene.parent / ".DS_Store", scene / "rgb/._0004.png"):
        stray.write_bytes(b"\0\5\x16\7")
    dataset = open_dataset(tless.rename(tless.with_name("données [v2] 1")))
    assert dataset.missing == []
    assert_shows(dataset.select("test", "primesense")[0][4], boxes.view(4))


def test_several_sensors_in_one_bop_folder(bop):
    scene = (bop / "test_primesense").rename(bop / "test") / "000001"
    for path in [*scene.glob("[!.]*")]:
        path.rename(path.with_stem(f"{path.stem}_cam1"))
    assert_shows(open_dataset(bop).select("test", "cam1")[0][2], boxes.view(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cam_R_m2c: [", "cam_R_m2c: [7, ", "0.0.cam_R_m2c: List should have at most 9"),
        ("obj_id: 1", "obj_id: one", "0.0.obj_id"),
        ("\n1:\n", "\n0:\n", "key '0' is given twice"),
        ("cam_t_m2c: [", "cam_t_m2c: [.nan, 0, 0]\n  was: [", "0.0.cam_t_m2c.0"),
        ("cam_R_m2c: [", "cam_R_m2c: [-1, 0, 0, 0, 1, 0, 0, 0, 1]\n  was: [", "not a rotation"),
    ],
)
def test_a_bad_table_is_named_with_the_place(tless, old, new, message):
    path = tless / "test_primesense/01/gt.yml"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=rf"gt\.yml.*{message}"):
        read_truths(path)


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**9), 10**9)
values = numbers | st.lists(numbers, max_size=4) | st.sampled_from(["1e-05", "é: #", None, True, {"a": 1e-7}])
entries = st.dictionaries(st.sampled_from(["cam_K", "elev", "a b", "no"]), values, min_size=1)


@given(st.dictionaries(st.integers(0, 9999), entries | st.lists(entries, max_size=3), max_size=3))
def test_tables_read_the_same_in_pyyaml(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "table.yml"
    write_table(path, table)
    assert read_table(path) == yaml.safe_load(path.read_text()) == table


@pytest.mark.parametrize("format", ["tless", "bop"])
def test_the_samples_of_the_first_release_still_open_and_extend(tmp_path, format):
    root = shutil.copytree(SAMPLES / f"{format}-1", tmp_path / "sample")
    [view] = open_dataset(root).views()
    assert np.abs(view.depth() - boxes.view(0).depth()).max() < 0.051
    assert check_dataset(root).ok
    assert boxes.write(root, format, views=map(boxes.view, range(2)), models={}).reused == {0}
    if format == "bop":
        assert "test_targets_bop19.json" in json.loads((root / "viewsphere.json").read_text())["derived"]


def test_the_sample_with_checksums_and_drawn_depth_still_opens_and_extends(tmp_path):
    root = shutil.copytree(SAMPLES / "tless-2", tmp_path / "sample")
    [scene] = open_dataset(root).sequences
    result = check_dataset(root)
    assert scene.is_scene and scene.has_depth_gt and result.ok and result.checksums_verified == 9
    boxes.write(root, views=[boxes.view(0)])
    card = (root / "dataset_info.md").read_text()
    assert "| scene 5 (train) | 0 | 0 | 1 | 1 | none | 0.10, 0.10 | 0.20, 0.20 |" in card
    assert "| webcam | RGB | 160×120 | 330 | 1 |" in card
