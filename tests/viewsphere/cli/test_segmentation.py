import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.manual import blocks, commands
from tests.viewsphere.segmentation.scenes import CAMERA, FLOOR, TABLE, heap, heap_frame, photograph
from viewsphere.io.images import write_image
from viewsphere.io.point_clouds import Cloud, read_cloud, write_cloud
from viewsphere.segmentation.data.labelled_sets import open_labelled_set
from viewsphere.segmentation.data.toy_dataset import draw_splits, name_groups

ROOT = Path(__file__).parents[3]


def read(path):
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


@pytest.fixture
def folder(tmp_path):
    """Four frames as a user keeps them, with camera.json beside them."""
    root = tmp_path / "my frames"
    for number in range(4):
        cloud, labels = photograph(heap(20 * number), (TABLE, FLOOR))
        write_image(root / f"rgb/{number}.png", cloud.rgb)
        write_image(root / f"depth/{number}.png", cloud.depth.astype(np.uint16))
        write_image(root / f"label/{number}.png", (np.maximum(labels, 0) * 60).astype(np.uint8))
    (root / "depth/.DS_Store").write_bytes(b"\0")
    (root / "camera.json").write_text(CAMERA.model_dump_json(exclude={"distortion", "lens"}))
    return root


@pytest.mark.slow
def test_from_capture_to_report_by_the_commands_in_the_docs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands("segmentation.md"):
        cli(*("6" if word == "60" else word for word in words))
    exec(blocks("segmentation.md", "python")[0], example := {})
    assert example["labels"].max() >= 2
    results = json.loads(Path("study/results.json").read_text())
    assert list(results["methods"]) == ["default", "lccp", "icl", "v4r", "v4r2"]
    assert results["tp"] > 0.9 and len(results["groups"]) > 1
    assert results["features"]["structural"]["f_scores"]["cu3"] > 0
    page = Path("study/report.html").read_text()
    assert (page.count("<svg"), page.count("<img")) == (4, 5 * 3)
    for path in Path("set/label").iterdir():
        assert (read(path) != read(Path("lab/labels/snapshots-1-kinect") / path.name)).mean() < 0.001


def test_the_export_of_a_folder(cli, folder, tmp_path):
    out = tmp_path / "set"
    cli("tabletop", folder, "--camera", folder / "camera.json", "-o", out, "--train-share", 0.5)
    assert np.array_equal(read(out / "label/2.png"), read(folder / "label/2.png"))
    assert np.array_equal(read(out / "rgb/2.png"), read(folder / "rgb/2.png"))
    raw, filtered = (read_cloud(out / f"cloud_{kind}/2.pcd").depth for kind in ("raw", "filtered"))
    assert raw == pytest.approx(read(folder / "depth/2.png"), abs=1e-3)
    assert raw.max() > 2000 > filtered.max() and filtered[read(out / "label/2.png") > 0].all()
    index = json.loads((out / "tabletop.json").read_text())
    assert sorted(frame["split"] for frame in index["frames"]) == ["test", "test", "train", "train"]

    cli("segment", out / "cloud_filtered", "-o", tmp_path / "a")
    cli("segment", out / "depth", "--camera", out / "camera.json", "-o", tmp_path / "b")
    scores = cli("evaluate", "segmentation", out, tmp_path / "a", tmp_path / "b", "--json").json
    assert read(tmp_path / "a/0.png").dtype == np.uint16
    assert [method["tp"] > 0.96 for method in scores["methods"].values()] == [True, True]


def test_the_export_leaves_out_bad_frames_and_says_why(cli, folder, tmp_path):
    write_image(folder / "label/1.png", np.zeros((30, 40), np.uint8))
    (folder / "label/2.png").unlink()
    told = cli("tabletop", folder, "--camera", folder / "camera.json", "-o", tmp_path / "set", status=1).err
    assert "labels are 40×30, but the depth is 400×300" in told and "no labels for frame 2" in told
    assert sorted(path.name for path in (tmp_path / "set").glob("*/*.p??")) == sorted(
        [f"{number}.{kind}" for number in (0, 3) for kind in ("png",) * 3 + ("pcd",) * 2]
    )


def test_poses_of_other_frames_are_refused(cli, tmp_path):
    cli("init", tmp_path / "lab", "--rig", "simulated-tabletop")
    cli("capture", tmp_path / "lab/rig.yaml", "--snapshots", 2, "-o", tmp_path / "rec")
    poses = tmp_path / "lab/poses/snapshots-1-kinect.json"
    poses.write_text(json.dumps(dict(zip("10", json.loads(poses.read_text()).values(), strict=True))))
    arguments = "--poses", poses, "--models", tmp_path / "lab/models", "-o", tmp_path / "set"
    assert "not where the depth shows" in cli("tabletop", tmp_path / "rec", *arguments, status=1).err
    assert not (tmp_path / "set").exists()


def test_the_split_is_seeded_and_even_in_every_group():
    groups = name_groups([2, 3, 4] * 10 + [6, 7] * 10 + [14, 18] * 5)
    assert list(dict.fromkeys(groups)) == ["2-4", "6-7", "14-18"]
    splits = np.array(draw_splits(groups, 0.4, seed=1))
    assert [(splits[np.array(groups) == name] == "train").sum() for name in ("2-4", "6-7", "14-18")] == [
        12,
        8,
        4,
    ]
    assert splits.tolist() == draw_splits(groups, 0.4, seed=1) != draw_splits(groups, 0.4, seed=2)


def test_bad_clouds_are_reported_and_the_others_go_on(cli, tmp_path):
    cloud, _ = heap_frame()
    write_cloud(tmp_path / "in/good.pcd", cloud)
    write_cloud(tmp_path / "in/list.pcd", Cloud(cloud.points.reshape(1, -1, 3)))
    write_cloud(tmp_path / "in/tableless.pcd", photograph(heap(), ())[0])
    (tmp_path / "in/short.pcd").write_bytes((tmp_path / "in/good.pcd").read_bytes()[:9000])
    told = cli("segment", tmp_path / "in", "-o", tmp_path / "out", status=1).err
    for message in (
        "list.pcd: the cloud is unorganised",
        "short.pcd: the cloud is corrupt",
        "tableless.pcd: no table",
    ):
        assert message in told
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.png"]


def test_a_label_field_changes_nothing(cli, shared, tmp_path):
    labelled = shared / "data/mosd/pcd/test0.pcd"
    write_cloud(tmp_path / "bare.pcd", read_cloud(labelled))
    cli("segment", labelled, tmp_path / "bare.pcd", "-o", tmp_path / "out")
    assert (read(tmp_path / "out/test0.png") != read(tmp_path / "out/bare.png")).mean() < 1e-4


def test_only_earlier_results_are_overwritten(cli, folder, tmp_path):
    frame = folder / "depth/0.png", "--camera", folder / "camera.json"
    before = (folder / "label/0.png").read_bytes()
    assert "is kept" in cli("segment", *frame, "-o", folder / "label", status=1).err
    assert (folder / "label/0.png").read_bytes() == before
    for method in ("lccp", "icl"):
        cli("segment", *frame, "-o", tmp_path / "out", "--method", method)
    assert "--camera" in cli("segment", frame[0], "-o", tmp_path / "out", status=1).err


def test_osd_labels_score_alike_in_every_form(cli, shared, tmp_path):
    osd = shared / "data/mosd"
    values = read(osd / "label/test0.png")
    write_image(tmp_path / "result/test0.png", np.where(values >= 30, values // 10, 0).astype(np.uint16))
    write_image(tmp_path / "plain/test0.png", (values // 10).astype(np.uint8))
    shutil.copytree(osd / "label", tmp_path / "copied")
    for truth in (
        osd,
        osd / "label",
        osd / "pcd",
        osd / "pcd/test0.pcd",
        tmp_path / "copied",
        tmp_path / "plain",
    ):
        scores = cli("evaluate", "segmentation", truth, tmp_path / "result", "--json").json
        assert scores["convention"] == ("plain" if truth.name == "plain" else "osd")
        assert (scores["tp"], scores["fp"]) == (pytest.approx((values >= 30).sum() / (values >= 20).sum()), 0)


def test_labels_that_number_the_table_are_not_guessed_at(cli, tmp_path):
    cloud, truth = heap_frame()
    write_image(tmp_path / "truth/a.png", ((truth + 1) * (cloud.depth > 0)).astype(np.uint8))
    write_image(tmp_path / "result/a.png", truth.astype(np.uint16))
    arguments = "evaluate", "segmentation", tmp_path / "truth", tmp_path / "result"
    assert "--convention" in cli(*arguments, status=1).err
    assert cli(*arguments, "--convention", "table", "--json").json["tp"] == 1


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA", "I;16"])
def test_labels_as_drawing_programs_save_them(cli, tmp_path, mode):
    _, truth = heap_frame()
    picture = Image.fromarray(truth.astype(np.uint8))
    if mode != "I;16":
        picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    (tmp_path / "truth").mkdir()
    picture.convert(mode).save(tmp_path / "truth/a.PNG")
    write_image(tmp_path / "result/a.png", np.minimum(truth, 2).astype(np.uint16))
    scores = cli("evaluate", "segmentation", tmp_path / "truth", tmp_path / "result", "--json").json
    assert scores["fp"] == pytest.approx(min((truth == 2).sum(), (truth == 3).sum()) / (truth > 0).sum())


def test_results_that_are_missing_or_of_another_size_are_told_of(cli, folder, tmp_path):
    shutil.copytree(folder / "label", results := tmp_path / "<b>$results")
    (results / "0.png").unlink()
    write_image(results / "1.png", np.zeros((3, 4), np.uint16))
    done = cli(
        "evaluate", "segmentation", folder, results, "--json", "--report", tmp_path / "r.html", status=1
    )
    assert "1.png: the labels are 4×3" in done.err and "no result, so not scored: 0." in done.err
    assert (done.json["frames"], done.json["tp"]) == (2, 1)
    assert "<b>" not in (tmp_path / "r.html").read_text()


def test_a_set_of_the_first_release_opens(cli, tmp_path):
    sample = ROOT / "tests/samples/segmentation/set-1"
    frames = open_labelled_set(sample).frames
    assert [(frame.split, frame.group) for frame in frames] == [("test", "3")]
    assert frames[0].cloud().points == pytest.approx(read_cloud(sample / "cloud_raw/0.pcd").points, abs=0.1)
    (tmp_path / "none").mkdir()
    assert (
        cli("evaluate", "segmentation", sample, tmp_path / "none", "--split", "test", "--json").json["tp"]
        == 0
    )
