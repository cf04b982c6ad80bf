"""Rewrites what lies between two marker comments in a text file, and not a byte else."""

import re
from pathlib import Path
from typing import NamedTuple

from ggufscope.errors import UsageError
from ggufscope.sources.base import named_errors
from ggufscope.text import byte_size, listing

START, END = "<!-- ggufscope:start -->", "<!-- ggufscope:end -->"
MAX_BYTES = 16 * 2**20

_ADD_THEM = f"Put {START} and then {END} in it, once each, on lines of their own."
# A line of its own, so that no text from a model, which stays in its table cell, can be one.
_MARKER = re.compile(r"(?i)\ufeff?\s*<!--\s*ggufscope:\s*(start|end)\s*-->\s*")


class MarkedFile(NamedTuple):
    before: str
    inside: str
    after: str
    newline: str

    def around(self, text: str) -> str:
        """Blank lines keep the markers from joining a table or a list."""
        return self.before + f"\n{text}\n".replace("\n", self.newline) + self.after


def read_marked(path: Path) -> MarkedFile:
    lines = _lines(path)
    found: dict[str, list[int]] = {"start": [], "end": []}
    for number, line in enumerate(lines, 1):
        if marker := _MARKER.fullmatch(line):
            found[marker[1].lower()].append(number)
    for marker_text, numbers in zip((START, END), found.values(), strict=True):
        if not numbers:
            raise _refusal(path, f"it has no line that is only {marker_text}", _ADD_THEM)
        if numbers[1:]:
            cause = f"{marker_text} is there more than once, on lines {listing(numbers)}"
            raise _refusal(path, cause, "Keep one.")
    [start], [end] = found.values()
    if end < start:
        raise _refusal(path, f"{END}, on line {end}, comes before {START}", "Exchange them.")
    opening = lines[start - 1]
    parts = ("".join(part) for part in (lines[:start], lines[start : end - 1], lines[end - 1 :]))
    before, inside, after = parts
    return MarkedFile(before, inside, after, opening[len(opening.rstrip("\r\n")) :])


def _lines(path: Path) -> list[str]:
    with named_errors(str(path)):
        if path.stat().st_size > MAX_BYTES or not path.is_file():
            cause = f"it is no text file of up to {byte_size(MAX_BYTES)}"
            raise _refusal(path, cause, "Name the model card.")
        try:
            with path.open(encoding="utf-8", newline="") as file:
                return file.readlines()
        except UnicodeDecodeError:
            raise _refusal(path, "it is not UTF-8 text", "Save it as UTF-8.") from None


def _refusal(path: Path, cause: str, remedy: str) -> UsageError:
    return UsageError(f"{cause}, so it was left as it is", source=str(path), remedy=remedy)
