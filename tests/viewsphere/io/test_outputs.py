import errno
import io
import json
import os
import shutil
import zipfile

import cv2
import numpy as np
import pytest
import trimesh
import yaml

from viewsphere.errors import InputError
from viewsphere.io import outputs
from viewsphere.io.files import staged_folder, write_file
from viewsphere.io.outputs import Output, check_outputs, write_together


def archive():
    file = io.BytesIO()
    np.savez(file, a=np.arange(3))
    return file.getvalue()


def read_archive(path):
    assert zipfile.ZipFile(path).testzip() is None
    return np.load(path)["a"].tolist()


SAMPLES = {
    "yml": (outputs.TEXT, b"a: 1\n", lambda path: yaml.safe_load(path.read_text()), {"a": 1}),
    "json": (outputs.JSON, b'{"a": 1}', lambda path: json.loads(path.read_text())["a"], 1),
    "ply": (outputs.PLY, trimesh.creation.box().export(file_type="ply"), lambda p: trimesh.load(p).volume, 1),
    "png": (
        outputs.PNG,
        cv2.imencode(".png", np.full((1, 1), 700, np.uint16))[1].tobytes(),
        lambda path: cv2.imread(str(path), cv2.IMREAD_UNCHANGED).item(),
        700,
    ),
    "npz": (outputs.ZIP, archive(), read_archive, [0, 1, 2]),
    "csv": (
        outputs.CSV,
        b"#a,b,c\n1,2.5000000000,3\n",
        lambda p: np.loadtxt(p, delimiter=",").tolist(),
        [1, 2.5, 3],
    ),
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_only_the_same_commands_unchanged_file_is_replaced(tmp_path, suffix):
    format, content, read, expected = SAMPLES[suffix]
    output = Output(tmp_path / f"a.{suffix}", "one", format)
    output.write(content)
    output.write(content)
    assert read(output.path) == pytest.approx(expected)
    assert list(tmp_path.iterdir()) == [output.path]
    Output(shutil.copy(output.path, tmp_path / "copy"), "one", format).check()
    with pytest.raises(InputError, match=f"a.{suffix}"):
        Output(output.path, "other", format).write(content)
    for users in (content, b"9" + output.path.read_bytes()[1:]):
        output.path.write_bytes(users)
        with pytest.raises(InputError, match=f"a.{suffix}"):
            output.write(content)
        assert output.path.read_bytes() == users


def test_what_cannot_be_written_shows_before_the_work(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to("absent")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"": "folder", "file/a/b": "not a folder", "link": "link", "pipe": "device"}.items():
        with pytest.raises(InputError, match=cause):
            Output(tmp_path / name, "one", outputs.TEXT).check()
    with pytest.raises(InputError, match="two outputs"):
        check_outputs(
            Output(tmp_path / "a", "one", outputs.TEXT), Output(tmp_path / "a", "one", outputs.HTML)
        )


def test_files_that_belong_together_appear_together(tmp_path):
    (tmp_path / "b").write_text("mine")
    with pytest.raises(InputError):
        write_together({Output(tmp_path / name, "one", outputs.TEXT): "a: 1\n" for name in "ab"})
    assert not (tmp_path / "a").exists()


def test_a_full_disk_is_reported_with_the_users_path(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError) as failure, staged_folder(tmp_path / "set") as folder:
        write_file(folder / "rgb" / "0.png", b"x", durable=True)
    assert failure.value.filename == str(tmp_path / "set" / "rgb" / "0.png")
    with pytest.raises(OSError) as failure, staged_folder(tmp_path / "set"):
        full(None)
    assert failure.value.filename == str(tmp_path / "set")
