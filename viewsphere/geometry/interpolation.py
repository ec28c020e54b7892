"""Reading an image between its pixels, for other kernels."""

from viewsphere.arrays import Array, kernel


@kernel
def bilinear(image: Array, u: float, v: float) -> float:
    """The caller keeps `u` in [0, width - 1) and `v` in [0, height - 1)."""
    i, j = int(v), int(u)
    upper = image[i, j] + (u - j) * (image[i, j + 1] - image[i, j])
    lower = image[i + 1, j] + (u - j) * (image[i + 1, j + 1] - image[i + 1, j])
    return upper + (v - i) * (lower - upper)
