"""RECORDING/model-sizes.json: what the CAD models, as `annotate` fitted them, say of the field's scale."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from viewsphere.acquisition.recording.store import Recording
from viewsphere.calibration.rig.scale import ModelSize
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import write_file

MOST_MODELS = 30
"""More models than this would not narrow the scale, since all share the sensor's bias."""


class _ModelSizeFile(Schema):
    format_version: Literal[1] = 1
    models: tuple[ModelSize, ...] = Field(max_length=MOST_MODELS)


def _file(recording: Recording) -> Path:
    return recording.path / "model-sizes.json"


def read_model_sizes(recording: Recording) -> tuple[ModelSize, ...]:
    file = _file(recording)
    return validate(_ModelSizeFile, read_json(file), file).models if file.exists() else ()


def write_model_sizes(recording: Recording, models: Sequence[ModelSize]) -> None:
    write_file(_file(recording), _ModelSizeFile(models=tuple(models)).model_dump_json(indent=1), durable=True)
