"""Writes docs/api.md from the docstrings of what the packages export."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
PACKAGES = (
    "viewsphere",
    "viewsphere.acquisition",
    "viewsphere.acquisition.capture",
    "viewsphere.calibration",
    "viewsphere.drivers",
)
_HEAD = """# Python API

`make api` writes this page from the docstrings. Lengths are millimetres and angles are degrees; see the
[conventions](conventions.md).
"""
_SECTION_TITLES = {"parameters": "Arguments", "attributes": "Attributes", "raises": "Raises"}


def exports() -> dict[str, list[griffe.Object]]:
    """The definition of each package's exports. One that several packages export is given with the first."""
    loader, seen, found = griffe.GriffeLoader(search_paths=[ROOT]), set(), {}
    top = loader.load("viewsphere")
    for name in PACKAGES:
        package = import_module(name)
        values = (getattr(package, export) for export in sorted(package.__all__, key=str.casefold))
        paths = [f"{value.__module__}.{value.__name__}" for value in values]
        found[name] = [top[path.removeprefix("viewsphere.")] for path in paths if path not in seen]
        seen.update(paths)
    return found


def _call(function: griffe.Function, name: str) -> str:
    parts, is_keyword_only = [], False
    for parameter in function.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not is_keyword_only:
            parts, is_keyword_only = [*parts, "*"], True
        if parameter.name not in ("self", "cls"):
            parts.append(parameter.name + (f"={parameter.default}" if parameter.default is not None else ""))
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    return f"{name}({', '.join(parts)}){returns}"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _docstring(thing: griffe.Object) -> Iterator[str]:
    """Its paragraphs, as Markdown."""
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in thing.docstring.parse("google", **options) if thing.docstring else ():
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind in _SECTION_TITLES:
            named = ((getattr(item, "name", item.annotation), item.description) for item in section.value)
            items = (f"- `{name}`: {_one_line(description)}" for name, description in named)
            yield "\n".join([f"{_SECTION_TITLES[kind]}:", *items])
        elif kind in ("returns", "yields"):
            yield f"{kind.capitalize()}: {_one_line(section.value[0].description)}"
        else:
            raise ValueError(f"{thing.path}: the page has no form for a section of the kind '{kind}'.")


def _members(owner: griffe.Class) -> Iterator[str]:
    public = (m for name, m in owner.members.items() if not name.startswith("_") and not m.is_alias)
    for member in (each for each in public if each.docstring):
        title = _call(member, member.name) if member.is_function else member.name
        first, *further = _docstring(member)
        indented = (paragraph.replace("\n", "\n  ") for paragraph in further)
        yield "\n\n  ".join([f"- `{title}`: {_one_line(first)}", *indented])


def _entry(thing: griffe.Object) -> str:
    function = thing if thing.is_function else thing.members.get("__init__")
    parts = [
        f"### {thing.name}",
        *([f"`{_call(function, thing.name)}`"] if function else []),
        *_docstring(thing),
    ]
    if thing.is_class:
        parts += [*(_docstring(function) if function else ()), "\n".join(_members(thing))]
    return "\n\n".join(part for part in parts if part)


def page() -> str:
    sections = (
        "\n\n".join([f"## {name}", import_module(name).__doc__.strip(), *map(_entry, things)])
        for name, things in exports().items()
    )
    return _HEAD + "\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
