"""Each reader of the product: small valid inputs, and what a user runs on them.

Paths are relative to a copy of the inputs. Whatever is to be written is called `out`.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
import yaml
from PIL import Image

from tests.bad_input import board_forms, camera_forms, mesh_forms, streams, trajectory_forms
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import load_rig
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.annotation.pose_files import read_poses
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.design import design_field, table_for
from viewsphere.calibration.markers.field import encode_field, read_field
from viewsphere.configs import ready_file
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.views import Instance, PosedView, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.sensors import CARMINE, observe_depth, observe_rgb
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.evaluation.poses.results import Estimate, read_results, write_results
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import orbit, rigid
from viewsphere.io.cad import read_models
from viewsphere.io.files import write_file
from viewsphere.io.images import read_raw_depth, read_rgb, write_image
from viewsphere.io.point_clouds import Cloud, read_cloud, write_cloud
from viewsphere.segmentation.weight_files import read_weights

SAMPLES = Path(__file__).parents[1] / "samples"
BOX = trimesh.creation.box((30, 20, 16))
CAMERA = CameraModel.from_matrix(camera_forms.K, camera_forms.SIZE)
POSE = rigid(translation=(0, 0, 200))
POSES = "objects:\n- {obj_id: 1, R: [1, 0, 0, 0, 1, 0, 0, 0, 1], t: [10, 0, 8]}\n"
TABLE = table_for(260, 40, 100, 0, None)
FIELD = design_field(TABLE, "bch", 40, 0)
WORLD_CAMERA = CameraModel(width=320, height=288, fx=420, fy=420, cx=161, cy=143)


@dataclass(frozen=True)
class Target:
    name: str
    share: int
    """Of 10,000 mutations."""
    make: Callable
    """Writes the valid inputs into the working directory. Takes the function that runs a command."""
    damage: str
    """A glob of the files to damage."""
    run: str | Callable
    """A command, or a function of the damaged file."""
    verify: Callable | None = None
    """Reads all of what a successful run wrote."""


def _cameras(cli):
    for name, (content, *_) in (camera_forms.FORMS | camera_forms.BINARY_FORMS).items():
        write_file(Path(name), content)


def _field(cli):
    write_file(Path("field.cfg"), encode_field(FIELD.subset(np.arange(3))))


def _fields(cli):
    _field(cli)
    for name, text in board_forms.FORMS.items():
        write_file(Path(name), text)


def _ready(kind, *names):
    def make(cli):
        _field(cli)
        for name in names:
            shutil.copy(ready_file(kind, name), f"{name}.yaml")

    return make


def _use_rig(file):
    rig = load_rig(file)
    rig.field()
    for name in rig.config.sensors:
        rig.stated_camera(name, camera_forms.SIZE)


def _rigs(cli):
    _ready("rigs", "simulated", "tless", "realsense", "webcam", "azure-kinect")(cli)
    for file in Path().glob("*.yaml"):
        for sensor in load_rig(file).config.sensors.values():
            if sensor.camera:
                write_file(Path("cameras/camera.json"), camera_forms.FORMS["bop.json"][0])
                file.write_text(file.read_text().replace(sensor.camera, "cameras/camera.json"))


def _poses(cli):
    write_file(Path("poses.yml"), POSES)
    write_file(Path("poses.json"), f'[{{"obj_id": 2, "T_world_model": {POSE.tolist()}, "flipped": true}}]')


def _results(cli):
    write_results("m_d-test.csv", [Estimate(1, view, 1, 0.9, POSE, 0.5) for view in range(2)])


def _meshes(cli):
    forms = {
        "1/obj_1.ply": BOX.export(file_type="ply", encoding="ascii"),
        "2/obj_1.ply": BOX.export(file_type="ply"),
        "3/obj_1.stl": BOX.export(file_type="stl"),
        "4/obj_1.stl": BOX.export(file_type="stl_ascii"),
        "5/obj_1.obj": BOX.export(file_type="obj"),
        "5/symmetries.yml": "1: {symmetries_continuous: [{axis: [0, 0, 1], offset: [0, 0, 0]}]}",
    }
    for name, content in (forms | mesh_forms.textured_forms()).items():
        write_file(Path(name), content)


def _picture(seed):
    return np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def _depth():
    return np.full(camera_forms.SIZE[::-1], 192, np.float32)


def _clouds(cli):
    cloud = Cloud(Cloud.from_depth(_depth(), CAMERA).points[:5, :6], _picture(0)[:5, :6])
    for name in ("ascii.pcd", "binary.pcd", "compressed.pcd", "ascii.ply", "binary.ply"):
        write_cloud(name, cloud, Path(name).stem)


def _image_folder(cli):
    _field(cli)
    write_file(Path("camera.json"), camera_forms.FORMS["realsense.json"][0])
    for number, suffix in enumerate(("png", "jpg")):
        write_image(Path(f"rgb/{number}.{suffix}"), _picture(number))
    write_image(Path("depth/0.png"), _depth().astype(np.uint16))
    Image.fromarray(_depth()).save("depth/1.tif")


def _read_image(file):
    for size in (None, camera_forms.SIZE):
        (read_rgb if file.parent.name == "rgb" else read_raw_depth)(file, size)


def _import(file):
    import_folder(".", "out", camera="camera.json", field="field.cfg", kind="scene", number=1)


def _all_files_are_there(out):
    recording = Recording.open(out)
    frames = [frame for view in recording.views().values() for frame in view.frames.values()]
    assert frames and recording.field() and all((out / frame.rgb).is_file() for frame in frames)


def _dataset(layout):
    def make(cli):
        _results(cli)
        models = {"cad": {1: Mesh(BOX.vertices, BOX.faces)}}
        with SequenceWriter("set", layout, SequenceId("test", "", 1), models) as writer:
            drawn = render([(models["cad"][1], POSE)], CAMERA.K, CAMERA.size).depth
            rgb = np.where(drawn[..., None] > 0, np.uint8(255), _picture(0) // 16)
            for number in range(2):
                images = rgb.copy, np.where(drawn > 0, drawn, _depth() + 16).copy
                writer.add(PosedView(number, CAMERA.K, CAMERA.size, *images, POSE, (Instance(1, POSE),)))
        for path in Path("set").glob("bop_toolkit"):
            shutil.rmtree(path)

    return make


def _tables_open(out):
    for sequence in open_dataset(out).sequences:
        assert len(list(sequence)) == len(sequence.colour_files.keys() & sequence.cameras.keys())


def _recording(cli):
    world, sensor = turntable_world([], TABLE, FIELD), CARMINE.changed(camera=WORLD_CAMERA)
    for number in range(2):
        pose = orbit(65, 80 * number, 380)
        write_image(Path(f"in/rgb/{number}.jpg"), observe_rgb(world, sensor, pose))
        write_image(Path(f"in/depth/{number}.png"), observe_depth(world, sensor, pose).astype(np.uint16))
    write_file(Path("in/field.cfg"), encode_field(FIELD))
    write_file(Path("in/camera.json"), WORLD_CAMERA.model_dump_json(exclude={"lens"}))
    write_file(Path("in/poses.yml"), POSES)
    write_file(Path("in/models/obj_1.stl"), BOX.export(file_type="stl"))
    cli("import in --camera in/camera.json --field in/field.cfg --scene 1 -o rec")
    cli("annotate rec --models in/models --poses in/poses.yml")
    cli("build rec -o in/set")
    for name in ("rgb", "depth", "set"):
        shutil.rmtree(f"in/{name}")


def _lab(cli):
    write_file(Path("field.cfg"), encode_field(FIELD))
    write_file(Path("camera.json"), WORLD_CAMERA.model_dump_json(exclude={"lens"}))
    write_file(Path("plan.yaml"), "{kind: scene, elevations: [65], azimuth_step: 180}")
    truth = {"field": "field.cfg", "table": TABLE.model_dump(), "distance": 380, "scenes": {1: [1]}}
    truth["sensors"] = {"top": {"camera": WORLD_CAMERA.model_dump(mode="json")}}
    rig = {
        "field": "field.cfg",
        "sensors": {"top": {"driver": "mock-still", "settings": {"serial": "top"}, "camera": "camera.json"}},
        "table": {"driver": "mock", "settings": {"speed": 20}, "settle": 0.3},
        "processes": False,
        "simulation": {"driver": "mock", "settings": truth},
    }
    write_file(Path("rig.yaml"), yaml.safe_dump(rig))


def _tabletop(cli):
    shutil.copytree(SAMPLES / "segmentation/set-1", "set")
    shutil.copytree("set/label", "found")


def _weights(cli):
    for file in (SAMPLES / "segmentation").glob("*.npz"):
        shutil.copy(file, ".")


def _read_camera(file):
    return read_camera_file(file, size=camera_forms.SIZE).depth_scale


_TLESS, _BOP = _dataset("tless"), _dataset("bop")
TARGETS = [
    Target("camera files", 1000, _cameras, "*", _read_camera),
    Target("fields", 500, _fields, "*", read_field),
    Target("rigs", 800, _rigs, "*.yaml", _use_rig),
    Target(
        "plans", 500, _ready("plans", "tless-object", "tless-scene"), "*.yaml", lambda f: Plan.load(f).views
    ),
    Target("poses", 300, _poses, "*", read_poses),
    Target("trajectories", 220, trajectory_forms.forms, "*/*", trajectory_forms.read),
    Target("import with poses", 40, trajectory_forms.pictures, "poses.txt", trajectory_forms.IMPORT),
    Target(
        "build with poses", 40, trajectory_forms.recording, "rec/trajectory.json", "build rec -o out --json"
    ),
    Target("results", 500, _results, "*", read_results),
    Target("meshes", 950, _meshes, "*/*", lambda file: read_models(file.parent, [1])),
    Target("point clouds", 700, _clouds, "*", read_cloud),
    Target("weights", 200, _weights, "*", read_weights),
    Target("images", 400, _image_folder, "*/*", _read_image),
    Target("import", 600, _image_folder, "**/*", _import, _all_files_are_there),
    Target("videos", 400, streams.videos, "*/*", streams.import_stream),
    Target("bags", 350, streams.bags, "*/*", streams.import_stream),
    Target("phone pictures", 150, streams.phone_pictures, "*/*", streams.import_stream),
    Target("detect", 100, _image_folder, "*/*", "detect {file} --json"),
    Target("check T-LESS", 300, _TLESS, "set/**/*", "check set --json"),
    Target("check BOP", 300, _BOP, "set/**/*", "check set --json"),
    Target("convert T-LESS", 150, _TLESS, "set/**/*", "convert set -o out --format bop", _tables_open),
    Target("convert BOP", 200, _BOP, "set/**/*", "convert set -o out --format tless", _tables_open),
    Target("evaluate poses", 300, _BOP, "**/*", "evaluate poses set m_d-test.csv --json"),
    Target("evaluate segmentation", 200, _tabletop, "**/*", "evaluate segmentation set found --json"),
    Target("segment", 100, _tabletop, "set/**/*", "segment set -o out --json"),
    Target(
        "annotate", 300, _recording, "**/*", "annotate rec --models in/models --poses in/poses.yml --json"
    ),
    Target("capture", 150, _lab, "*", "capture rig.yaml --plan plan.yaml -o out --dry-run --json"),
    Target("build", 250, _recording, "rec/**/*", "build rec -o out --json", _tables_open),
]
