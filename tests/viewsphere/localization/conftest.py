import pytest

from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.posed import posed_scene
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import orbit


@pytest.fixture(scope="package")
def scene():
    """Three touching parts and a distractor."""
    world = turntable_world(arrange([2, 3, 3], seed=1, radius=90, distractors=1))
    return posed_scene(world, [orbit(60, 20, 780)], crop=(480, 360))


@pytest.fixture(scope="package")
def dataset(scene, tmp_path_factory):
    root = tmp_path_factory.mktemp("localize") / "dataset"
    with SequenceWriter(root, "tless", SequenceId("test", "primesense", 1), {"cad": scene.models}) as writer:
        writer.add(scene.views[0])
    return root
