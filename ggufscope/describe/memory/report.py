"""The report of `memory`."""

from collections.abc import Iterator

from ggufscope.describe.memory.cache import CachePart
from ggufscope.describe.memory.devices import Advice, Choice, Fit, Share
from ggufscope.describe.memory.estimate import Experts, MemoryResult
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
    Tone,
    code,
    problem_list,
)
from ggufscope.text import byte_size, plural, ranges, short_count

_NUMBERS = ("KV heads", "K + V", "Cells", "Per cell", "Size")
_SHARES = ("Weights", "Cache", "Compute (estimate)", "Total")


def memory_report(memory: MemoryResult, filename: str, *, full: bool) -> Document:
    """A question about what fits gets the cache's parts only with `full`."""
    blocks: list[Block] = [Heading(("Memory for ", code(filename)), 1)]
    blocks += memory_answer(memory)
    if full or not memory.vram:
        blocks.append(Facts(list(_facts(memory))))
    if memory.gpu and memory.host:
        columns = [Column("Side"), *(Column(title, right=True) for title in _SHARES)]
        rows = [_share("GPU", memory.gpu), _share("Host", memory.host)]
        blocks += [Heading(("With ", code(" ".join(memory.arguments)))), Table(columns, rows)]
    if memory.vram:
        blocks += [Heading("Layers by context"), _choices(memory, memory.vram)]
    if memory.caches and (full or not (memory.fit or memory.vram)):
        columns = [Column("Kind"), Column("Blocks"), *(Column(t, right=True) for t in _NUMBERS)]
        blocks += [Heading("Cache"), Table(columns, [*map(_row, memory.caches)])]
    if memory.assumptions:
        blocks += [Heading("Assumptions"), Bullets(memory.assumptions)]
    return blocks


def memory_answer(memory: MemoryResult) -> Iterator[Block]:
    """Any problems of the file; then what fits, or else what the model needs."""
    yield from problem_list(memory.problems)
    if memory.fit:
        yield Paragraph(_fit(memory, memory.fit))
    if memory.vram:
        yield from _advice(memory, memory.vram)
    if not (memory.fit or memory.vram) and memory.needed_bytes is not None:
        at = f" at {plural(memory.context, 'token')}" if memory.context else ""
        yield Paragraph(Span(f"It needs about {byte_size(memory.needed_bytes)}{at}.", "strong"))


def _size(count: int) -> str:
    return byte_size(count) + (f" ({count:,} bytes)" if count >= 1024 else "")


def _facts(memory: MemoryResult) -> Iterator[tuple[str, Text]]:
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
    if memory.compute_bytes is None or memory.needed_bytes is None:
        yield "Total", f"{byte_size(memory.total_bytes)}, without compute buffers"
    else:
        yield "Compute", f"{byte_size(memory.compute_bytes)}, estimated"
        yield "Total", Span(byte_size(memory.needed_bytes), "strong")


def _parameters(count: int) -> str:
    return f"{short_count(count)} parameters"


def _experts(memory: MemoryResult, experts: Experts) -> Iterator[tuple[str, Text]]:
    rest = memory.weights_bytes - experts.bytes, memory.parameters - experts.parameters
    yield "In experts", f"{_size(experts.bytes)}, {_parameters(experts.parameters)}"
    yield "In the rest", f"{_size(rest[0])}, {_parameters(rest[1])}"
    if experts.active_parameters is None:
        yield "Active", Span("not known: the expert counts are missing or invalid", "warn")
    else:
        chosen = f"{experts.used} of {experts.count} experts"
        yield "Active", f"{_parameters(experts.active_parameters)} for each token, with {chosen}"


def _fit(memory: MemoryResult, fit: Fit) -> Text:
    budget = byte_size(fit.bytes)
    if fit.context == 0:
        need, margin = byte_size(memory.needed_bytes or 0), byte_size(fit.margin_bytes)
        nothing = f"Nothing fits in {budget}: it needs {need}, and a margin of {margin}."
        return Span(nothing, "bad"), " For a GPU, --vram finds the part that does."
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


def _advice(memory: MemoryResult, advice: Advice) -> Iterator[Block]:
    choice = advice.at(memory.context) if memory.context else advice.contexts[0]
    gpu = f"a GPU of {byte_size(advice.bytes)}"
    margin = f"That leaves at least {byte_size(advice.margin_bytes)} free."
    if not advice.ok and not advice.whole_context:
        yield Paragraph(Span(f"No layer fits on {gpu} at {choice.context:,} tokens.", "bad"))
        return
    tone: Tone = "good" if advice.is_whole(choice) else "warn" if advice.ok else "bad"
    yield Paragraph(Span(f"On {gpu}, it {fit_in_words(advice, choice)}.", tone))
    if advice.ok:
        flags = code(" ".join(memory.arguments))
        yield Paragraph((f"For {choice.context:,} tokens, use ", flags, f". {margin}"))


def fit_in_words(advice: Advice, choice: Choice) -> str:
    """`fits whole up to 4,096 tokens; at 40,960, 23 of 41 layers`"""
    if advice.whole_context is None:
        return "fits whole at any context"
    whole = f"fits whole up to {advice.whole_context:,} tokens"
    if advice.is_whole(choice):
        return whole
    whole = whole if advice.whole_context else "does not fit whole"
    unit = "" if advice.whole_context else " tokens"
    return f"{whole}; at {choice.context:,}{unit}, {layers_in_words(advice, choice)}"


def layers_in_words(advice: Advice, choice: Choice) -> str:
    if not choice.gpu_layers:
        return "no layer"
    share = "all" if choice.gpu_layers == advice.layers else f"{choice.gpu_layers} of"
    experts = f", less the experts of {plural(choice.n_cpu_moe, 'block')}" * bool(choice.n_cpu_moe)
    return f"{share} {advice.layers} layers{experts}"


def _share(side: str, share: Share) -> list[Text]:
    sizes = share.weights_bytes, share.cache_bytes, share.compute_bytes, share.bytes
    return [side, *map(byte_size, sizes)]


def _choices(memory: MemoryResult, advice: Advice) -> Table:
    titles = ["Context", "-ngl", *["--n-cpu-moe"] * bool(memory.experts), "On the GPU"]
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
