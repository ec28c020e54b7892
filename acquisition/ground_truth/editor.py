"""Correcting a recording's ground truth. Each call is stored at once, as one step of undo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.acquisition.ground_truth.anchors import Anchors, anchors_of
from viewsphere.acquisition.ground_truth.draft import revising
from viewsphere.acquisition.ground_truth.placements import Placement, StoredDisplacement, ground_truth
from viewsphere.acquisition.ground_truth.store import Annotations, annotations_of
from viewsphere.acquisition.recording.fused_scenes import flip_states, scenes_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.findings import Placed
from viewsphere.annotation.instances import find_in_scene, snap_poses
from viewsphere.annotation.local_search import REACH_MM, alternatives
from viewsphere.annotation.scene import Scene
from viewsphere.arrays import Array
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.transforms import mean_shift, nearest_rotation, rigid, turn
from viewsphere.io.cad import read_models
from viewsphere.io.documents import validate
from viewsphere.registration.search.model import Model

_STEP_REACH_MM = 1.0
"""A step fits only this far from a near-symmetric pose, so that it does not slide back to the best one."""


class Editor:
    """Corrects a recording's ground truth. Each change is stored at once, as one step of undo.

    Poses are 4×4 matrices T_world_model, in millimetres. Scenes and models are kept in memory, so that only
    the first fit waits for them.

    Args:
        recording: The recording, or its folder.

    Raises:
        InputError: If the folder is no recording.
    """

    def __init__(self, recording: Recording | Path | str) -> None:
        self.recording = recording if isinstance(recording, Recording) else Recording.open(recording)
        self._models: dict[str, Model] = {}
        self._scenes: tuple[Anchors, dict[bool, Scene]] | None = None

    @property
    def annotations(self) -> Annotations:
        """The annotations as now stored. Raises InputError if the recording has none yet."""
        return annotations_of(self.recording)

    @property
    def scenes(self) -> dict[bool, Scene]:
        """The scenes by `flipped`. A scene's `mesh` is the fused, coloured surface in the world frame."""
        markers = anchors_of(self.recording)
        if self._scenes is None or self._scenes[0] != markers:
            self._scenes = markers, scenes_of(self.recording)
        return self._scenes[1]

    def model(self, obj_id: int) -> Model:
        """Returns the model with this object id. Raises InputError if the recording lacks it."""
        annotations = self.annotations
        if obj_id not in annotations.stored.models:
            raise InputError(f"{self.recording.path} has no model of object {obj_id}. Give it with --models.")
        stored = annotations.stored.models[obj_id]
        if (key := stored.model_dump_json(exclude={"fused_at"})) not in self._models:
            self._models[key] = Model(annotations.mesh(obj_id), stored.symmetries)
        return self._models[key]

    def prepare(self) -> None:
        """Does the slow work before the first snap is asked for."""
        for flipped, scene in self.scenes.items():
            if placed := self._others(flipped):
                scene.prepared(self.model(obj_id) for obj_id, _ in placed)
                scene.crops([(self.model(obj_id), T) for obj_id, T in placed])
        for obj_id in self.annotations.stored.models:
            self.model(obj_id).prepare()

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
        for placement in self.annotations.placements:
            if placement.id == instance:
                return placement
        raise InputError(f"{self.recording.path} has no instance {instance}. See `viewsphere edit list`.")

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
        if T_world_model is None:
            (finding,) = find_in_scene(
                self.scenes[flipped], self._all_models(), [obj_id], self._others(flipped)
            )
            if finding.fit is None:
                raise FitError(
                    f"Nothing that is left in the scene fits object {obj_id}. Give a pose to start from."
                )
            placement = Placement.of(finding, flipped, source="edited")
        else:
            placement = _placed_by_hand(T_world_model, obj_id=obj_id, flipped=flipped)
        with revising(self.recording) as draft:
            missing = [
                p for p in draft.instances if p.pose is None and (p.obj_id, p.flipped) == (obj_id, flipped)
            ]
            draft.instances = [p for p in draft.instances if p not in missing[:1]]
            return draft.add(placement)

    def remove(self, instance: int) -> None:
        """Removes the instance with this id. Raises InputError if there is none."""
        self.placement(instance)
        with revising(self.recording) as draft:
            draft.instances = [p for p in draft.instances if p.id != instance]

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
        old = self.placement(instance)
        elsewhere = [StoredDisplacement(first=each.first, last=each.last) for each in old.displacements]
        same = {"id": old.id, "obj_id": old.obj_id, "flipped": old.flipped}
        return self._replace(_placed_by_hand(T_world_model, displacements=elsewhere, **same))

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
        T = self._pose(instance)
        for axis, angle in zip(np.eye(3), np.ravel(degrees), strict=True):
            T = turn(axis, angle, T[:3, 3]) @ T
        return self.move(instance, rigid(None, shift) @ T)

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
        start = self._pose(instance) if start is None else start
        return self._snapped(old, start)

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
        return list(alternatives(self._scene(old), self.model(old.obj_id), self._pose(instance)))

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
        old, pose = self.placement(instance), self._pose(instance)
        # The ring is made from the best pose, so that it is the same from wherever one stands in it.
        ring = alternatives(self._scene(old), model := self.model(old.obj_id), self.alternatives(instance)[0])
        here = int(np.argmin([mean_shift(pose, other, model.landmarks) for other in ring]))
        return self._snapped(old, ring[(here + by) % len(ring)], reach=_STEP_REACH_MM)

    def accept(self, instances: Sequence[int], accepted: bool = True) -> None:
        """Makes instances count as ground truth, whatever their flags.

        Args:
            instances: The instances' ids.
            accepted: False hands them back to `annotate` instead.

        Raises:
            InputError: If one of them does not exist, or has no pose.
        """
        for instance in instances:
            self._pose(instance)

        def changed(p: Placement) -> Placement:
            source = "given" if p.source == "edited" and not accepted else p.source
            made_from = {} if accepted else p.made_from  # accepted in the present field
            return p.model_copy(update={"accepted": accepted, "source": source, "made_from": made_from})

        with revising(self.recording) as draft:
            draft.instances = [changed(p) if p.id in instances else p for p in draft.instances]

    def undo(self) -> None:
        """Takes back the last change to instances and models, be it an edit or a whole `annotate`.

        Raises:
            InputError: If there is nothing to undo.
        """
        with revising(self.recording) as draft:
            draft.undo()

    def _all_models(self) -> dict[int, Model]:
        return {obj_id: self.model(obj_id) for obj_id in self.annotations.stored.models}

    def _others(self, flipped: bool, but: int = 0) -> list[Placed]:
        """The ground truth of a half, without one instance."""
        return ground_truth([p for p in self.annotations.placements if p.id != but], flipped)

    def _snapped(self, old: Placement, start: Array, reach: float = REACH_MM) -> Placement:
        others = self._others(old.flipped, but=old.id)
        (finding,) = snap_poses(self._scene(old), self._all_models(), [(old.obj_id, start)], others, reach)
        return self._replace(Placement.of(finding, old.flipped, id=old.id, source="edited"))

    def _scene(self, placement: Placement) -> Scene:
        if placement.flipped not in self.scenes:
            raise InputError(
                f"{self.recording.path} has no views of the half that instance {placement.id} is in."
            )
        return self.scenes[placement.flipped]

    def _pose(self, instance: int) -> Array:
        if (pose := self.placement(instance).pose) is None:
            raise InputError(
                f"Instance {instance} is missing, so it has no pose yet. Move it to one, or remove it."
            )
        return pose

    def _replace(self, placement: Placement) -> Placement:
        with revising(self.recording) as draft:
            draft.instances = [placement if p.id == placement.id else p for p in draft.instances]
        return placement


def _placed_by_hand(T_world_model: ArrayLike, **fields: Any) -> Placement:
    checked = validate(Placement, {"T_world_model": T_world_model, "source": "edited", **fields}, "The pose")
    T = np.reshape(checked.T_world_model or (), (4, 4))
    return checked.at(rigid(nearest_rotation(T[:3, :3]), T[:3, 3]))
