import numpy as np
import pytest

from viewsphere.calibration.depth.edges import ColourEdges, DepthEdges
from viewsphere.geometry.camera import CameraModel

CAMERA = CameraModel(width=640, height=480, fx=560, fy=560, cx=319.5, cy=239.5)


def bars(rows):
    """Ten bars of this height, 100 mm before a wall."""
    is_bar = (np.arange(640) % 64 // 16 == 1) & (np.arange(480)[:, None] < rows)
    return np.where(is_bar, 500, 600).astype(np.uint16)


@pytest.mark.parametrize("rows", range(170, 480, 20))
def test_a_few_more_edges_change_the_support_little(rows):
    """A jump at the limit on the number of edges would make one depth image the best fit of every view."""
    colour = ColourEdges(np.where(bars(480) == 500, 200, 60).astype(np.uint8), CAMERA)
    fewer, more = (colour.support_by_cell(DepthEdges.of(bars(n), CAMERA)).sum() for n in (rows, rows + 20))
    assert more == pytest.approx(fewer, rel=0.15)
