import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import viewsphere
from tests.viewsphere.dataset import boxes
from viewsphere.dataset.formats import FORMATS
from viewsphere.errors import InputError

NEW_FORMAT = """
import numpy as np

from viewsphere.errors import InputError
from viewsphere.io.files import copy_file


class PoseLists:
    def write(self, dataset, target):
        (target.folder / "path.txt").write_text(str(target.final_path))
        for sequence in dataset.sequences:
            if not sequence.truths:
                raise InputError(f"{sequence.name} has no poses.")
            for view in sequence:
                stem = target.folder / f"{sequence.id.split}-{view.sensor}-{view.number}"
                image = sequence.colour_files[view.number]
                copy_file(image, stem.with_suffix(image.suffix))
                np.savetxt(stem.with_suffix(".txt"), [i.T_camera_model[:3, 3] / 1000 for i in view.instances])
"""


@pytest.fixture
def new_format(tmp_path, monkeypatch):
    """One file, and one line in the registry."""
    (tmp_path / "pose_lists.py").write_text(NEW_FORMAT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "lists", "pose_lists:PoseLists")


@pytest.mark.parametrize("layout", ["tless", "bop"])
def test_a_new_format_is_written_from_either_layout(new_format, tmp_path, request, layout):
    source, out = request.getfixturevalue(layout), tmp_path / "lists"
    done = viewsphere.convert_dataset(source, out, "lists")
    assert done.views == len(list(out.glob("*-*.txt"))) > 0
    assert (out / "path.txt").read_text() == str(out.resolve())
    metres = [instance.T_camera_model[:3, 3] / 1000 for instance in boxes.view(2).instances]
    assert np.allclose(np.loadtxt(out / "test-primesense-2.txt"), metres)
    [image] = source.glob("test_primesense/*/rgb/*02.png")
    assert (out / "test-primesense-2.png").read_bytes() == image.read_bytes()


def test_a_new_format_leaves_nothing_when_it_refuses_and_is_not_built_into(new_format, tless, tmp_path):
    (tless / "test_primesense/01/gt.yml").unlink()
    with pytest.raises(InputError, match="has no poses"):
        viewsphere.convert_dataset(tless, tmp_path / "exports/lists", "lists")
    assert not list((tmp_path / "exports").iterdir())
    with pytest.raises(InputError, match="only written by `convert`"):
        viewsphere.SequenceWriter(tmp_path / "built", "lists", boxes.SCENE)
    with pytest.raises(InputError, match=r"not a dataset format\. Use tless, bop.* or lists"):
        viewsphere.convert_dataset(tless, tmp_path / "other", "unheard-of")


def test_the_command_offers_a_new_format_without_importing_it(new_format, tless, tmp_path):
    program = f"""
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from viewsphere.dataset.formats import FORMATS

sys.path.append({str(tmp_path)!r})
FORMATS["lists"] = "pose_lists:PoseLists"
main = entry_points(group="console_scripts")["viewsphere"].load()
sys.argv = ["viewsphere", "convert", "--help"]
with suppress(SystemExit):
    main()
assert not {{"numpy", "cv2", "pose_lists"}} & set(sys.modules)
sys.argv = ["viewsphere", "convert", {str(tless)!r}, "-o", {str(tmp_path / "out")!r}, "--format", "lists"]
main()
"""
    root = Path(viewsphere.__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert run.returncode == 0, run.stderr
    assert re.search(r"tless, bop,.*lists\.", run.stdout, re.DOTALL)
    assert (tmp_path / "out/test-primesense-0.txt").exists()
