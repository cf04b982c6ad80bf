"""A plot of each pair's wavelength, in characters."""

import math
from collections.abc import Sequence

from ggufscope.analysis.rope.pairs import Pair

_COLUMNS = 64
_ROWS = 14
# A frequency factor of 1e30 stops a pair, and would squash all the others into one row.
_MOST_DECADES_OF_SCALING = 3


def wavelength_plot(pairs: Sequence[Pair], context: int | None) -> str:
    """Pairs run to the right, and wavelengths upwards on a logarithmic scale."""
    stride = math.ceil(len(pairs) / _COLUMNS)
    shown = pairs[::stride]
    spread = min(4, _COLUMNS // len(shown))
    plain = [_decades(pair.unscaled_wavelength) for pair in shown]
    scaled = [_decades(pair.wavelength) for pair in shown]
    ceiling = max(plain) + _MOST_DECADES_OF_SCALING
    levels = [*plain, *(level for level in scaled if level <= ceiling)]
    levels += [_decades(context)] if context else []
    low, high = math.floor(min(levels)), math.floor(max(levels)) + 1
    step = math.ceil(2 * (high - low) / _ROWS) / 2

    def row(level: float) -> int:
        return round((min(level, high) - low) / step)

    grid = [[" "] * (spread * len(shown)) for _ in range(row(high) + 1)]
    if context:
        grid[row(_decades(context))] = ["-"] * len(grid[0])
    for column, pair in enumerate(shown):
        grid[row(plain[column])][column * spread] = "."
        mark = "^" if scaled[column] > ceiling else (pair.axis or "*")[0]
        grid[row(scaled[column])][column * spread] = mark

    lines = ["Wavelength in tokens, by pair"]
    for index in reversed(range(len(grid))):
        level = low + index * step
        label = _power_of_ten(int(level)) if level == int(level) else ""
        lines.append(f"{label:>7} |{''.join(grid[index])}".rstrip())
    last = str((len(shown) - 1) * stride)
    lines += [f"{'':7} +{'-' * len(grid[0])}", f"{'':9}0{last:>{len(grid[0]) - spread}}"]
    return "\n".join([*lines, f"{'':9}{_legend(lines[1:-2], shown, context)}"])


def _legend(rows: list[str], pairs: Sequence[Pair], context: int | None) -> str:
    drawn = set("".join(row.partition("|")[2] for row in rows))
    meanings = {(pair.axis or "*")[0]: pair.axis or "as used" for pair in pairs}
    meanings |= {".": "before scaling", "^": "off the scale", "-": f"context, {context or 0:,}"}
    return "   ".join(f"{mark} {meaning}" for mark, meaning in meanings.items() if mark in drawn)


def _decades(wavelength: float) -> float:
    return math.log10(min(max(wavelength, 1e-300), 1e300)) if wavelength >= 0 else 300.0


def _power_of_ten(exponent: int) -> str:
    return f"{10**exponent:,}" if 0 <= exponent <= 5 else f"1e{exponent}"
