"""`edit`: every correction to the ground truth that the console can make."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app
from viewsphere.cli.commands.annotate import MODELS_HELP, RecordingPath, Unit, show_instances, whole_numbers

if TYPE_CHECKING:
    from viewsphere.acquisition.ground_truth.editor import Editor

edit = typer.Typer(help="List and correct the instances that `annotate` placed.", no_args_is_help=True)
app.add_typer(edit, name="edit", rich_help_panel=DATASET)

InstanceId = Annotated[int, typer.Argument(help="An id from `edit list`.")]
Degrees = Annotated[str, typer.Option(metavar="X,Y,Z", help="Degrees about the world's axes, in this order.")]


def _editor(recording: Path) -> "Editor":
    from viewsphere.acquisition.ground_truth.editor import Editor

    return Editor(recording)


def _numbers(text: str) -> list[float]:
    """None at all, unless each word is a finite number."""
    try:
        numbers = [float(word) for word in text.split(",")]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _triple(text: str, option: str) -> list[float]:
    if len(numbers := _numbers(text)) != 3:
        raise typer.BadParameter("give three numbers, as in 0,0,12.5", param_hint=option)
    return numbers


@edit.command("list")
def list_instances(recording: RecordingPath, as_json: JsonFlag = False) -> None:
    """Show each instance with its place, error bar and flags."""
    show_instances(_editor(recording).annotations, as_json)


@edit.command()
def add(
    recording: RecordingPath,
    obj_id: Annotated[int, typer.Argument(help="The object's id.")],
    at: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Its origin; else it is searched for.")
    ] = None,
    flipped: Annotated[bool, typer.Option("--flipped", help="In the flipped half.")] = False,
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an instance."""
    from viewsphere.geometry.transforms import rigid

    pose, editor = None if at is None else rigid(None, _triple(at, "--at")), _editor(recording)
    if models is not None:
        editor.load_models(models, [obj_id], unit)
    editor.add(obj_id, pose, flipped)
    show_instances(editor.annotations, as_json)


@edit.command()
def place(
    recording: RecordingPath,
    obj_id: Annotated[int, typer.Argument(help="The object's id.")],
    clicks: Annotated[
        list[str],
        typer.Option(
            "--click",
            metavar="VIEW,X,Y[,MX,MY,MZ]",
            help="A pixel on the part in each of two views; or four or more, each with its model point.",
        ),
    ],
    sensor: Annotated[str | None, typer.Option(help="Whose undistorted views they are.")] = None,
    instance: Annotated[int | None, typer.Option(help="The instance to place; else one is added.")] = None,
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Place an instance from pixels that show it, and snap it. It needs no depth."""
    from viewsphere.reconstruction.selection import Click

    rows = [_numbers(text) for text in clicks]
    if {len(row) for row in rows} not in ({3}, {6}) or not all(row[0].is_integer() for row in rows):
        raise typer.BadParameter(
            "give each as 12,340,250, or each as 12,340,250,-20,15,8", param_hint="--click"
        )
    editor = _editor(recording)
    if models is not None:
        editor.load_models(models, [obj_id], unit)
    pixels = [Click(int(view), x, y, sensor) for view, x, y, *_ in rows]
    if len(rows[0]) == 3:
        editor.place_at_clicks(obj_id, pixels, instance)
    else:
        editor.place_by_pairs(obj_id, [row[3:] for row in rows], pixels, instance)
    show_instances(editor.annotations, as_json)


@edit.command()
def remove(recording: RecordingPath, instance: InstanceId, as_json: JsonFlag = False) -> None:
    """Remove an instance."""
    editor = _editor(recording)
    editor.remove(instance)
    show_instances(editor.annotations, as_json)


@edit.command()
def move(
    recording: RecordingPath,
    instance: InstanceId,
    shift: Annotated[str, typer.Option(metavar="X,Y,Z", help="Millimetres in the world.")] = "0,0,0",
    turn: Degrees = "0,0,0",
    as_json: JsonFlag = False,
) -> None:
    """Turn an instance about its origin, and shift it. On the flipped half, this corrects the flip."""
    editor = _editor(recording)
    editor.nudge(instance, _triple(shift, "--shift"), _triple(turn, "--turn"))
    show_instances(editor.annotations, as_json)


@edit.command()
def snap(recording: RecordingPath, instance: InstanceId, as_json: JsonFlag = False) -> None:
    """Fit a roughly placed instance to the depth and the contours of all views."""
    editor = _editor(recording)
    editor.snap(instance)
    show_instances(editor.annotations, as_json)


@edit.command()
def step(
    recording: RecordingPath,
    instance: InstanceId,
    by: Annotated[int, typer.Option(help="How many alternatives on; -1 goes back.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Turn an instance to the next pose in which it would look much the same."""
    editor = _editor(recording)
    editor.step(instance, by)
    show_instances(editor.annotations, as_json)


@edit.command()
def accept(
    recording: RecordingPath,
    instances: Annotated[str, typer.Argument(help="Ids, as 1,4; or `all`.")],
    release: Annotated[bool, typer.Option("--release", help="Let `annotate` replace them again.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Mark instances as right, whatever their flags. `annotate` then leaves them alone."""
    editor = _editor(recording)
    placed = [p.id for p in editor.annotations.placements if p.pose is not None]
    editor.accept(placed if instances == "all" else whole_numbers(instances, "INSTANCES"), not release)
    show_instances(editor.annotations, as_json)


@edit.command()
def undo(recording: RecordingPath, as_json: JsonFlag = False) -> None:
    """Take back the last edit, `annotate` or `reconstruct`, with its models."""
    editor = _editor(recording)
    editor.undo()
    show_instances(editor.annotations, as_json)


@edit.command()
def redo(recording: RecordingPath, as_json: JsonFlag = False) -> None:
    """Restore what the last `edit undo` took back."""
    editor = _editor(recording)
    editor.redo()
    show_instances(editor.annotations, as_json)
