"""`card` as a part of a model card, and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ggufscope.analysis.card.contents import Card, CardEntry, CardModel
from ggufscope.model.kind import Kind
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
    Span,
    Table,
    Text,
    code,
    joined,
)
from ggufscope.text import byte_size, shorten
from ggufscope.views.dump.summary import SETTING_LABELS, parameter_facts, setting_facts
from ggufscope.views.shared.cells import bits, percent

_KINDS = {
    Kind.PROJECTOR: "Projector",
    Kind.IMATRIX: "Importance matrix",
    Kind.ADAPTER: "Adapter",
    Kind.CONTROL_VECTOR: "Control vector",
    Kind.VOCABULARY: "Vocabulary",
}
_LABELS = SETTING_LABELS | {
    "tokenizer": "Tokenizer",
    "special_tokens": "Special tokens",
    "chat_templates": "Chat template",
}
_SAME_FOR_ALL_QUANTS = (
    "name architecture elements stacks active_parameters hyperparameters tokenizer"
)


def card_document(card: Card, reference: str | None) -> Document:
    blocks = [block for model in card.models for block in _model(model, reference)]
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
        | {"quants": model.quants}
        for model in card.models
    ]
    return {"models": models, "companions": card.companions, "reference": reference}


def _model(model: CardModel, reference: str | None) -> Iterator[Block]:
    summary, quants = model.summary, model.quants
    architecture = code(shorten(summary.architecture)) if summary.architecture else "not stated"
    yield Heading(code(shorten(summary.name, 200)) if summary.name else "Model")
    yield Facts(
        [("Architecture", architecture), *parameter_facts(summary), *setting_facts(summary)]
    )
    yield Heading("Quants", level=3)
    columns = [
        Column("File"),
        Column("Type"),
        Column("Bits per weight", right=True),
        Column("Size", right=True),
        Column("Imatrix"),
        Column(f"Memory at {quants[0].context:,} tokens", right=True),
    ]
    if reference:
        columns.append(Column("Weight error", right=True))
    yield Table(columns, [_row(quant)[: len(columns)] for quant in quants])
    yield Bullets([*_exceptions(quants), *_notes(model, reference)])


def _row(quant: CardEntry) -> tuple[Text, ...]:
    return (
        _files(quant),
        _type(quant),
        bits(quant.bits_per_weight) + " (estimate)" * quant.estimated,
        byte_size(quant.bytes),
        "yes" if quant.imatrix else "no",
        "-" if quant.memory_bytes is None else byte_size(quant.memory_bytes),
        "-" if quant.relative_error is None else percent(quant.relative_error, 1),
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
