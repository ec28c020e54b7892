"""Fixtures with ready datasets: each is written once, and each test gets a copy to spoil."""

import shutil
from functools import cache

import pytest
import yaml

from tests.viewsphere.dataset import boxes


@cache
def _written(folder, format):
    return boxes.write_all(folder / f"boxes-{format}" / format, format)


@pytest.fixture
def tless(tmp_path_factory, tmp_path):
    return shutil.copytree(_written(tmp_path_factory.getbasetemp(), "tless"), tmp_path / "tless")


@pytest.fixture
def bop(tmp_path_factory, tmp_path):
    return shutil.copytree(_written(tmp_path_factory.getbasetemp(), "bop"), tmp_path / "bop")


@cache
def _cut_down(source, root):
    """T-LESS's image 20/13 with its entries and the CAD models that it shows."""
    scene = root / "test_primesense/20"
    shutil.copytree(source / "test_primesense/20", scene, copy_function=shutil.copyfile)
    scene.chmod(0o755)
    for table in scene.glob("*.yml"):
        text = table.read_text()
        table.write_text(text[text.index("\n13:\n") + 1 : text.index("\n14:\n") + 1])
    (root / "models_cad").mkdir()
    shown = {truth["obj_id"] for truth in yaml.safe_load((scene / "gt.yml").read_text())[13]}
    for name in ["models_info.json", *(f"obj_{obj_id:02d}.ply" for obj_id in shown)]:
        shutil.copyfile(source / "models_cad" / name, root / "models_cad" / name)
    return root


@pytest.fixture
def real_image(shared, tmp_path_factory):
    """Shared between tests, so not to be changed."""
    return _cut_down(shared / "data/tless", tmp_path_factory.getbasetemp() / "real-image")
