"""Videos as phones and recorders write them."""

import numpy as np
import pytest

from tests.support.stream_files import kinect_calibration, panned, smeared, write_kinect, write_video
from viewsphere.acquisition.sources.registry import looks_like_source, open_source
from viewsphere.errors import InputError
from viewsphere.io.images import read_rgb, write_image

PICTURES = [panned(200 * n) for n in range(5)]


def difference(a, b):
    return np.median(np.abs(a.astype(int) - b))


def which(frames, pictures):
    return [int(np.argmin([difference(frame.rgb(), each) for each in pictures])) for frame in frames.values()]


@pytest.mark.parametrize(
    "name, codec, pixels, colour",
    [
        ("a.mp4", "libx264", "yuv420p", None),
        ("é b:c.MOV", "libx264", "yuv420p", ("ITU709", "MPEG")),
        ("a.mkv", "libx264", "yuv420p", ("ITU709", "JPEG")),
        ("a.mov", "libx265", "yuv420p10le", ("BT2020", "MPEG")),
        ("a.avi", "libx264", "yuv420p", None),
        ("a.h264", "libx264", "yuv444p", None),
        ("a.ts", "libx264", "yuv422p", None),
        ("a.webm", "libvpx-vp9", "yuv420p", None),
        ("a.mkv", "ffv1", "bgr0", None),
    ],
)
def test_each_codec_range_and_colour_space_gives_the_true_colours(
    imported, tmp_path, name, codec, pixels, colour
):
    path = write_video(tmp_path / name, PICTURES, codec, pixels, colour=colour)
    result, frames = imported(path)
    assert looks_like_source(path) and list(frames) == [0, 1, 2, 3, 4] and not result.skipped
    assert max(difference(frames[n].rgb(), PICTURES[n]) for n in frames) <= (0 if codec == "ffv1" else 3)
    assert np.allclose([frame.stored.time for frame in frames.values()], np.arange(5) / 30, atol=0.001)


@pytest.mark.parametrize("turn", [90, -90, 180])
def test_the_rotation_tag_is_honoured(imported, tmp_path, turn):
    _, frames = imported(write_video(tmp_path / "a.mov", PICTURES[:1], turn=turn))
    assert difference(frames[0].rgb(), np.rot90(PICTURES[0], turn // 90)) <= 3


def test_frames_keep_their_times_and_places_at_a_variable_rate(tmp_path):
    pictures = [each for picture in PICTURES for each in (smeared(picture, 11), picture)]
    times = np.cumsum([0, 0.03, 0.5, 0.02, 0.04, 0.1, 0.03, 1.2, 0.03, 0.07])
    source = open_source(write_video(tmp_path / "a.mp4", pictures, times=times))
    frames = list(source.frames())
    assert source.info().frame_count == 10 and [frame.index for frame in frames] == [1, 3, 5, 7, 9]
    assert np.allclose([frame.time for frame in frames], times[1::2], atol=0.001)
    assert source.info().notices == [
        "kept 5 of 10 frames. The others are blurred, or too near to one of these."
    ]


def test_a_second_video_gives_the_moments_of_the_first(imported, tmp_path):
    walls = [[panned(30 * n, seed=seed) for n in range(20)] for seed in (0, 1)]
    _, first = imported(write_video(tmp_path / "a.mp4", walls[0]), "rec", views=4)
    _, second = imported(write_video(tmp_path / "b.mp4", walls[1]), "rec", "second")
    assert len(first) == 4 and which(first, walls[0]) == which(second, walls[1])


def test_frames_chosen_on_separate_clocks_are_not_taken_for_one_moment(imported, tmp_path):
    for n in range(4):
        write_image(tmp_path / f"stills/{1_700_000_000 + n}.png", PICTURES[n])
    imported(tmp_path / "stills", "rec")
    with pytest.raises(InputError, match="no times on one clock"):
        imported(
            write_video(tmp_path / "a.mp4", [panned(30 * n) for n in range(20)]), "rec", "second", views=4
        )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_video_that_is_cut_short_gives_its_whole_frames_and_says_so(imported, tmp_path, suffix):
    pictures = [panned(200 * n) for n in range(12)]
    path = write_video(tmp_path / f"a{suffix}", pictures, times=range(12), g="1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    result, frames = imported(path)
    assert 4 <= len(frames) <= 8 and any("cut short" in notice for notice in result.notices)
    assert all(np.abs(frames[n].rgb() - pictures[n].astype(int)).mean() < 5 for n in frames)


def test_a_damaged_rotation_tag_is_named(imported, tmp_path):
    data = bytearray(write_video(tmp_path / "a.mp4", PICTURES).read_bytes())
    matrix = data.index(b"tkhd") + 44
    data[matrix : matrix + 8] = bytes(8)
    (tmp_path / "a.mp4").write_bytes(data)
    with pytest.raises(InputError, match="rotation tag is damaged"):
        imported(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.mov", lambda whole: whole[:2000], "cut short"),
        ("a.mp4", lambda whole: b"", "not a video"),
        ("a.mp4", lambda whole: b"ffconcat version 1.0\nfile whole.mov\n", "not a video"),
        ("a.txt", lambda whole: whole, "not a folder of pictures, a video"),
    ],
)
def test_what_is_no_video_is_refused(imported, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content(write_video(tmp_path / "whole.mov", PICTURES).read_bytes()))
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / name)


def test_a_kinects_depth_is_registered_and_stays_with_its_colour(imported, tmp_path):
    depths = [np.full((288, 320), 800 + 100 * n, np.uint16) for n in range(5)]
    depths[0][:, :160], depths[2] = 400, None
    result, frames = imported(write_kinect(tmp_path / "a.mkv", kinect_calibration(), PICTURES, depths))
    assert which(frames, PICTURES) == list(frames) == [0, 1, 3, 4] and list(result.skipped) == [2]
    assert [frame.depth()[60, 120] for frame in frames.values()] == [800, 900, 1100, 1200]
    # The step is on the depth camera's axis, so 160 px × 32 mm / 400 mm left of the colour camera's.
    assert (frames[0].depth()[60] == 400).sum() == pytest.approx(80 - 12.8, abs=1)
    assert frames[3].stored.time == pytest.approx(2.1)


def test_a_real_kinect_recording(imported, shared):
    result, frames = imported(shared / "hardware/data/pyk4a-recording.mkv")
    camera, depth = result.recording.manifest.sensors["camera"].camera, frames[0].depth()
    assert camera.size == (1280, 720) and camera.fx == pytest.approx(611.8, abs=0.1)
    # The mug, its handle, and the window behind them.
    assert 200 < depth[600, 330] < 300 and 200 < depth[490, 570] < 320 and depth[200, 900] > 1000


@pytest.mark.slow
def test_a_real_video_with_smeared_copies_keeps_exactly_its_sharp_pictures(tmp_path, shared):
    rng, sharp = np.random.default_rng(1), []

    def pictures():
        for view, path in enumerate(sorted((shared / "data/phone_box/rgb").iterdir())):
            picture, place = read_rgb(path), rng.integers(3)
            sharp.append(3 * view + place)
            for n in range(3):
                yield (
                    picture if n == place else smeared(picture, int(rng.integers(7, 31)), rng.uniform(0, 180))
                )

    source = open_source(write_video(tmp_path / "a.mp4", pictures(), crf="23"))
    assert [frame.index for frame in source.frames()] == sharp


def test_tags_that_are_not_utf8_do_no_harm(imported, tmp_path):
    path = write_video(tmp_path / "a.mp4", PICTURES)
    data = path.read_bytes()
    assert b"VideoHandler" in data and b"Lavf" in data
    path.write_bytes(data.replace(b"VideoHandler", b"Vid\xe9oHandler").replace(b"Lavf", b"L\xe4vf"))
    assert list(imported(path)[1]) == [0, 1, 2, 3, 4]
