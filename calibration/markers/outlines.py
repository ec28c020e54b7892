"""Finding the dark regions of an image whose outline is a quadrilateral.

OpenCV's `findContours` returns every speck of a textured table as an array of its own, which takes longer
than all the rest of a search. Here only every few rows are scanned for outlines, and only quads are returned.
"""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel

_MIN_SIDE_PX = 6
_MIN_AREA_PX = 3 * _MIN_SIDE_PX**2
_ROW_STEP = 8
"""A marker that fits between two scanned rows would be too small to read."""
_MAX_QUADS = 20_000
_POLYGON_TOLERANCE = 0.03
"""How far an outline may bulge past a side, and how far a corner must stand out, in perimeters."""
_LEAST_FILL = 0.3
"""The share of its quad that an outline must enclose. A broken border encloses only its own ink."""
_WHITE, _VISITED, _DARK = 0, 1, 255
_FRAME_PX = 1
_CORNER_ROUNDS = 4


def find_quads(grey: Array, means: Array, darker_by: int, ignored: Array, thinned: bool) -> Array:
    """(n, 4, 2) clockwise corners of the regions that are over `darker_by` darker than their local `means`.

    `means` has half the resolution. Nothing is sought inside the `ignored` quads. Regions that are `thinned`
    lose a pixel on every side, which parts those that touch at a corner. Their quads get that pixel back.
    """
    dark = _dark_pixels(grey, means, darker_by)
    for quad in np.rint(ignored + _FRAME_PX).astype(np.int32):
        cv2.fillConvexPoly(dark, quad, _WHITE)
    if thinned:
        dark = cv2.erode(dark, np.ones((3, 3), np.uint8))
    quads = _traced_quads(dark.ravel(), dark.view(np.uint64)) - _FRAME_PX
    # With two corners on the image's edge, it is the edge that makes a quad of a dark background.
    quads = quads[((quads < 1) | (quads > np.subtract(grey.shape[::-1], 3))).any(2).sum(1) < 2]
    return quads + np.sign(quads - quads.mean(1, keepdims=True)) if thinned else quads


@kernel
def _dark_pixels(grey: Array, means: Array, darker_by: int) -> Array:
    """The thresholded image in a white frame. Its rows are padded to whole words of eight pixels."""
    rows, columns = grey.shape[0] // 2, grey.shape[1] // 2
    dark = np.zeros((2 * (rows + _FRAME_PX), (columns + _FRAME_PX + 3) // 4 * 8), np.uint8)
    limits, margin = np.empty(2 * columns, np.uint8), np.uint8(darker_by)
    for y in range(2 * rows):
        if y % 2 == 0:
            for x in range(columns):
                limits[2 * x] = limits[2 * x + 1] = max(means[y // 2, x], margin) - margin
        given, inside = grey[y], dark[y + _FRAME_PX, _FRAME_PX:]
        for x in range(2 * columns):
            inside[x] = _DARK if given[x] < limits[x] else _WHITE
    return dark


@kernel
def _traced_quads(dark: Array, words: Array) -> Array:
    """Follows each outline that a scanned row enters.

    `dark` is the flattened image, and `words` is the same memory in rows, eight pixels at a time.
    """
    height, width = words.shape[0], 8 * words.shape[1]
    quads, count = np.empty((min(len(dark) // _MIN_AREA_PX, _MAX_QUADS), 4, 2)), 0
    # No quad in the image has a longer outline than this, even with a ragged edge.
    xs, ys = np.empty(8 * (height + width), np.int32), np.empty(8 * (height + width), np.int32)
    for y in range(_FRAME_PX, height, _ROW_STEP):
        for word in range(words.shape[1]):
            if words[y, word] == 0:
                continue
            for x in range(8 * word, 8 * word + 8):
                if dark[y * width + x] == _DARK and dark[y * width + x - 1] == _WHITE:
                    length, area = _follow_outline(dark, width, x, y, xs, ys)
                    if area >= _MIN_AREA_PX and length < len(xs) and count < len(quads):
                        count += _fit_quad(xs[:length], ys[:length], area, quads[count])
    return quads[:count]


@kernel
def _follow_outline(dark: Array, width: int, x: int, y: int, xs: Array, ys: Array) -> tuple[int, int]:
    """Walks between dark and white pixels, with the dark on its right, from a pixel's left edge and back.

    It marks the left edges that it passes, and stores as many of its turning points as fit. The point (x, y)
    is the top left corner of that pixel. Returns their number and the area inside, negative for a hole.
    """
    start = pixel = y * width + x
    dx, dy, length, area, y = 0, -1, 0, 0, y + 1
    while True:
        forwards, leftwards = dy * width + dx, dy - dx * width
        while True:
            if dy < 0:
                dark[np.uint64(pixel)] = _VISITED
            x, y, area, pixel = x + dx, y + dy, area + x * dy, pixel + forwards
            turns_left = dark[np.uint64(pixel + leftwards)] != _WHITE
            if turns_left or dark[np.uint64(pixel)] == _WHITE or (pixel == start and dy < 0):
                break
        if length < len(xs):
            xs[length], ys[length] = x, y
        length += 1
        if turns_left:
            pixel, dx, dy = pixel + leftwards, dy, -dx
        elif dark[np.uint64(pixel)] == _WHITE:
            pixel, dx, dy = pixel - forwards, -dy, dx
        if pixel == start and dy < 0:
            return length, area


@kernel
def _fit_quad(xs: Array, ys: Array, area: int, quad: Array) -> bool:
    """Fills `quad` with the outline's four corners, and tells whether it is a quadrilateral.

    Two corners are the points furthest to either side of the diagonal through the other two. Only outermost
    points count, so the gaps that glare or blur open in a thin border do no harm.
    """
    a, c = len(xs) // 2, len(xs) - 1
    for _ in range(_CORNER_ROUNDS):
        before = a, c
        b, d = _furthest_left(xs, ys, a, c)[0], _furthest_left(xs, ys, c, a)[0]
        c, a = _furthest_left(xs, ys, b, d)[0], _furthest_left(xs, ys, d, b)[0]
        if (a, c) == before:
            break
    corners, perimeter, bulge, bluntest = (a, b, c, d), 0.0, 0.0, np.inf
    for k in range(4):
        here, following, previous = corners[k], corners[(k + 1) % 4], corners[(k + 3) % 4]
        side = math.hypot(xs[following] - xs[here], ys[following] - ys[here])
        if side < _MIN_SIDE_PX:
            return False
        perimeter += side
        bulge = max(bulge, _furthest_left(xs, ys, here, following)[1])
        bluntest = min(bluntest, _furthest_left(xs, ys, previous, following)[1])
        quad[k, 0], quad[k, 1] = xs[here] - 0.5, ys[here] - 0.5  # pixel centres lie at integers
    quad_area = ((xs[c] - xs[a]) * (ys[d] - ys[b]) - (ys[c] - ys[a]) * (xs[d] - xs[b])) / 2
    return bulge < _POLYGON_TOLERANCE * perimeter < bluntest and area > _LEAST_FILL * quad_area


@kernel
def _furthest_left(xs: Array, ys: Array, start: int, end: int) -> tuple[int, float]:
    """The point furthest to the left of the line between two of the points, and its distance."""
    dx, dy = xs[end] - xs[start], ys[end] - ys[start]
    furthest, on_line = start, xs[start] * dy - ys[start] * dx
    best = on_line
    for i in range(len(xs)):
        across = xs[i] * dy - ys[i] * dx
        if across > best:
            furthest, best = i, across
    return furthest, (best - on_line) / math.hypot(dx, dy)
