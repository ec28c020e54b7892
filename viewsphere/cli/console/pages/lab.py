"""What all pages share: the folder's contents, and the work in progress."""

import time
from dataclasses import asdict
from typing import Any

from starlette.responses import Response

from viewsphere.acquisition.rig import init_rig
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Bench
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.capturing import Capturing
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.configs import ready_names
from viewsphere.errors import InputError


class LabPage:
    def __init__(self, folder: Folder, jobs: Jobs, bench: Bench) -> None:
        self._folder, self._jobs, self._bench = folder, jobs, bench

    @reads
    def contents(self) -> dict[str, Any]:
        ready = {"ready_rigs": ready_names("rigs"), "ready_plans": ready_names("plans")}
        return {
            "name": self._folder.root.name,
            "root": str(self._folder.root),
            "palette": pictures.PALETTE,
            **self._folder.contents(),
            **ready,
        }

    @reads
    def status(self) -> dict[str, Any]:
        """Asking keeps the cameras looking while a capture waits for the operator."""
        activity, prompt = self._bench.current, None
        if isinstance(activity, Capturing):
            activity.watched, prompt = time.monotonic(), activity.prompt
        running = [
            job for job in self._jobs.running if not (activity and activity.gives_way and job is activity.job)
        ]
        return {
            "jobs": [{"id": job.id, "title": job.title, "progress": job.progress} for job in running],
            "activity": activity and activity.title,
            "turning": bool(activity and activity.turns_table),
            "prompt": prompt and asdict(prompt),
        }

    @reads
    def job(self, id: int) -> Job:
        return self._jobs[id]

    @reads
    def report(self, path: str) -> Response:
        file = self._folder.inside(path)
        if file.suffix != ".html":
            raise InputError(f"{path} is not a report.")
        return pictures.report(file)

    @acts
    def init(self, rig: str) -> Job:
        return self._jobs.start("Writing the rig", lambda: init_rig(self._folder.root, rig).path.name)
