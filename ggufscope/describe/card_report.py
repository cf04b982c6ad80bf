"""The card as a document, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ggufscope.describe.card import Card, CardEntry, CardModel, CardRun
from ggufscope.describe.dump_summary import SETTING_LABELS, parameter_facts, setting_facts
from ggufscope.model.model import Kind
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    bits,
    code,
    joined,
    percent,
)
from ggufscope.render.escape import shell_command, visible
from ggufscope.text import byte_size, plural, shorten

_KINDS = {
    Kind.PROJECTOR: "Projector",
    Kind.IMATRIX: "Importance matrix",
    Kind.ADAPTER: "Adapter",
    Kind.CONTROL_VECTOR: "Control vector",
    Kind.VOCABULARY: "Vocabulary",
}
_LABELS = SETTING_LABELS | {
    "architecture": "Architecture",
    "elements": "Parameters",
    "tokenizer": "Tokenizer",
    "special_tokens": "Special tokens",
    "chat_templates": "Chat template",
    "license": "Licence",
    "prompt_format": "Prompt format",
}
_SAME_FOR_ALL_QUANTS = (
    "name architecture elements stacks active_parameters hyperparameters tokenizer"
)


def card_document(card: Card, reference: str | None) -> Document:
    blocks = [block for model in card.models for block in _model(model, reference, card.run)]
    if card.companions:
        columns = (Column("File"), Column("Kind"), Column("Type"), Column("Size", right=True))
        rows = [
            (_files(entry), _KINDS[entry.kind], _type(entry), byte_size(entry.bytes))
            for entry in card.companions
        ]
        blocks += [Heading("Other files"), Table(columns, rows)]
    return blocks


def card_json(card: Card, reference: str | None) -> dict[str, Any]:
    models = [
        {name: getattr(model.summary, name) for name in _SAME_FOR_ALL_QUANTS.split()}
        | {"license": model.licence, "prompt_format": model.prompt_format}
        | {"quants": model.quants, "gpus": model.gpus}
        for model in card.models
    ]
    return {
        "models": models,
        "companions": card.companions,
        "reference": reference,
        "run": card.run,
    }


def _model(model: CardModel, reference: str | None, run: CardRun | None) -> Iterator[Block]:
    summary, quants = model.summary, model.quants
    architecture = code(shorten(summary.architecture)) if summary.architecture else "not stated"
    yield Heading(code(shorten(summary.name, 200)) if summary.name else "Model")
    facts = [("Architecture", architecture), *parameter_facts(summary), *setting_facts(summary)]
    yield Facts([*facts, *_licence_fact(model)])
    yield Heading("Quants", level=3)
    context = Counter(quant.context for quant in quants).most_common(1)[0][0]
    columns = [
        Column("File"),
        Column("Type"),
        Column("Bits per weight", right=True),
        Column("Size", right=True),
        Column("Imatrix"),
        Column(f"Memory at {context:,} tokens", right=True),
    ]
    if reference:
        columns.append(Column("Weight error", right=True))
    if run:
        columns += [Column("KL divergence", right=True), Column("Same top token", right=True)]
    yield Table(columns, [_row(quant, context)[: len(columns)] for quant in quants])
    yield Bullets([*_exceptions(quants), *_notes(model, reference), *_run_note(model, run)])
    yield from _gpu_blocks(model, context)
    if commands := [quant.command for quant in quants if quant.command]:
        yield Heading("Run it with llama.cpp", level=3)
        lines = (visible(shell_command(command, "posix")) for command in commands)
        yield CodeBlock("\n".join(lines), "sh")
    if model.prompt_format:
        yield Heading("Prompt format", level=3)
        yield Paragraph("llama.cpp applies it by itself, from the chat template in the file.")
        yield CodeBlock(model.prompt_format, "text")


def _licence_fact(model: CardModel) -> Iterator[tuple[Text, Text]]:
    """A file that states no licence gets no row, since the card's own header may state one."""
    if licence := model.licence:
        link = (", at ", code(licence.link)) if licence.link else ()
        yield "Licence", (code(licence.name), *link)


def _gpu_blocks(model: CardModel, context: int | None) -> Iterator[Block]:
    """A row for each size of GPU. Sizes with the same advice share one."""
    rows: list[tuple[Text, ...]] = []
    for choice, same in groupby(model.gpus, key=lambda gpu: replace(gpu, vram_bytes=0)):
        *smaller, largest = (str(gpu.vram_bytes >> 30) for gpu in same)
        size = f"{', '.join(smaller)} or {largest} GiB" if smaller else f"{largest} GiB"
        if choice.quant is None:
            rows.append((size, "-", "no layer fits", "-"))
        else:
            file = code(model.quants[choice.quant].files[0].filename)
            rows.append((size, file, choice.fit or "", code(" ".join(choice.arguments))))
    if rows:
        yield Heading("Which quant to take", level=3)
        yield Table([Column(title) for title in ("GPU memory", "File", "Fit", "Flags")], rows)
        yield Paragraph(
            f"Each is the largest quant that fits whole at {context:,} tokens, or else the "
            "smallest. Weights, cache, estimated compute buffers and a margin are counted; a "
            "projector is not."
        )


def _row(quant: CardEntry, context: int | None) -> tuple[Text, ...]:
    own_context = "" if quant.context == context else f" at {quant.context:,} tokens"
    return (
        _files(quant),
        _type(quant),
        bits(quant.bits_per_weight) + " (estimate)" * quant.estimated,
        byte_size(quant.bytes),
        "yes" if quant.imatrix else "no",
        "-" if quant.memory_bytes is None else byte_size(quant.memory_bytes) + own_context,
        "-" if quant.relative_error is None else percent(quant.relative_error, 1),
        "-" if quant.kl_divergence is None else f"{quant.kl_divergence:.4f}",
        "-" if quant.top_token_agreement is None else f"{quant.top_token_agreement:.1%}",
    )


def _files(entry: CardEntry) -> Text:
    first = Span(entry.files[0].filename, code=True, path=entry.files[0].link)
    others = [Span(str(number), path=f.link) for number, f in enumerate(entry.files[1:], 2)]
    return (first, f", and shard{'s' * (len(others) > 1)} ", *joined(others)) if others else first


def _type(entry: CardEntry) -> str:
    if entry.kind is Kind.IMATRIX or not entry.main_type:
        return "-"
    return entry.file_type or f"mostly {entry.main_type}"


def _exceptions(quants: Sequence[CardEntry]) -> Iterator[Text]:
    files: dict[tuple[str, ...], list[Text]] = defaultdict(list)
    for quant in quants:
        if quant.differs:
            files[quant.differs].append(code(quant.files[0].filename))
    for keys, names in files.items():
        verb, rows = "differ" if names[1:] else "differs", ", ".join(_LABELS[key] for key in keys)
        yield (*joined(names), f" {verb} from the description above in: {rows}.")


def _notes(model: CardModel, reference: str | None) -> Iterator[Text]:
    quants, trained = model.quants, model.summary.hyperparameters.get("context_length")
    yield "Bits per weight is measured over all tensors. Type is the label that the file stores."
    memory = "Memory is the weights and an f16 KV cache in llama.cpp, without compute buffers."
    unknown = any(quant.memory_bytes is None for quant in quants)
    yield memory + " A dash means that the cache's size is not known." * unknown
    if isinstance(trained, int) and 0 < trained < (quants[0].context or 0):
        yield f"That context is longer than the {trained:,} tokens that the model was trained for."
    if reference:
        unmeasured = any(quant.relative_error is None for quant in quants)
        yield (
            "Weight error is the relative RMS error in the weights, against ",
            code(reference),
            ". It is not perplexity, and an imatrix can raise it while the output gets better.",
            " A dash means that the tensors could not all be compared." * unmeasured,
        )


def _run_note(model: CardModel, run: CardRun | None) -> Iterator[Text]:
    if run:
        build = ("build ", code(run.llama_cpp)) if run.llama_cpp else ("an unknown build",)
        text = "ggufscope's built-in text" if run.text == "built-in" else code(run.text)
        unmeasured = any(quant.kl_divergence is None for quant in model.quants)
        yield (
            "KL divergence and same top token compare the predictions with that file's. They are "
            "from llama-perplexity of ",
            *build,
            f", on {plural(run.chunks, 'chunk')} of {run.context} tokens of ",
            text,
            ". A lower divergence is better." + " A dash means that it was not run." * unmeasured,
        )
