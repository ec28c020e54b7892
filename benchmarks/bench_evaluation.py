"""`evaluate poses` beside bop_toolkit's eval_bop19_pose.py, on a simulated BOP export."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import peer_toolkits as peer
from benchmarks.timing import Row, command, timed
from tests.support.pose_scenes import catalogue, write_scenes
from viewsphere.dataset.reader import open_dataset
from viewsphere.evaluation.poses.evaluate import evaluate_poses
from viewsphere.evaluation.poses.results import Estimate, write_results
from viewsphere.geometry.transforms import from_vector


def true_estimates(dataset):
    """The more visible first, since only as many estimates count as there are targets."""
    return [
        Estimate(scene.id.number, view.number, instance.obj_id, visible, instance.T_camera_model)
        for scene in open_dataset(dataset).select("test")
        for view in scene
        for instance, visible in zip(view.instances, scene.visible_fractions[view.number], strict=True)
    ]


def disturbed(estimates, seed=0):
    """From half a millimetre and half a degree to 30 of each, so that every threshold decides some."""
    random = np.random.default_rng(seed)
    sizes = np.exp(random.uniform(np.log(0.5), np.log(30), len(estimates)))
    steps = random.normal(size=(len(sizes), 6)) * sizes[:, None] * np.repeat([np.pi / 180, 1], 3)
    return [
        replace(estimate, score=random.random(), T_camera_model=estimate.T_camera_model @ from_vector(step))
        for estimate, step in zip(estimates, steps, strict=True)
    ]


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        dataset = Path(scratch) / "simulated"
        scenes, views = (8, 12) if large else (1, 6)
        write_scenes(dataset, catalogue(), range(700, 700 + scenes), views, "bop")
        yield from compare(dataset, large)


def compare(dataset, large):
    truth = true_estimates(dataset)
    estimates = disturbed(truth[:1000])
    results = dataset.with_name(f"disturbed_{dataset.name}-test.csv")
    write_results(results, estimates)
    name = f"{len(estimates)} estimates"
    yield Row(f"evaluate_poses(), {name}", timed(lambda: evaluate_poses(dataset, results), 2)[0])
    seconds, output = timed(lambda: command("evaluate", "poses", dataset, results, "--json"), 2)
    ours, row = json.loads(output), Row(f"evaluate poses, {name}", seconds)
    if not large or not peer.has("BOP_TOOLKIT"):
        # Its run starts 123 processes, however few the estimates.
        yield replace(row, remark=peer.NO_BOP if large else "bop_toolkit runs with --large only")
        return
    peer_seconds, theirs = timed(lambda: peer.bop_scores(dataset, results))
    remark = f"ar {ours['ar']:.5f} and {theirs['bop19_average_recall']:.5f}"
    yield replace(row, peer="bop_toolkit", peer_seconds=peer_seconds, remark=remark)
    theirs = peer.bop_scores(dataset, results, "bop24")
    yield Row("detection, the same", remark=f"ap {ours['ap']:.5f}, bop_toolkit {theirs['bop24_mAP']:.5f}")
    write_results(results := dataset.with_name(f"truth_{dataset.name}-test.csv"), truth)
    recall = peer.bop_scores(dataset, results)["bop19_average_recall"]
    yield Row("the export's ground truth as results", remark=f"bop_toolkit gives ar {recall:.5f}")
