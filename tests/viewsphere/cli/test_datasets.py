import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from tests.manual import blocks
from tests.viewsphere.dataset.boxes import contents
from tests.viewsphere.dataset.shelf import tless  # noqa: F401
from tests.viewsphere.evaluation.poses.test_evaluate import moved, truth_of
from viewsphere.evaluation.poses.results import read_results, write_results


def block(page, language):
    [found] = blocks(page, language)
    return found


def commands(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("viewsphere")]


@pytest.fixture
def dataset(tless, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    truth = truth_of(tless)
    write_results("mine.csv", truth)
    write_results("theirs.csv", [moved(e, (40, 0, 0)) if e.obj_id == 2 else e for e in truth])
    return tless.rename(tmp_path / "dataset")


def test_the_datasets_page(cli, dataset):
    checked, _, as_json, _ = (cli(*line) for line in commands(block("datasets.md", "sh")))
    assert "Passed. Sequences: 3, views: 10, faults: 0." in checked.out
    assert (as_json.json["ok"], as_json.json["format"]) == (True, "bop")
    assert Path("check.html").read_text(encoding="utf-8").count("data:image/jpeg") == 2 * 4 + 3
    assert contents(Path("back")) == contents(dataset)
    exec(block("datasets.md", "python"), names := {})
    assert names["masks"].shape == (3, 120, 160)
    assert Path("exported/test_primesense/000002/mask/000005_000002.png").exists()


def test_the_job_array_on_a_real_frame(cli, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = shared / "data/tless/frame/recording"
    files = "--camera", frame / "camera.yml", "--field", frame / "field.cfg", "--depth-scale", 0.1
    for task in "12":
        cli("import", frame, *files, "--scene", task, "-o", f"recordings/scene-{task}")
        cli(*commands(block("datasets.md", "bash").replace("$SLURM_ARRAY_TASK_ID", task))[0])
    assert (
        len(cli("check", "built", "--json").json["sequences"]) == len(list(tmp_path.glob("reports/*"))) == 2
    )


def test_the_pose_benchmark_page(cli, dataset):
    alone, both = (cli(*line) for line in commands(block("pose-benchmark.md", "sh")))
    assert (alone.json["recall_adi"], alone.json["ar"]) == (1, 1)
    assert re.search(r"theirs: .*\n.*ADI.* 66\.7%", both.out)
    page = Path("scores.html").read_text(encoding="utf-8")
    assert (page.count("<svg"), page.count("data:image/jpeg")) == (3, 6)
    exec(block("pose-benchmark.md", "python"), names := {})
    assert [each.recall_adi for each in names["both"]] == pytest.approx([1, 1 / 18])
    Path("example.csv").write_text(block("pose-benchmark.md", "csv"))
    assert read_results("example.csv")[0].T_camera_model[2, 3] == 702.8


def test_faults_and_bad_input_end_with_status_1(cli, dataset):
    (dataset / "test_primesense/01/rgb/0002.png").unlink()
    assert (
        "fault: test_primesense/01: the colour image is missing for view 2."
        in cli("check", dataset, status=1).out
    )
    assert not cli("check", dataset, "--json", status=1).json["ok"]
    assert (
        "not a dataset"
        in cli("convert", dataset / "models_cad", "-o", "out", "--format", "bop", status=1).err
    )
    Path("bad.csv").write_text(Path("mine.csv").read_text() + "1,0,1,1,1 0 0,0 0 1,1\n")
    assert "bad.csv, line 20: R has 3 numbers" in cli("evaluate", "poses", dataset, "bad.csv", status=1).err


def test_a_methods_name_stays_text_in_the_report(cli, dataset):
    name = "<b>$x^$.csv"
    write_results(name, [replace(e, im_id=99) for e in read_results("mine.csv")])
    assert "not among the targets" in cli("evaluate", "poses", dataset, name, "--report", "r.html").err
    assert "&lt;b&gt;$x^$" in Path("r.html").read_text(encoding="utf-8")
