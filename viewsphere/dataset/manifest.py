"""viewsphere.json in a BOP dataset: which shared files we derived, and so may write again."""

from pathlib import Path

from viewsphere.documents import Schema, read_json, validate

MANIFEST = "viewsphere.json"


class Manifest(Schema):
    format_version: int = 1
    main_sensor: str = ""
    """The sensor that camera.json and the targets without a sensor's name are for."""
    derived: tuple[str, ...] = ()


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    return validate(Manifest, read_json(path), path) if path.exists() else Manifest()


class SharedFiles:
    """Changes to the files that all sequences share, gathered so that they can be made together."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.changes: dict[Path, bytes] = {}
        self.derived = {root / name for name in read_manifest(root).derived}

    def exists(self, path: Path) -> bool:
        return path in self.changes or path.exists()

    def is_ours(self, path: Path) -> bool:
        return path in self.derived or not self.exists(path)

    def put(self, path: Path, content: bytes | str) -> None:
        data = content.encode() if isinstance(content, str) else content
        if not path.exists() or path.read_bytes() != data:
            self.changes[path] = data

    def derive(self, path: Path, content: bytes | str) -> None:
        """A file that came with the dataset is left as it is."""
        if self.is_ours(path):
            self.derived.add(path)
            self.put(path, content)

    def put_manifest(self, main_sensor: str) -> None:
        names = sorted(path.relative_to(self.root).as_posix() for path in self.derived)
        manifest = Manifest(main_sensor=main_sensor, derived=tuple(names))
        self.put(self.root / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
