"""Reading an image between its pixels, for other kernels."""

from viewsphere.arrays import Array
from viewsphere.jit import kernel


@kernel
def bilinear(image: Array, u: float, v: float) -> float:
    """The image's value at column `u` and row `v`, which must lie in [0, width - 1) and [0, height - 1)."""
    i, j = int(v), int(u)
    upper = image[i, j] + (u - j) * (image[i, j + 1] - image[i, j])
    lower = image[i + 1, j] + (u - j) * (image[i + 1, j + 1] - image[i + 1, j])
    return upper + (v - i) * (lower - upper)
