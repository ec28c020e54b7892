"""The manual's examples, for the tests that run them."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def commands(page, word="viewsphere"):
    """The arguments of each viewsphere command on the page that has this word in it."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    split = (shlex.split(line, comments=True) for line in lines if line.startswith("viewsphere "))
    found = [words[1:] for words in split if word in words]
    assert found, word
    return found
