"""The list of pose estimators. It imports none of them, so that the command line starts quickly.

To add one, write `viewsphere/localization/NAME.py` with a class that fits `localize.Localizer`, and add its
line to `METHODS`.
"""

from typing import NamedTuple


class LocalizerEntry(NamedTuple):
    """Where to find an estimator, and what to tell the user of it."""

    class_name: str
    """The name of its class, in the module that is named after the method."""
    summary: str
    """A few words for `viewsphere localize --help`."""


METHODS = {
    "pairs": LocalizerEntry("PairLocalizer", "Point-pair voting"),
    "templates": LocalizerEntry("TemplateLocalizer", "the T-LESS paper's templates"),
}
