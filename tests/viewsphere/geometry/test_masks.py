import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.viewsphere.dataset import boxes
from viewsphere.geometry.masks import instance_masks
from viewsphere.geometry.transforms import from_vector, rigid

IMAGE = (0, 0, 80, 60)
K = np.array([[90, 0, 39.2], [0, 91, 30.1], [0, 0, 1]])


@given(st.integers(0, 2**32 - 1).map(np.random.default_rng))
def test_visibility_follows_bops_definition_also_beyond_the_image(random):
    T = from_vector([*random.normal(size=3), *random.normal(0, 60, 2), random.uniform(100, 250)])
    canvas = boxes.cast(boxes.HALVES[1], T, K + np.outer([80, 60, 0], [0, 0, 1]), (240, 180))
    drawn = canvas[60:120, 80:160]
    captured = (random.uniform(-60, 20, (60, 80)) + T[2, 3]).astype(np.float32) * (
        random.random((60, 80)) > 0.2
    )
    u, v = np.meshgrid(range(80), range(60))
    to_distance = np.sqrt(1 + ((u - K[0, 2]) / K[0, 0]) ** 2 + ((v - K[1, 2]) / K[1, 1]) ** 2)
    visible = np.isfinite(drawn) & (((drawn - captured) * to_distance <= 15) | (captured == 0))
    masks = instance_masks(boxes.MODELS[1], T, K, captured)
    assert np.array_equal(masks.in_image.within(IMAGE), np.isfinite(drawn))
    assert np.array_equal(masks.visible.within(IMAGE), visible)
    assert masks.pixels_with_depth == (np.isfinite(drawn) & (captured > 0)).sum()
    assert masks.visible_fraction == visible.sum() / max(np.isfinite(canvas).sum(), 1)


def test_an_instance_behind_the_camera_is_not_visible():
    masks = instance_masks(
        boxes.MODELS[1], rigid(translation=(0, 0, -300)), K, np.zeros((60, 80), np.float32)
    )
    assert masks.visible_fraction == 0 and not masks.in_image.within(IMAGE).any()
