"""The result of `card`: each model described once, with its quants, and the files beside them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ggufscope.analysis.card.links import Linker
from ggufscope.analysis.description.summary import Summary, summarize
from ggufscope.analysis.memory.needs import estimate_memory
from ggufscope.analysis.quantizing.imatrix import imatrix_record
from ggufscope.architectures import keys as k
from ggufscope.errors import FormatError, UsageError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.kind import Kind
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.names import is_remote
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import listing

DEFAULT_CONTEXT = 8192
"""Or the trained context, if that is shorter."""

# With these, a size on the card would be wrong.
_INCOMPLETE = ("missing-shard", "shard-mismatch", "truncated")
# The folders of a path that starts a word. `owner/model` and `Base / Chat` are no paths.
_FOLDERS = re.compile(
    r"(?s)(?<![^\s(\[=\"'])(?:file:|[A-Za-z]:|~\w*|\.\.?)?[/\\](?=\S)(?:.*[/\\])?"
)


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
    differs: tuple[str, ...] = ()
    """Where it is not as its model is described: hyperparameters, and parts of the tokenizer."""


@dataclass(frozen=True, slots=True)
class CardModel:
    summary: Summary
    """Of the largest file with the settings that most of its quants have."""
    quants: tuple[CardEntry, ...]
    """Smallest first."""


@dataclass(frozen=True, slots=True)
class Card:
    models: tuple[CardModel, ...]
    companions: tuple[CardEntry, ...]
    paths: tuple[Path | None, ...]
    """The local files that were read."""


class _Described(NamedTuple):
    entry: CardEntry
    summary: Summary
    family: object
    """The same for the quants of one model."""
    paths: list[Path | None]


def make_card(
    sources: Sequence[str],
    *,
    context: int | None = None,
    written_to: Path | None = None,
    error_of: Callable[[Model], float | None] | None = None,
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
            if error_of and found.entry.kind is Kind.MODEL:
                return found._replace(entry=replace(found.entry, relative_error=error_of(model)))
            return found

    threads = REMOTE_THREADS if any(map(is_remote, names)) and not error_of else 1
    families: dict[object, list[_Described]] = defaultdict(list)
    paths: list[Path | None] = []
    for done, found in enumerate(thread_map(read, names, threads), 1):
        families[found.family].append(found)
        paths += found.paths
        progress(done, len(names))
    for family in families.values():
        family.sort(key=lambda found: (found.entry.bytes, found.entry.files[0].filename))
    companions = tuple(found.entry for found in families.pop(None, ()))
    return Card(tuple(map(_model, families.values())), companions, tuple(paths))


def _model(quants: Sequence[_Described]) -> CardModel:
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
    if found := summary.tokenizer:
        said["tokenizer"] = found.model, found.pre, found.tokens, found.merges
        said["special_tokens"] = frozenset(found.special_tokens)
        said["chat_templates"] = len(found.chat_templates)
    return frozenset(said.items())


def _describe(model: Model, linker: Linker, context: int | None) -> _Described:
    for problem in model.problems:
        if problem.code in _INCOMPLETE:
            raise FormatError(problem.message, source=model.source.name, remedy=problem.remedy)
    summary = summarize(model)
    if summary.name:
        summary = replace(summary, name=_FOLDERS.sub("", summary.name.rstrip("/\\")))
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
    family = None
    if entry.kind is Kind.MODEL:
        trained = Hyperparameters(model).integer(k.CONTEXT_LENGTH) or DEFAULT_CONTEXT
        context = context or min(trained, DEFAULT_CONTEXT)
        memory = estimate_memory(model, context=context).total_bytes
        entry = replace(entry, context=context, memory_bytes=memory)
        sizes = hash(frozenset((tensor.name, tensor.elements) for tensor in model.tensors))
        family = summary.name, summary.architecture, sizes, context
    return _Described(entry, summary, family, [source.path for source in sources])
