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
from ggufscope.describe.memory.devices import Advice, Offload, Placer, Share, advise
from ggufscope.describe.summary import active_parameters, routed_experts, totals
from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters, Unknowable
from ggufscope.model.model import Kind, Model
from ggufscope.model.problems import Problem

_COMPUTE_UNCOUNTED = (
    "Compute buffers are not counted: they depend on the backend and batch size.",
)
_COMPUTE_ESTIMATED = (
    f"Compute is an estimate, held to the Vulkan backend of llama.cpp {OLDER_BUILD} on one GPU.",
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
    card_bytes: int | None = None
    """Choose the layers and experts for a card of this size."""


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
class Fit:
    bytes: int
    context: int | None
    """The longest that fits, up to the trained one. 0 if none does; None if nothing limits it."""
    memory_context: int | None
    """The same, if memory were the only limit."""
    ok: bool
    """Whether the context that was asked for fits or, if none was, any at all."""


@dataclass(frozen=True, slots=True)
class Memory:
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
    """llama.cpp's, for that sharing."""
    vram: Advice | None = None


def estimate_memory(
    model: Model,
    *,
    context: int | None = None,
    cache_type: CacheType = "f16",
    sequences: int = 1,
    budget: int | None = None,
    gpu: GpuRequest | None = None,
    projector: Model | None = None,
) -> Memory:
    """`context` defaults to the longest that fits in `budget`, or else to the trained one."""
    hparams = Hyperparameters(model)
    attached = _projector_tensors(projector) if projector else ()
    weights, batching = totals((*model.tensors, *attached)), (gpu or GpuRequest()).batching
    trained = hparams.integer(k.CONTEXT_LENGTH) or None
    plan, fit, declined = None, None, None
    try:
        plan = plan_cache(model, cache_type, sequences, batching)
    except Unknowable as reason:
        declined = str(reason)
    if budget is not None:
        if plan is None or model.partial:
            cause = declined or "some shards are missing"
            remedy = "Leave out --fit to see what is known."
            raise UsageError(f"--fit: {cause}", source=model.source.name, remedy=remedy)
        fit = _fit(plan, budget, weights.bytes, trained, context)
        context = context or (CELL_PADDING if fit.context == 0 else fit.context)
    context = context or trained
    if plan and context is None and any(slot.kind != "recurrent" for slot in plan.slots):
        plan, declined = None, "the file states no context length, so --context is needed"
    cache_bytes = plan.bytes(context or 0) if plan else None
    caches = plan.parts(context or 0) if plan else ()
    memory = Memory(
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
            *_caveats(model, context, trained),
            *(_UNCOUNTED_PROJECTOR,) * bool(attached),
            *(_COMPUTE_ESTIMATED if gpu else _COMPUTE_UNCOUNTED),
        ),
        problems=(*model.problems, *(projector.problems if projector else ())),
        projector_bytes=totals(attached).bytes,
    )
    return _shared(memory, hparams, plan, gpu) if gpu else memory


def _projector_tensors(projector: Model) -> tuple[Tensor, ...]:
    if projector.kind is not Kind.PROJECTOR:
        remedy = "Give the model's mmproj file."
        raise UsageError("--mmproj: not a projector", source=projector.source.name, remedy=remedy)
    return projector.tensors


def _shared(
    memory: Memory, hparams: Hyperparameters, plan: CachePlan | None, request: GpuRequest
) -> Memory:
    try:
        if plan is None or hparams.model.partial:
            raise Unknowable(memory.declined or "some shards are missing")
        placer = Placer(hparams, plan, memory.projector_bytes)
    except Unknowable as reason:
        remedy = "Leave out the flags for a GPU to see what is known."
        message = f"the GPU's share cannot be told: {reason}"
        raise UsageError(message, source=memory.source, remedy=remedy) from None
    context, everything = memory.context or CELL_PADDING, placer.blocks + 1
    layers = everything if request.gpu_layers is None else min(request.gpu_layers, everything)
    offload, advice = Offload(layers, request.cpu_experts), None
    if request.card_bytes is not None:
        offload, advice = advise(placer, request.card_bytes, context, memory.trained_context)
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


def _fit(plan: CachePlan, budget: int, weights: int, trained: int | None, asked: int | None) -> Fit:
    longest = plan.longest(budget - weights)
    limits = [limit for limit in (longest, trained) if limit is not None]
    return Fit(
        budget, min(limits, default=None), longest, longest is None or longest >= (asked or 1)
    )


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


def _caveats(model: Model, context: int | None, trained: int | None) -> list[str]:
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
