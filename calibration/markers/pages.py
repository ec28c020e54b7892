"""PDF pages that are drawn in millimetres and print at true size, each with two rulers to prove it."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path as Outline
from numpy.typing import ArrayLike

from viewsphere.arrays import Array
from viewsphere.errors import InputError

PAPERS = {"a4": (297.0, 210.0), "letter": (279.4, 215.9), "a3": (420.0, 297.0)}
"""Each paper's width and height in landscape, in millimetres."""
PLOTTER = "plotter"
"""The name of the paper whose pages are as large as their drawing."""
MARGIN = 14.0
RULER_MM = 150
_RULER_START, _RULER_FROM_EDGE = 20.0, 6.5
_MM_PER_INCH = 25.4
_GREY = "0.45"
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def printable(paper: str) -> Array:
    """The width and height inside the margins."""
    if paper.lower() == PLOTTER:
        return np.full(2, np.inf)
    if paper.lower() not in PAPERS:
        raise InputError(f"Unknown paper '{paper}'. Use {', '.join(PAPERS)} or {PLOTTER}.")
    return np.array(PAPERS[paper.lower()]) - 2 * MARGIN


def cell_squares(filled: Array) -> Array:
    """(n, 4, 2) corners of a grid's filled cells, as (column, row)."""
    return np.argwhere(filled)[:, None, ::-1] + _SQUARE


class Page:
    """One page, drawn in millimetres. The origin is its centre, with y up."""

    def __init__(self, paper: str, title: str, drawing: ArrayLike = (0, 0)) -> None:
        fitted = np.maximum(np.asarray(drawing) + 2 * MARGIN, PAPERS["a4"])
        self.size = np.array(PAPERS.get(paper.lower(), fitted))
        right, top = self.size / 2
        self.figure = Figure(figsize=tuple(self.size / _MM_PER_INCH))
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(-right, right), ylim=(-top, top))
        self._axes.set_axis_off()
        self.text((0, top - 8), f"{title}.  Print at 100%: both rulers must measure {RULER_MM} mm.", 7)
        self._rulers()

    def fill(self, polygons: Iterable[Array]) -> None:
        """Fills the polygons in black, as one path, so that no hairline shows between neighbours."""
        outlines = [Outline(np.vstack([polygon, polygon[:1]]), closed=True) for polygon in polygons]
        self._axes.add_artist(PathPatch(Outline.make_compound_path(*outlines), fc="k", lw=0, snap=False))

    def lines(self, lines: Iterable[ArrayLike], dashed: bool = False) -> None:
        path = Outline.make_compound_path(*(Outline(line) for line in lines))
        style = "--" if dashed else "-"
        self._axes.add_artist(PathPatch(path, fill=False, ec=_GREY, lw=0.4, ls=style, snap=False))

    def text(self, at: ArrayLike, text: str, points: float = 7, align: str = "center") -> None:
        x, y = np.asarray(at)
        self._axes.text(x, y, text, size=points, color="0.3", ha=align, va="center", parse_math=False)

    def _rulers(self) -> None:
        """Draws a ruler each way, because printers scale differently along and across the feed."""
        marks = np.arange(RULER_MM + 1)
        lengths = 1 + 0.7 * (marks % 5 == 0) + 0.8 * (marks % 10 == 0)
        ticks = np.array([[[mark, 0], [mark, length]] for mark, length in zip(marks, lengths, strict=True)])
        ticks = np.vstack([ticks, [[[0, 0], [RULER_MM, 0]]]])
        start = np.array([_RULER_START, _RULER_FROM_EDGE])
        for axes in ([0, 1], [1, 0]):
            self.lines((ticks + start)[..., axes] - self.size / 2)
            for label, along in (("0", -3), (str(RULER_MM), RULER_MM + 4)):
                self.text(np.add(start, [along, 1.2])[axes] - self.size / 2, label, 5)


def encode_pdf(pages: Sequence[Page]) -> bytes:
    """The pages as the bytes of a PDF file, which holds no date."""
    data = io.BytesIO()
    with PdfPages(data, metadata={"Creator": "viewsphere", "CreationDate": None}) as pdf:
        for page in pages:
            pdf.savefig(page.figure, bbox_inches=page.figure.bbox_inches)  # whatever matplotlibrc says
    return data.getvalue()
