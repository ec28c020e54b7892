"""Driver classes by their entry-point names, which is also how a lab adds its own."""

from importlib.metadata import entry_points
from typing import Any, Literal

from viewsphere.errors import InputError

Kind = Literal["cameras", "turntables", "simulators"]


def driver_names(kind: Kind) -> list[str]:
    return sorted(entry_points(group=f"viewsphere.{kind}").names)


def driver_class(kind: Kind, name: str) -> Any:
    """A class with a `Settings` schema, built as `Driver(settings, context)`."""
    installed = entry_points(group=f"viewsphere.{kind}")
    name = next((known for known in installed.names if known.lower() == name.lower()), name)
    if name not in installed.names:
        raise InputError(f"No driver '{name}' among the {kind}. Use one of: {', '.join(driver_names(kind))}.")
    try:
        return installed[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"The driver '{name}' ({installed[name].value}) cannot be loaded: {error}. Reinstall its package."
        ) from error
