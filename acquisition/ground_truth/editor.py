"""Correcting a recording's ground truth. Each call is stored at once, as one step of undo."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.acquisition.ground_truth.draft import revising
from viewsphere.acquisition.ground_truth.fitter import Clicks, Fitter
from viewsphere.acquisition.ground_truth.placements import Placement, StoredDisplacement
from viewsphere.acquisition.ground_truth.store import Annotations, annotations_of
from viewsphere.acquisition.recording.fused_scenes import flip_states
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.findings import Finding
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.worst_views import ViewMisfit
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import nearest_rotation, rigid, turn
from viewsphere.io.cad import read_models
from viewsphere.io.documents import validate
from viewsphere.registration.search.model import Model


class Editor:
    """Corrects a recording's ground truth. Each change is stored at once, as one step of undo.

    Poses are 4×4 matrices T_world_model, in millimetres. Scenes and models are kept in memory, so that only
    the first fit waits for them. Several editors may work on one recording. A fit whose instance someone
    else changes meanwhile raises InputError, and leaves their change as it is.

    Args:
        recording: The recording, or its folder.

    Raises:
        InputError: If the folder is no recording.
    """

    def __init__(self, recording: Recording | Path | str) -> None:
        self.recording = recording if isinstance(recording, Recording) else Recording.open(recording)
        self._fitter = Fitter(self.recording)

    @property
    def annotations(self) -> Annotations:
        """The annotations as now stored. Raises InputError if the recording has none yet."""
        return annotations_of(self.recording)

    @property
    def scenes(self) -> dict[bool, Scene]:
        """The scenes by `flipped`. A scene's `mesh` is the fused, coloured surface in the world frame."""
        return self._fitter.scenes

    def model(self, obj_id: int) -> Model:
        """Returns the model with this object id. Raises InputError if the recording lacks it."""
        return self._fitter.model(obj_id)

    def prepare(self) -> None:
        """Does the slow work before the first snap is asked for."""
        self._fitter.prepare()

    def load_models(self, models_dir: Path | str, obj_ids: Sequence[int], unit: str | None = None) -> None:
        """Copies CAD models into the recording, so that instances of them can be added.

        Args:
            models_dir: The folder of CAD models.
            obj_ids: The objects to copy.
            unit: The unit of the models' coordinates, such as "mm" or "m".

        Raises:
            InputError: If a model cannot be read, or would change the shape under edited or accepted poses.
        """
        models = read_models(Path(models_dir), obj_ids, unit)
        with revising(self.recording) as draft:
            for obj_id, model in models.items():
                draft.use_cad(obj_id, model)

    def placement(self, instance: int) -> Placement:
        """Returns the instance with this id, with its pose and flags. Raises InputError if there is none."""
        return self._among(self.annotations.placements, instance)

    def add(self, obj_id: int, T_world_model: ArrayLike | None = None, flipped: bool = False) -> Placement:
        """Adds an instance, in place of a missing one of that object if there is one.

        Args:
            obj_id: The object, whose model the recording must have.
            T_world_model: The pose. Without one, the object is searched for.
            flipped: Whether the instance is in the flipped half.

        Returns:
            The instance as now stored.

        Raises:
            InputError: If the recording lacks the model or the half, or the pose is no rigid transform.
            FitError: If the search finds nothing.
        """
        self.model(obj_id)
        if flipped not in flip_states(self.recording):
            raise InputError(f"{self.recording.path} has no {'flipped' if flipped else 'upright'} views.")
        new = Placement(obj_id=obj_id, flipped=flipped)
        if T_world_model is None:
            return self._store(self._fitter.search(new), new, is_new=True)
        with revising(self.recording) as draft:
            return draft.fill_in(_moved(new, T_world_model))

    def place_at_clicks(self, obj_id: int, clicks: Clicks, instance: int | None = None) -> Placement:
        """Searches for an object where it was clicked in two or more views. It needs no depth.

        Args:
            obj_id: The object, whose model the recording must have.
            clicks: A (view number, x, y) for each view, which may end with the sensor's name. The pixels are
                those of `posed_views`. They should be near the part's middle, as seen from different sides.
            instance: The instance that gets the pose. By default one is added, as by `add`.

        Returns:
            The instance as now stored. It is flagged, and left out, unless the images confirm the pose.

        Raises:
            InputError: If a view is unknown, or the clicks do not meet in one place.
            FitError: If nothing there fits the model.
        """
        rays = self._fitter.rays(clicks)
        old = self._to_place(obj_id, rays[0].view.flipped, instance)
        return self._store(self._fitter.near_rays(old, rays), old, is_new=instance is None)

    def place_by_pairs(
        self, obj_id: int, points: ArrayLike, clicks: Clicks, instance: int | None = None
    ) -> Placement:
        """Finds a pose from points of the model and their pixels, and snaps it. It needs no depth.

        Args:
            obj_id: The object, whose model the recording must have.
            points: Four or more points of `model(obj_id).mesh`, as an (n, 3) array in millimetres.
            clicks: A click for each point, as for `place_at_clicks`. One view is enough, and a second makes
                the distance surer.
            instance: The instance that gets the pose. By default one is added, as by `add`.

        Returns:
            The instance as now stored. It is flagged, and left out, unless the images confirm the pose.

        Raises:
            InputError: If a view is unknown, or the points are too few or lie on one line.
            FitError: If no pose fits all the pairs.
        """
        rays, on_model = self._fitter.rays(clicks), np.asarray(points, float)
        if on_model.shape != (len(rays), 3) or not np.isfinite(on_model).all():
            raise InputError("Give one point of the model, as x, y and z, for each click.")
        old = self._to_place(obj_id, rays[0].view.flipped, instance)
        return self._store(self._fitter.on_rays(old, on_model, rays), old, is_new=instance is None)

    def remove(self, instance: int) -> None:
        """Removes the instance with this id. Raises InputError if there is none."""
        with revising(self.recording) as draft:
            draft.instances.remove(self._among(draft.instances, instance))

    def move(self, instance: int, T_world_model: ArrayLike) -> Placement:
        """Gives an instance a pose. Moving the flipped half's instance corrects the flip.

        The new pose says nothing of views in which the instance stood elsewhere. It is left out of those,
        until `snap` finds it there again.

        Args:
            instance: The instance's id.
            T_world_model: The new pose.

        Returns:
            The instance as now stored.

        Raises:
            InputError: If there is no such instance, or the pose is no rigid transform.
        """
        return self._change(instance, lambda old: _moved(old, T_world_model))

    def nudge(self, instance: int, shift: ArrayLike = (0, 0, 0), degrees: ArrayLike = (0, 0, 0)) -> Placement:
        """Turns an instance about its own origin, and then shifts it.

        Args:
            instance: The instance's id.
            shift: Millimetres along the world's x, y and z.
            degrees: The turns about the world's x, y and z, made in that order.

        Returns:
            The instance as now stored.

        Raises:
            InputError: If there is no such instance, or it has no pose.
        """

        def nudged(old: Placement) -> Placement:
            T = _pose(old)
            for axis, angle in zip(np.eye(3), np.ravel(degrees), strict=True):
                T = turn(axis, angle, T[:3, 3]) @ T
            return _moved(old, rigid(None, shift) @ T)

        return self._change(instance, nudged)

    def snap(self, instance: int, start: Array | None = None) -> Placement:
        """Refines an instance's pose against depth and image contours.

        Args:
            instance: The instance's id.
            start: The pose to start from. By default it is the instance's own.

        Returns:
            The instance as now stored.

        Raises:
            InputError: If there is no such instance, or no pose to start from.
        """
        old = self.placement(instance)
        return self._store(self._fitter.snap(old, _pose(old) if start is None else start), old)

    def alternatives(self, instance: int) -> list[Array]:
        """Finds an instance's near-symmetric poses, in which the model would look much the same.

        Args:
            instance: The instance's id.

        Returns:
            The poses, the best fit first. The present one is among them.

        Raises:
            InputError: If there is no such instance, or it has no pose.
        """
        old = self.placement(instance)
        return list(self._fitter.alternatives(old, _pose(old)))

    def step(self, instance: int, by: int = 1) -> Placement:
        """Snaps an instance to another of its near-symmetric poses.

        Args:
            instance: The instance's id.
            by: 1 for the next pose, and -1 for the one before.

        Returns:
            The instance as now stored.

        Raises:
            InputError: If there is no such instance, or it has no pose.
        """
        old = self.placement(instance)
        return self._store(self._fitter.step(old, _pose(old), by), old)

    def worst_views(self, instance: int, sensor: str | None = None) -> list[ViewMisfit]:
        """Compares an instance's pose with each view alone. Nothing is changed.

        Args:
            instance: The instance's id.
            sensor: The sensor whose views are compared. By default all are.

        Returns:
            A (sensor, view, off_mm) for each view that could show the instance, the worst first. `off_mm` is
            None where the view does not show it near its pose.

        Raises:
            InputError: If there is no such instance.
        """
        return self._fitter.worst_views(self.placement(instance), sensor)

    def accept(self, instances: Sequence[int], accepted: bool = True) -> None:
        """Makes instances count as ground truth, whatever their flags.

        Args:
            instances: The instances' ids.
            accepted: False hands them back to `annotate` instead.

        Raises:
            InputError: If one of them does not exist, or has no pose.
        """
        with revising(self.recording) as draft:
            for old in [self._among(draft.instances, instance) for instance in set(instances)]:
                _pose(old)
                source = "given" if old.source == "edited" and not accepted else old.source
                made_from = {} if accepted else old.made_from  # accepted in the present field
                changes = {"accepted": accepted, "source": source, "made_from": made_from}
                draft.replace(old, old.model_copy(update=changes))

    def undo(self) -> None:
        """Takes back the last change to instances and models, be it an edit or a whole `annotate`.

        Raises:
            InputError: If there is nothing to undo.
        """
        with revising(self.recording) as draft:
            draft.undo()

    def redo(self) -> None:
        """Restores what the last `undo` took back.

        Raises:
            InputError: If nothing was undone, or something else has been changed since.
        """
        with revising(self.recording) as draft:
            draft.redo()

    def _among(self, placements: Sequence[Placement], instance: int) -> Placement:
        for placement in placements:
            if placement.id == instance:
                return placement
        raise InputError(f"{self.recording.path} has no instance {instance}. See `viewsphere edit list`.")

    def _to_place(self, obj_id: int, flipped: bool, instance: int | None) -> Placement:
        if instance is None:
            return Placement(obj_id=obj_id, flipped=flipped)
        old = self.placement(instance)
        if (old.obj_id, old.flipped) != (obj_id, flipped):
            raise InputError(f"Instance {instance} is not object {obj_id} in the half that was clicked.")
        return old

    def _change(self, instance: int, change: Callable[[Placement], Placement]) -> Placement:
        """Reads and writes under one lock, so that changes which arrive together all count."""
        with revising(self.recording) as draft:
            old = self._among(draft.instances, instance)
            return draft.replace(old, change(old))

    def _store(self, finding: Finding, old: Placement, is_new: bool = False) -> Placement:
        """Stores a fit, which was made without the lock since it takes a while."""
        fitted = Placement.of(finding, old.flipped, source="edited")
        with revising(self.recording) as draft:
            return draft.fill_in(fitted) if is_new else draft.replace(old, fitted)


def _pose(placement: Placement) -> Array:
    if placement.pose is None:
        raise InputError(
            f"Instance {placement.id} is missing, so it has no pose yet. Place it, or remove it."
        )
    return placement.pose


def _moved(old: Placement, T_world_model: ArrayLike) -> Placement:
    """The instance at a pose given by hand, without the evidence for its old one."""
    elsewhere = [StoredDisplacement(first=each.first, last=each.last) for each in old.displacements]
    fields = {"obj_id": old.obj_id, "flipped": old.flipped, "source": "edited", "displacements": elsewhere}
    checked = validate(Placement, fields | {"T_world_model": T_world_model}, "The pose")
    T = _pose(checked)
    return checked.at(rigid(nearest_rotation(T[:3, :3]), T[:3, 3]))
