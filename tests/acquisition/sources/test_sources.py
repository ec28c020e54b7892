"""A source that is no folder needs nothing but the protocol, and sensors are matched by time."""

import weakref
from pathlib import Path

import numpy as np
import pytest

from viewsphere import CameraModel
from viewsphere.acquisition import Recording, import_folder
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.sources import registry
from viewsphere.acquisition.sources.copying import FRAMES_AT_A_TIME
from viewsphere.acquisition.sources.protocol import SourceFrame, SourceInfo
from viewsphere.errors import InputError
from viewsphere.io.files import write_file
from viewsphere.io.images import ImageFile, encode_image, write_image

CAMERA = CameraModel(width=32, height=24, fx=30, fy=30, cx=16, cy=12)


def flat(value):
    return np.full((24, 32, 3), value, np.uint8)


class Ramp:
    """Frame n has the colour n and a depth of n + 1 decimetres, in float metres. Frame 3 has no depth."""

    def __init__(self, count=5, camera=CAMERA, breaks_at=None):
        self.count, self.camera, self.breaks_at = count, camera, breaks_at
        self.most_held = 0

    @classmethod
    def open(cls, path, options):
        return cls() if path.suffix == ".ramp" else None

    def info(self):
        return SourceInfo("ramp", (32, 24), has_depth=True, camera=self.camera, depth_scale=1000)

    def frames(self):
        held = weakref.WeakSet()
        for n in range(self.count):
            if n == self.breaks_at:
                raise InputError("ramp: cut short.")
            rgb = ImageFile(Path("packet.png"), encode_image(flat(n), ".png")) if n % 2 else flat(n)
            depth = None if n == 3 else np.full((24, 32), (n + 1) / 10, np.float32)
            held.add(frame := SourceFrame(f"frame {n}", rgb, depth, n / 30))
            self.most_held = max(self.most_held, len(held))
            yield frame


def frames_of(path, sensor="camera"):
    recording = Recording.open(path)
    views = [view for view in recording.views().values() if sensor in view.frames]
    return {view.number: LoadedFrame(recording, sensor, view.frames[sensor]) for view in views}


def test_a_stream_in_memory_is_imported_with_its_own_camera_a_few_frames_at_a_time(tmp_path):
    source = Ramp(100)
    result = import_folder(source, tmp_path / "rec", kind="scene", number=1)
    assert result.views == 99 and result.skipped == {3: "frame 3: its depth image is missing."}
    assert result.recording.manifest.sensors["camera"].camera == CAMERA
    for n, frame in frames_of(tmp_path / "rec").items():
        assert (frame.rgb() == n).all() and np.allclose(frame.depth(), 100 * (n + 1))
    assert source.most_held <= 2 * FRAMES_AT_A_TIME


def test_one_line_of_registration_gives_the_command_a_source(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "SOURCES", [f"{__name__}:Ramp", *registry.SOURCES])
    assert cli("import", "a.ramp", "--scene", 1, "-o", tmp_path / "rec", "--json").json["views"] == 4


@pytest.mark.parametrize(
    "source, cause",
    [(Ramp(40, breaks_at=30), "cut short"), (Ramp(0), "no frames")],
)
def test_a_source_that_fails_leaves_nothing(tmp_path, source, cause):
    with pytest.raises(InputError, match=cause):
        import_folder(source, tmp_path / "rec", kind="scene", number=1)
    assert not list(tmp_path.iterdir())


def add_sensor(folder, sensor, name_of, lost=()):
    """The picture of moment n has the colour n."""
    write_file(folder / "camera.json", CAMERA.model_dump_json())
    for n in set(range(12)) - set(lost):
        write_image(folder / sensor / "rgb" / f"{name_of(n)}.png", flat(n))
    options = {"camera": folder / "camera.json", "kind": "scene", "number": 1, "sensor": sensor}
    return import_folder(folder / sensor, folder / "rec", **options)


def seconds(start):
    return lambda n: f"{1_700_000_000 + start + n / 2:.3f}"


@pytest.mark.parametrize(
    "name_of, lost_first, lost_second",
    [
        (seconds(0.02), (), (4,)),
        (seconds(-0.02), (2,), (9,)),
        (lambda n: 1_700_000_000_010_000_000 + n * 500_000_000, (0, 5), (6, 7, 11)),
        (seconds(3600), (), ()),
    ],
)
def test_a_second_sensor_is_matched_by_time(tmp_path, name_of, lost_first, lost_second):
    add_sensor(tmp_path, "first", seconds(0), lost_first)
    result = add_sensor(tmp_path, "second", name_of, lost_second)
    first, second = (frames_of(tmp_path / "rec", name) for name in ("first", "second"))
    assert len(second) == 12 - len({*lost_first, *lost_second})
    assert all((frame.rgb() == first[n].rgb()).all() for n, frame in second.items())
    assert set(result.skipped) == first.keys() - second.keys()
    assert any("left out" in notice for notice in result.notices) == bool(lost_first)
    assert len(list(tmp_path.glob("rec/frames/second/*/*"))) == len(second)


@pytest.mark.parametrize("start, lost", [(3600, (4,)), (0.25, (4,)), (0.5, ())])
def test_times_that_leave_the_match_in_doubt_are_refused(tmp_path, start, lost):
    add_sensor(tmp_path, "first", seconds(0))
    with pytest.raises(InputError, match="do not tell which were taken together"):
        add_sensor(tmp_path, "second", seconds(start), lost)
    assert list(Recording.open(tmp_path / "rec").manifest.sensors) == ["first"]
    assert not list(tmp_path.glob("rec/frames/second/*/*"))
