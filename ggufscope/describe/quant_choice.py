"""Which of a model's quants suits a GPU: `memory FOLDER --vram`, and its report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ggufscope.describe.ls import relative_name
from ggufscope.describe.memory.cache import USUAL_BATCHING, Batching, CacheType
from ggufscope.describe.memory.devices import Advice, Choice
from ggufscope.describe.memory.estimate import GpuRequest, estimate_memory, usual_context
from ggufscope.describe.memory.report import fit_in_words
from ggufscope.describe.quant_groups import Identity, identity_of, quant_groups
from ggufscope.errors import FormatError, UsageError
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from ggufscope.sources.names import display_name, is_remote
from ggufscope.sources.threads import REMOTE_THREADS, thread_map
from ggufscope.text import byte_size


@dataclass(frozen=True, slots=True)
class QuantFit:
    """One quant on one GPU."""

    source: str
    weights_bytes: int | None = None
    context: int | None = None
    vram: Advice | None = None
    """None if `declined` says why."""
    arguments: tuple[str, ...] = ()
    """llama.cpp's, for that context."""
    declined: str | None = None

    @property
    def choice(self) -> Choice | None:
        return self.vram.at(self.context) if self.vram and self.context else None

    @property
    def is_whole(self) -> bool:
        """Whether all of it fits at its context."""
        return bool(self.vram and self.choice and self.vram.is_whole(self.choice))


def quant_fit(
    model: Model,
    vram: int,
    *,
    context: int | None = None,
    cache_type: CacheType = "f16",
    sequences: int = 1,
    batching: Batching = USUAL_BATCHING,
    projector: Model | None = None,
) -> QuantFit:
    """`context` defaults to the usual one. A damaged file is declined, and so never recommended."""
    name = model.source.name
    if model.problems:
        return QuantFit(name, declined=model.problems[0].message)
    try:
        memory = estimate_memory(
            model,
            context=context or usual_context(model),
            cache_type=cache_type,
            sequences=sequences,
            gpu=GpuRequest(batching=batching, vram=vram),
            projector=projector,
        )
    except UsageError as error:
        return QuantFit(name, declined=error.message)
    return QuantFit(name, memory.weights_bytes, memory.context, memory.vram, memory.arguments)


def recommend(quants: Iterable[QuantFit]) -> QuantFit | None:
    """The largest that fits whole, or else the smallest. None if no layer of any fits."""
    usable = [quant for quant in quants if quant.vram and quant.vram.ok]
    if whole := [quant for quant in usable if quant.is_whole]:
        return max(whole, key=_size)
    return min(usable, key=_size, default=None)


def _size(quant: QuantFit) -> int:
    return quant.weights_bytes or 0


@dataclass(frozen=True, slots=True)
class QuantChoice:
    """The quants of each model in a folder or repo, smallest first."""

    models: list[list[QuantFit]]
    declined: list[QuantFit]
    """Files that are damaged, or whose memory cannot be worked out."""
    has_projector: bool
    files: list[Path | None]

    @property
    def ok(self) -> bool:
        """Whether every file was judged, and every model has a quant to recommend."""
        return not self.declined and all(map(recommend, self.models))


class _Judged(NamedTuple):
    fit: QuantFit
    identity: Identity


def choose_quants(
    names: Sequence[str], judge: Callable[[Model], QuantFit], progress: Progress = no_progress
) -> QuantChoice:
    """Judge each language model among the files, and group those that are quants of one."""
    kinds: set[Kind] = set()
    files: list[Path | None] = []

    def read(name: str) -> _Judged | None:
        try:
            with Model.open(name) as model:
                kinds.add(model.kind)
                files.extend(shard.source.path for shard in model.shards.values())
                is_model = model.kind in (Kind.MODEL, Kind.HEADLESS)
                return _Judged(judge(model), identity_of(model)) if is_model else None
        except OldImatrixError:
            return None
        except FormatError as error:
            return _Judged(QuantFit(display_name(name), declined=error.cause), ())

    threads = REMOTE_THREADS if any(map(is_remote, names)) else 1
    judged: dict[str, _Judged] = {}
    declined = []
    for done, (name, one) in enumerate(zip(names, thread_map(read, names, threads), strict=True)):
        if one and one.fit.declined:
            declined.append(one.fit)
        elif one:
            judged[name] = one
        progress(done + 1, len(names))
    groups = (group for same_name in quant_groups(judged, judged.get) for group in same_name)
    models = [sorted((one.fit for one in group), key=_size) for group in groups]
    return QuantChoice(models, declined, Kind.PROJECTOR in kinds, files)


def choice_json(choice: QuantChoice, source: str, vram: int) -> dict[str, Any]:
    models = [
        {"recommended": (best := recommend(quants)) and best.source, "quants": quants}
        for quants in choice.models
    ]
    return {
        "source": display_name(source),
        "vram_bytes": vram,
        "ok": choice.ok,
        "models": models,
        "declined": choice.declined,
    }


def choice_report(choice: QuantChoice, source: str, vram: int, *, projected: bool) -> Document:
    """`projected` says whether a projector was counted."""

    def label(quant: QuantFit) -> Span:
        return code(relative_name(quant.source, source))

    blocks: list[Block] = [Heading(f"Quants for a GPU of {byte_size(vram)}", 1)]
    if choice.declined:
        lines = [
            (label(quant), Span(" was left out", "bad"), f": {quant.declined}.")
            for quant in choice.declined
        ]
        blocks.append(Bullets(lines))
    for quants in choice.models:
        blocks += [Paragraph(_recommendation(quants, label)), _table(quants, label)]
    if choice.models:
        blocks.append(Bullets([*_notes(choice, projected)]))
    return blocks


def _recommendation(quants: list[QuantFit], label: Callable[[QuantFit], Span]) -> Text:
    best = recommend(quants)
    if not (best and best.vram and best.choice):
        return Span(f"No layer of any quant fits at {quants[0].context:,} tokens.", "bad")
    fits, flags = fit_in_words(best.vram, best.choice), code(" ".join(best.arguments))
    if best.is_whole:
        return Span("Take ", "good"), label(best), f": it {fits}. Use ", flags, "."
    none = Span(f"No quant fits whole at {best.context:,} tokens. ", "warn")
    return none, "The nearest is ", label(best), f": it {fits}. Use ", flags, "."


def _table(quants: list[QuantFit], label: Callable[[QuantFit], Span]) -> Table:
    rows: list[list[Text]] = []
    for quant in quants:
        assert quant.vram and quant.choice
        whole, choice = quant.vram.whole_context, quant.choice
        layers = f"{choice.gpu_layers} of {quant.vram.layers}"
        rows.append(
            [
                label(quant),
                byte_size(_size(quant)),
                "any" if whole is None else f"{whole:,}" if whole else "-",
                layers + f" at {quant.context:,}" * (quant.context != quants[0].context),
                str(choice.n_cpu_moe),
            ]
        )
    titles = ["Weights", "Whole up to", f"Layers at {quants[0].context:,}"]
    titles += ["--n-cpu-moe"] * any(quant.choice and quant.choice.n_cpu_moe for quant in quants)
    columns = [Column("File"), *(Column(title, right=True) for title in titles)]
    return Table(columns, [row[: len(columns)] for row in rows])


def _notes(choice: QuantChoice, projected: bool) -> Iterator[str]:
    yield "The choice is the largest quant that fits whole. --context asks for other lengths."
    if advice := choice.models[0][0].vram:
        margin = byte_size(advice.margin_bytes)
        yield f"Weights, cache and estimated compute buffers are counted, and {margin} stays free."
    if choice.has_projector and not projected:
        yield "There is a projector too, which is not counted. --mmproj adds it."
