"""Change-point detection: dividing an instance's views into segments in each of which it stands still.

Each view gets a label: one of several candidate offsets from the stated pose, or "not here". A view costs up
to 1 under a label that it contradicts, each change of label costs a little (a Potts prior), and the Viterbi
algorithm finds the cheapest labelling. So one conclusive view can stand alone, while faint ones count only if
they agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

import numpy as np

from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.annotation.tracking.sensor_noise import SensorNoise, information_of_difference
from viewsphere.arrays import Array

_CHANGE_COST, _FAINT_COST = 0.4, 0.35
"""A conclusive view outweighs two changes. It takes three faint ones to do so, or to prove a pose."""
CLEAR_SUPPORT = 0.5
"""From this usual support on, an instance's contour is plain enough to be missed where it is not seen."""
_POOR_SUPPORT = 0.7
"""A view with less than this share of the usual support is not conclusive."""
_MOST_CANDIDATES = 300
"""About this many candidate offsets come from single views, and as many from neighbours."""
_INDEPENDENT_VIEWS = 4
"""Views share errors of the lens and the model, so more than this do not narrow the standard errors."""
_PRIOR_MM = 10.0
"""A prior with this standard deviation holds a segment's offset where its views do not constrain it."""
_CLEAR_PREFERENCE = 9.0
"""A view belongs to one of two poses if its chi-square there is less by this: three sigma."""
_NEIGHBOURS = 3
"""A candidate offset is pooled from this many consecutive views."""
_MISSES_OF_A_FAINT_PART = 2
"""An instance that is missed in this many views while it stands is excused one miss at either end."""
_VIEWS_WITH_CONTOUR = 2
_SHARE_OF_BEST_SUPPORT = 0.5
"""Where other views show the contour twice as well at another pose, that pose is the part's."""
_SHARE_BY_DEPTH_ALONE = 2 / 3
"""A part without contrast has to agree with depth in most of the views that could show it."""


@dataclass(frozen=True, eq=False)
class TrackSegment:
    """Consecutive views that say the same of an instance."""

    views: range
    """The positions of the views in the list of observations."""
    presence: Presence
    """It is `PRESENT` if these views agree on a pose, and otherwise what most of them say."""
    offset: Array = field(default_factory=lambda: np.zeros(6))
    information: Array = field(default_factory=lambda: np.zeros((6, 6)))
    """Offset and information are as in an `Observation`, but pooled over these views."""

    def confirms_pose(self, noise: SensorNoise) -> bool:
        """Whether these views show the instance at the stated pose, as nearly as the sensor can tell."""
        proven = noise.significant_mm(self.offset, self.information)
        return self.presence is Presence.PRESENT and bool(proven <= noise.tolerance_mm)

    def same_pose(self, other: "TrackSegment", noise: SensorNoise) -> bool:
        """Whether both show the instance, and one offset would serve both."""
        if not self.presence is other.presence is Presence.PRESENT:
            return False
        if self.confirms_pose(noise) != other.confirms_pose(noise):
            return False
        information = information_of_difference(self.information, other.information)
        return bool(noise.significant_mm(self.offset - other.offset, information) <= noise.step_mm)


def segment_track(
    observations: Sequence[Observation], noise: SensorNoise, still: bool = True
) -> list[TrackSegment]:
    """Returns segments that cover all the observations of one instance, in order.

    `still` says that the stated pose is the same in the world throughout. An instance that is seen at one
    place before and after views that do not show it is then taken to have stayed there.
    """
    observations = _reweighed(observations)
    candidates = _candidates(observations)
    costs = np.array([_costs(each, candidates, noise) for each in observations])
    located: list[TrackSegment] = []
    labels = _viterbi(costs)
    for label, run in groupby(range(len(labels)), labels.__getitem__):
        agreeing = [i for i in run if observations[i].presence is Presence.PRESENT]
        agreeing = [i for i in agreeing if costs[i, label] < _weight(observations[i])]
        if label < len(candidates) and agreeing:
            located += _located(agreeing, observations, noise)
    located = _joined(located, observations, noise, still)
    return _with_gaps(_without_unsure_borders(located, observations, noise), observations)


def _reweighed(observations: Sequence[Observation]) -> list[Observation]:
    """Weakens each observation according to how plainly the sensor shows this instance in the others."""
    usual = usual_support(observations)

    def weighed(seen: Observation) -> Observation:
        if seen.presence is Presence.ABSENT and not (seen.is_conclusive or usual > CLEAR_SUPPORT):
            return Observation(Presence.UNCLEAR)
        if seen.presence is Presence.BLANK and usual > CLEAR_SUPPORT:
            return Observation(Presence.UNCLEAR)
        # A fit that shows far less of the contour than is usual may be a false minimum.
        is_poor = usual > CLEAR_SUPPORT and seen.contour_support < _POOR_SUPPORT * usual
        return replace(seen, is_conclusive=False) if is_poor else seen

    return [weighed(seen) for seen in observations]


def usual_support(observations: Sequence[Observation]) -> float:
    """Returns the median support of the contour, over the views that show the instance."""
    return float(
        np.median([each.contour_support for each in observations if each.presence is Presence.PRESENT] or 0)
    )


def _weight(observation: Observation) -> float:
    return 1.0 if observation.is_conclusive else _FAINT_COST


def _pooled(observations: Sequence[Observation]) -> tuple[Array, Array]:
    """Returns the least-squares offset of several views, and its information matrix."""
    informations = np.array([each.information for each in observations])
    pulls = np.einsum("nij,nj->i", informations, [each.offset for each in observations])
    total = informations.sum(0)
    offset = np.linalg.solve(total + np.eye(6) / _PRIOR_MM**2, pulls)
    return offset, total * min(_INDEPENDENT_VIEWS / len(observations), 1.0)


def _located(
    indices: Sequence[int], observations: Sequence[Observation], noise: SensorNoise
) -> Iterator[TrackSegment]:
    """Yields the segments of one label. It can be a compromise, so a view far from the rest is apart."""
    common, information = _pooled([observations[i] for i in indices])
    # Views that confirm the stated pose together must not carry one along that contradicts it.
    is_confirmed = noise.significant_mm(common, information) <= noise.step_mm

    def own_place(index: int) -> int | None:
        seen = observations[index]
        from_common, from_stated = noise.significant_mm(seen.offset - [common, 0 * common], seen.information)
        is_outlier = from_common > noise.step_mm or (is_confirmed and from_stated > noise.tolerance_mm)
        return index if seen.is_conclusive and is_outlier else None

    for _, group in groupby(indices, own_place):
        run = list(group)
        if sum(_weight(observations[i]) for i in run) >= 1:
            yield TrackSegment(
                range(run[0], run[-1] + 1), Presence.PRESENT, *_pooled([observations[i] for i in run])
            )


def _candidates(observations: Sequence[Observation]) -> Array:
    """Returns the offsets to try: none, that of all views, those of neighbours and of far single views."""
    there = [each for each in observations if each.presence is Presence.PRESENT]
    if not there:
        return np.zeros((1, 6))
    neighbours = (
        there[i : i + _NEIGHBOURS] for i in range(0, len(there), len(there) // _MOST_CANDIDATES + 1)
    )
    farthest = sorted(there, key=lambda each: -each.offset @ each.information @ each.offset)
    singles = [each.offset for each in farthest[:_MOST_CANDIDATES]]
    return np.array([np.zeros(6), *(_pooled(group)[0] for group in [there, *neighbours]), *singles])


def _costs(observation: Observation, candidates: Array, noise: SensorNoise) -> Array:
    """Returns a view's cost under each candidate offset, and last under "not here"."""
    if observation.presence is Presence.PRESENT:
        misfits = (
            noise.significant_mm(observation.offset - candidates, observation.information) / noise.step_mm
        )
        return _weight(observation) * np.append(np.minimum(misfits**2, 1.0), 1.0)
    cost = {Presence.ABSENT: 1.0, Presence.UNCLEAR: _FAINT_COST}.get(observation.presence, 0.0)
    return np.append(np.full(len(candidates), cost), 0.0)


def _viterbi(costs: Array) -> list[int]:
    """Returns the cheapest labelling for (views, labels) costs, with one cost for any change of label."""
    totals = costs.copy()
    for view in range(1, len(costs)):
        totals[view] += np.minimum(totals[view - 1], totals[view - 1].min() + _CHANGE_COST)
    labels = [int(totals[-1].argmin())]
    for before in totals[-2::-1]:
        stays = before[labels[-1]] <= before.min() + _CHANGE_COST
        labels.append(labels[-1] if stays else int(before.argmin()))
    return labels[::-1]


def _joined(
    located: Sequence[TrackSegment], observations: Sequence[Observation], noise: SensorNoise, still: bool
) -> list[TrackSegment]:
    """Merges neighbours at the same pose, unless depth proves the instance absent between them."""
    joined = list(located[:1])
    for segment in located[1:]:
        last = joined[-1]
        between = [each.presence for each in observations[last.views.stop : segment.views.start]]
        if last.same_pose(segment, noise) and Presence.ABSENT not in between and (still or not between):
            longer = max(last, segment, key=lambda each: len(each.views))
            joined[-1] = replace(longer, views=range(last.views.start, segment.views.stop))
        else:
            joined.append(segment)
    return joined


def _without_unsure_borders(
    located: Sequence[TrackSegment], observations: Sequence[Observation], noise: SensorNoise
) -> list[TrackSegment]:
    """Trims off the views next to a move that fit the poses before and after it alike."""

    def unsure_views(views: range, own: TrackSegment, other: TrackSegment) -> int:
        for count, index in enumerate(views):
            seen = observations[index]
            near, far = (
                gap @ seen.information @ gap for gap in (seen.offset - own.offset, seen.offset - other.offset)
            )
            if seen.is_conclusive and far - near > _CLEAR_PREFERENCE:
                return count
        return 0

    starts, stops = [each.views.start for each in located], [each.views.stop for each in located]
    for index, (before, after) in enumerate(pairwise(located)):
        if not before.same_pose(after, noise):
            stops[index] -= unsure_views(before.views[::-1], before, after)
            starts[index + 1] += unsure_views(after.views, after, before)
    trimmed = zip(located, starts, stops, strict=True)
    return [replace(each, views=range(start, stop)) for each, start, stop in trimmed if stop > start]


def _with_gaps(located: Sequence[TrackSegment], observations: Sequence[Observation]) -> list[TrackSegment]:
    """Adds a segment for each run of views between the located ones.

    An instance that is missed now and then while it stands, as glass is, may also be missed at either end.
    """
    standing = [observations[index] for segment in located for index in segment.views]
    misses = sum(each.presence is Presence.UNCLEAR or _is_glimpse(each) for each in standing)
    excused = int(misses >= _MISSES_OF_A_FAINT_PART)

    def gap(start: int, stop: int) -> list[TrackSegment]:
        presence = [each.presence for each in observations[start:stop]]
        absent, unclear = (
            presence.count(Presence.ABSENT),
            presence.count(Presence.UNCLEAR) + presence.count(Presence.PRESENT),
        )
        glimpses = sum(_is_glimpse(each) for each in observations[start:stop])
        if absent or unclear > glimpses + (excused if start == 0 or stop == len(observations) else 0):
            return [
                TrackSegment(range(start, stop), Presence.ABSENT if absent >= unclear else Presence.UNCLEAR)
            ]
        kind = Presence.HIDDEN if Presence.HIDDEN in presence else Presence.BLANK
        return [TrackSegment(range(start, stop), kind)] if presence else []

    segments, done = [], 0
    for segment in located:
        segments += [*gap(done, segment.views.start), segment]
        done = segment.views.stop
    return segments + gap(done, len(observations))


def _is_glimpse(seen: Observation) -> bool:
    return seen.presence is Presence.HIDDEN and seen.contour_support > 0


def beats_chance(at_pose: Sequence[Observation], observations: Sequence[Observation]) -> bool:
    """Whether those of an instance's `observations` that agree with its pose show more than chance would.

    Part of a misplaced model often lies on some surface, and in one view its contour can follow other edges.
    """
    proofs = [each for each in at_pose if each.presence is Presence.PRESENT and each.is_conclusive]
    least_support = _SHARE_OF_BEST_SUPPORT * max(each.contour_support for each in observations)
    with_contour = sum(each.shows_contour and each.contour_support > least_support for each in proofs)
    unhidden = sum(each.presence is not Presence.HIDDEN for each in observations)
    by_contour = with_contour >= min(_VIEWS_WITH_CONTOUR, len(observations))
    return by_contour or len(proofs) > _SHARE_BY_DEPTH_ALONE * unhidden


def what_is_wrong(segment: TrackSegment) -> str:
    """Returns a clause that says why a segment does not confirm the stated pose."""
    if segment.presence is Presence.PRESENT:
        return f"the images show it {np.linalg.norm(segment.offset):.1f} mm away"
    return {
        Presence.ABSENT: "depth shows empty space there",
        Presence.UNCLEAR: "its contour is not there",
        Presence.HIDDEN: "it would be out of the image, or behind or inside something",
        Presence.BLANK: "the images are blank",
    }[segment.presence]
