import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from viewsphere.cli.app import BENCHMARK, DATASET, JsonFlag, app, evaluate, lower_case, note, print_json

if TYPE_CHECKING:
    from viewsphere.segmentation.data.frames import CameraSource
    from viewsphere.segmentation.study import Study

_METHODS = "default, lccp, icl, v4r (one SVM) or v4r2 (two SVMs)."
_LABELLED = "An exported set, a folder with depth/ and label/, or a folder of labelled PCD files."
CameraOption = Annotated[Path | None, typer.Option("--camera", help="The camera file of the depth images.")]
CameraName = Annotated[str | None, typer.Option(help="Which camera, if the file holds several.")]
DepthScale = Annotated[
    float | None,
    typer.Option(min=1e-6, max=1e6, help="Millimetres per depth unit. Default: the camera file's, else 1."),
]
ConventionOption = Annotated[
    Literal["plain", "osd", "table"] | None,
    typer.Option(
        help="plain: 0 is the background. osd: 1-9 is the table, value // 10 the object."
        " table: 1 is the table. Default: told from the labels, or refused if in doubt."
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="Of the split into training and test frames.")]


def _camera_source(path: Path | None, name: str | None, depth_scale: float | None) -> "CameraSource | None":
    if path is None:
        if depth_scale is not None:
            raise typer.BadParameter("--depth-scale needs --camera.")
        return None
    from viewsphere.calibration.intrinsics.camera_files import read_camera_file

    @cache
    def camera_for(size: tuple[int, int]) -> Any:
        stated = read_camera_file(path, name, size)
        return stated.camera, depth_scale or stated.depth_scale or 1.0

    return camera_for


def _finish(problems: list[str]) -> None:
    for problem in dict.fromkeys(problems):
        note(f"error: {problem}")
    raise typer.Exit(1 if problems else 0)


def _show(study: "Study", as_json: bool) -> None:
    from viewsphere.segmentation.data.labels import CONVENTIONS

    note(f"In the ground truth, {CONVENTIONS[study.truth.convention]}.")
    for notice in study.notices:
        note(f"notice: {notice}")
    if as_json:
        print_json(study.as_json())
    else:
        print(f"{'method':12} {'objects':8} {'frames':>6}  {'tp (95% interval)':25} fp (95% interval)")
        for result in study.evaluations:
            time = "" if result.seconds is None else f"   {1000 * result.seconds:.0f} ms a frame"
            for group, summary in {"all": result.overall, **result.groups}.items():
                name, remark = (result.name, time) if summary is result.overall else ("", "")
                print(f"{name:12} {group:8} {summary.frames:6}  {summary.tp}   {summary.fp}{remark}")
        for level, scores in study.features.items():
            print(
                f"F-scores, {level} level: " + ", ".join(f"{k} {v:.3g}" for k, v in scores.f_scores.items())
            )
    _finish(study.problems)


@app.command(rich_help_panel=BENCHMARK)
def segment(
    inputs: Annotated[
        list[Path], typer.Argument(help="Organised PCD or PLY files, depth images, or folders.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="Gets one 16-bit STEM.png per input.")],
    method: Annotated[str, typer.Option(callback=lower_case, help=_METHODS)] = "default",
    weights: Annotated[Path | None, typer.Option(help="From `train`, instead of the shipped ones.")] = None,
    camera: CameraOption = None,
    camera_name: CameraName = None,
    depth_scale: DepthScale = None,
    rgb: Annotated[
        Path | None, typer.Option(help="Colour images for V4R. Default: rgb/ beside depth/.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Split table-top frames into objects. 0 is no object. A bad frame is reported, and the others go on."""
    from viewsphere.segmentation.data.frames import find_frames
    from viewsphere.segmentation.methods import segment_frames
    from viewsphere.segmentation.weight_files import read_weights

    frames = find_frames(inputs, _camera_source(camera, camera_name, depth_scale), rgb)
    done = segment_frames(frames, out, method, read_weights(weights) if weights else None)
    if as_json:
        print_json(vars(done))
    else:
        print(f"Segmented {len(done.seconds)} of {len(frames)} frames into {out}.")
    _finish(done.problems)


@evaluate.command()
def segmentation(
    truth: Annotated[Path, typer.Argument(help=f"{_LABELLED} Or a folder of label images.")],
    results: Annotated[list[Path], typer.Argument(help="Label images; one folder for each method.")],
    convention: ConventionOption = None,
    split: Annotated[
        Literal["train", "test"] | None,
        typer.Option(help="Score all of this split; a missing result is a miss."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write an HTML report with plots and the worst frames.")
    ] = None,
    features: Annotated[
        bool, typer.Option("--features", help="Also give the F-scores of V4R's features.")
    ] = False,
    camera: CameraOption = None,
    camera_name: CameraName = None,
    depth_scale: DepthScale = None,
    as_json: JsonFlag = False,
) -> None:
    """True and false positive rates as Ikkala et al. define them, overall and by number of objects."""
    from viewsphere.segmentation.data.labelled_sets import open_labelled_set
    from viewsphere.segmentation.study import Study, evaluate_segmentation

    if report:
        from viewsphere.cli.reports.page import report_output

        report_output(report, "segmentation.html").check()
    study = Study(open_labelled_set(truth, _camera_source(camera, camera_name, depth_scale), convention))
    for folder in results:
        study.add(evaluate_segmentation(study.truth, folder, split))
    scored = [frame for frame in study.truth.frames if frame.name in study.evaluations[0].scores]
    if features or (report and all(frame.read for frame in scored)):
        study.measure_features(scored)
    if report:
        from viewsphere.cli.reports.segmentation import write_segmentation_report

        write_segmentation_report(report, study)
    _show(study, as_json)


@app.command(rich_help_panel=BENCHMARK)
def train(
    labelled: Annotated[Path, typer.Argument(help=_LABELLED)],
    out: Annotated[Path, typer.Option("--out", "-o", help="The weights file, for `segment --weights`.")],
    method: Annotated[
        str, typer.Option(callback=lower_case, help="default, or v4r, whose weights serve v4r2 too.")
    ] = "default",
    convention: ConventionOption = None,
    camera: CameraOption = None,
    camera_name: CameraName = None,
    depth_scale: DepthScale = None,
) -> None:
    """Train a segmenter on labelled frames, leaving out those of the test split."""
    from viewsphere.segmentation.data.labelled_sets import open_labelled_set
    from viewsphere.segmentation.methods import train_segmenter
    from viewsphere.segmentation.weight_files import weights_output, write_weights

    if out.suffix.lower() != ".npz":
        raise typer.BadParameter("the weights file's name must end in .npz.")
    weights_output(out).check()
    truth = open_labelled_set(labelled, _camera_source(camera, camera_name, depth_scale), convention)
    frames, problems = [frame for frame in truth.frames if frame.split != "test"], list[str]()
    if not frames:
        raise typer.BadParameter(f"{labelled} holds test frames alone, which are never trained on.")
    write_weights(out, train_segmenter(frames, method, problems))
    print(f"Trained on {len(frames) - len(problems)} frames. Use --method {method} --weights {out}.")
    _finish(problems)


@app.command(rich_help_panel=BENCHMARK)
def study(
    labelled: Annotated[Path, typer.Argument(help=_LABELLED)],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder for the results and report.html.")],
    method: Annotated[
        list[str] | None, typer.Option(help=f"{_METHODS} Repeat it for several. Default: all.")
    ] = None,
    seed: Seed = 0,
    convention: ConventionOption = None,
    camera: CameraOption = None,
    camera_name: CameraName = None,
    depth_scale: DepthScale = None,
    as_json: JsonFlag = False,
) -> None:
    """The whole study of Ikkala et al.: train V4R, run every segmenter, score them and report."""
    from viewsphere.cli.reports.segmentation import write_segmentation_report
    from viewsphere.io.files import staged_folder, write_file
    from viewsphere.segmentation.data.labelled_sets import open_labelled_set
    from viewsphere.segmentation.study import run_study

    truth = open_labelled_set(labelled, _camera_source(camera, camera_name, depth_scale), convention)
    with staged_folder(out) as folder:
        done = run_study(truth, folder, method or (), seed)
        write_file(folder / "results.json", json.dumps(done.as_json(), indent=1))
        write_segmentation_report(folder / "report.html", done)
    note(f"Report: {out / 'report.html'}")
    _show(done, as_json)


@app.command(rich_help_panel=DATASET)
def tabletop(
    source: Annotated[
        Path, typer.Argument(help="A recording, a folder with rgb/ and depth/, or one of clouds.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder for the set.")],
    labels: Annotated[Path | None, typer.Option(help="Your label images. Default: SOURCE/label.")] = None,
    poses: Annotated[Path | None, typer.Option(help="Each snapshot's poses, as BOP's scene_gt.json.")] = None,
    models: Annotated[Path | None, typer.Option(help="The CAD models that --poses places.")] = None,
    sensor: Annotated[str | None, typer.Option(help="Which of a recording's depth sensors.")] = None,
    seed: Seed = 0,
    train_share: Annotated[float, typer.Option(min=0, max=1, show_default="200/449")] = 200 / 449,
    clouds: Annotated[Literal["pcd", "ply"], typer.Option(help="The clouds' format.")] = "pcd",
    encoding: Literal["ascii", "binary", "compressed"] = "compressed",
    convention: ConventionOption = None,
    camera: CameraOption = None,
    camera_name: CameraName = None,
    depth_scale: DepthScale = None,
) -> None:
    """Export a segmentation dataset: colour, depth, raw and filtered clouds, labels, groups and a split."""
    from viewsphere.acquisition.export.tabletop import tabletop_frames
    from viewsphere.segmentation.data.toy_dataset import write_tabletop

    stated = _camera_source(camera, camera_name, depth_scale)
    frames = tabletop_frames(
        source, labels=labels, convention=convention, poses=poses, models=models, sensor=sensor, camera=stated
    )
    index, problems = write_tabletop(
        frames, out, seed=seed, train_share=train_share, cloud_suffix=f".{clouds}", encoding=encoding
    )
    training = sum(entry.split == "train" for entry in index.frames)
    print(f"Exported {len(index.frames)} frames to {out}, {training} of them for training.")
    _finish(problems)
