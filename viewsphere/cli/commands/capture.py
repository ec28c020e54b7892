from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from viewsphere.cli.app import RIG, JsonFlag, app, print_json
from viewsphere.cli.operator import ask, show, stopping_cleanly


def _numbers(text: str | None, kind: type, option: str) -> list[Any] | None:
    try:
        return None if text is None else [kind(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"'{text}' is not a list of numbers.", param_hint=option) from None


@app.command(rich_help_panel=RIG)
def capture(
    rig: Annotated[Path, typer.Argument(help="The rig file.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The recording.")],
    object_: Annotated[int | None, typer.Option("--object", help="The object's number.")] = None,
    scene: Annotated[int | None, typer.Option(help="The scene's number.")] = None,
    snapshots: Annotated[
        int | None, typer.Option(help="No turntable: one frame of each of this many arrangements.")
    ] = None,
    plan: Annotated[
        str | None, typer.Option(help="A plan file or a ready plan; T-LESS's by default.")
    ] = None,
    elevations: Annotated[
        str | None, typer.Option(help="The rings, as 75,45. Negative ones show the object turned over.")
    ] = None,
    azimuth_step: Annotated[float | None, typer.Option(help="Degrees between views; 5 by default.")] = None,
    flip: Annotated[
        bool | None, typer.Option("--flip/--no-flip", help="Repeat the upper rings from below, or do not.")
    ] = None,
    spin: Annotated[bool, typer.Option("--spin", help="Take the views while the table turns.")] = False,
    spin_speed: Annotated[float | None, typer.Option(help="Degrees per second; implies --spin.")] = None,
    retake: Annotated[str | None, typer.Option(help="Views to take again, as 3,17.")] = None,
    keep: Annotated[str | None, typer.Option(help="Views that are not to be taken again after all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only state views, time and disk.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Record an object or a scene from all round. Run again, it resumes."""
    kinds = {kind: n for kind, n in (("object", object_), ("scene", scene)) if n is not None}
    if len(kinds) > 1 or not (kinds or snapshots is not None or plan):
        raise typer.BadParameter("Give one of --object N, --scene N and --snapshots N.")
    rings, again = _numbers(elevations, float, "--elevations"), _numbers(retake, int, "--retake") or []
    kept = _numbers(keep, int, "--keep") or []
    if snapshots is not None and (plan or rings or azimuth_step or spin or spin_speed or flip is not None):
        raise typer.BadParameter("--snapshots takes no plan, rings, flip or spinning.")

    from viewsphere.acquisition.capture import Session
    from viewsphere.acquisition.capture.estimate import counted
    from viewsphere.acquisition.plan import Plan

    kind, number = next(iter(kinds.items()), (None, None))
    if snapshots is not None:
        chosen = Plan.for_snapshots(snapshots, 1 if number is None else number)
    else:
        mode = "spinning" if spin or spin_speed is not None else None
        changes = {"elevations": rings, "azimuth_step": azimuth_step, "mode": mode, "spin_speed": spin_speed}
        chosen = Plan.load(plan or f"tless-{kind}", kind=kind, number=number, **changes)
        chosen = chosen if flip is None else chosen.with_flip(flip)
    session = Session(rig, chosen, out, operator=ask, listener=show)
    for view in again:
        session.retake(view)
    for view in kept:
        session.keep(view)
    with stopping_cleanly("Stopped. The same command resumes the capture."):
        session.run(dry=dry_run)
    if as_json:
        estimate = asdict(session.estimate) if session.estimate else None
        sensors = list(session.rig.config.sensors)
        print_json(
            {"recording": str(out), "views": len(session.stored), "sensors": sensors, "estimate": estimate}
        )
    elif not dry_run:
        print(f"{out}: {counted(len(session.stored), 'view')} from {', '.join(session.rig.config.sensors)}.")
