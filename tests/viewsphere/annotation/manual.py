"""The examples of docs/ground-truth.md and docs/models.md."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def commands(page, word):
    """The arguments of each command on the page that has this word among them."""
    lines = (shlex.split(line) for block in blocks(page, "sh") for line in block.splitlines())
    found = [line[1:] for line in lines if word in line]
    assert found, word
    return found
