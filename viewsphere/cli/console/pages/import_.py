"""Making a recording of pictures that were taken without the rig."""

from typing import Any, Literal

from pydantic import Field

from viewsphere.cli.console.calls import acts
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.io.documents import Schema


class ImportSettings(Schema):
    """Those arguments of `import_folder` that name no file."""

    kind: Literal["object", "scene"]
    number: int = Field(ge=0, le=999_999)
    sensor: str = "camera"
    flipped: bool = False
    views: int | None = Field(default=None, ge=1)
    family: str | None = None
    marker_size: float | None = Field(default=None, ge=1)
    camera_name: str | None = None
    depth_scale: float | None = None
    rgb_topic: str | None = None
    depth_topic: str | None = None
    info_topic: str | None = None
    trajectory_direction: str | None = None
    trajectory_axes: str | None = None
    trajectory_unit: str | None = None


class ImportPage:
    def __init__(self, folder: Folder, jobs: Jobs) -> None:
        self._folder, self._jobs = folder, jobs

    @acts
    def start(
        self,
        source: str,
        out: str,
        settings: ImportSettings,
        files: dict[Literal["camera", "field", "trajectory"], str],
    ) -> Job:
        taken, recording = self._folder.sealed(source), self._folder.output(out, "recording")
        paths: dict[str, Any] = {kind: self._folder.sealed(name) for kind, name in files.items()}

        def work() -> dict[str, Any]:
            from viewsphere.acquisition.sources.importing import import_folder  # loads slowly

            result = import_folder(taken, recording, **paths | settings.model_dump(exclude_none=True))
            return {"out": self._folder.name(recording), "views": result.views, "notices": result.notices}

        return self._jobs.start(f"Importing {taken.name}", work, f"import {recording}")
