"""Building recordings into datasets, and converting those."""

from pathlib import Path
from typing import Any

from viewsphere.acquisition.export.build import Crop, build_dataset
from viewsphere.acquisition.export.built_copies import built_copies
from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.cli.commands.build import summarise
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.dataset.formats import FORMAT_TITLES, FORMATS, LayoutName, Split
from viewsphere.dataset.formats.layout import find_layout


class ExportPage:
    def __init__(self, folder: Folder, jobs: Jobs) -> None:
        self._folder, self._jobs = folder, jobs

    @acts
    def built(self, path: str, datasets: list[str]) -> list[dict[str, Any]]:
        """Where the recording was built, from whichever page or terminal, the latest first."""
        recording = Recording.open(self._folder.inside(path))
        copies = built_copies(recording, load_annotations(recording), map(self._folder.inside, datasets))
        return [
            {"dataset": self._folder.name(dataset), "format": _format(dataset), "is_current": is_current}
            for dataset, is_current, _ in copies
        ]

    @acts
    def build(
        self,
        path: str,
        out: str,
        format: LayoutName,
        split: Split | None = None,
        whole: bool = False,
        replace: bool = False,
    ) -> Job:
        recording, dataset = self._folder.sealed(path), self._folder.output(out, "dataset")

        def work() -> dict[str, Any]:
            from viewsphere.cli.reports.build import check_build_report, write_build_report  # loads slowly

            check_build_report(dataset / "report.html")
            crop: Crop = "full" if whole else None
            built = build_dataset(
                [recording], dataset, format, crop=crop, replace_others=replace, split=split
            )
            write_build_report(dataset / "report.html", built)
            rows = [
                row | {"folder": self._folder.name(dataset / row["folder"]), "gaps": len(row["gaps"])}
                for row in summarise(built)
            ]
            return {"dataset": self._folder.name(dataset), "sequences": rows, "notices": built[0].notices}

        return self._jobs.start(f"Building {dataset.name}", work, f"build {dataset}")

    @reads
    def formats(self) -> list[tuple[str, str]]:
        return [(name, FORMAT_TITLES.get(name, name)) for name in FORMATS]

    @acts
    def convert(self, path: str, out: str, format: str) -> Job:
        dataset, target = self._folder.sealed(path), self._folder.output(out, "export")

        def work() -> dict[str, Any]:
            from viewsphere.dataset.convert import convert_dataset  # loads slowly

            done = convert_dataset(dataset, target, format)
            counts = {"views": done.views, "sequences": done.sequences}
            return {"out": self._folder.name(target), "notices": [*done.missing, *done.notices], **counts}

        return self._jobs.start(f"Exporting {dataset.name}", work, f"export {target}")


def _format(dataset: Path) -> LayoutName | None:
    layout = find_layout(dataset)
    return layout.name if layout else None
