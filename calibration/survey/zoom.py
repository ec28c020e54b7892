"""Finding the shots of a survey in which the focal length had changed, as after a refocus or a knock.

A survey that assumes one lens would bend that lens, and with it every pose, to suit such shots. On a
turntable a ring with a longer focal length looks much like a wrong principal point, so the two explanations
are compared by their Bayes factor. The unknowns are nine errors of the camera file and the zoom of one
stretch of shots; poses and markers are marginalised. The priors say how often each kind of error happens.
"""

from collections.abc import Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import marginalised
from viewsphere.calibration.pose.uncertainty import LENS_NUMBERS, systematic_inflation, typical_lens_errors
from viewsphere.calibration.pose.zoom import LEAST_ZOOM_INFORMATION, TYPICAL_ZOOM, excess_scatter
from viewsphere.calibration.survey.equations import ShotEquations
from viewsphere.geometry.camera import CameraModel

_CAMERA_FILES = {0.2: 0.3, 1.0: 0.4, 4.0: 0.2, 20.0: 0.1}
"""How many times its typical error a camera file is off, and the share of files that are."""
_REFOCUSED_SINCE = 0.05
"""The chance that the focal length alone has changed since the camera file was made."""
_ODDS_AT_RINGS, _ODDS_ANYWHERE = 0.2, 0.05
"""Of a stretch of whole rings, between which the camera is handled, and of any other."""
_ODDS_TO_ACT = 1 / 3
"""A zoom that is missed bends the lens, and one that is freed for nothing only costs some evidence on it."""
_NEW_RING_DEGREES = 5.0
_MOST_STRETCHES = 4


def zoom_form(
    normal: Array, gradient: Array, shots: Sequence[ShotEquations], lens: slice, present: Array
) -> Array:
    """The cost as a quadratic form in (1, the lens's change from its camera file, each shot's zoom).

    `normal` and `gradient` are those of all the survey's unknowns, of which `lens` picks this sensor's lens.
    The others are marginalised. `present` is the point of linearisation: the lens's change, then the zooms.
    """
    shared = slice(1, 1 + len(normal))
    form = np.zeros((shared.stop + len(shots),) * 2)
    form[shared, shared], form[0, shared], form[shared, 0] = normal, gradient, gradient
    for own, shot in enumerate(shots, shared.stop):
        places, coupling = np.append(0, shot.touched + 1), shot.form @ shot.zoom
        form[own, places] = form[places, own] = coupling
        form[own, own] = coupling @ shot.zoom
    form = marginalised(form, np.r_[0, lens.start + 1 : lens.stop + 1, shared.stop : len(form)])
    from_file = np.eye(len(form))
    from_file[1:, 0] = -present
    return from_file.T @ form @ from_file


def zoomed_shots(form: Array, cost: float, camera: CameraModel, elevations: Array) -> Array:
    """For each shot, whether it lies in a stretch that probably has another focal length.

    Args:
        form: The sensor's `zoom_form`.
        cost: The edges' sum of squares, from which their systematic errors are judged.
        camera: The lens as given.
        elevations: Of each shot, in degrees, in the order taken.
    """
    zooms = 1 + LENS_NUMBERS + np.arange(len(elevations))
    information = np.maximum(form[zooms, zooms], LEAST_ZOOM_INFORMATION)
    scatter = excess_scatter(-form[0, zooms] / information, information**-0.5)
    form = form / (systematic_inflation(cost) - 1 + scatter**2)
    form[zooms, zooms] += LEAST_ZOOM_INFORMATION
    is_free = np.zeros(len(elevations), bool)
    for _ in range(_MOST_STRETCHES):
        held, rest = np.setdiff1d(np.arange(len(form)), zooms[is_free]), np.zeros_like(form)
        rest[np.ix_(held, held)] = marginalised(form, held)
        if (stretch := _likeliest_stretch(rest, camera, elevations, is_free)) is None:
            break
        is_free[stretch] = True
    return is_free


def _likeliest_stretch(form: Array, camera: CameraModel, elevations: Array, is_free: Array) -> slice | None:
    """One more stretch, if the odds call for one. The zooms that are free already are marginalised."""
    count = len(elevations)
    first, beyond = np.triu_indices(count + 1, 1)
    fixed_before = np.append(0, np.cumsum(~is_free))
    inside = fixed_before[beyond] - fixed_before[first]
    possible = (inside > 0) & (inside < fixed_before[-1])
    if not possible.any():
        return None
    first, beyond = first[possible], beyond[possible]
    evidence = [
        np.log(share) + _log_evidence(form, covariance, first, beyond)
        for share, covariance in _lens_priors(camera)
    ]
    unchanged, *changed = np.logaddexp.reduce(evidence)
    odds = np.array(changed) - unchanged + np.log(_prior_odds(elevations, first, beyond))
    best = int(odds.argmax())
    is_likely = np.logaddexp.reduce(odds, axis=None) > np.log(_ODDS_TO_ACT)
    return slice(int(first[best]), int(beyond[best])) if is_likely else None


def _lens_priors(camera: CameraModel) -> list[tuple[float, Array]]:
    """The components of a Gaussian mixture over the camera file's errors: share and covariance."""
    typical = typical_lens_errors(camera)
    zoom = TYPICAL_ZOOM * np.pad([camera.fx, camera.fy], (0, LENS_NUMBERS - 2))
    return [
        (share * chance, times**2 * typical @ typical.T + refocused * np.outer(zoom, zoom))
        for times, share in _CAMERA_FILES.items()
        for refocused, chance in enumerate((1 - _REFOCUSED_SINCE, _REFOCUSED_SINCE))
    ]


def _log_evidence(form: Array, covariance: Array, first: Array, beyond: Array) -> Array:
    """The log marginal likelihood with no zoom, followed by that with a zoom in each stretch."""
    lens, rest = np.arange(1, 1 + LENS_NUMBERS), np.r_[0, 1 + LENS_NUMBERS : len(form)]
    root = np.linalg.cholesky(covariance)
    precision = np.eye(LENS_NUMBERS) + root.T @ form[np.ix_(lens, lens)] @ root
    coupling = root.T @ form[np.ix_(lens, rest)]
    reduced = form[np.ix_(rest, rest)] - coupling.T @ np.linalg.solve(precision, coupling)
    unchanged = -(reduced[0, 0] + np.linalg.slogdet(precision)[1]) / 2
    # Running sums give each stretch's gradient and information without a loop.
    gradients = np.append(0, np.cumsum(reduced[0, 1:]))
    table = np.pad(reduced[1:, 1:].cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    gradient = TYPICAL_ZOOM * (gradients[beyond] - gradients[first])
    information = 1 + TYPICAL_ZOOM**2 * (
        table[beyond, beyond] - 2 * table[first, beyond] + table[first, first]
    )
    return unchanged + np.append(0, (gradient**2 / information - np.log(information)) / 2)


def _prior_odds(elevations: Array, first: Array, beyond: Array) -> Array:
    starts_ring = np.r_[True, np.abs(np.diff(elevations)) > _NEW_RING_DEGREES, True]
    whole_rings = starts_ring[first] & starts_ring[beyond]
    return _ODDS_ANYWHERE / len(first) + _ODDS_AT_RINGS * whole_rings / max(whole_rings.sum(), 1)
