"""Giving a recording its ground truth."""

from collections.abc import Sequence
from pathlib import Path

from acquisition.annotations import Annotations, Placement, StoredModel, load_annotations, revising
from acquisition.recording import Recording
from viewsphere.annotation.pose_files import read_poses
from viewsphere.errors import InputError
from viewsphere.geometry.cad import read_models
from viewsphere.geometry.symmetry import stored
from viewsphere.geometry.transforms import invert


def annotate(
    recording: Recording | Path | str,
    models_dir: Path | str,
    objects: Sequence[int] | None = None,
    poses: Path | str | None = None,
    *,
    unit: str | None = None,
) -> Annotations:
    recording = recording if isinstance(recording, Recording) else Recording.open(recording)
    if poses is None:
        raise InputError("Give the poses with --poses.")
    given = read_poses(Path(poses))
    models = read_models(Path(models_dir), [pose.obj_id for pose in given], unit)
    with revising(recording) as draft:
        for obj_id, model in models.items():
            draft.models[obj_id] = StoredModel(
                cad=draft.keep_mesh(obj_id, "cad", model.mesh),
                source=model.source.name,
                cad_origin=model.T_model_cad[:3, 3].tolist(),
                symmetries=model.symmetries,
            )
        draft.instances = [
            Placement(
                id=number,
                obj_id=pose.obj_id,
                flipped=pose.flipped,
                T_world_model=stored(pose.T_world_cad @ invert(models[pose.obj_id].T_model_cad)),
                source="given",
            )
            for number, pose in enumerate(given, 1)
        ]
    annotations = load_annotations(recording)
    assert annotations is not None
    return annotations
