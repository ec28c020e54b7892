import io
import itertools
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tabletop_scenes import random_frame
from tests.viewsphere.segmentation.scenes import CAMERA, block, heap, heap_frame, photograph
from tools import train_segmenters
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import CameraModel, windowed
from viewsphere.geometry.transforms import apply, orbit
from viewsphere.io.point_clouds import Cloud
from viewsphere.segmentation.data.labelled_sets import open_labelled_set
from viewsphere.segmentation.icl import minimum_cut
from viewsphere.segmentation.methods import METHODS, segment
from viewsphere.segmentation.network import train_network
from viewsphere.segmentation.scores import score_frame
from viewsphere.segmentation.svm import train_svm
from viewsphere.segmentation.weight_files import SHIPPED, read_weights

SAMPLES = Path(__file__).parents[2] / "samples" / "segmentation"


@pytest.mark.parametrize("method", METHODS)
def test_stacked_and_separate_objects_are_told_apart(method):
    cloud, truth = heap_frame()
    labels = segment(cloud, method)
    score = score_frame(truth, labels)
    assert labels.dtype == np.uint16
    assert score.tp > 0.93 and score.fp < 0.03
    assert (labels[truth == 0] > 0).mean() < 0.002


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_table_has_no_objects(method):
    assert not segment(photograph([])[0], method).any()


@pytest.mark.parametrize("method", ["default", "icl", "v4r2"])
def test_the_halves_of_a_hidden_box_are_one_object(method):
    cloud, truth = photograph([block((90, 240, 60), -60, 0), block((90, 45, 220), 70, 0)])
    assert score_frame(np.maximum(truth, 0), segment(Cloud(cloud.points), method)).tp > 0.93


def test_the_default_does_not_depend_on_colour():
    cloud, _ = heap_frame()
    assert np.array_equal(segment(cloud), segment(Cloud(cloud.points)))


@pytest.mark.parametrize("scale", [0.6, 3])
def test_other_resolutions(scale):
    size = round(400 * scale), round(300 * scale)
    cloud, truth = photograph(heap(), camera=CameraModel.from_matrix(windowed(CAMERA.K, 0, 0, scale), size))
    score = score_frame(np.maximum(truth, 0), segment(cloud))
    assert score.tp > 0.95 and score.fp < 0.025


def test_a_cloud_outside_the_cameras_frame_is_refused():
    cloud, _ = heap_frame()
    moved = Cloud(apply(orbit(-10, 70, 100), cloud.points) * (cloud.depth > 0)[..., None])
    with pytest.raises(FitError):
        segment(moved)


def test_the_default_on_real_frames(shared):
    camera = CameraModel(width=640, height=480, fx=525, fy=525, cx=319.5, cy=239.5)
    frames = open_labelled_set(shared / "data/mosd", lambda size: (camera, 1.0)).of_split("train")[::3]
    scores = [score_frame(frame.truth(), segment(frame.cloud())) for frame in frames]
    assert np.mean([score.tp for score in scores]) >= 0.96
    assert np.mean([score.fp for score in scores]) <= 0.01


@given(st.integers(2, 7), st.integers(0, 1000))
def test_the_minimum_cut_is_the_lightest_of_all(nodes, seed):
    weights = np.triu(np.random.default_rng(seed).integers(0, 5, (nodes, nodes)), 1)
    weights += weights.T
    sides = [np.array(side) for side in itertools.product([False, True], repeat=nodes)][1:-1]
    cost, side = minimum_cut(weights)
    assert cost == weights[side][:, ~side].sum() == min(weights[s][:, ~s].sum() for s in sides)


def test_both_classifiers_learn_a_ring_with_honest_odds():
    features = np.random.default_rng(0).normal(50, 10, (3000, 2)).astype(np.float32)
    inside = np.linalg.norm(features - 50, axis=1) < 9
    svm = train_svm(features[:1500], inside[:1500], np.ones(2))
    network = train_network(features[:1500], inside[:1500], np.ones(1500), (32,), 200)
    for classifier in (svm, network):
        chance = classifier(features[1500:])
        assert ((chance > 0.5) == inside[1500:]).mean() > 0.95
        assert chance.mean() == pytest.approx(inside.mean(), abs=0.04)


@pytest.mark.slow
def test_the_command_that_rebuilds_the_weights(tmp_path):
    train_segmenters.main(["--frames", "8", "--out", str(tmp_path)])
    frames = [random_frame(seed) for seed in range(3)]
    for method in ("default", "v4r"):
        weights = read_weights(tmp_path / f"{method}.npz")
        scores = [score_frame(truth, segment(cloud, method, weights)) for cloud, truth in frames]
        assert np.mean([score.tp - score.fp for score in scores]) > 0.7


def test_shipped_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.glob("*.npz")) < 1 << 20


@pytest.mark.parametrize("method", ["default", "v4r"])
def test_weights_of_the_first_release_still_serve(method):
    cloud, truth = heap_frame()
    assert score_frame(truth, segment(cloud, method, read_weights(SAMPLES / f"{method}-1.npz"))).tp > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"near.0": np.array([{}], object)}, "not weights"),
        ({"near.1": np.zeros((3, 3))}, "not weights"),
        ({"format_version": np.array(2)}, "newer"),
    ],
)
def test_foreign_weights_are_refused(tmp_path, change, message):
    np.savez(tmp_path / "w.npz", **{**np.load(SHIPPED / "default.npz"), **change})
    with pytest.raises(InputError, match=message):
        read_weights(tmp_path / "w.npz")


def test_weights_that_claim_a_huge_array_are_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    )
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("near.0.npy", header.getvalue())
    with pytest.raises(InputError, match="not weights"):
        read_weights(tmp_path / "w.npz")


def test_weights_of_another_method_are_refused():
    with pytest.raises(InputError, match="not for the method 'default'"):
        segment(heap_frame()[0], weights=read_weights(SHIPPED / "v4r.npz"))
