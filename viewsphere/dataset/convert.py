"""Converting a dataset between the T-LESS and BOP layouts, with nothing lost."""

import errno
import os
import re
import shutil
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.formats.bop.index import put_index
from viewsphere.dataset.formats.bop.labels import write_labels
from viewsphere.dataset.formats.layout import (
    BOP,
    COCO_FILE,
    DEPTH_UNIT_MM,
    INFO_TABLE,
    MASK_FOLDERS,
    TLESS,
    Layout,
    layout_named,
)
from viewsphere.dataset.links import check_no_data_outside, lies_outside
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, Table, projected_box, write_table
from viewsphere.dataset.views import DatasetFormat
from viewsphere.dataset.writing.descriptions import put_model_descriptions
from viewsphere.dataset.writing.ledger import LEDGER, checksums, claim, is_as_written
from viewsphere.dataset.writing.manifest import MANIFEST, SharedFiles
from viewsphere.dataset.writing.sources import (
    SOURCES,
    SequenceSources,
    mask_sources,
    model_sources,
    sequence_sources,
    shape_fingerprint,
)
from viewsphere.dataset.writing.staging import WORK_FOLDER
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import rigid
from viewsphere.io.files import staged_folder
from viewsphere.io.images import read_raw_depth
from viewsphere.io.mesh_files import write_ply
from viewsphere.io.png import encode_png
from viewsphere.parallel import parallel_map


@dataclass(frozen=True)
class Conversion:
    sequences: int
    views: int
    missing: list[str]
    """What the source lacks, and so the result too."""
    links_left_out: list[Path]
    """Further files and folders that are links out of the dataset."""


def convert_dataset(
    source: Path | str, out: Path | str, format: DatasetFormat, *, follow_links: bool = False
) -> Conversion:
    """Writes the new folder `out`, whole or not at all. Files that neither layout knows are copied along.

    Without `follow_links`, nothing outside `source` is read: an image, table or model that is a link out of
    it raises InputError, and any other such link is left out. A stale sequence raises it too.
    """
    dataset, layout, out = open_dataset(source), layout_named(format), Path(out)
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(f"{out} lies inside the dataset that is being converted. Choose a folder outside.")
    if not follow_links:
        check_no_data_outside(dataset)
    missing, shared = dataset.missing, SharedFiles(dataset.root)
    if stale := stale_faults(dataset, masks=False):
        raise InputError(stale[0])
    with staged_folder(out) as root:
        done = {dataset.root / name for name in (MANIFEST, SOURCES, WORK_FOLDER)} | shared.derived
        for kind in ("cad", "reconst", "eval"):
            _copy_models(dataset, kind, root, layout, done)
        copies = [_convert_sequence(dataset, sequence, root, layout) for sequence in dataset.sequences]
        links = _copy_the_rest(dataset, root, layout, done, follow_links)
        files = _inherited(dataset, shared, root, layout)
        if layout is BOP:
            _put_bop_files(dataset, files, copies, out.resolve().name)
        if files.written or files.descriptions:
            files.put_sources()
        for path, content in files.changes.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
    return Conversion(len(dataset.sequences), sum(map(len, dataset.sequences)), missing, links)


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        return shutil.copyfile(source, target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # copyfile blames the source
            raise OSError(error.errno, error.strerror) from error
        raise


def _copy_models(dataset: Dataset, kind: str, root: Path, layout: Layout, done: set[Path]) -> None:
    folder = dataset.layout.models_folder(dataset.root, kind)
    for path in sorted(set(filter(Path.is_file, folder.glob("*"))) - done):
        done.add(path)
        if not (model := re.fullmatch(r"obj_([0-9]{1,6})\.ply", path.name, re.IGNORECASE)):
            _copy(path, layout.models_folder(root, kind) / path.name)
            continue
        target = _copy(path, layout.model_file(root, kind, int(model[1])))
        with path.open("rb") as file:
            if layout is TLESS and b"format binary" in file.read(256):  # which its toolkit cannot read
                write_ply(target, dataset.model(int(model[1]), kind))


def _convert_sequence(dataset: Dataset, sequence: Sequence, root: Path, layout: Layout) -> Sequence:
    folder = layout.sequence_folder(root, sequence.id)
    folder.mkdir(parents=True)
    written = _copy_views(dataset, sequence, folder, layout)
    copy, labels = Sequence(sequence.id, folder, layout), {}
    copy.truths = sequence.truths
    if layout is BOP and dataset.has_models(sequence):
        occlusion = dataset.occlusion(sequence)
        # Depth is read from the source, so that a message names the user's own file.
        labels = write_labels(copy, lambda view: occlusion.masks(sequence[view.number]))
    if (sequence.folder / LEDGER).exists():
        # What the user has edited stays theirs in the copy, so that no later build replaces it.
        tables = [(each.camera_table, each.truth_table) for each in (dataset.layout, layout)]
        edited = {new for old, new in zip(*tables, strict=True) if not is_as_written(sequence.folder, old)}
        claim(folder, checksums(folder, (path for path in written if path.name not in edited)) | labels)
    if (sequence.folder / SOURCES).exists():
        sources = sequence_sources(sequence.folder)
        if dataset.has_models(sequence):
            named = {i: dataset.model(i) for i in sequence.obj_ids if str(i) in sources.models}
            masks = mask_sources(sequence.truths) if labels else {}
            sources = SequenceSources(models=model_sources(named), masks=masks)
        (folder / SOURCES).write_text(sources.model_dump_json())
    return copy


def _copy_views(dataset: Dataset, sequence: Sequence, folder: Path, layout: Layout) -> list[Path]:
    # The layouts assume different depth scales, so it is stated wherever there is depth.
    scale = {"depth_scale": sequence.layout.default_depth_scale} if sequence.depth_files else {}
    cameras = {n: each if "depth_scale" in each else each | scale for n, each in sequence.cameras.items()}

    def copy_image(kind: str, item: tuple[int, Path]) -> Path:
        number, path = item
        target = _copy(path, folder / kind / layout.image_name(number, path.suffix.lower()))
        if kind == "depth" and layout is TLESS and number in cameras:
            return _in_tenths(path, target, cameras[number])
        return target

    written: list[Path] = []
    for kind, files in (("rgb", sequence.colour_files), ("depth", sequence.depth_files)):
        if files:
            written += parallel_map(partial(copy_image, kind), files.items(), f"Copying {sequence.name}")
    truths = _with_boxes(dataset, sequence) if layout is TLESS else sequence.truths
    for name, table in ((layout.camera_table, cameras), (layout.truth_table, truths)):
        if table:
            write_table(folder / name, table)
            written.append(folder / name)
    return written


def _in_tenths(source: Path, path: Path, camera: Entry) -> Path:
    """The T-LESS toolkit assumes PNG in 0.1 mm. Depth that would not fit exactly keeps its own scale."""
    if camera["depth_scale"] == DEPTH_UNIT_MM and path.suffix == ".png":
        return path
    units = read_raw_depth(source).astype(float) * (camera["depth_scale"] / DEPTH_UNIT_MM)
    if units.max() > 65535 or np.abs(units - units.round()).max() > 1e-6:
        return path
    path.unlink()
    path.with_suffix(".png").write_bytes(encode_png(units.round().astype(np.uint16)))
    camera["depth_scale"] = DEPTH_UNIT_MM
    return path.with_suffix(".png")


def _with_boxes(dataset: Dataset, sequence: Sequence) -> Table[list[Entry]]:
    def boxed(number: int, truth: Entry) -> Entry:
        if "obj_bb" in truth or number not in sequence.cameras or not dataset.model_file(truth["obj_id"]):
            return truth
        T, K = rigid(truth["cam_R_m2c"], truth["cam_t_m2c"]), sequence.cameras[number]["cam_K"]
        return truth | {"obj_bb": projected_box(dataset.model(truth["obj_id"]), T, np.reshape(K, (3, 3)))}

    table: Table[list[Entry]] = Table()
    for number, truths in sequence.truths.items():
        table[number] = [boxed(number, truth) for truth in truths]
    return table


def _copy_the_rest(
    dataset: Dataset, root: Path, layout: Layout, done: set[Path], follow_links: bool
) -> list[Path]:
    """All but what has been converted, and the labels that follow from it. Gives the links left out."""
    links: list[Path] = []
    moved = {dataset.layout.models_folder(dataset.root, "cad"): layout.models_folder(root, "cad")}
    for sequence in dataset.sequences:
        moved[sequence.folder] = layout.sequence_folder(root, sequence.id)
        tables = (dataset.layout.camera_table, dataset.layout.truth_table)
        labels = (INFO_TABLE, COCO_FILE, *MASK_FOLDERS) if dataset.has_models(sequence) else ()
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
                _copy(here / name, moved[here] / name)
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
        if old in shared.written and new.exists():
            files.written[new] = shared.written[old]
    return files


def _put_bop_files(dataset: Dataset, files: SharedFiles, copies: list[Sequence], title: str) -> None:
    folders = (dataset.layout.models_folder(dataset.root, kind) for kind in ("cad", "reconst"))
    names = (re.fullmatch(r"obj_([0-9]+)", path.stem) for folder in folders for path in folder.glob("*.ply"))
    obj_ids = sorted(filter(dataset.model_file, {int(name[1]) for name in names if name}))
    put_model_descriptions(files, BOP, {i: dataset.model(i) for i in obj_ids})
    put_index(files, copies, copies, title, extend=False)
