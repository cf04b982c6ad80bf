"""The summary that opens every form of `dump`."""

from collections.abc import Iterator

from ggufscope.describe.dump import Dump, Fallback
from ggufscope.describe.memory.weights import Totals, totals
from ggufscope.describe.summary import MAIN_KEYS, Summary
from ggufscope.model.model import Model
from ggufscope.model.state_dict import TITLES
from ggufscope.model.tokenizer import Tokenizer
from ggufscope.render.document import (
    Block,
    Column,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    bits,
    code,
    joined,
    number,
    percent,
    problem_list,
)
from ggufscope.text import byte_size, listing, plural, ranges, short_count, shorten

SETTING_LABELS = {key.removeprefix("*."): label for key, label in MAIN_KEYS.items()}

_Fact = tuple[str, Text]


def summary_blocks(result: Dump, *, level: int = 2, titled: bool = False) -> list[Block]:
    """Any problems come first. The facts then get a heading, as they always do if `titled`."""
    summary = result.summary
    facts = [*identity_facts(summary), *parameter_facts(summary), *_sizes(summary)]
    if result.fallback:
        facts.append(("Fallback", _fallback(result.fallback)))
    facts += [*_files(result.model), *setting_facts(summary)]
    problems = problem_list(result.model.problems)
    blocks: list[Block] = [Heading("Problems", level), *problems] if problems else []
    if problems or titled:
        blocks.append(Heading("Summary", level))
    if result.match is not None:
        blocks.append(_match(result))
    blocks.append(Facts(facts))
    if summary.types:
        blocks.append(_type_table(summary))
    return blocks


def identity_facts(summary: Summary) -> Iterator[_Fact]:
    if summary.name:
        yield "Name", code(shorten(summary.name, 200))
    yield "Kind", summary.kind
    stated = summary.architecture
    yield "Architecture", code(shorten(stated)) if stated else "not stated"


def parameter_facts(summary: Summary) -> Iterator[_Fact]:
    def counted(sums: Summary | Totals) -> Text:
        return f"{_count(sums.elements)} in {plural(sums.tensor_count, 'tensor')}", partial

    partial = _partial(summary)
    if summary.tensor_count or summary.partial:
        yield "Parameters", counted(summary)
    for stack, sums in summary.stacks.items():
        title = TITLES.get(stack, stack)
        yield f"{title[0].upper()}{title[1:]} parameters", counted(sums)
    if summary.active_parameters is not None:
        yield "Active parameters", (f"{_count(summary.active_parameters)} for each token", partial)


def setting_facts(summary: Summary) -> Iterator[_Fact]:
    for key, value in summary.hyperparameters.items():
        yield SETTING_LABELS[key], _setting(value)
    if summary.tokenizer:
        yield from _tokenizer(summary.tokenizer)


def _count(count: int) -> str:
    return f"{short_count(count)} ({count:,})" if count >= 1000 else str(count)


def _partial(summary: Summary) -> Span:
    return Span(" (partial)" if summary.partial else "", "warn")


def _fallback(fallback: Fallback) -> str:
    rows, types = listing(fallback.row_lengths, 3, " or "), listing(fallback.types, 5, " or ")
    return (
        f"{fallback.wanted} needs rows that are a multiple of {fallback.block_size}, so "
        f"{plural(fallback.tensor_count, 'tensor')} with rows of {rows} "
        f"{'is' if fallback.tensor_count == 1 else 'are'} {types} instead"
    )


def _sizes(summary: Summary) -> Iterator[_Fact]:
    partial = _partial(summary)
    estimated = Span(" (estimated)" if summary.estimated else "", "warn")
    stored = "" if summary.file_bytes is None else f", {byte_size(summary.file_bytes)} in all"
    yield "Size", (f"{byte_size(summary.bytes)} of tensor data{stored}", estimated, partial)
    label = f"labelled {summary.file_type}" if summary.file_type else "no file-type label"
    if summary.bits_per_weight is not None:
        yield (
            "Bits per weight",
            (f"{bits(summary.bits_per_weight)} measured", estimated, f"; {label}"),
        )


def _files(model: Model) -> Iterator[_Fact]:
    order = model.header.byte_order
    yield "Format", f"GGUF v{model.header.version}, {order}-endian"
    if model.shard_count > 1:
        read = ranges(number + 1 for number in model.shards)
        missing = f"; missing {listing(model.missing_shards)}" if model.missing_shards else ""
        yield "Shards", (f"read {read} of {model.shard_count}", Span(missing, "warn"))


def _setting(value: object) -> Text:
    if isinstance(value, list):
        return code(f"[{', '.join(shorten(str(item)) for item in value)}]")
    if isinstance(value, int | float):
        return f"{value:,.10g}"
    return code(shorten(str(value)))


def _tokenizer(tokenizer: Tokenizer) -> Iterator[_Fact]:
    parts: list[Text] = [code(shorten(tokenizer.model)) if tokenizer.model else "model not stated"]
    if tokenizer.pre:
        parts.append(("pre-tokenizer ", code(shorten(tokenizer.pre))))
    counts = ((tokenizer.tokens, "token"), (tokenizer.merges, "merge"))
    parts += [plural(count, noun) for count, noun in counts if count is not None]
    yield "Tokenizer", joined(parts)
    special: list[Text] = [
        (
            f"{token.role.replace('seperator', 'separator')} {token.id} ",  # as the key spells it
            Span("(no such token)", "warn") if token.text is None else code(shorten(token.text)),
        )
        for token in tokenizer.special_tokens
    ]
    if special:
        yield "Special tokens", joined(special)
    count = len(tokenizer.chat_templates)
    yield "Chat template", {0: "none", 1: "present"}.get(count, f"{count} present")


def _type_table(summary: Summary) -> Table:
    columns = (
        Column("Type"),
        *(Column(title, right=True, total="count") for title in ("Tensors", "Elements")),
        Column("Size", right=True, main=True, total="bytes"),
        *(Column(title, right=True) for title in ("Share of size", "Bits per weight")),
    )
    rows = [
        (
            name,
            f"{same.tensor_count:,}",
            f"{same.elements:,}",
            number(byte_size(same.bytes), same.bytes),
            percent(same.bytes, summary.bytes),
            bits(same.bits_per_weight),
        )
        for name, same in summary.types.items()
    ]
    return Table(columns, rows)


def _match(result: Dump) -> Paragraph:
    matched = totals(list(result.tensors.values()))
    return Paragraph(
        (
            code(result.match or ""),
            f" matches {matched.tensor_count:,} of "
            f"{plural(result.summary.tensor_count, 'tensor')}: "
            f"{matched.elements:,} elements, {matched.bytes:,} bytes ({byte_size(matched.bytes)}, "
            f"{percent(matched.bytes, result.summary.bytes)} of the tensor data).",
        )
    )
