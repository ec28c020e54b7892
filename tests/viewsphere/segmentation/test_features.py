import numpy as np
import pytest

from tests.viewsphere.segmentation.scenes import block, photograph
from viewsphere.segmentation.feature_names import FEATURE_NAMES
from viewsphere.segmentation.regions import describe_pairs
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.superpixel_graph import SuperpixelGraph
from viewsphere.segmentation.superpixels import superpixels


def features_of(objects):
    """Of the one pair of regions that two true objects make."""
    cloud, truth = photograph(objects)
    scene = TabletopScene.of(cloud)
    labels = superpixels(scene)
    on_second = np.bincount(labels.ravel(), scene.cut(truth).ravel() == 2) > np.bincount(labels.ravel()) / 2
    _, _, (row,) = describe_pairs(SuperpixelGraph.of(scene, labels), on_second[1:].astype(int), distant=True)
    return dict(zip(FEATURE_NAMES, row, strict=True))


def test_the_features_names_fit_a_box_on_a_book():
    features = features_of([block((190, 240, 45), 0, 0), block((60, 110, 90), 0, 0, 45)])
    assert len(features) == 119
    assert 20 * np.sinh(features["larger_top"]) == pytest.approx(45, abs=5)
    assert 20 * np.sinh(features["smaller_top"]) == pytest.approx(135, abs=5)
    assert 3 * np.sinh(features["smaller_reaches_higher"]) == pytest.approx(90, abs=5)
    assert features["greatest_overhang"] < 0 and features["smaller_outline_on_table"] == 0
    assert features["border_concave"] > 0.2 > features["border_convex"]
    assert features["border_occluded"] > 0.3 > features["border_occluding"]


def test_the_features_names_fit_two_boxes_apart():
    features = features_of([block((100, 100, 60), 0, -70), block((80, 60, 60), 0, 70)])
    assert 5 * np.sinh(features["level_gap"]) == pytest.approx(60, abs=5)
    assert features["border_length"] == 0 and features["chords_seen_through"] > 0.4
    assert features["coplanar_among_parallel"] > 0.5
