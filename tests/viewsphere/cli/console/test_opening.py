"""What the review page shows until it has everything."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.viewsphere.cli.console.users import caught, showing
from viewsphere.cli.console.rough_scene import rough_mesh
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.transforms import invert, orbit

K, SIZE = np.array([[1100.0, 0, 650], [0, 1100, 200], [0, 0, 1]]), (1301, 401)


def table_view(number, reads):
    """Of the plane z = 0, which is red where x is positive and blue elsewhere."""
    T = orbit(40, 30 * number, 600)

    def meeting():
        v, u = np.indices(SIZE[::-1])
        rays, eye = np.dstack([u, v, np.ones_like(u)]) @ (np.linalg.inv(K).T @ T[:3, :3]), invert(T)[:3, 3]
        z = -eye[2] / rays[..., 2]
        return z, eye[0] + z * rays[..., 0]

    def depth():
        reads.append(number)
        return meeting()[0].astype(np.float32)

    def rgb():
        return np.where(meeting()[1][..., None] > 0, (200, 0, 0), (0, 0, 200)).astype(np.uint8)

    return PosedView(number, K, SIZE, rgb, depth, T)


def test_the_rough_scene_is_in_place_and_in_colour_from_one_reading_of_a_few_views():
    reads = []
    mesh = rough_mesh([table_view(number, reads) for number in range(12)])
    assert len(reads) == len(set(reads)) == 8
    middle = np.linalg.norm(mesh.vertices[:, :2], axis=1) < 100
    (x, _, z), colours = mesh.vertices[middle].T, mesh.colours[middle]
    assert middle.sum() > 3000 and abs(z.mean()) < 0.1 and np.abs(z).max() < 0.5
    assert (colours[x > 2] == (200, 0, 0)).all() and (colours[x < -2] == (0, 0, 200)).all()


@pytest.mark.slow
def test_a_slow_opening_shows_the_first_frame_until_it_ends(console, annotated):
    page, held = console(annotated, "#import"), []
    page.route("**/api/review/open?*", lambda route: held.append(route))
    page.get_by_role("link", name="Review", exact=True).click()
    showing(page, "first frame")
    expect(page.get_by_text("Opening the recording…")).to_be_visible()
    caught(page, held).continue_()
    showing(page, "primesense 0 colour")
    expect(page.get_by_alt_text("The first frame")).to_have_count(0)
