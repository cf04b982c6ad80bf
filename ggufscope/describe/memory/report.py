"""The report of `memory`."""

from collections.abc import Iterator

from ggufscope.describe.memory.cache import CachePart
from ggufscope.describe.memory.devices import Advice, Share
from ggufscope.describe.memory.estimate import Experts, Fit, Memory
from ggufscope.render.cells import problem_blocks
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from ggufscope.text import byte_size, plural, ranges, short_count

_NUMBERS = ("KV heads", "K + V", "Cells", "Per cell", "Size")
_SHARES = ("Weights", "Cache", "Compute (estimate)", "Total")


def memory_report(memory: Memory, filename: str) -> Document:
    blocks: list[Block] = [Heading(("Memory for ", code(filename)), 1)]
    if memory.fit:
        blocks.append(Paragraph(_fit(memory, memory.fit)))
    if memory.vram:
        blocks.append(Paragraph(_advice(memory, memory.vram)))
    blocks.append(Facts(list(_facts(memory))))
    if memory.gpu and memory.host:
        columns = [Column("Side"), *(Column(title, right=True) for title in _SHARES)]
        rows = [_share("GPU", memory.gpu), _share("Host", memory.host)]
        blocks += [Heading(("With ", code(" ".join(memory.arguments)))), Table(columns, rows)]
    if memory.vram:
        blocks += [Heading("Layers by context"), _choices(memory, memory.vram)]
    if memory.caches:
        columns = [Column("Kind"), Column("Blocks"), *(Column(t, right=True) for t in _NUMBERS)]
        blocks += [Heading("Cache"), Table(columns, [*map(_row, memory.caches)])]
    blocks += [Heading("Assumptions"), Bullets(memory.assumptions)]
    return [*blocks, *problem_blocks(memory.problems)]


def _size(count: int) -> str:
    return byte_size(count) + (f" ({count:,} bytes)" if count >= 1024 else "")


def _facts(memory: Memory) -> Iterator[tuple[str, Text]]:
    if memory.context and memory.caches:
        each = f" for each of {memory.sequences} sequences" if memory.sequences > 1 else ""
        yield "Context", plural(memory.context, "token") + each
    about = "" if memory.weights_exact else "not exact: "
    yield "Weights", f"{about}{_size(memory.weights_bytes)}, {_parameters(memory.parameters)}"
    if memory.projector_bytes:
        yield "In the projector", _size(memory.projector_bytes)
    if memory.experts:
        yield from _experts(memory, memory.experts)
    if memory.kv_cache_bytes is None or memory.total_bytes is None:
        yield "KV cache", Span(f"not estimated: {memory.declined}", "warn")
        return
    recurrent = {part.kind == "recurrent" for part in memory.caches}
    label = "KV cache" if True not in recurrent else "KV cache and state"
    stored_as = f", {memory.cache_type}" if False in recurrent else ""
    yield "State" if recurrent == {True} else label, _size(memory.kv_cache_bytes) + stored_as
    yield "Total", (Span(byte_size(memory.total_bytes), "strong"), ", without compute buffers")


def _parameters(count: int) -> str:
    return f"{short_count(count)} parameters"


def _experts(memory: Memory, experts: Experts) -> Iterator[tuple[str, Text]]:
    rest = memory.weights_bytes - experts.bytes, memory.parameters - experts.parameters
    yield "In experts", f"{_size(experts.bytes)}, {_parameters(experts.parameters)}"
    yield "In the rest", f"{_size(rest[0])}, {_parameters(rest[1])}"
    if experts.active_parameters is None:
        yield "Active", Span("not known: the expert counts are missing or invalid", "warn")
    else:
        chosen = f"{experts.used} of {experts.count} experts"
        yield "Active", f"{_parameters(experts.active_parameters)} for each token, with {chosen}"


def _fit(memory: Memory, fit: Fit) -> Text:
    budget = byte_size(fit.bytes)
    if fit.context == 0:
        cache = "" if memory.weights_bytes > fit.bytes else ", and the smallest cache is too much"
        weights = byte_size(memory.weights_bytes)
        nothing = Span(f"Nothing fits in {budget}: the weights take {weights}{cache}.", "bad")
        return nothing, " For a graphics card, --vram finds the part that does."
    if fit.context is None:
        return Span(f"Any context fits in {budget}.", "good")
    verdict = "" if fit.ok else f"A context of {memory.context:,} does not fit. "
    longest = Span(
        f"{verdict}The longest context that fits in {budget} is {fit.context:,} tokens",
        "good" if fit.ok else "bad",
    )
    if fit.context == fit.memory_context:
        return longest, "."
    beyond = "sets no limit" if fit.memory_context is None else f"allows {fit.memory_context:,}"
    return longest, f", all that the model was trained for. Memory alone {beyond}."


def _row(part: CachePart) -> list[Text]:
    attends = part.kind != "recurrent"
    return [
        part.kind if part.window is None else f"{part.kind}, window {part.window:,}",
        ranges(part.layers),
        f"{part.kv_heads:,}" if attends else "-",
        f"{part.key_length:,} + {part.value_length:,}" if attends else "-",
        f"{part.cells:,}",
        byte_size(part.cell_bytes),
        byte_size(part.bytes),
    ]


def _advice(memory: Memory, advice: Advice) -> Text:
    card, margin = byte_size(advice.bytes), byte_size(advice.margin_bytes)
    if not advice.ok:
        return Span(f"No layer fits on a card of {card}, with a margin of {margin}.", "bad")
    flags = code(" ".join(memory.arguments))
    return Span(f"For a card of {card}, with a margin of {margin}, use ", "good"), flags


def _share(side: str, share: Share) -> list[Text]:
    sizes = share.weights_bytes, share.cache_bytes, share.compute_bytes, share.bytes
    return [side, *map(byte_size, sizes)]


def _choices(memory: Memory, advice: Advice) -> Table:
    titles = ["Context", "-ngl", *["--n-cpu-moe"] * bool(memory.experts), "On the card"]
    rows = [
        [
            f"{choice.context:,}",
            str(choice.gpu_layers),
            *[str(choice.n_cpu_moe)] * bool(memory.experts),
            byte_size(choice.gpu_bytes),
        ]
        for choice in advice.contexts
    ]
    return Table([Column(title, right=True) for title in titles], rows)
