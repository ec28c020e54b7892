"""Which frames of a stream are kept."""

import weakref

import numpy as np
import pytest

from tests.support.stream_files import panned, smeared
from viewsphere.acquisition.sources.choosing import choose_frames
from viewsphere.io.images import to_grey


def choose(pictures, views=100):
    return choose_frames(
        ((to_grey(each), n) for n, each in enumerate(pictures)), len(pictures), views, [], int
    )


def noisy(picture, rng, gain=1):
    return np.clip(gain * picture + rng.normal(0, 2, picture.shape), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("copies, length", [(1, 5), (4, 9), (9, 21)])
def test_of_each_view_and_its_smeared_copies_only_the_sharp_one_is_kept(copies, length):
    rng, pictures, sharp = np.random.default_rng(copies), [], []
    for view in range(30):
        own = [smeared(panned(173 * view), length, rng.uniform(0, 180)) for _ in range(copies)]
        own.insert(place := rng.integers(copies + 1), panned(173 * view))
        sharp.append(len(pictures) + place)
        pictures += own
    assert choose(pictures) == sharp


def test_a_view_that_is_only_there_smeared_or_black_is_left_out():
    pictures = [smeared(panned(173 * n), 11, 40 * n) if n % 3 else panned(173 * n) for n in range(12)]
    assert choose([*pictures, np.zeros_like(pictures[0])]) == [0, 3, 6, 9]


@pytest.mark.parametrize("count", [20, 250])
def test_a_still_camera_gives_one_frame_whatever_its_exposure_does(count):
    rng = np.random.default_rng(0)
    assert len(choose([noisy(to_grey(panned(0)), rng, rng.uniform(0.8, 1.1)) for _ in range(count)])) == 1


def test_a_small_turntable_in_a_still_room_gives_every_view():
    pictures = [panned(0, (320, 240)) for _ in range(24)]
    for view, picture in enumerate(pictures):
        picture[100:150, 130:190] = panned(50 * view, (60, 50), seed=1)
    assert choose(pictures) == list(range(24))


def test_a_second_revolution_adds_nothing():
    assert [n % 25 for n in choose([panned(100 * (n % 25)) for n in range(75)])] == list(range(25))


@pytest.mark.parametrize("views", [1, 10, 100])
@pytest.mark.parametrize("speed, rest", [(3, 0), (2, 300), (9, 0)])
def test_views_are_spread_evenly_along_the_cameras_way(views, speed, rest):
    places = [0] * rest + [speed * n for n in range(600)]
    chosen = np.array([places[n] for n in choose([panned(place) for place in places], views)])
    step = places[-1] / views
    assert len(chosen) == views and np.abs(chosen - step * (np.arange(views) + 0.5)).max() < max(
        step, places[-1] / 15
    )


def test_a_long_stream_is_never_held_whole():
    class Frame:
        pass

    alive, most_alive = weakref.WeakSet(), []

    def pictures():
        for n in range(2000):
            alive.add(frame := Frame())
            yield to_grey(panned(n * 37 % 5000)), frame

    chosen = choose_frames(pictures(), 2000, 100, [], lambda frame: most_alive.append(len(alive)))
    assert len(chosen) == 100 and len(most_alive) <= 300 and max(most_alive) <= 4
