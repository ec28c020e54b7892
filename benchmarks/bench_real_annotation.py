"""Ground truth on real and path-traced scenes, beside OpenCV's point pairs with ICP; and what is not there.

`VIEWSPHERE_POSE_SETS=FOLDER,...` adds the first image of each test scene of further BOP datasets.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.opencv_pairs import OpenCvLocalizer
from benchmarks.timing import Row, measured, timed
from tests.support import real_scenes
from tests.support.annotation_scenes import crowded_scene, hand_held_parts
from tests.support.real_scenes import DATA, KnownScene, confirmed, surplus_try
from viewsphere.annotation.instances import find_in_scene
from viewsphere.annotation.scene import Scene
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.geometry.transforms import invert
from viewsphere.registration.search.model import Model


def run(large):
    if not DATA.is_dir():
        yield Row("annotate real scenes", remark="../shared is absent")
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        scenes = [real_scenes.linemod(number) for number in ((1, 2, 3) if large else (3,))]
        find_in_scene(Scene(scenes[0].views[:3]), scenes[0].models, [1])  # compiles
        for scene in scenes:
            yield command_row(scene, DATA / f"linemod/test/{int(scene.name[-1]):06d}", scratch)
        if not large:
            return
        scenes.append(real_scenes.tless())
        yield command_row(scenes[-1], DATA / "tless/test_primesense/20", scratch)
        recorded = [real_scenes.desk(scratch), real_scenes.eraser(scratch)]
        recorded += [real_scenes.traced(name, scratch) for name in ("matte", "mixed")]
    yield from map(python_row, recorded)
    for root in filter(None, os.environ.get("VIEWSPHERE_POSE_SETS", "").split(",")):
        for sequence in open_dataset(root).select("test"):
            yield python_row(real_scenes.dataset_scene(root, sequence.id.number, slice(1)))
    yield from surplus_rows(scenes + recorded, range(50))


def _text(tally):
    return f"{tally['right']} of {tally['of']} right and {tally['wrong']} wrong"


def command_row(scene, sequence, scratch):
    """The whole command: start-up, learning the models, and writing the new dataset with its masks."""
    out = scratch / scene.name
    wall, cpu, peak = measured("annotate", sequence, "--objects", ",".join(map(str, scene.listed)), "-o", out)
    first = next(iter(open_dataset(out).views()))
    T_world_camera = invert(scene.views[0].T_camera_world)
    ours = scene.tally((each.obj_id, T_world_camera @ each.T_camera_model) for each in first.instances)
    seconds, theirs = _opencv(scene)
    remark = f"{_text(ours)}, {cpu:.1f} CPU-s, {peak:.0f} MB; OpenCV, in each view: {_text(theirs)}"
    return Row(f"annotate {scene.name}, {len(scene.views)} views", wall, "OpenCV PPF + ICP", seconds, remark)


def _opencv(scene):
    """It has no way to join views, so it takes each by itself. Its models are learnt once."""
    start, counts, total = time.perf_counter(), Counter(scene.listed), Counter()
    peer = OpenCvLocalizer({obj_id: scene.models[obj_id].mesh for obj_id in counts})
    for view in scene.views:
        found = peer.find(view.rgb(), view.depth(), view.K, counts)
        total.update(scene.tally((f.obj_id, invert(view.T_camera_world) @ f.T_world_model) for f in found))
    return time.perf_counter() - start, total


def python_row(scene):
    seconds, findings = timed(lambda: find_in_scene(Scene(scene.views), scene.models, scene.listed))
    return Row(
        f"find {scene.name}, {len(scene.views)} views",
        seconds,
        remark=_text(scene.tally(confirmed(findings))),
    )


def surplus_rows(real, seeds):
    tless, parts = real_scenes.dataset_models(DATA / "tless"), {i: Model(part_mesh(i)) for i in range(1, 13)}
    strangers = [*tless.values(), *parts.values(), *real[0].models.values()]

    def simulated(name, models, views, placed):
        return KnownScene(name, views, models, [(part.obj_id, part.T_world_model) for part in placed])

    makers = [lambda seed, scene=scene: scene for scene in real] + [
        lambda seed: real_scenes.linemod(1 + seed % 3, slice(seed % 14, seed % 14 + 1)),
        lambda seed: simulated(
            "crowded", tless, *crowded_scene({i: m.mesh for i, m in tless.items()}, 100 + seed)
        ),
        lambda seed: simulated("hand-held", parts, *hand_held_parts(100 + seed)),
    ]
    total = Counter()
    for seed in seeds:
        scene = makers[seed % len(makers)](seed)
        total.update(tally := surplus_try(scene, strangers, seed))
        if tally["wrong"]:
            yield Row(f"try {seed}, {scene.name}", remark=_text(tally))
    yield Row(f"{len(seeds)} tries with an absent object or one too many", remark=_text(total))
