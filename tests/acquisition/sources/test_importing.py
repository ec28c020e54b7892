import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.bad_input.camera_forms import FORMS, SIZE
from tests.manual import blocks, commands
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

FIELD = (Path(__file__).parents[2] / "samples/field/field-1.cfg").read_text()


def put(name, value, size=SIZE):
    """A flat image, which its value identifies."""
    is_depth = Path(name).parent.name.lower() == "depth"
    shape, kind = (size[::-1], np.uint16) if is_depth else ((*size[::-1], 3), np.uint8)
    write_image(Path("mes vues", name), np.full(shape, value, kind))


def put_views(colour="rgb/{}.png", depth="depth/{}.png", numbers=(1, 2, 10)):
    for number in numbers:
        put(colour.format(number), number)
        put(depth.format(number), 100 * number)


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(Path("camera.json"), FORMS["bop.json"][0])
    write_file(Path("field.cfg"), FIELD)

    def run(*options, status=0):
        which = () if {"--object", "--scene"} & set(options) else ("--scene", 1)
        return cli(
            "import", "mes vues", "--camera", "camera.json", *which, "-o", "rec", *options, status=status
        )

    return run


def stored(sensor="camera"):
    """Each view's colour value, and depth in millimetres."""
    recording = Recording.open("rec")
    frames = {n: view.frames[sensor] for n, view in recording.views().items() if sensor in view.frames}
    return {
        n: (
            LoadedFrame(recording, sensor, frame).rgb()[0, 0, 0],
            frame.depth and round(LoadedFrame(recording, sensor, frame).depth()[0, 0]),
        )
        for n, frame in frames.items()
    }


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*") if path.name != ".lock"}


@pytest.mark.parametrize(
    "colour, depth",
    [
        ("rgb/{}.png", "depth/{}.png"),
        ("RGB/{}.JPG", "Depth/{:04}.PNG"),
        ("color/vue été {}.jpeg", "depth/d_{}.tif"),
        ("rgb/1700000{:02}.04.png", "depth/1700000{:02}.07.png"),
    ],
)
def test_folders_as_people_keep_them(run, colour, depth):
    put_views(colour, depth)
    for stray in (".DS_Store", "._1.png", "Thumbs.db"):
        write_file(Path("mes vues", colour).with_name(stray), b"\0")
    assert run("--json").json == {"recording": "rec", "views": 3, "skipped": {}}
    assert stored() == {0: (1, 10), 1: (2, 20), 2: (10, 100)}
    copy = Path("rec", Recording.open("rec").views()[0].frames["camera"].rgb)
    assert copy.read_bytes() == Path("mes vues", colour.format(1)).read_bytes()


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda: Path("mes vues/rgb/colour_2.png").unlink(), "depth_2.png: its colour image is missing"),
        (lambda: Path("mes vues/depth/depth_2.png").unlink(), "colour_2.png: its depth image is missing"),
        (lambda: write_file(Path("mes vues/rgb/colour_2.png"), b"text"), "colour_2.png: not an image"),
        (lambda: put("depth/depth_2.png", 5, (32, 24)), "depth_2.png: the image is 32×24, not 64×48"),
    ],
)
def test_one_bad_frame_is_reported_and_the_others_keep_their_numbers(run, spoil, cause):
    put_views("rgb/colour_{}.png", "depth/depth_{}.png")
    spoil()
    assert cause in run().err
    assert stored() == {0: (1, 10), 2: (10, 100)}


def write(name, content):
    return lambda: write_file(Path(name), content)


@pytest.mark.parametrize(
    "spoil, options, cause",
    [
        (write("camera.json", FORMS["ros.yaml"][0].replace("64", "128")), [], "camera.json is for 128×48"),
        (write("camera.json", "K: [120, 0, 64, 0, 120, 48, 0, 0, 1]"), [], "resolution near 128×96"),
        (write("field.cfg", FIELD.replace("\n9\n", "\n3\n")), ["--field", "field.cfg"], "3 is listed twice"),
        (lambda: [put(f"depth/{n}.png", 5, (32, 24)) for n in (1, 2, 10)], [], "1.png: the image is 32×24"),
        (lambda: shutil.rmtree("mes vues/rgb"), [], "rgb: no such folder"),
        (lambda: put("rgb/2.jpg", 2), [], "2.png are one view's images"),
        (lambda: [p.rename(p.with_suffix(".exr")) for p in Path().glob("*/depth/*")], [], "1.exr: this kind"),
        (lambda: [put(f"{k}/{k}{n}.png", 1) for k in ("rgb", "depth") for n in ("a", k * 2, len(k) * "b")]
         + [put(f"rgb/x{n}.png", 1) for n in "abc"] + [put(f"depth/y{n}.png", 1) for n in "ab"], [],
         "do not tell which go together"),
        (write("rec/notes.txt", "mine"), [], "already exists"),
        (list, ["--depth-scale", "0"], "--depth-scale 0"),
        (list, ["--marker-size", "1e9", "--field", "field.cfg"], "--marker-size 1e+09"),
        (list, ["--sensor", "../up"], "letters and digits"),
        (list, ["--family", "qr"], "family 'qr'"),
        (list, ["--flipped"], "Only an object"),
    ],
)  # fmt: skip
def test_bad_input_gets_one_line_and_changes_nothing(run, spoil, options, cause):
    put_views()
    spoil()
    before = everything()
    [message] = [
        line for line in run(*options, status=1).err.splitlines() if not line.startswith("Importing")
    ]
    assert cause in message and everything() == before


def test_options_override_the_files(run):
    put_views()
    run("--depth-scale", 1, "--field", "field.cfg", "--marker-size", 40)
    field = Recording.open("rec").field()
    assert stored()[0] == (1, 100) and field.family.name == "simple" and field.sizes.tolist() == [40, 40]
    assert field.T_world_marker[0, 1, 3] == pytest.approx(-170 * 40 / 32)


def test_sensors_and_halves_are_added_under_shared_numbers(run):
    put_views()
    run("--object", 4)
    run("--object", 4, "--flipped")
    shutil.rmtree("mes vues/depth")
    Path("mes vues/rgb/10.png").unlink()
    assert "3 views and still has 2" in run("--object", 4, "--flipped", "--sensor", "still").err
    assert [view.flipped for view in Recording.open("rec").views().values()] == [False] * 3 + [True] * 3
    assert stored()[5] == (10, 100) and stored("still") == {3: (1, None), 4: (2, None)}


@pytest.mark.parametrize(
    "options, cause",
    [
        ([], "already has upright images"),
        (["--scene", 2], "holds scene 1"),
        (["--sensor", "Camera"], "only in case"),
        (["--sensor", "b", "--field", "field.cfg"], "has bch markers"),
        (["--depth-scale", 1], "another camera file or depth scale"),
    ],
)
def test_what_does_not_fit_a_recording_leaves_it_alone(run, options, cause):
    put_views()
    run()
    before = everything()
    assert cause in run(*options, status=1).err and everything() == before


@pytest.mark.parametrize("is_new", [True, False])
def test_a_full_disk_leaves_no_partial_recording(run, monkeypatch, is_new):
    log = Recording.log

    def fill_the_disk(recording, first, *events):
        log(recording, first)
        raise OSError(errno.ENOSPC, "No space left on device")

    put_views()
    if not is_new:
        run()
    before = {path: content for path, content in everything().items() if content}
    monkeypatch.setattr(Recording, "log", fill_the_disk)
    assert "No space left" in run("--sensor", "second", status=1).err
    assert {path: content for path, content in everything().items() if content} == before


def test_the_pages_command_and_field(run, cli):
    put_views()
    Path("mes vues").rename("pictures")
    write_file(Path("camera.yml"), FORMS["ros.yaml"][0])
    write_file(Path("field.cfg"), blocks("input-files.md", "cfg")[0])
    cli(*commands("input-files.md")[0])
    assert len(stored()) == 3 and Recording.open("rec").field().corners[0, 0].tolist() == [84, 16, 0]
