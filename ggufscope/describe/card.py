"""`card`: the part of a model card that describes each model once, and lists its files."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ggufscope.describe.card_advice import (
    GPU_SIZES,
    GpuChoice,
    Licence,
    command_for,
    gpu_choices,
    licence_of,
    prompt_format,
)
from ggufscope.describe.memory.estimate import estimate_memory, usual_context
from ggufscope.describe.quant_choice import QuantFit, quant_fit
from ggufscope.describe.quant_groups import Identity, identity_of, quant_groups
from ggufscope.describe.quant_mix import imatrix_record
from ggufscope.describe.summary import Summary, for_model_card, summarize
from ggufscope.errors import FormatError, UsageError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.base import Source
from ggufscope.sources.names import STDIN, is_remote, may_be_on_hub, scheme
from ggufscope.sources.resolve import is_local_folder
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import listing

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
    command: list[str] | None = None
    """The words that run it. None for a file that does not run by itself."""


@dataclass(frozen=True, slots=True)
class CardModel:
    summary: Summary
    """Of the largest file with the settings that most of its quants have."""
    quants: tuple[CardEntry, ...]
    """Smallest first."""
    licence: Licence | None
    prompt_format: str | None
    gpus: tuple[GpuChoice, ...]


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
    licence: Licence | None
    prompt_format: str | None
    fits: dict[int, QuantFit]
    """By the GPU's size."""


def make_card(
    sources: Sequence[str],
    *,
    context: int | None = None,
    repo: str | None = None,
    written_to: Path | None = None,
    error_of: Callable[[Model], float | None] | None = None,
    divergence_of: "Callable[[Model], Divergence | None] | None" = None,
    progress: Progress = no_progress,
) -> Card:
    """Any file that cannot be read whole stops it: a card is published, so it has no gaps.

    `repo` is the Hub repo that local files will be published in.
    """
    names = distinct_models([name for source in sources for name in find_models(source)])
    if not names:
        remedy = "Name the folder or repo that holds the quants."
        raise UsageError("there is no GGUF file in it", source=listing(sources), remedy=remedy)
    linker = Linker(sources, written_to)

    def read(name: str) -> _Described:
        with Model.open(name, rereadable=error_of is not None) as model:
            found = _describe(model, linker, context, repo)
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
    settings = [_settings(quant) for quant in quants]
    votes = Counter(settings)
    chosen = max(reversed(range(len(quants))), key=lambda number: votes[settings[number]])
    entries = (
        replace(quant.entry, differs=tuple(sorted({key for key, _ in own ^ settings[chosen]})))
        for quant, own in zip(quants, settings, strict=True)
    )
    best, gpus = quants[chosen], gpu_choices([quant.fits for quant in quants])
    return CardModel(best.summary, tuple(entries), best.licence, best.prompt_format, gpus)


def _settings(quant: _Described) -> frozenset[tuple[str, object]]:
    """What the card says once for all the quants of a model."""
    summary = quant.summary
    said: dict[str, object] = {key: str(value) for key, value in summary.hyperparameters.items()}
    said |= {"architecture": summary.architecture, "elements": summary.elements}
    said |= {"license": quant.licence and quant.licence.name, "prompt_format": quant.prompt_format}
    if found := summary.tokenizer:
        said["tokenizer"] = found.model, found.pre, found.tokens, found.merges
        said["special_tokens"] = frozenset(found.special_tokens)
        said["chat_templates"] = len(found.chat_templates)
    return frozenset(said.items())


def _describe(model: Model, linker: Linker, context: int | None, repo: str | None) -> _Described:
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
    fits = {}
    if entry.kind is Kind.MODEL:
        context = context or usual_context(model)
        memory = estimate_memory(model, context=context).total_bytes
        command = command_for(model, entry.files[0].link, repo, context)
        entry = replace(entry, context=context, memory_bytes=memory, command=command)
        fits = {vram: quant_fit(model, vram, context=context) for vram in GPU_SIZES}
    paths = [source.path for source in sources]
    licence, prompt = licence_of(model), prompt_format(model)
    return _Described(entry, summary, identity_of(model), paths, licence, prompt, fits)
