"""Copying sequences and models into a new dataset of either layout, with nothing lost.

Images are copied byte for byte, labels are rendered afresh, and files that no layout knows are taken along.
"""

import os
import re
from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path

from viewsphere.dataset.checksums import checksums_text, read_checksums
from viewsphere.dataset.formats.layout import (
    CHECKSUMS,
    DEPTH_GT_FOLDERS,
    LABEL_FILES,
    MODEL_KINDS,
    ONBOARDING_FOLDER,
    POSE_ERRORS,
    POSE_SOURCES,
    Layout,
)
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.links import lies_outside
from viewsphere.dataset.models import copy_model_file
from viewsphere.dataset.pose_sources import PoseSources
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import write_table
from viewsphere.dataset.writing.derived import DERIVED_FILES, drawn_from, write_derived
from viewsphere.dataset.writing.descriptions import put_model_descriptions
from viewsphere.dataset.writing.excerpts import planned_excerpts, write_excerpt
from viewsphere.dataset.writing.ledger import LEDGER, checksums, claim, is_as_written
from viewsphere.dataset.writing.manifest import MANIFEST, SharedFiles
from viewsphere.dataset.writing.overview import put_overview
from viewsphere.dataset.writing.sources import (
    SOURCES,
    SequenceSources,
    model_sources,
    sequence_sources,
    shape_fingerprint,
)
from viewsphere.dataset.writing.staging import WORK_FOLDER
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import copy_file, digest
from viewsphere.io.mesh_files import texture_file
from viewsphere.parallel import parallel_map


def copy_dataset(dataset: Dataset, layout: Layout, target: ConversionTarget) -> None:
    """Writes all of `dataset` into the target's folder, in `layout`."""
    root, shared = target.folder, SharedFiles(dataset.root)
    done = {dataset.root / name for name in (MANIFEST, SOURCES, CHECKSUMS, WORK_FOLDER)} | shared.derived
    done |= {ledger.parent for ledger in dataset.root.glob(f"{ONBOARDING_FOLDER}/*/{LEDGER}")}
    for kind in MODEL_KINDS:
        _copy_models(dataset, kind, root, layout, done)
    copies = [copy_sequence(dataset, each, root, layout, with_provenance=True) for each in dataset.sequences]
    target.links_left_out.extend(_copy_the_rest(dataset, root, layout, done, target.follow_links))
    files = _inherited(dataset, shared, root, layout)
    write_shared_files(dataset, files, layout, copies, target.final_path.name)


def copy_model(
    dataset: Dataset, obj_id: int, kind: str, source: Path, root: Path, layout: Layout
) -> list[Path]:
    """Copies `source`, which is the dataset's model of this object and kind, into the dataset at `root`.

    Returns the images of its texture, which are copied with it.
    """
    images = copy_model_file(source, copy := layout.model_file(root, kind, obj_id))
    layout.adapt_model(copy, partial(dataset.model, obj_id, kind))
    return images


def copy_sequence(
    dataset: Dataset, sequence: Sequence, root: Path, layout: Layout, *, with_provenance: bool
) -> Sequence:
    """Writes a sequence's images, tables and labels into the dataset at `root`, and returns the copy.

    `dataset` supplies the models, and the other sensors' depth. `with_provenance` also carries over the
    records that let `build` replace the sequence, and so suits only a copy with unchanged poses.
    """
    folder = layout.sequence_folder(root, sequence.id)
    folder.mkdir(parents=True)
    written = _copy_views(dataset, sequence, folder, layout)
    copy = Sequence(sequence.id, folder, layout)
    copy.truths = sequence.truths
    if with_provenance:
        notes = (sequence.folder / name for name in (POSE_ERRORS, POSE_SOURCES))
        own = (path for path in notes if path.is_file() and not lies_outside(path, dataset.root))
        written += [copy_file(path, folder / path.name) for path in own]
    elif sequence.pose_sources:
        written.append(folder / POSE_SOURCES)
        written[-1].write_text(PoseSources(kind=sequence.pose_sources.kind).model_dump_json())
    models = {obj_id: dataset.model(obj_id) for obj_id in sequence.obj_ids if dataset.has_models(sequence)}
    depth_gt = sequence.has_depth_gt or (False if with_provenance else None)
    sums = write_derived(copy, models, dataset.sequences, depth_gt=depth_gt, source=sequence)
    if with_provenance and not models:  # the labels are then carried along as they are
        listed = read_checksums(sequence.folder).items()
        sums |= {name: crc for name, crc in listed if name.partition("/")[0] in DERIVED_FILES}
    sums = _with_checksums_file(folder, sums | checksums(folder, written))
    if with_provenance:
        _copy_provenance(sequence, copy, models, sums)
    return copy


def _with_checksums_file(folder: Path, sums: dict[str, int]) -> dict[str, int]:
    """Writes the folder's checksums, and returns them together with that file's own."""
    (folder / CHECKSUMS).write_bytes(checksums_text(sums).encode())
    return sums | checksums(folder, [folder / CHECKSUMS])


def write_shared_files(
    dataset: Dataset, files: SharedFiles, layout: Layout, copies: list[Sequence], title: str
) -> None:
    """Completes a new dataset with what its layout derives from the models of `dataset` and the `copies`."""
    if layout.derives_models:
        obj_ids = filter(dataset.model_file, dataset.model_ids(("cad", "reconst")))
        put_model_descriptions(files, layout, {obj_id: dataset.model(obj_id) for obj_id in obj_ids})
    for folder, sequence, numbers in planned_excerpts(files.root, copies, copies):
        claim(folder, _with_checksums_file(folder, write_excerpt(sequence, numbers, folder)))
    put_overview(files, layout, copies, copies, title, extend=False)
    if files.written or files.descriptions:
        files.put_sources()
    for path, content in files.changes.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)


def _copy_models(dataset: Dataset, kind: str, root: Path, layout: Layout, done: set[Path]) -> None:
    folder = dataset.layout.models_folder(dataset.root, kind)
    paths, images = sorted(set(filter(Path.is_file, folder.glob("*"))) - done), set()
    for path in paths:
        if model := re.fullmatch(r"obj_([0-9]{1,6})\.ply", path.name, re.IGNORECASE):
            images.update(copy_model(dataset, int(model[1]), kind, path, root, layout))
            done.add(path)
    for path in set(paths) - done:
        copy = layout.models_folder(root, kind) / path.name
        if path.resolve() not in {image.resolve() for image in images} and not copy.exists():
            copy_file(path, copy)
    done.update(paths)


def _copy_provenance(
    sequence: Sequence, copy: Sequence, models: Mapping[int, Mesh], sums: Mapping[str, int]
) -> None:
    """`models` is empty unless each object has one. `sums` are the checksums of the copy's files."""
    if (sequence.folder / LEDGER).exists():
        # What the user has edited stays theirs in the copy, so that no later build replaces it.
        tables = [(each.camera_table, each.truth_table) for each in (sequence.layout, copy.layout)]
        edited = {new for old, new in zip(*tables, strict=True) if not is_as_written(sequence.folder, old)}
        claim(copy.folder, {name: crc for name, crc in sums.items() if name not in edited})
    if (sequence.folder / SOURCES).exists():
        sources = sequence_sources(sequence.folder)
        if models:
            named = {i: mesh for i, mesh in models.items() if str(i) in sources.models}
            sources = SequenceSources(models=model_sources(named), masks=drawn_from(copy))
        (copy.folder / SOURCES).write_text(sources.model_dump_json())


def _copy_views(dataset: Dataset, sequence: Sequence, folder: Path, layout: Layout) -> list[Path]:
    # The layouts assume different depth scales, so it is stated wherever there is depth.
    scale = {"depth_scale": sequence.layout.default_depth_scale} if sequence.depth_files else {}
    cameras = {n: each if "depth_scale" in each else each | scale for n, each in sequence.cameras.items()}

    def copy_image(kind: str, item: tuple[int, Path]) -> Path:
        number, path = item
        target = copy_file(path, folder / kind / layout.image_name(number, path.suffix.lower()))
        if kind == "depth" and number in cameras:
            return layout.adapt_depth(path, target, cameras[number])
        return target

    written: list[Path] = []
    for kind, files in (("rgb", sequence.colour_files), ("depth", sequence.depth_files)):
        if files:
            written += parallel_map(partial(copy_image, kind), files.items(), f"Copying {sequence.name}")
    truths = layout.adapt_truths(dataset, sequence)
    for name, table in ((layout.camera_table, cameras), (layout.truth_table, truths)):
        if table:
            write_table(folder / name, table)
            written.append(folder / name)
    return written


def _copy_the_rest(
    dataset: Dataset, root: Path, layout: Layout, done: set[Path], follow_links: bool
) -> list[Path]:
    """All but what has been converted, and the labels that follow from it. Gives the links left out."""
    links: list[Path] = []
    moved = {dataset.layout.models_folder(dataset.root, "cad"): layout.models_folder(root, "cad")}
    for sequence in dataset.sequences:
        moved[sequence.folder] = layout.sequence_folder(root, sequence.id)
        tables = (dataset.layout.camera_table, dataset.layout.truth_table)
        labels = [*LABEL_FILES, *DEPTH_GT_FOLDERS * sequence.has_depth_gt] * dataset.has_models(sequence)
        done |= {sequence.folder / LEDGER, *map(sequence.path, (*tables, *labels))}
        done |= {*sequence.colour_files.values(), *sequence.depth_files.values()}
    for parent, folders, names in os.walk(dataset.root, followlinks=True):
        here = Path(parent)
        moved.setdefault(here, root if here == dataset.root else moved.get(here.parent, root) / here.name)
        entries = (here / name for name in (*folders, *names))
        outside = (
            [] if follow_links else [p for p in entries if p not in done and lies_outside(p, dataset.root)]
        )
        links += outside
        done.update(outside)
        folders[:] = [name for name in folders if _is_worth_entering(here / name, done)]
        for name in names:
            if here / name not in done and (here / name).is_file() and not (moved[here] / name).exists():
                copy_file(here / name, moved[here] / name)
    return sorted(links)


def _is_worth_entering(folder: Path, done: set[Path]) -> bool:
    """Labs link large folders in from other disks, but a link that leads upwards would never end."""
    circular = folder.is_symlink() and any(
        p.resolve().is_relative_to(folder.resolve()) for p in folder.parents
    )
    return folder not in done and folder.name != "__pycache__" and not circular


def _inherited(dataset: Dataset, shared: SharedFiles, root: Path, layout: Layout) -> SharedFiles:
    """The copy's shared files. Models and descriptions that `build` wrote stay its own."""
    files = SharedFiles(root)
    for obj_id, known in shared.descriptions.items():
        present = {"model": shape_fingerprint(dataset.model(obj_id))} if dataset.model_file(obj_id) else {}
        files.descriptions[obj_id] = known.model_copy(update={"made_from": known.made_from | present})
    for obj_id, kind in product(shared.descriptions, ("cad", "reconst")):
        old, new = (
            dataset.layout.model_file(dataset.root, kind, obj_id),
            layout.model_file(root, kind, obj_id),
        )
        for source, copy in ((old, new), (texture_file(old), texture_file(new))):
            if source in shared.written and copy.exists():
                # A textured model names its image, so its copy can differ from it.
                is_edited = shared.is_edited(source)
                files.written[copy] = shared.written[source] if is_edited else (digest(copy.read_bytes()),)
    return files
