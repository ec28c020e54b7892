"""Reading a line of G-code as GRBL and its descendants do."""

import re

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")


class RefusalError(Exception):
    """The line is refused with one of GRBL's status codes."""

    def __init__(self, code: int) -> None:
        self.code = code


def parse_words(line: str) -> list[tuple[str, float]]:
    words, rest = [], line.replace(" ", "").upper()
    while rest:
        if not "A" <= rest[0] <= "Z":
            raise RefusalError(1)
        number = NUMBER.match(rest, 1)
        if number is None:
            raise RefusalError(2)
        words.append((rest[0], float(number[0])))
        rest = rest[number.end() :]
    return words


def format_position(position: tuple[float, ...]) -> str:
    return ",".join(f"{round(value, 3) + 0.0:.3f}" for value in position)
