"""One sequence of a dataset on disk, as posed views."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from viewsphere.dataset.formats.layout import (
    CHECKSUMS,
    DEPTH_GT_FOLDERS,
    INFO_TABLE,
    POSE_SOURCES,
    SUMMARY,
    Layout,
    is_number,
)
from viewsphere.dataset.pose_sources import PoseSources, read_pose_sources
from viewsphere.dataset.tables import Entry, read_cameras, read_truths, read_visibility
from viewsphere.dataset.views import Instance, PosedView, SequenceId
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import rigid
from viewsphere.io.files import list_files
from viewsphere.io.images import IMAGE_SUFFIXES, Size, image_size, read_depth, read_rgb


class Sequence:
    """`sequence[number]` is a view, and iterating gives them all. Files are read when first needed.

    Only views whose colour image is there count; `missing` lists what a partial copy lacks.
    """

    def __init__(self, id: SequenceId, folder: Path, layout: Layout, suffix: str = "") -> None:
        self.id, self.folder, self.layout = id, folder, layout
        self._suffix = suffix

    def __repr__(self) -> str:
        return f"Sequence({self.name})"

    @property
    def name(self) -> str:
        """The name that messages use, such as "test_primesense/01"."""
        return f"{self.folder.parent.name}/{self.folder.name}{self._suffix}"

    def path(self, name: str) -> Path:
        """The path of one of this sensor's files or folders.

        Some BOP datasets keep several sensors in one folder, as rgb_cam1 and scene_gt_cam1.json.
        """
        stem, dot, extension = name.partition(".")
        return self.folder / f"{stem}{self._suffix}{dot}{extension}"

    def with_truths(self, truths: Mapping[int, list[Entry]]) -> "Sequence":
        """The same views with another ground-truth table. No file is changed."""
        other = Sequence(self.id, self.folder, self.layout, self._suffix)
        other.cameras = {number: self.cameras[number] for number in self.numbers}
        other.truths, other.visible_fractions = dict(sorted(truths.items())), {}
        return other

    @cached_property
    def cameras(self) -> Mapping[int, Entry]:
        """The camera table's entries, by view number."""
        path = self.path(self.layout.camera_table)
        return read_cameras(path) if path.exists() else {}

    @cached_property
    def truths(self) -> Mapping[int, list[Entry]]:
        """The ground-truth table's entries, by view number. It is empty without such a table."""
        path = self.path(self.layout.truth_table)
        return read_truths(path) if path.exists() else {}

    @cached_property
    def visible_fractions(self) -> dict[int, list[float]]:
        """BOP's `visib_fract` of each view's instances. It is empty without scene_gt_info.json."""
        path = self.path(INFO_TABLE)
        infos = read_visibility(path).items() if path.exists() else ()
        table = {number: [entry["visib_fract"] for entry in entries] for number, entries in infos}
        for number, fractions in table.items():
            if len(fractions) != len(self.truths.get(number, ())):
                raise InputError(
                    f"{path}: image {number} has other instances than in {self.layout.truth_table}."
                    " `viewsphere convert --format bop` computes the file again."
                )
        return table

    @cached_property
    def obj_ids(self) -> list[int]:
        """The ids of the objects that the views show."""
        return sorted({truth["obj_id"] for number in self.numbers for truth in self.truths.get(number, ())})

    @cached_property
    def pose_sources(self) -> PoseSources | None:
        """What `build` has noted of the recording, or None for a sequence from elsewhere."""
        return read_pose_sources(self.path(POSE_SOURCES))

    @property
    def is_scene(self) -> bool:
        """Whether the number is a scene's. In train it is an object's, unless `build` noted otherwise."""
        return self.id.split != "train" or bool(self.pose_sources and self.pose_sources.kind == "scene")

    @property
    def has_depth_gt(self) -> bool:
        """Whether the sequence holds depth that is drawn from its ground truth, and viewsphere drew it."""
        is_ours = self.path(CHECKSUMS).exists() or self.path(SUMMARY).exists()
        return is_ours and all(self.path(name).is_dir() for name in DEPTH_GT_FOLDERS)

    @property
    def has_camera_poses(self) -> bool:
        return any(camera.get("cam_R_w2c") for camera in self.cameras.values())

    @cached_property
    def colour_files(self) -> dict[int, Path]:
        """The path of each colour image, by view number. Grey images stand in where there are none."""
        return numbered_images(self.path("rgb")) or numbered_images(self.path("gray"))

    @cached_property
    def depth_files(self) -> dict[int, Path]:
        """The path of each depth image, by view number."""
        return numbered_images(self.path("depth"))

    @cached_property
    def numbers(self) -> list[int]:
        """The numbers of the views that have both a camera entry and a colour image."""
        return [number for number in self.cameras if number in self.colour_files]

    @cached_property
    def size(self) -> Size:
        """The images' width and height in pixels."""
        files = [*self.colour_files.values(), *self.depth_files.values()]
        if not files:
            raise InputError(f"{self.folder}: the sequence has no image.")
        for path in files[:-1]:
            with suppress(InputError):  # a corrupt image is named when it is read, and spoils no other
                return image_size(path)
        return image_size(files[-1])

    def __len__(self) -> int:
        return len(self.numbers)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, number: object) -> bool:
        return number in self.cameras and number in self.colour_files

    def __iter__(self) -> Iterator[PosedView]:
        return (self[number] for number in self.numbers)

    def __getitem__(self, number: int) -> PosedView:
        if number not in self:
            raise KeyError(f"{self.folder} has no view {number}")
        camera = self.cameras[number]
        scale = camera.get("depth_scale", self.layout.default_depth_scale)
        depth_file = self.depth_files.get(number)
        posed = camera.get("cam_R_w2c") is not None
        return PosedView(
            number=number,
            K=np.array(camera["cam_K"], float).reshape(3, 3),
            size=self.size,
            rgb=partial(read_rgb, self.colour_files[number], self.size),
            depth=partial(read_depth, depth_file, scale, self.size) if depth_file else None,
            T_camera_world=rigid(camera["cam_R_w2c"], camera["cam_t_w2c"]) if posed else None,
            instances=tuple(
                Instance(truth["obj_id"], rigid(truth["cam_R_m2c"], truth["cam_t_m2c"]))
                for truth in self.truths.get(number, ())
            ),
            sensor=self.id.sensor,
            elevation=camera.get("elev"),
            flipped=camera.get("mode") == 1,
        )

    @property
    def missing(self) -> list[str]:
        """One line for each kind of file or entry that the rest of the sequence calls for."""
        table = self.path(self.layout.camera_table)
        if not table.exists():
            return [f"{self.name}: {table.name} is missing."]
        listed = self.cameras.keys()
        has_depth = self.layout.announces_depth(self.cameras) or self.path("depth").exists()
        lacking = {
            "the colour image": listed - self.colour_files.keys(),
            "the depth image": listed - self.depth_files.keys() if has_depth else set(),
            f"the entry in {table.name}": {*self.colour_files, *self.depth_files, *self.truths} - listed,
            f"the entry in {self.layout.truth_table}": listed - self.truths.keys() if self.truths else set(),
        }
        return [f"{self.name}: {what} is missing for {spans(n)}." for what, n in lacking.items() if n]


def main_sensor(sequences: Iterable[Sequence]) -> str:
    """The sensor meant when none is named: one with test images and depth; as in T-LESS, a Primesense."""

    def rank(s: Sequence) -> tuple[bool, bool, bool, bool, str]:
        usual = s.id.sensor in ("", "primesense", "carmine")
        # Each writer asks this of every sequence, so the folders are not listed.
        colour, depth = s.path("rgb").is_dir() or s.path("gray").is_dir(), s.path("depth").is_dir()
        return not colour, s.id.split != "test", not depth, not usual, s.id.sensor

    return min(sequences, key=rank).id.sensor


def numbered_images(folder: Path) -> dict[int, Path]:
    """Finds a folder's images by view number. Raises InputError if a view has two."""
    found: dict[int, Path] = {}
    for path in list_files(folder, IMAGE_SUFFIXES) if folder.is_dir() else ():
        if is_number(path.stem) and found.setdefault(int(path.stem), path) != path:
            raise InputError(f"{path} and {found[int(path.stem)].name} are one view's images. Remove one.")
    return found


def spans(numbers: set[int], most: int = 8) -> str:
    """Writes view numbers for a message, as "views 0-12, 14", with at most `most` ranges."""
    starts = sorted(n for n in numbers if n - 1 not in numbers)
    ends = sorted(n for n in numbers if n + 1 not in numbers)
    runs = [f"{a}-{b}" if b > a else str(a) for a, b in zip(starts, ends, strict=True)]
    more = f", ... ({len(numbers)} in all)" if len(runs) > most else ""
    return f"view{'s' * (len(numbers) > 1)} {', '.join(runs[:most])}{more}"
