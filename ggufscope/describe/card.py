"""`card`: the part of a model card that describes each model once, and lists its files."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ggufscope.architectures import keys as k
from ggufscope.describe.dump_summary import SETTING_LABELS, parameter_facts, setting_facts
from ggufscope.describe.memory.estimate import estimate_memory
from ggufscope.describe.quant_groups import Identity, identity_of, quant_groups
from ggufscope.describe.quant_mix import imatrix_record
from ggufscope.describe.summary import Summary, for_model_card, summarize
from ggufscope.errors import FormatError, UsageError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.render.cells import bits, percent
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
from ggufscope.sources.base import Source
from ggufscope.sources.folder import is_local_folder
from ggufscope.sources.names import STDIN, is_remote, may_be_on_hub, scheme
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import byte_size, listing, plural, shorten

if TYPE_CHECKING:
    from ggufscope.llamacpp.perplexity import Divergence


class Linker:
    def __init__(self, sources: Sequence[str], written_to: Path | None) -> None:
        """`sources` are as the user named them, and `written_to` is the card's own file."""
        local = [name for name in sources if scheme(name) is None and name != STDIN]
        self._roots = {
            _absolute(name) if is_local_folder(name) else _absolute(name).parent for name in local
        }
        self._start = _start(self._roots, written_to and _absolute(written_to).parent)

    def link(self, source: Source) -> str | None:
        """None for a pipe or Ollama's store, which have no file to link to."""
        if may_be_on_hub(source.name):
            from ggufscope.sources.hub_names import parse_hub_name

            place = parse_hub_name(source.name)
            return (place and place.path) or source.filename
        if source.remote:
            return source.filename
        if scheme(source.name) or source.path is None:
            return None
        path = _absolute(source.path)
        own = next((folder for folder in path.parents if folder in self._roots), None)
        return Path(os.path.relpath(path, self._start or own)).as_posix() if own else None


def _absolute(name: str | Path) -> Path:
    """Links in the file system are not followed: Hugging Face's cache is made of them."""
    return Path(os.path.abspath(name))  # noqa: PTH100


def _start(roots: set[Path], card: Path | None) -> Path | None:
    """Where links start: at the card's folder if the files are in or beside it, else at theirs.

    None if the roots lie far apart, so that each must stand for itself.
    """
    if card and all(_near(card, root) for root in roots):
        return card
    for root in sorted(roots)[:1]:
        for start in (root, root.parent):
            if all(start in (other, other.parent) for other in roots):
                return start
    return None


def _near(card: Path, root: Path) -> bool:
    """To share only the top of the file system, as /tmp and /models do, is not to be near."""
    beside = card.parent in (root, root.parent) and card.parent.name
    return card == root or bool((card.name and root.is_relative_to(card)) or beside)


DEFAULT_CONTEXT = 8192
"""Or the trained context, if that is shorter."""

# With these, a size on the card would be wrong.
_INCOMPLETE = ("missing-shard", "shard-mismatch", "truncated")


@dataclass(frozen=True, slots=True)
class CardFile:
    filename: str
    link: str | None
    """Relative, with forward slashes."""


@dataclass(frozen=True, slots=True)
class CardEntry:
    """A quant or a companion."""

    files: tuple[CardFile, ...]
    """One for each shard."""
    kind: Kind
    file_type: str | None
    main_type: str | None
    bits_per_weight: float | None
    bytes: int
    """Of its files; from a pipe, of its tensors."""
    estimated: bool
    imatrix: bool
    context: int | None = None
    memory_bytes: int | None = None
    """Weights and cache at that context."""
    relative_error: float | None = None
    kl_divergence: float | None = None
    top_token_agreement: float | None = None
    differs: tuple[str, ...] = ()
    """Where it is not as its model is described: hyperparameters, and parts of the tokenizer."""


@dataclass(frozen=True, slots=True)
class CardModel:
    summary: Summary
    """Of the largest file with the settings that most of its quants have."""
    quants: tuple[CardEntry, ...]
    """Smallest first."""


@dataclass(frozen=True, slots=True)
class CardRun:
    """How the KL divergences were measured."""

    llama_cpp: str | None
    text: str
    context: int
    chunks: int


@dataclass(frozen=True, slots=True)
class Card:
    models: tuple[CardModel, ...]
    companions: tuple[CardEntry, ...]
    paths: tuple[Path | None, ...]
    """The local files that were read."""
    run: CardRun | None = None


class _Described(NamedTuple):
    entry: CardEntry
    summary: Summary
    identity: Identity
    paths: list[Path | None]


def make_card(
    sources: Sequence[str],
    *,
    context: int | None = None,
    written_to: Path | None = None,
    error_of: Callable[[Model], float | None] | None = None,
    divergence_of: "Callable[[Model], Divergence | None] | None" = None,
    progress: Progress = no_progress,
) -> Card:
    """Any file that cannot be read whole stops it: a card is published, so it has no gaps."""
    names = distinct_models([name for source in sources for name in find_models(source)])
    if not names:
        remedy = "Name the folder or repo that holds the quants."
        raise UsageError("there is no GGUF file in it", source=listing(sources), remedy=remedy)
    linker = Linker(sources, written_to)

    def read(name: str) -> _Described:
        with Model.open(name, rereadable=error_of is not None) as model:
            found = _describe(model, linker, context)
            if not error_of or found.entry.kind is not Kind.MODEL:
                return found
            entry = replace(found.entry, relative_error=error_of(model))
            # With no weight error, it is no quant of the reference.
            if divergence_of and entry.relative_error is not None and (ran := divergence_of(model)):
                kl, same = ran.kl_divergence, ran.top_token_agreement
                entry = replace(entry, kl_divergence=kl, top_token_agreement=same)
            return found._replace(entry=entry)

    threads = REMOTE_THREADS if any(map(is_remote, names)) and not error_of else 1
    files: dict[str, _Described] = {}
    for name, found in zip(names, thread_map(read, names, threads), strict=True):
        files[name] = found
        progress(len(files), len(names))
    quants = {name: found for name, found in files.items() if found.entry.kind is Kind.MODEL}
    groups = [group for same_name in quant_groups(names, quants.get) for group in same_name]
    companions = _by_size(found for name, found in files.items() if name not in quants)
    return Card(
        tuple(_card_model(_by_size(group)) for group in groups),
        tuple(found.entry for found in companions),
        tuple(path for found in files.values() for path in found.paths),
    )


def _by_size(files: Iterable[_Described]) -> list[_Described]:
    return sorted(files, key=lambda found: (found.entry.bytes, found.entry.files[0].filename))


def _card_model(quants: Sequence[_Described]) -> CardModel:
    settings = [_settings(quant.summary) for quant in quants]
    votes = Counter(settings)
    chosen = max(reversed(range(len(quants))), key=lambda number: votes[settings[number]])
    entries = (
        replace(quant.entry, differs=tuple(sorted({key for key, _ in own ^ settings[chosen]})))
        for quant, own in zip(quants, settings, strict=True)
    )
    return CardModel(quants[chosen].summary, tuple(entries))


def _settings(summary: Summary) -> frozenset[tuple[str, object]]:
    """What the card says once for all the quants of a model."""
    said: dict[str, object] = {key: str(value) for key, value in summary.hyperparameters.items()}
    said |= {"architecture": summary.architecture, "elements": summary.elements}
    if found := summary.tokenizer:
        said["tokenizer"] = found.model, found.pre, found.tokens, found.merges
        said["special_tokens"] = frozenset(found.special_tokens)
        said["chat_templates"] = len(found.chat_templates)
    return frozenset(said.items())


def _describe(model: Model, linker: Linker, context: int | None) -> _Described:
    for problem in model.problems:
        if problem.code in _INCOMPLETE:
            raise FormatError(problem.message, source=model.source.name, remedy=problem.remedy)
    summary = for_model_card(summarize(model))
    sources = [shard.source for shard in model.shards.values()]
    entry = CardEntry(
        files=tuple(CardFile(source.title, linker.link(source)) for source in sources),
        kind=model.kind.reported,
        file_type=summary.file_type,
        main_type=next(iter(summary.types), None),
        bits_per_weight=summary.bits_per_weight,
        bytes=summary.file_bytes or summary.bytes,
        estimated=summary.estimated,
        imatrix=imatrix_record(model) is not None,
    )
    if entry.kind is Kind.MODEL:
        trained = Hyperparameters(model).integer(k.CONTEXT_LENGTH) or DEFAULT_CONTEXT
        context = context or min(trained, DEFAULT_CONTEXT)
        memory = estimate_memory(model, context=context).total_bytes
        entry = replace(entry, context=context, memory_bytes=memory)
    return _Described(entry, summary, identity_of(model), [source.path for source in sources])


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
        | {"quants": model.quants}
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
    yield Facts(
        [("Architecture", architecture), *parameter_facts(summary), *setting_facts(summary)]
    )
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
