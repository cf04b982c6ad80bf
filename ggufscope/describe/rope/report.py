"""The report of `rope`: in words, as a plot of wavelengths, and as JSON."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ggufscope.architectures.positions import FACTORS, LONG_FACTORS
from ggufscope.describe.rope.arguments import Argument
from ggufscope.describe.rope.explanation import Rope, RotatingBlocks
from ggufscope.describe.rope.rotation import (
    AXES,
    MODE_IDS,
    Floats,
    Pair,
    Rotation,
    on_all_axes,
    pairs,
)
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    Tone,
    code,
    problem_list,
)
from ggufscope.text import listing, plural, ranges, shorten

# A factor beyond this is there to stop a pair, and not to stretch it.
_STOPPED = 1e12
_COLUMNS = 64
_ROWS = 14
# A frequency factor of 1e30 stops a pair, and would squash all the others into one row.
_MOST_DECADES_OF_SCALING = 3
# A longer table of pairs waits for --full.
_FEW_PAIRS = 8
_TONES: dict[str, Tone] = {"stored": "good", "flag": "strong", "invalid": "bad", "unknown": "warn"}
_ARGUMENTS = (
    *("mode", "n_dims", "n_ctx_orig", "freq_base", "freq_scale", "ext_factor", "attn_factor"),
    *("beta_fast", "beta_slow", "sections", "freq_factors", "xpos_base"),
)


def rope_report(report: Rope, *, full: bool) -> Document:
    title: Text = "Position encoding"
    if report.title:
        named = (" (", code(shorten(report.architecture)), ")") if report.architecture else ()
        title = ("Position encoding of ", code(report.title), *named)
    blocks: list[Block] = [Heading(title, 1), *problem_list(report.problems)]
    if report.explanation:
        blocks.append(Paragraph(report.explanation))
    if report.obstacles:
        blocks += [Heading("Faults"), Bullets([Span(f"{o}.", "bad") for o in report.obstacles])]
    if report.full:
        name = "Full-attention block" if report.sliding else "Block"
        blocks += _group(report, report.full, name, list(_whole_model(report)), full)
    if report.sliding:
        blocks += _group(report, report.sliding, "Sliding-window block", [], full)
    return blocks


def rotated_lines(rotated: Floats) -> str:
    """One line of numbers for each position, and nothing else, to paste or to parse."""
    return "".join(" ".join(map(_value, row)) + "\n" for row in rotated.tolist())


def rotated_report(report: Rope, positions: Sequence[Sequence[int]], rotated: Floats) -> Document:
    rows = [
        (":".join(map(str, position)), code(line))
        for position, line in zip(positions, rotated_lines(rotated).splitlines(), strict=True)
    ]
    table = Table((Column("Position", right=True), Column("Rotated")), rows)
    return [Heading("Rotated vectors", 1), table, *(_arguments(report.full) if report.full else ())]


def _value(value: float) -> str:
    return f"{value:z.4f}"


def _whole_model(report: Rope) -> Iterator[str]:
    if report.sliding:
        yield "The sliding-window blocks have arguments of their own, shown below."
    if report.unrotated:
        yield f"These blocks do not rotate: {ranges(report.unrotated)}."
    if abs(report.softmax_factor - 1) > 1e-6:
        yield f"Attention scores are multiplied by {report.softmax_factor:.5g} before the softmax."
    if report.ignored:
        yield f"Stored, with no effect on this: {listing([*map(shorten, report.ignored)], 8)}."


def _group(
    report: Rope, group: RotatingBlocks, name: str, more: list[str], full: bool
) -> Iterator[Block]:
    layers = group.layers or ()
    yield Heading(f"{name}{'s' * (len(layers) > 1)} {ranges(layers)}" if layers else "RoPE")
    rotation = group.rotation
    rows = pairs(rotation) if rotation else []
    if said := [*(_sentences(report, group, rotation, rows) if rotation else ()), *more]:
        yield Bullets(said)
    yield from _arguments(group)
    if rotation:
        yield Heading("Pairs", 3)
        yield CodeBlock(_wavelength_plot(rows, report.context))
        if full or len(rows) <= _FEW_PAIRS:
            yield _pair_table(rotation, rows, paired=group.arguments["mode"].value is not None)
        else:
            yield Paragraph(Span(f"--full lists the {len(rows):,} pairs.", "dim"))


def _arguments(group: RotatingBlocks) -> Iterator[Block]:
    yield Heading(("Arguments of ", code(group.function)) if group.function else "Arguments", 3)
    rows = [
        (name, _shown(name, a), Span(a.origin, _TONES.get(a.origin)), a.source)
        for name, a in group.arguments.items()
        if name != "sections" or a.value or a.origin != "defaulted"
    ]
    yield Table([Column(title) for title in ("Argument", "Value", "Origin", "From")], rows)


def _shown(name: str, argument: Argument) -> str:
    value = argument.value
    if value is None:
        return "?" if argument.origin in ("invalid", "unknown") else "NULL"
    if name == "freq_factors":
        return f"f32[{len(value)}]"
    if name == "mode":
        return f"{MODE_IDS[value]} ({value})"
    return str(list(value) if isinstance(value, tuple) else value).lower()


def _pair_table(rotation: Rotation, rows: list[Pair], *, paired: bool) -> Table:
    first, second = rotation.channels()
    columns = {
        "Pair": [str(index) for index in range(len(rows))],
        "Channels": [f"{a}, {b}" for a, b in zip(first, second, strict=True) if paired],
        "Radians per token": [f"{pair.frequency:.4e}" for pair in rows],
        "Wavelength": [_number(pair.wavelength) for pair in rows],
        "Scaling": [f"{pair.scaling:.4g}" for pair in rows],
        "Axis": [pair.axis for pair in rows if pair.axis],
    }
    filled = {title: cells for title, cells in columns.items() if cells}
    titles = [Column(title, right=title != "Axis") for title in filled]
    return Table(titles, list(zip(*filled.values(), strict=True)))


# In words


def _number(value: float) -> str:
    """`1,000,000`, `6.283`, `1.5e+30`"""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _sentences(
    report: Rope, group: RotatingBlocks, rotation: Rotation, pairs: list[Pair]
) -> Iterator[str]:
    yield _pairing(group, rotation)
    yield _extent(report, group, rotation)
    yield (
        f"With base {_number(rotation.freq_base)}, wavelengths run from "
        f"{_number(min(pair.wavelength for pair in pairs))} to "
        f"{_number(max(pair.wavelength for pair in pairs))} tokens."
    )
    if rotation.sections:
        yield from _sections(rotation, pairs)
    if rotation.ext_factor:
        yield _yarn(rotation)
    elif rotation.freq_scale != 1:
        yield f"Linear scaling: every position is divided by {_number(1 / rotation.freq_scale)}."
    elif not rotation.freq_factors:
        yield "The frequencies are not scaled."
    if rotation.freq_factors:
        yield _factors(group, rotation.freq_factors)
    if not math.isclose(rotation.magnitude(), 1, rel_tol=1e-6):
        added = ": attn_factor times YaRN's 1 + 0.1 ln(1 / freq_scale)" * bool(rotation.ext_factor)
        yield f"Rotated channels are multiplied by {rotation.magnitude():.5g}{added}."
    if rotation.xpos_base:
        side = "Keys are divided" if rotation.xpos_down else "Queries are multiplied"
        yield f"xPos: {side} by a decay to the power of position / {_number(rotation.xpos_base)}."


def _pairing(group: RotatingBlocks, rotation: Rotation) -> str:
    if group.arguments["mode"].value is None:
        return "The pairing of channels is not known; the frequencies are the same for any."
    if rotation.mode == "normal":
        return "Normal pairing: channel 2i turns with its neighbour, 2i + 1."
    return f"NeoX pairing: channel i turns with channel i + {rotation.pairs}."


def _extent(report: Rope, group: RotatingBlocks, rotation: Rotation) -> str:
    dims, head = rotation.n_dims, group.head_size
    if not head:
        return f"{dims:,} channels rotate, as {plural(rotation.pairs, 'pair')}."
    if dims > head:
        return f"{dims:,} channels would rotate, but a head has only {head:,}."
    if dims == head:
        return f"All {dims:,} channels of a head rotate, as {plural(rotation.pairs, 'pair')}."
    end = "last" if report.rotates_last else "first"
    view = ", which ggml is given alone" if report.rotates_last else ""
    return f"Partial rotation: only the {end} {dims:,} of a head's {head:,} channels{view}."


def _sections(rotation: Rotation, pairs: list[Pair]) -> Iterator[str]:
    driven = {axis: [i for i, pair in enumerate(pairs) if pair.axis == axis] for axis in AXES}
    if rotation.mode == "mrope":
        runs = "; ".join(f"{axis} drives pairs {ranges(on)}" for axis, on in driven.items() if on)
        yield f"M-RoPE, chunked: {runs}."
    else:
        counts = ", ".join(f"{len(on)} for {axis}" for axis, on in driven.items() if on)
        yield f"M-RoPE, interleaved: the position axes take turns over the pairs, {counts}."
    if driven["extra"]:
        yield (
            "For text, llama.cpp gives time, height and width the same position, and the extra "
            f"axis 0, so these pairs stand still: {ranges(driven['extra'])}."
        )
    else:
        yield "Text has the same position on each of these axes, which makes this plain NeoX RoPE."


def _yarn(rotation: Rotation) -> str:
    low, high = rotation.correction_dims() or (0, 0)
    ramp = rotation.ramp() / rotation.ext_factor
    factor = _number(1 / rotation.freq_scale)
    kept = "keep their frequency"
    if rotation.ext_factor != 1:
        kept = f"take a share of {rotation.ext_factor:g} of their unscaled frequency"
    zones = {
        kept: ramp == 1,
        "ramp": (ramp > 0) & (ramp < 1),
        f"are slowed {factor}-fold": ramp == 0,
    }
    told = [
        f"pairs {ranges(on.nonzero()[0].tolist())} {does}" for does, on in zones.items() if on.any()
    ]
    return (
        f"YaRN stretches a context of {rotation.n_ctx_orig:,} by {factor}, with correction dims "
        f"{low:,} and {high:,}: {'; '.join(told)}."
    )


def _factors(group: RotatingBlocks, factors: tuple[float, ...]) -> str:
    moving = [factor for factor in factors if factor < _STOPPED] or [1.0]
    least, most = _number(min(moving)), _number(max(moving))
    span = least if least == most else f"{least} to {most}"
    effect = f"divides the frequencies by {span}"
    if stopped := [pair for pair, factor in enumerate(factors) if factor >= _STOPPED]:
        effect += f", and stops pairs {ranges(stopped)}"
    if group.factor_tensor is None:
        return f"--freq-factors {effect}."
    if group.factor_tensor == FACTORS:
        return f"Frequency factors, as in Llama 3: {FACTORS} {effect}."
    other = "short" if group.factor_tensor == LONG_FACTORS else "long"
    return (
        f"LongRoPE: {group.arguments['freq_factors'].source} {effect}. The context that llama.cpp "
        f"is started with decides between these and the {other} factors, for every token."
    )


# The plot


def _wavelength_plot(pairs: Sequence[Pair], context: int | None) -> str:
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


# JSON


def rope_json(report: Rope) -> dict[str, Any]:
    return {
        "source": report.source,
        "architecture": report.architecture,
        "encoding": report.kind,
        "explanation": report.explanation or None,
        "context": report.context,
        **_group_json(report.full),
        "sliding": report.sliding and _group_json(report.sliding),
        "unrotated_layers": report.unrotated,
        "rotates_last": report.rotates_last,
        "softmax_factor": report.softmax_factor,
        "ignored": report.ignored,
        "obstacles": report.obstacles,
        "problems": report.problems,
    }


def rotated_json(
    report: Rope, positions: Sequence[Sequence[int]], rotated: Floats
) -> dict[str, Any]:
    sectioned = report.full and report.full.arguments["sections"].value
    places = [on_all_axes(position) if sectioned else position[0] for position in positions]
    return rope_json(report) | {"positions": places, "rotated": rotated}


def _group_json(group: RotatingBlocks | None) -> dict[str, Any]:
    arguments = group.arguments if group else {}
    values = {name: arguments[name].value if name in arguments else None for name in _ARGUMENTS}
    rotation = group.rotation if group else None
    rows = pairs(rotation) if rotation else []
    return {
        **values,
        "xpos_down": "xpos_down" in arguments,
        "mode_id": MODE_IDS.get(values["mode"] or ""),
        "function": group and group.function,
        "origins": {
            name: {"origin": a.origin, "source": a.source} for name, a in arguments.items()
        },
        "layers": group and group.layers,
        "head_size": group and group.head_size,
        "factor_tensor": group and group.factor_tensor,
        "correction_dims": rotation and rotation.correction_dims(),
        "magnitude": rotation and rotation.magnitude(),
        "frequencies": [pair.frequency for pair in rows],
        "pairs": [{"wavelength": p.wavelength, "scaling": p.scaling, "axis": p.axis} for p in rows],
    }
