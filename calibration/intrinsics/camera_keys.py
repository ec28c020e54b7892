"""The keys of camera files: those that are read, and those known not to describe the lens.

Any other numbers could be the distortion, so they are never passed over.
"""

import re
from collections.abc import Iterator
from typing import Any

# Keys are compared in lower case, without spaces, hyphens or underscores.
MATRIX_KEYS = ("cameramatrix", "k", "camk", "intrinsicmatrix", "mtx", "m", "intrinsics")
DISTORTION_KEYS = (
    *(
        start + end
        for start in ("distortion", "dist", "camdist", "cameradistortion", "lensdistortion")
        for end in (
            *("coefficients", "coeffs", "coeff", "coefs", "coef"),
            *("parameters", "params", "matrix", "vector", ""),
        )
    ),
    *("coeffs", "d", "kc", "camd"),
)
COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")

_BESIDE_THE_LENS = re.compile(
    "|".join(
        [
            # Where the camera is, and how a stereo pair is rectified.
            r".*(rotation|translation|extrinsic|transform|quaternion|position|baseline|rvec|tvec|w2c|c2w).*",
            r"(cam|camera)?pose|tcamimu|timucam|tcncnm1|tbs|camoverlaps|(essential|fundamental)(matrix)?",
            r"(rectification|projection)(matrix)?(\d|left|right)?|(new|optimal)+(cameramatrix|cameramtx|mtx|k)",
            # The image, and the evidence of the calibration.
            r"(camera)?resolution|(image|img|im|board|pattern|grid|sensor|pixel)(size|shape)|(valid)?roi\d?",
            r"(image)?(width|height)|[fc][xy]|pp[xy]|depthscale",
            r".*(errors?|deviations?|covariance)|(image|img|object|obj|grid)points|viewsphere|header",
        ]
    )
)
_MATRIX_SIZES = {"r": (3, 9), "t": (3, 12, 16), "p": (12,), "q": (16,), "e": (9,), "f": (9,)}
"""OpenCV's and ROS's one-letter names. With other sizes, R and P would be radial and tangential terms."""
_LENS_TERM = re.compile(r".*(dist(?!ance)|radial|tangential|kappa).*|(camera\.?)?[kpsd]\d|xi")


def normalised_key(key: object) -> str:
    """The key in lower case, without spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", str(key)).lower()


def numbers_in_entry(value: Any) -> list[float]:
    """The numbers in a scalar, a nested list, an OpenCV matrix or a text of nothing but numbers."""
    if isinstance(value, dict):
        return numbers_in_entry(value.get("data"))
    if isinstance(value, list):
        return [number for item in value for number in numbers_in_entry(item)]
    if isinstance(value, bool) or value is None:
        return []
    try:
        return [float(word) for word in re.findall(r"[^\s,;()\[\]]+", str(value))]
    except ValueError:
        return []


def could_be_distortion(key: str, value: Any, *, lists_only: bool) -> bool:
    """Whether an entry that was not read might hold distortion coefficients. Zeros never do."""
    numbers = numbers_in_entry(value)
    if not any(numbers) or is_beside_the_lens(key):
        return False
    if len(numbers) == 1 and not isinstance(value, list | dict):
        return not lists_only and bool(_LENS_TERM.fullmatch(key))
    return len(numbers) not in _MATRIX_SIZES.get(re.sub(r"(\d|left|right)$", "", key), ())


def is_beside_the_lens(key: str) -> bool:
    """Whether this normalised key is known to hold something other than the intrinsics."""
    return bool(_BESIDE_THE_LENS.fullmatch(key))


def spellings(document: Any, key: str) -> Iterator[str]:
    """Yields each way in which the file itself writes this normalised key."""
    if isinstance(document, dict):
        yield from (str(own) for own in document if normalised_key(own) == key)
        document = list(document.values())
    if isinstance(document, list):
        for child in document:
            yield from spellings(child, key)
