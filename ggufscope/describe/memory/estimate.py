"""What a model needs in memory: its weights and its cache, and on request each side's share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ggufscope.architectures import keys as k
from ggufscope.architectures.builds import CELL_PADDING, OLDER_BUILD, padded
from ggufscope.describe.memory.cache import (
    USUAL_BATCHING,
    Batching,
    CachePart,
    CachePlan,
    CacheType,
    plan_cache,
)
from ggufscope.describe.memory.devices import Advice, Fit, Offload, Placer, Share, advise, find_fit
from ggufscope.describe.memory.weights import active_parameters, routed_experts, totals
from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters, UnknownValueError
from ggufscope.model.model import Kind, Model
from ggufscope.model.problems import Problem
from ggufscope.sizes import parse_size
from ggufscope.text import byte_size

USUAL_CONTEXT = 8192
"""What a model is sized at when nobody has said, unless it was trained for less."""

_COMPUTE_ESTIMATED = (
    f"Compute is an estimate, checked against llama.cpp {OLDER_BUILD} on Vulkan.",
    "The driver's own memory is not counted.",
)
_UNCOUNTED_PROJECTOR = (
    "The projector's weights are counted, on the GPU if there is one. Its compute buffer is not."
)
_LARGEST_USUAL_UBATCH = 2048
"""The default of -b, to which llama.cpp cuts -ub."""


@dataclass(frozen=True, slots=True)
class GpuRequest:
    """How llama.cpp is to use a GPU. By default it puts every layer there."""

    gpu_layers: int | None = None
    cpu_experts: int = 0
    batching: Batching = USUAL_BATCHING
    vram: int | None = None
    """Choose the layers and experts for a GPU of this size."""


@dataclass(frozen=True, slots=True)
class Experts:
    """The routed experts. Shared experts run for every token, and count with the rest."""

    count: int | None
    used: int | None
    bytes: int
    parameters: int
    active_parameters: int | None
    """Of the whole model: all but the experts that a token does not use."""


@dataclass(frozen=True, slots=True)
class MemoryResult:
    """The bytes that a model takes in llama.cpp. The fields are those of `memory --json`."""

    source: str
    architecture: str | None
    context: int | None
    """For each sequence."""
    trained_context: int | None
    sequences: int
    cache_type: CacheType
    parameters: int
    weights_bytes: int
    weights_exact: bool
    experts: Experts | None
    kv_cache_bytes: int | None
    """With any recurrent state. None if `declined` says why."""
    total_bytes: int | None
    """Weights and cache, without compute buffers."""
    caches: tuple[CachePart, ...]
    declined: str | None
    fit: Fit | None
    assumptions: tuple[str, ...]
    problems: tuple[Problem, ...]
    projector_bytes: int = 0
    """A part of `weights_bytes`."""
    gpu: Share | None = None
    host: Share | None = None
    arguments: tuple[str, ...] = ()
    """llama.cpp's, for that split."""
    vram: Advice | None = None
    compute_bytes: int | None = None
    """An estimate of the compute buffer, with every layer on one device: the larger of a GPU's
    and a host's. None if the cache or the weights are not known."""

    @property
    def needed_bytes(self) -> int | None:
        """Weights, cache and compute buffer."""
        if self.total_bytes is None or self.compute_bytes is None:
            return None
        return self.total_bytes + self.compute_bytes


def estimate_memory(
    model: Model,
    *,
    context: int | None = None,
    cache_type: CacheType = "f16",
    sequences: int = 1,
    budget: int | None = None,
    gpu: GpuRequest | None = None,
    projector: Model | None = None,
) -> MemoryResult:
    """`context` defaults to the longest that fits in `budget`, or else to the trained one."""
    hparams = Hyperparameters(model)
    attached = projector_tensors(projector) if projector else ()
    weights, batching = totals((*model.tensors, *attached)), (gpu or GpuRequest()).batching
    trained = hparams.integer(k.CONTEXT_LENGTH) or None
    projector_bytes = totals(attached).bytes
    plan, placer, fit, declined = None, None, None, None
    try:
        plan = plan_cache(model, cache_type, sequences, batching)
    except UnknownValueError as reason:
        declined = str(reason)
    try:
        placer = _placer(hparams, plan, declined, projector_bytes)
    except UnknownValueError as reason:
        if budget is not None or gpu:
            flags = "--fit" if budget is not None else "the flags for a GPU"
            remedy = f"Leave out {flags} to see what is known."
            message = f"what fits cannot be told: {reason}"
            raise UsageError(message, source=model.source.name, remedy=remedy) from None
    if placer and budget is not None:
        fit = find_fit(placer, budget, context, trained)
        context = context or (CELL_PADDING if fit.context == 0 else fit.context)
    context = context or trained
    if plan and context is None and any(cell.kind != "recurrent" for cell in plan.layers):
        plan, placer = None, None
        declined = "the file states no context length, so --context is needed"
        if gpu:
            raise UsageError(declined, source=model.source.name, remedy="Give one, such as 8k.")
    compute = placer.compute(context or CELL_PADDING) if placer else None
    cache_bytes = plan.bytes(context or 0) if plan else None
    caches = plan.parts(context or 0) if plan else ()
    memory = MemoryResult(
        source=model.source.name,
        architecture=model.architecture,
        context=context,
        trained_context=trained,
        sequences=sequences,
        cache_type=cache_type,
        parameters=weights.elements,
        weights_bytes=weights.bytes,
        weights_exact=not model.partial and not any(t.size_estimated for t in model.tensors),
        experts=_experts(hparams),
        kv_cache_bytes=cache_bytes,
        total_bytes=None if cache_bytes is None else weights.bytes + cache_bytes,
        caches=caches,
        declined=declined,
        fit=fit,
        assumptions=(
            *_cache_assumptions(caches, context or 0, sequences, cache_type, gpu),
            *(plan.notes if plan else ()),
            *_limits(model, context, trained),
            *(_UNCOUNTED_PROJECTOR,) * bool(attached),
            *(
                [f"On a GPU, {byte_size(fit.margin_bytes)} stays free, as with --vram."]
                if fit
                else ()
            ),
            *(_COMPUTE_ESTIMATED if compute is not None else ()),
        ),
        problems=(*model.problems, *(projector.problems if projector else ())),
        projector_bytes=projector_bytes,
        compute_bytes=compute,
    )
    return _split(memory, placer, gpu) if placer and gpu else memory


def usual_context(model: Model) -> int:
    return min(Hyperparameters(model).integer(k.CONTEXT_LENGTH) or USUAL_CONTEXT, USUAL_CONTEXT)


def vram_size(given: int | str, what: str) -> int:
    """Other tools take `8` as GiB and `8192` as MiB. No GPU has so few bytes."""
    size = parse_size(str(given), what)
    if size < 2**20 and not str(given).strip()[-1].isalpha():
        raise UsageError(f"{what}: '{given}' has no unit", remedy="Write it as 8GiB or 8192MiB.")
    return size


def _placer(
    hparams: Hyperparameters, plan: CachePlan | None, declined: str | None, projector_bytes: int
) -> Placer:
    """Raises UnknownValueError unless both the cache and all the weights are known."""
    if plan is None:
        raise UnknownValueError(declined)
    if hparams.model.partial:
        raise UnknownValueError("some shards are missing")
    if not hparams.model.tensors:
        raise UnknownValueError("the file holds no weights")
    return Placer(hparams, plan, projector_bytes)


def projector_tensors(projector: Model) -> tuple[Tensor, ...]:
    if projector.kind is not Kind.PROJECTOR:
        remedy = "Give the model's mmproj file."
        raise UsageError("--mmproj: not a projector", source=projector.source.name, remedy=remedy)
    return projector.tensors


def _split(memory: MemoryResult, placer: Placer, request: GpuRequest) -> MemoryResult:
    """Add the shares of the GPU and the host."""
    if placer.looped:
        message = "its blocks run several times, and -ngl counts every pass"
        raise UsageError(message, source=memory.source, remedy="Use --fit, for the whole model.")
    context, everything = memory.context or CELL_PADDING, placer.blocks + 1
    layers = everything if request.gpu_layers is None else min(request.gpu_layers, everything)
    offload, advice = Offload(layers, request.cpu_experts), None
    if request.vram is not None:
        advice = advise(placer, request.vram, context, memory.trained_context)
        offload = Offload(advice.at(context).gpu_layers, advice.at(context).n_cpu_moe)
    gpu, host = placer.place(offload, context)
    arguments = (
        *_cache_arguments(context, memory.sequences, memory.cache_type),
        *_gpu_arguments(offload, request.batching),
    )
    return replace(memory, gpu=gpu, host=host, arguments=arguments, vram=advice)


def _cache_arguments(context: int, sequences: int, cache_type: str) -> Iterator[str]:
    yield from ("-c", str(padded(context) * sequences))
    if sequences > 1:
        yield from ("-np", str(sequences))
    if cache_type != "f16":
        yield from ("-ctk", cache_type, "-ctv", cache_type)


def _gpu_arguments(offload: Offload, batching: Batching) -> Iterator[str]:
    yield from ("-ngl", str(offload.gpu_layers))
    if offload.cpu_experts:
        yield from ("--n-cpu-moe", str(offload.cpu_experts))
    yield from ("-fa", "on" if batching.flash_attention else "off")
    if batching.ubatch != USUAL_BATCHING.ubatch:
        yield from ("-ub", str(batching.ubatch))
    if batching.ubatch > _LARGEST_USUAL_UBATCH:
        yield from ("-b", str(batching.ubatch))


def _experts(hparams: Hyperparameters) -> Experts | None:
    tensors = routed_experts(hparams.model.tensors)
    if not tensors:
        return None
    routed = totals(tensors)
    count, used = hparams.integer(k.EXPERT_COUNT), hparams.integer(k.EXPERT_USED_COUNT)
    active = active_parameters(hparams.model)
    return Experts(count or None, used or None, routed.bytes, routed.elements, active)


def _cache_assumptions(
    caches: tuple[CachePart, ...],
    context: int,
    sequences: int,
    cache_type: str,
    gpu: GpuRequest | None,
) -> list[str]:
    kinds = {part.kind for part in caches}
    said = []
    if kinds - {"recurrent"}:
        if gpu is None:
            flags = " ".join(_cache_arguments(context, sequences, cache_type))
            said.append(f"llama.cpp runs with {flags} and its other defaults.")
        if padded(context) != context:
            said.append(f"llama.cpp rounds the context up to {padded(context):,} cells.")
    if "sliding" in kinds:
        ubatch = (gpu or GpuRequest()).batching.ubatch
        said.append(
            f"A sliding block keeps its window and one micro-batch of {ubatch} tokens. "
            "With --swa-full, the default of llama.cpp's C library, it keeps the whole context."
        )
    if "latent" in kinds:
        said.append("MLA blocks keep one compressed vector for each token, and no values.")
    if "recurrent" in kinds:
        said.append("Recurrent blocks keep a float32 state that does not grow with the context.")
    return said


def _limits(model: Model, context: int | None, trained: int | None) -> list[str]:
    said = []
    if context and trained and context > trained:
        said.append(f"The context is longer than the {trained:,} that the model was trained for.")
    if not model.tensors and not model.partial:
        said.append("The file holds no tensors, so the model's weights are not counted.")
    if model.partial:
        said.append("Some shards are missing, so the weights fall short.")
    if any(tensor.size_estimated for tensor in model.tensors):
        said.append("Some tensors are of an unknown type, so their sizes are estimates.")
    return said
