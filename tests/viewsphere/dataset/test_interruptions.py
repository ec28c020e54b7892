import subprocess
import sys
from pathlib import Path

import pytest

from tests.viewsphere.dataset import boxes, interruptions
from tests.viewsphere.dataset.boxes import contents
from viewsphere.dataset.reader import open_dataset

CHECKOUT = Path(__file__).resolve().parents[3]
SCENE = "test_primesense/000001"


def trials(job, fault, folder):
    """What each stopped job left. The last job, which was not stopped, is not among them."""
    boxes.write(folder / "first/set", "bop", views=map(interruptions.view, range(3)))
    (folder / "first/set").rename(folder / "before")
    line = [sys.executable, "-m", interruptions.__name__, job, fault, folder]
    subprocess.run(line, cwd=CHECKOUT, check=True, timeout=900)
    left = sorted(folder.glob("trials/*/set"), key=lambda path: int(path.parent.name))[:-1]
    assert len(left) > 5
    return left


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "kill-without-exchange"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_sequence(tmp_path, fault):
    left = trials("rebuild", fault, tmp_path)
    before, after = contents(tmp_path / "before" / SCENE), contents(tmp_path / "after/set" / SCENE)
    states = []
    for root in left:
        open_dataset(root)
        states.append([before, after].index(contents(root / SCENE)))
        assert contents(root / "models") == contents(tmp_path / "before/models")
    assert states == sorted(states) and states[0] == 0 and states[-1] == 1
    for root in {*left[::12], *left[states.index(1) - 1 :][:6]}:
        interruptions.rebuild(root)
        assert contents(root) == contents(tmp_path / "after/set")


@pytest.mark.slow
def test_a_disk_that_fills_at_any_step_changes_nothing(tmp_path):
    left, before = trials("rebuild", "full", tmp_path), contents(tmp_path / "before")
    for root in left:
        assert contents(root) == before
        assert not [*root.glob(".viewsphere/*/"), *root.rglob("*.partial*")]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_stopped_conversion_leaves_its_source_and_no_output(tmp_path, fault):
    left, before = trials("convert", fault, tmp_path), contents(tmp_path / "before")
    done = contents(tmp_path / "after/converted")
    for root in left:
        assert contents(root) == before
        if (out := root.with_name("converted")).exists():
            assert fault == "kill" and contents(out) == done
    interruptions.convert(root := left[len(left) // 2])
    assert contents(root.with_name("converted")) == done
    assert sorted(path.name for path in root.parent.iterdir()) == ["converted", "set"]


WRITERS = """
import multiprocessing, sys
from tests.viewsphere.dataset import boxes
fork = multiprocessing.get_context("fork")
together = fork.Barrier(4)

def job(number):
    with boxes.SequenceWriter(
        sys.argv[1], "bop", boxes.SCENE._replace(number=number), {"cad": boxes.MODELS}, boxes.SYMMETRIES
    ) as writer:
        writer.add(boxes.view(0, seed=number))
        together.wait(300)

jobs = [fork.Process(target=job, args=(number,)) for number in range(1, 5)]
[job.start() for job in jobs], [job.join() for job in jobs]
sys.exit(any(job.exitcode for job in jobs))
"""


def test_processes_that_finish_together_give_what_one_gives_in_turn(tmp_path):
    together, in_turn = tmp_path / "together/set", tmp_path / "in_turn/set"
    for number in range(1, 5):
        boxes.write(in_turn, "bop", boxes.SCENE._replace(number=number), [boxes.view(0, seed=number)])
    subprocess.run([sys.executable, "-c", WRITERS, together], cwd=CHECKOUT, check=True, timeout=600)
    assert contents(together) == contents(in_turn)
