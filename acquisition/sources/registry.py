"""The kinds of source that `import` opens."""

from pathlib import Path
from pkgutil import resolve_name

from viewsphere.acquisition.sources.protocol import FileSource, FrameSource, SourceOptions
from viewsphere.errors import InputError

SOURCES = [
    "viewsphere.acquisition.sources.image_folders:ImageFolder",
]
"""Each `FileSource`, as `module:class`. They are imported and tried in this order."""


def open_source(path: Path, options: SourceOptions | None = None) -> FrameSource:
    """Opens the path as the first kind of source that takes it. Raises InputError if none does."""
    for name in SOURCES:
        kind: type[FileSource] = resolve_name(name)
        if (source := kind.open(path, options or SourceOptions())) is not None:
            return source
    raise InputError(f"{path}: no such folder.")
