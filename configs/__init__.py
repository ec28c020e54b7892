"""Ready rigs, plans and marker fields."""

from pathlib import Path
from typing import Literal

from viewsphere.errors import InputError

Kind = Literal["rigs", "plans", "fields"]


def ready_names(kind: Kind) -> list[str]:
    return sorted(path.stem for path in (Path(__file__).parent / kind).glob("*.yaml"))


def ready_file(kind: Kind, name: str) -> Path:
    if name.lower() not in ready_names(kind):
        raise InputError(f"'{name}' is not among the ready {kind}: {', '.join(ready_names(kind))}.")
    return Path(__file__).parent / kind / f"{name.lower()}.yaml"
