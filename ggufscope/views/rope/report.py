"""The report of `rope`."""

from collections.abc import Iterator, Sequence

from ggufscope.analysis.rope.arguments import Argument
from ggufscope.analysis.rope.explanation import Rope, RotatingBlocks
from ggufscope.analysis.rope.pairs import Pair, pairs
from ggufscope.analysis.rope.rotation import MODE_IDS, Floats, Rotation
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
)
from ggufscope.text import listing, ranges, shorten
from ggufscope.views.rope.plot import wavelength_plot
from ggufscope.views.rope.words import number, sentences
from ggufscope.views.shared.cells import problem_blocks

_TONES: dict[str, Tone] = {"stored": "good", "flag": "strong", "invalid": "bad", "unknown": "warn"}


def rope_report(report: Rope) -> Document:
    title: Text = "Position encoding"
    if report.title:
        named = (" (", code(shorten(report.architecture)), ")") if report.architecture else ()
        title = ("Position encoding of ", code(report.title), *named)
    blocks: list[Block] = [Heading(title, 1)]
    if report.explanation:
        blocks.append(Paragraph(report.explanation))
    if report.obstacles:
        blocks += [Heading("Faults"), Bullets([Span(f"{o}.", "bad") for o in report.obstacles])]
    if report.full:
        name = "Full-attention block" if report.sliding else "Block"
        blocks += _group(report, report.full, name, list(_whole_model(report)))
    if report.sliding:
        blocks += _group(report, report.sliding, "Sliding-window block", [])
    return [*blocks, *problem_blocks(report.problems)]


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


def _group(report: Rope, group: RotatingBlocks, name: str, more: list[str]) -> Iterator[Block]:
    layers = group.layers or ()
    yield Heading(f"{name}{'s' * (len(layers) > 1)} {ranges(layers)}" if layers else "RoPE")
    rotation = group.rotation
    rows = pairs(rotation) if rotation else []
    if said := [*(sentences(report, group, rotation, rows) if rotation else ()), *more]:
        yield Bullets(said)
    yield from _arguments(group)
    if rotation:
        yield Heading("Pairs", 3)
        yield CodeBlock(wavelength_plot(rows, report.context))
        yield _pair_table(rotation, rows, paired=group.arguments["mode"].value is not None)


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
        "Wavelength": [number(pair.wavelength) for pair in rows],
        "Scaling": [f"{pair.scaling:.4g}" for pair in rows],
        "Axis": [pair.axis for pair in rows if pair.axis],
    }
    filled = {title: cells for title, cells in columns.items() if cells}
    titles = [Column(title, right=title != "Axis") for title in filled]
    return Table(titles, list(zip(*filled.values(), strict=True)))
