"""`localize` beside OpenCV's point-pair matcher with ICP, on simulated clutter and on real images.

The methods were tuned on scenes with seeds below 100 and on scene 1 of LINEMOD. The T-LESS image was also
used to find faults. Times are CPU seconds per image.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.opencv_pairs import OpenCvLocalizer
from benchmarks.timing import Row, measured
from tests.support.pose_scenes import catalogue, write_scenes
from tests.support.reference import SHARED
from viewsphere.dataset.reader import open_dataset
from viewsphere.evaluation.poses.evaluate import evaluate_poses
from viewsphere.evaluation.poses.results import Estimate
from viewsphere.evaluation.poses.task import find_task
from viewsphere.localization.pairs import PairLocalizer
from viewsphere.localization.templates import TemplateLocalizer


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        for name, tless, seed in [("procedural parts", False, 5000), ("T-LESS models", True, 6000)][
            : 1 + large
        ]:
            if tless and not (SHARED / "data/tless").is_dir():
                yield Row(name, remark="not run: ../shared is absent")
                continue
            root = Path(scratch) / str(seed)
            write_scenes(root, catalogue(tless), range(seed, seed + (10 if large else 1)), 2)
            yield from compare(name, root)
        wall, cpu, peak = measured("localize", root, "-o", Path(scratch) / "results.csv", "--scene", 1)
        yield Row(
            "command, 2 images, with start-up and learning", wall, remark=f"{cpu:.1f} CPU-s, {peak:.0f} MB"
        )
    if large and (SHARED / "data/tless").is_dir():
        yield from compare("real T-LESS 20/13", SHARED / "data/tless")
        with tempfile.TemporaryDirectory() as scratch:
            wall, cpu, peak = measured("localize", SHARED / "data/tless", "-o", Path(scratch) / "results.csv")
        yield Row(
            "command, real T-LESS, with start-up and learning", wall, remark=f"{cpu:.1f} CPU-s, {peak:.0f} MB"
        )
    if large and (SHARED / "data/linemod").is_dir():
        yield from linemod(SHARED / "data/linemod")


def linemod(root):
    """Recall on all images of each scene. The peer is slow here, so both are timed on the first image."""
    dataset = open_dataset(root)
    images = find_task(dataset).images
    meshes = {obj_id: dataset.model(obj_id) for obj_id in images[0].announced}
    ours, peer = PairLocalizer(meshes), OpenCvLocalizer(meshes)
    estimates = search(ours, images)[1]
    for scene, figures in evaluate_poses(dataset, estimates).by_scene.items():
        own = [image for image in images if image.key[0] == scene]
        yield Row(
            f"real LINEMOD scene {scene}, first image: pairs",
            search(ours, own[:1])[0],
            "OpenCV PPF + ICP",
            search(peer, own[:1])[0],
            f"recall {figures['recall_adi']:.1%} of {figures['targets']} in all {len(own)} images",
        )


def search(localizer, images):
    """The CPU seconds per image, without reading it, and the estimates."""
    seconds, estimates = 0.0, []
    for image in images:
        shot, start = shot_of(image), time.process_time()
        found = localizer.find(*shot, image.announced)
        seconds += time.process_time() - start
        estimates += [Estimate(*image.key, each.obj_id, each.score, each.T_world_model) for each in found]
    return seconds / len(images), estimates


def shot_of(image):
    return image.view.rgb(), image.view.depth(), image.view.K


def compare(name, root):
    dataset = open_dataset(root)
    images = [image for image in find_task(dataset).images if image.view.depth]
    meshes = {obj_id: dataset.model(obj_id) for image in images for obj_id in image.announced}
    first = dict([next(iter(images[0].announced.items()))])
    PairLocalizer({obj_id: meshes[obj_id] for obj_id in first}).find(*shot_of(images[0]), first)  # compiles

    def trial(make):
        start = time.process_time()
        localizer = make(meshes)
        learning = (time.process_time() - start) / len(meshes)
        seconds, estimates = search(localizer, images)
        scores = evaluate_poses(dataset, estimates)
        interval = " ({:.1%} to {:.1%})".format(*scores.intervals["recall_adi"]) * (len(images) > 1)
        recall = f"recall {scores.recall_adi:.1%}{interval} of {scores.targets}, AR {scores.ar:.1%}"
        return seconds, f"{recall}, {learning:.2f} s to learn a model"

    (ours, remark), (peer, peer_remark) = trial(PairLocalizer), trial(OpenCvLocalizer)
    feature = f"{name}, {len(images)} images"
    yield Row(f"{feature}: pairs", ours, "OpenCV PPF + ICP", peer, f"{remark}; OpenCV: {peer_remark}")
    seconds, remark = trial(lambda meshes: TemplateLocalizer(meshes, dataset.views("train", "primesense")))
    yield Row(f"{feature}: templates", seconds, remark=remark)
