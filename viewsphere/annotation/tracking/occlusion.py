"""Whether an instance that some views miss was taken away, or is only occluded by a thing without a model.

Only views that show the instance in place are used to find such things, so the instance cannot become its own
occluder by moving.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.tracking.observations import Presence, observe_view
from viewsphere.annotation.unmodelled_things import PosedModel, unmodelled_things
from viewsphere.dataset.views import PosedView
from viewsphere.reconstruction.fusion import pose_of


def is_hidden_by_unmodelled_things(
    instance: PosedModel,
    others: Sequence[PosedModel],
    shown_in: Sequence[PosedView],
    missed_in: Sequence[PosedView],
) -> bool:
    """Tells whether something occludes an instance in each view that misses it."""
    things = [(thing, np.eye(4)) for thing in unmodelled_things(shown_in, [instance], others)]

    def is_explained(view: PosedView) -> bool:
        own, *rest = ((model, pose_of(view) @ T) for model, T in (instance, *others, *things))
        (seen,) = observe_view(replace(view, depth=None), [own], rest)
        return seen.presence is Presence.HIDDEN or seen.contour_is_in_place

    return bool(things) and all(map(is_explained, missed_in))
