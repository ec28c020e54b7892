"""Converting a dataset between the T-LESS and BOP layouts, with nothing lost."""

import errno
import os
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from viewsphere.dataset.bop.index import put_index
from viewsphere.dataset.bop.labels import write_labels
from viewsphere.dataset.layout import (
    BOP,
    COCO_FILE,
    DEPTH_UNIT_MM,
    INFO_TABLE,
    MASK_FOLDERS,
    TLESS,
    Layout,
    layout_named,
)
from viewsphere.dataset.manifest import MANIFEST, SharedFiles
from viewsphere.dataset.models import put_model_descriptions
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.staging import LEDGER, WORK_FOLDER, checksums, claim
from viewsphere.dataset.tables import Entry, Table, projected_box, write_table
from viewsphere.dataset.views import DatasetFormat
from viewsphere.errors import InputError
from viewsphere.files import staged_folder
from viewsphere.geometry.mesh_files import write_ply
from viewsphere.geometry.transforms import rigid
from viewsphere.images import read_raw_depth
from viewsphere.png import encode_png
from viewsphere.progress import parallel_map


@dataclass(frozen=True)
class Conversion:
    sequences: int
    views: int
    missing: list[str]
    """What the source lacks, and so the result too."""


def convert_dataset(source: Path | str, out: Path | str, format: DatasetFormat) -> Conversion:
    """Writes the new folder `out`, whole or not at all. Files that neither layout knows are copied along."""
    dataset, layout, out = open_dataset(source), layout_named(format), Path(out)
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(f"{out} lies inside the dataset that is being converted. Choose a folder outside.")
    missing = dataset.missing
    with staged_folder(out) as root:
        done = {dataset.root / MANIFEST, dataset.root / WORK_FOLDER, *SharedFiles(dataset.root).derived}
        for kind in ("cad", "reconst", "eval"):
            _copy_models(dataset, kind, root, layout, done)
        copies = [_convert_sequence(dataset, sequence, root, layout) for sequence in dataset.sequences]
        _copy_the_rest(dataset, root, layout, done)
        if layout is BOP:
            _write_shared_files(dataset, root, copies, out.resolve().name)
    return Conversion(len(dataset.sequences), sum(map(len, dataset.sequences)), missing)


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
        claim(folder, checksums(folder, written) | labels)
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


def _copy_the_rest(dataset: Dataset, root: Path, layout: Layout, done: set[Path]) -> None:
    """All but what has been converted, and the labels that can be computed from it."""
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
        folders[:] = [name for name in folders if _is_worth_entering(here / name, done)]
        for name in names:
            if here / name not in done and (here / name).is_file() and not (moved[here] / name).exists():
                _copy(here / name, moved[here] / name)


def _is_worth_entering(folder: Path, done: set[Path]) -> bool:
    """Labs link large folders in from other disks, but a link that leads upwards would never end."""
    circular = folder.is_symlink() and any(
        p.resolve().is_relative_to(folder.resolve()) for p in folder.parents
    )
    return folder not in done and folder.name != "__pycache__" and not circular


def _write_shared_files(dataset: Dataset, root: Path, copies: list[Sequence], title: str) -> None:
    folders = (dataset.layout.models_folder(dataset.root, kind) for kind in ("cad", "reconst"))
    names = (re.fullmatch(r"obj_([0-9]+)", path.stem) for folder in folders for path in folder.glob("*.ply"))
    obj_ids = sorted(filter(dataset.model_file, {int(name[1]) for name in names if name}))
    files = SharedFiles(root)
    put_model_descriptions(files, BOP, {i: dataset.model(i) for i in obj_ids}, set(), {})
    put_index(files, copies, copies, title, extend=False)
    for path, content in files.changes.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
