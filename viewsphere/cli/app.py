"""The command tree, and what all commands share."""

import json
import sys
from typing import Annotated, Any

import typer

app = typer.Typer(
    name="viewsphere",
    help="Make 6D-pose datasets like T-LESS, and score methods on them. Lengths are mm, angles degrees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"token_normalize_func": str.lower},  # so that `--format BOP` is understood
)

RIG, CALIBRATION, DATASET, BENCHMARK = "Run a rig", "Calibrate", "Make a dataset", "Benchmark"
"""Headings in --help."""

calibrate = typer.Typer(help="Calibrate a lens or a whole rig.", no_args_is_help=True)
evaluate = typer.Typer(help="Score pose estimates or segmentations.", no_args_is_help=True)
app.add_typer(calibrate, name="calibrate", rich_help_panel=CALIBRATION)
app.add_typer(evaluate, name="evaluate", rich_help_panel=BENCHMARK)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


def lower_case(choice: str | None) -> str | None:
    """Lets an option whose choices are checked later be typed in capitals."""
    return choice and choice.lower()


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def note(message: str) -> None:
    """Says something on standard error, so that standard output stays the result."""
    print(message, file=sys.stderr)


def note_all(notices: list[str], most: int = 20) -> None:
    notices = list(dict.fromkeys(notices))
    for notice in notices[:most]:
        note(f"notice: {notice}")
    if len(notices) > most:
        note(f"notice: and {len(notices) - most} more.")
