"""The stored annotations: their format, the user's edits, and what a kill or a full disk leaves."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.acquisition.ground_truth.rig import unjudged
from tests.manual import blocks
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.fitter import Fitter
from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.findings import Finding, Fit
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import rigid
from viewsphere.io.mesh_files import write_ply

SAMPLE = Path(__file__).parents[2] / "samples" / "annotation" / "annotations-1"
WITH_TESTS = {"PYTHONPATH": str(Path(__file__).parents[3])}
KILLER = """
import os, shutil, signal, itertools, sys
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
import trimesh
from viewsphere.acquisition.ground_truth import annotate
from tests.acquisition.ground_truth.rig import unjudged

annotate.verify_given_poses = unjudged
annotate.weigh_models = lambda *_: None

for step in itertools.count():
    shutil.copytree("scene-1", copy := f"killed-{step}")
    if not (child := os.fork()):
        calls = itertools.count()
        def deadly(function):
            def call(*arguments, **options):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments, **options)
            return call
        os.fsync, os.replace, os.unlink = map(deadly, (os.fsync, os.replace, os.unlink))
        annotate_recording(copy, "revised", poses="second.json")
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.fixture(autouse=True)
def _made_up_poses_count(monkeypatch):
    monkeypatch.setattr("viewsphere.acquisition.ground_truth.annotate.verify_given_poses", unjudged)
    monkeypatch.setattr("viewsphere.acquisition.ground_truth.annotate.weigh_models", lambda *_: None)


def give(name, *places):
    Path(name).write_text(json.dumps([{"obj_id": i, "pose": rigid(None, at).tolist()} for i, at in places]))
    return name


def state(recording="scene-1"):
    """Reads every mesh too."""
    annotations = load_annotations(Recording.open(recording))
    places = [(obj_id, T[:3, 3].round(3).tolist()) for obj_id, T in annotations.instances()]
    return places, {obj_id: len(mesh.faces) for obj_id, mesh in annotations.models["cad"].items()}


@pytest.fixture
def annotated(lab):
    annotate_recording("scene-1", "models", poses=give("first.json", (1, (1, 2, 3)), (2, (50, 0, 0))))
    (
        write_ply(lab / "revised" / "obj_01.ply", part_mesh(9)),
        write_ply(lab / "revised" / "obj_02.ply", part_mesh(5)),
    )
    give("second.json", (1, (4, 5, 6)), (2, (0, 60, 0)))
    return state()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_earlier_annotations_or_the_new_ones(annotated, lab):
    subprocess.run([sys.executable, "-c", KILLER], check=True, timeout=600, env=os.environ | WITH_TESTS)
    copies = sorted(lab.glob("killed-*"), key=lambda path: int(path.name[7:]))
    *killed, new = map(state, copies)
    assert new != annotated and killed.count(annotated) > 5
    assert killed == [annotated] * killed.count(annotated) + [new] * killed.count(new)
    for copy in copies:
        annotate_recording(copy, "revised", poses="second.json")
        assert state(copy) == new and len(list((copy / "annotations").iterdir())) == 5  # with undo's meshes


def test_a_full_disk_at_any_write_leaves_the_earlier_annotations(annotated, cli, monkeypatch):
    real = os.fsync
    for step in range(3):
        files = itertools.count()

        def fsync(descriptor, step=step, files=files):
            if os.path.isfile(descriptor) and next(files) == step:  # noqa: PTH113
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)
        failed = cli("annotate", "scene-1", "--models", "revised", "--poses", "second.json", status=1)
        assert "No space left" in failed.err and state() == annotated


def test_the_sample_of_format_1_opens_and_a_later_format_is_refused(lab):
    shutil.copytree(SAMPLE, lab / "scene-1" / "annotations")
    assert state() == ([(1, [10, 20, 9])], {1: 4})
    editor = Editor("scene-1")
    assert editor.placement(2).doubtful and editor.placement(1).error_mm == 0.12
    editor.undo()
    assert state()[0] == [(1, [0, 0, 9])]
    (lab / "scene-1/annotations/annotations.json").write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="newer"):
        state()


def test_edits_outlast_annotate_until_released_and_all_can_be_undone(annotated):
    editor = Editor("scene-1")
    editor.nudge(1, shift=(1, 0, 0))
    annotate_recording("scene-1", "models", poses="second.json")
    assert state()[0] == [(1, [2, 2, 3]), (2, [0, 60, 0])]
    editor.accept([1], False)
    annotate_recording("scene-1", "models", poses="second.json")
    assert state()[0][0] == (1, [4, 5, 6])
    for _ in range(4):
        editor.undo()
    assert state() == annotated
    editor.undo()
    assert editor.annotations.placements == ()
    with pytest.raises(InputError, match="nothing to undo"):
        editor.undo()


def test_redo_restores_poses_with_their_models_until_something_else_is_changed(annotated, cli):
    annotate_recording("scene-1", "revised", poses="second.json")
    revised, editor = state(), Editor("scene-1")
    editor.undo()
    editor.undo()
    editor.redo()
    assert state() == annotated
    cli("edit", "redo", "scene-1")
    assert state() == revised
    editor.undo()
    editor.nudge(1, shift=(1, 0, 0))
    with pytest.raises(InputError, match="nothing to redo"):
        editor.redo()


def test_nudges_that_arrive_together_all_count(annotated):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda axis: Editor("scene-1").nudge(1, np.eye(3)[axis]), [0, 1] * 6))
    assert state()[0][0] == (1, [7, 8, 3])


def test_a_fit_does_not_overwrite_a_change_made_while_it_ran(annotated, monkeypatch):
    def slow_fit(fitter, old, start):
        Editor("scene-1").nudge(1, shift=(10, 0, 0))
        return Finding(old.obj_id, Fit(start, 0.1, None, None))

    monkeypatch.setattr(Fitter, "snap", slow_fit)
    with pytest.raises(InputError, match="Instance 1 was changed meanwhile"):
        Editor("scene-1").snap(1)
    assert state()[0][0] == (1, [11, 2, 3])


def test_the_sample_of_format_3_opens_with_what_was_undone(lab):
    shutil.copytree(SAMPLE.with_name("annotations-3"), lab / "scene-1" / "annotations")
    assert state()[0] == [(1, [0, 0, 9])]
    Editor("scene-1").redo()
    assert state()[0] == [(1, [10, 20, 9])]


def test_a_pose_places_the_cad_files_own_frame_whatever_its_origin(annotated, lab):
    write_ply(lab / "models" / "obj_01.ply", part_mesh(1).transformed(rigid(None, (0, 0, 19))))
    annotate_recording("scene-1", "models", poses="first.json")
    assert state()[0][0] == (1, [1, 2, 22])


def test_stated_symmetries_are_stored_for_the_dataset(annotated, lab):
    (lab / "models" / "symmetries.yml").write_text(blocks("symmetries.md", "yaml")[0])
    stated = annotate_recording("scene-1", "models", poses="first.json").symmetries
    assert [len(stated[obj_id].transforms()) for obj_id in (1, 2)] == [1, 2]


def test_wrong_edits_are_refused_and_change_nothing(annotated):
    editor = Editor("scene-1")
    with pytest.raises(InputError, match="no instance 7"):
        editor.remove(7)
    with pytest.raises(InputError, match="not a rotation"):
        editor.move(1, np.diag([2, 1, 1, 1]))
    with pytest.raises(InputError, match="--models"):
        editor.add(3, np.eye(4))
    with pytest.raises(InputError, match="no flipped views"):
        editor.add(1, np.eye(4), flipped=True)
    assert state() == annotated
