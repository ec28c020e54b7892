"""What a derived thing was made from, so that it is not taken for current once one of those has changed.

Whatever is derived and kept stores its `Sources`: a fingerprint of each input, by name. Whoever is about to
use it works the sources out again, and asks `changed` for the difference. A cache, which is simply made again
on any difference, stores them as one `cache_key`. docs/provenance.md lists what each change leads to.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from viewsphere.io.files import digest

Sources = dict[str, str]
"""The fingerprint of each input, by a name that a message can show."""
_NOT_COMPUTING = {"cli", "configs", "drivers", "__pycache__"}


@cache
def program() -> str:
    """A fingerprint of the code that computes results. Unlike the version number, each fix changes it."""
    package = Path(__file__).parent
    # In a checkout some subpackages are links, which `rglob` does not enter by itself.
    folders = (folder for folder in package.glob("*/") if folder.name not in _NOT_COMPUTING)
    files = [*package.glob("*.py"), *(file for folder in folders for file in folder.rglob("*.py"))]
    return digest(*(file.read_bytes() for file in sorted(files)))


def cache_key(*inputs: object) -> str:
    """One fingerprint of these inputs and of the program, for a result that can be computed again."""
    return digest(program(), *inputs)


def changed(recorded: Mapping[str, str], present: Mapping[str, str]) -> list[str]:
    """The names of the recorded sources that are now different. One that is unknown now is not judged."""
    return [name for name, fingerprint in recorded.items() if present.get(name, fingerprint) != fingerprint]
