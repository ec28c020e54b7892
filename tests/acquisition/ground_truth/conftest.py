import shutil

import pytest

from tests.acquisition.ground_truth.rig import MODEL_IDS, SCENE, write_frames
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.io.mesh_files import write_ply


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    """A folder with `models` and the recording `scene-1`."""
    root, frames = tmp_path_factory.mktemp("imported"), tmp_path_factory.mktemp("frames")
    for obj_id in MODEL_IDS:
        write_ply(root / "models" / f"obj_{obj_id:02d}.ply", part_mesh(obj_id))
    import_folder(frames, root / "scene-1", kind="scene", number=1, **write_frames(frames, SCENE))
    return root


@pytest.fixture
def lab(imported, tmp_path, monkeypatch):
    """A copy of that as the current folder."""
    shutil.copytree(imported, tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    return tmp_path / "lab"
