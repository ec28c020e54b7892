from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from tests.support.pose_scenes import catalogue, write_scenes
from viewsphere.dataset.views import Instance, PosedView
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.evaluation.poses.evaluate import evaluate_poses
from viewsphere.geometry.masks import instance_masks
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import spread_directions
from viewsphere.geometry.transforms import apply, mean_shift, orbit, rigid, turn
from viewsphere.localization.cues import Cues
from viewsphere.localization.localize import localize
from viewsphere.localization.pairs import PairLocalizer
from viewsphere.localization.templates import TemplateLocalizer
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.viewpoints import cameras_round

K, SIZE = np.array([[700.0, 0, 200], [0, 700, 150], [0, 0, 1]]), (400, 300)
PART = part_mesh(2)
RED, BLUE = np.uint8([200, 40, 40]), np.uint8([40, 40, 200])


def box(*sides):
    corners = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) * sides / 2
    quads = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    return Mesh(corners, [face for a, b, c, d in quads for face in ((a, b, c), (a, c, d))])


TABLE = box(900, 900, 2), rigid(translation=(0, 0, -1))


def shot(placed, colours=(RED,), K=K, size=SIZE):
    image = render(placed, K, size)
    palette = np.vstack([np.resize(colours, (len(placed), 3)), np.zeros((1, 3), np.uint8)])
    return palette[image.instance], image.depth, K


def nearest(found, T):
    return min(mean_shift(each.T_world_model, T, PART.vertices) for each in found)


@pytest.fixture(scope="module")
def pairs():
    return PairLocalizer({2: PART})


@pytest.fixture(scope="module")
def templates():
    """From training images of a red part."""
    training_K, poses = cameras_round(PART, spread_directions(200), 64)
    views = []
    for number, T in enumerate(poses):
        T = turn((0, 0, 1), 37 * number) @ T
        rgb, depth, _ = shot([(PART, T)], K=training_K, size=(64, 64))
        views.append(
            PosedView(number, training_K, (64, 64), rgb.copy, depth.copy, instances=(Instance(2, T),))
        )
    views[0] = replace(views[0], depth=None)
    return TemplateLocalizer({2: PART}, views)


@pytest.mark.parametrize(("method", "least"), [("pairs", 18), ("templates", 17)])
def test_any_pose_is_found_without_a_table(method, least, request):
    localizer, right = request.getfixturevalue(method), 0
    for random in map(np.random.default_rng, range(6)):
        places = [(-110, -60, 600), (0, 70, 700), (150, -50, 900)]
        poses = [rigid(Rotation.random(rng=random).as_matrix(), place) for place in places]
        found = localizer.find(*shot([(PART, T) for T in poses]), {2: 3})
        right += sum(nearest(found, T) < 2 for T in poses)
    assert right >= least


@pytest.mark.parametrize("method", ["pairs", "templates"])
@pytest.mark.parametrize(
    "depth",
    [np.full((300, 400), 700), np.full((1, 1), 700), np.eye(300, 400) * 700, np.full((300, 400), 0.7)],
)
def test_an_image_of_nothing_gives_no_confident_pose(method, depth, request):
    rgb = np.zeros((*depth.shape, 3), np.uint8)
    found = request.getfixturevalue(method).find(rgb, depth.astype(np.float32), K, {2: 2})
    assert all(each.score < 0.2 for each in found)


@pytest.mark.parametrize("make", [PairLocalizer, TemplateLocalizer])
def test_a_sheet_whose_origin_is_far_away(make):
    sheet = box(80, 50, 0).transformed(rigid(translation=(500, 0, 200)))
    T = orbit(65, 20, 650, (500, 0, 200))
    (found,) = make({1: sheet}).find(*shot([(sheet, T)]), {1: 1})
    assert cdist(apply(found.T_world_model, sheet.vertices), apply(T, sheet.vertices)).min(1).max() < 4


def test_templates_from_training_images_know_the_colour(templates):
    assert templates.objects[2].captured > 140
    left, right = (rigid(translation=(x, 0, 0)) @ orbit(40, 30, 650) for x in (-70, 70))
    for colours, red in (((RED, BLUE), left), ((BLUE, RED), right)):
        assert nearest(templates.find(*shot([(PART, left), (PART, right)], colours), {2: 1}), red) < 2


def test_the_window_filter_keeps_what_has_depth_edges(templates):
    T = orbit(60, 0, 650)
    cues = Cues(ReducedView.of(*shot([(PART, T @ resting(PART)), (TABLE[0], T @ TABLE[1])]), PART.diameter))
    centres = templates.objects[2].windows(cues, cues.frame.valid)
    distances = np.linalg.norm(centres - apply(T @ resting(PART), (0, 0, 0)), axis=1)
    assert distances.min() < 0.3 * PART.diameter and distances.max() < 1.5 * PART.diameter


def test_a_part_that_is_mostly_hidden_is_found(pairs):
    T = orbit(35, 0, 650)
    plain, hidden = T @ resting(PART, 0, -110, 30), T @ resting(PART, -50, 20, 20)
    wall = box(20, 70, 70), T @ rigid(translation=(10, 36, 35))
    image = shot([(PART, plain), (PART, hidden), wall, (TABLE[0], T @ TABLE[1])], (RED, RED, BLUE, BLUE // 2))
    assert 0.15 < instance_masks(PART, hidden, K, image[1]).visible_fraction < 0.45
    found = pairs.find(*image, {2: 2})
    assert nearest(found[:1], plain) < 1 and nearest(found[1:], hidden) < 4
    assert found[0].score > found[1].score > 0


def test_a_model_with_colours_goes_to_the_instance_of_its_colour():
    shades = np.where(PART.vertices[:, :1] > 0, RED, RED // 10 * 9)
    localizer = PairLocalizer({2: Mesh(PART.vertices, PART.faces, shades)})
    left, right = (rigid(translation=(x, 0, 0)) @ orbit(40, 30, 650) for x in (-70, 70))
    for colours, red in (((RED, BLUE), left), ((BLUE, RED), right)):
        assert nearest(localizer.find(*shot([(PART, left), (PART, right)], colours), {2: 1}), red) < 2


@pytest.mark.slow
def test_recall_in_clutter(tmp_path):
    write_scenes(tmp_path, catalogue(tless=False), range(5000, 5004), 2)
    scores = evaluate_poses(tmp_path, localize(tmp_path).estimates)
    assert scores.targets > 60 and scores.recall_adi >= 0.85


@pytest.mark.slow
def test_recall_on_the_real_image(shared):
    root = shared / "data/tless"
    scores = evaluate_poses(root, localize(root).estimates)
    assert scores.targets == 18 and scores.recall_adi >= 12 / 18
