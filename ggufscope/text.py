"""The words and units that every message and report shares."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import groupby, islice

_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_COUNT_UNITS = ((10**15, "Q"), (10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K"))


def decode(raw: bytes | bytearray) -> str:
    """Text from a file. Bytes that are not UTF-8 survive, and `encode` gives them back."""
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def byte_size(count: float) -> str:
    """`95.62 MiB`"""
    if count < 1024:
        return f"{count:.0f} B"
    power = min((int(count).bit_length() - 1) // 10, len(_SIZE_UNITS))
    return f"{count / 1024**power:.2f} {_SIZE_UNITS[power - 1]}"


def rounded_count(count: int) -> str:
    """`~61M`, rounded as gguf-dump rounds."""
    for unit, letter in _COUNT_UNITS:
        if count > unit:
            return f"~{round(count / unit)}{letter}"
    return str(count)


def short_count(count: int) -> str:
    """`134.5M`"""
    for unit, letter in _COUNT_UNITS:
        if count >= unit:
            return f"{count / unit:.1f}{letter}"
    return str(count)


def plural(count: int, noun: str) -> str:
    """`1 tensor`, `2,048 tensors`"""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """`a, b, c and 9 more`"""
    shown = separator.join(map(str, islice(items, most)))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def ranges(numbers: Iterable[int]) -> str:
    """`0-2, 5, 8-9`"""
    steps = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in steps)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def dims_text(dims: Iterable[int]) -> str:
    """`[576, 49152]`"""
    return str(list(dims))


def shorten(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def nearest(name: str, choices: Iterable[str]) -> str:
    """`Did you mean a or b?` for a mistyped name, or an empty string if nothing is near."""
    known = list(choices)
    containing = [choice for choice in known if name and name.lower() in choice.lower()]
    matches = containing[:3] or get_close_matches(name, known, n=3)
    return f"Did you mean {' or '.join(matches)}?" if matches else ""
