"""Errors that a user can cause. Each message gives the cause and the remedy."""

UNDER_PIPX = "If pipx installed viewsphere, write `pipx inject viewsphere` for `pip install`."


class ViewsphereError(Exception):
    """The root of every error that the command shows without a traceback."""


class InputError(ViewsphereError):
    """A file or an option cannot be used as it is."""


class FitError(ViewsphereError):
    """The data cannot support the fit that was asked for."""
