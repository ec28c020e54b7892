"""The files that all sequences share, and which of them we wrote and so may write again."""

from functools import cached_property
from pathlib import Path

from viewsphere.dataset.formats.layout import sequence_folders
from viewsphere.dataset.writing.ledger import LEDGER
from viewsphere.dataset.writing.sources import SOURCES, DatasetSources, dataset_sources
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import digest

MANIFEST = "viewsphere.json"


class SharedFileRecord(Schema):
    """The content of viewsphere.json. `derived` names the files that we computed and may write again."""

    format_version: int = 1
    main_sensor: str = ""
    """The sensor that camera.json and the targets without a sensor's name are for."""
    derived: tuple[str, ...] = ()


def read_manifest(root: Path) -> SharedFileRecord:
    path = root / MANIFEST
    return validate(SharedFileRecord, read_json(path), path) if path.exists() else SharedFileRecord()


class SharedFiles:
    """Changes to the files that all sequences share, gathered so that they can be made together."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.changes: dict[Path, bytes] = {}
        sources = dataset_sources(root)
        self.written = {root / name: fingerprints for name, fingerprints in sources.files.items()}
        self.descriptions = dict(sources.descriptions)
        listed = (root / name for name in read_manifest(root).derived)
        self.derived = {path for path in listed if not self.is_edited(path)}
        """What we computed from the rest. A file that the user has edited is theirs."""

    @cached_property
    def all_built_here(self) -> bool:
        """The first release kept no fingerprints of shared files, so this is the sign that it wrote them."""
        folders = sequence_folders(self.root).values()
        return bool(folders) and all((folder / LEDGER).exists() for folder in folders)

    def exists(self, path: Path) -> bool:
        return path in self.changes or path.exists()

    def is_edited(self, path: Path) -> bool:
        return path in self.written and path.is_file() and digest(path.read_bytes()) not in self.written[path]

    def is_ours(self, path: Path) -> bool:
        return path in self.derived or not self.exists(path)

    def merge(self, path: Path, content: bytes | str) -> None:
        """Plans to write content that keeps whatever the user has put into the file."""
        data = content.encode() if isinstance(content, str) else content
        if path.exists() and path.read_bytes() == data:
            return
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise InputError(
                f"{path} would be written through a link, outside the dataset. Replace the link by a copy."
            )
        self.changes[path] = data

    def put(self, path: Path, content: bytes | str) -> None:
        """Plans to write a file as ours. Raises InputError if that would undo an edit of the user."""
        self.merge(path, content)
        if path in self.changes:
            if self.is_edited(path):
                raise InputError(
                    f"{path} was changed after `build` wrote it, and is kept. Move it away first."
                )
            earlier = [digest(path.read_bytes())] if path.exists() else []
            self.written[path] = (digest(self.changes[path]), *earlier)

    def replace(self, path: Path, content: bytes) -> None:
        """Does as `put`, and also refuses to replace a file that came from elsewhere."""
        foreign = path.exists() and path not in self.written and path not in self.derived
        self.put(path, content)
        if foreign and path in self.changes and not (self.all_built_here and _is_our_ply(path)):
            raise InputError(f"{path} was not written by `build`, and is kept. Move it away first.")

    def derive(self, path: Path, content: bytes | str) -> None:
        """Plans to write a computed file. One that came with the dataset, or was edited, is left as it is."""
        if self.is_ours(path):
            self.derived.add(path)
            self.put(path, content)

    def put_manifest(self, main_sensor: str) -> None:
        names = sorted(path.relative_to(self.root).as_posix() for path in self.derived)
        manifest = SharedFileRecord(main_sensor=main_sensor, derived=tuple(names))
        self.merge(self.root / MANIFEST, manifest.model_dump_json(indent=1) + "\n")

    def put_sources(self) -> None:
        """Plans to write the provenance record, and so must be the last of the changes."""
        files = {path.relative_to(self.root).as_posix(): each for path, each in sorted(self.written.items())}
        sources = DatasetSources(files=files, descriptions=dict(sorted(self.descriptions.items())))
        self.merge(self.root / SOURCES, sources.model_dump_json(indent=1) + "\n")


def _is_our_ply(path: Path) -> bool:
    """Other programs name themselves in a comment, or write binary."""
    with path.open("rb") as file:
        return file.read(64).startswith(b"ply\nformat ascii 1.0\nelement vertex ")
