import errno
import subprocess
import sys
from pathlib import Path

import pytest

from viewsphere.errors import InputError
from viewsphere.io.files import digest, list_files, read_bytes, staged_file, staged_folder, write_file


def test_files_are_listed_in_natural_order_without_strays(tmp_path):
    wanted = ["1.png", "2.PNG", "10.png", "a2.png", "A10.png"]
    for name in [*wanted, ".DS_Store", "._1.png", "Thumbs.db", "old.png/3.png"]:
        write_file(tmp_path / name, b"")
    assert [path.name for path in list_files(tmp_path, [".png"])] == wanted


@pytest.mark.parametrize("name, cause", [("absent", "No such file"), (".", "directory"), ("a\0", "name")])
def test_an_unreadable_file_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(tmp_path / name, 1 << 20)


def test_a_full_disk_leaves_the_earlier_file_and_names_it(tmp_path):
    file = tmp_path / ("long" * 62 + ".txt")
    write_file(file, "earlier", durable=True)
    with pytest.raises(OSError) as raised, staged_file(file) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == str(file)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "earlier"


def test_a_folder_is_not_overwritten_by_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError):
        write_file(Path(), "text")
    assert not list(tmp_path.iterdir())


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "out") as scratch:
        write_file(scratch / "a", "half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with staged_folder(tmp_path / "out") as scratch:
        write_file(scratch / "a", "whole")
        assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="already exists"), staged_folder(tmp_path / "out"):
        pass
    assert (tmp_path / "out/a").read_text() == "whole"


def test_what_a_killed_run_left_is_cleared_but_not_a_living_runs_work(tmp_path):
    killed = f"""
import os, pathlib, viewsphere.io.files
with viewsphere.io.files.staged_folder(pathlib.Path({str(tmp_path / "out[1]")!r})):
    os._exit(1)"""
    subprocess.run([sys.executable, "-c", killed])
    [left] = tmp_path.iterdir()
    with staged_folder(tmp_path / "out[1]") as living:
        with pytest.raises(KeyError), staged_folder(tmp_path / "out[1]"):
            raise KeyError
        assert living.exists() and not left.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out[1]"]


def test_a_digest_tells_its_parts_apart():
    assert digest(b"ab", b"c") != digest(b"a", b"bc")
    assert digest(1) != digest("1")
