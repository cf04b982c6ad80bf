"""What a model needs in memory: its weights and its cache."""

from dataclasses import dataclass

from ggufscope.analysis.context import CELL_PADDING, padded
from ggufscope.analysis.description.summary import active_parameters, routed_experts, totals
from ggufscope.analysis.memory.cache import MICRO_BATCH, CachePart, CachePlan, CacheType, plan_cache
from ggufscope.architectures import keys as k
from ggufscope.errors import UsageError
from ggufscope.model.hyperparameters import Hyperparameters, Unknowable
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem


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


def estimate_memory(
    model: Model,
    *,
    context: int | None = None,
    cache_type: CacheType = "f16",
    sequences: int = 1,
    budget: int | None = None,
) -> Memory:
    """`context` defaults to the longest that fits in `budget`, or else to the trained one."""
    sizes = Hyperparameters(model)
    weights = totals(model.tensors)
    trained = sizes.integer(k.CONTEXT) or None
    plan, fit, declined = None, None, None
    try:
        plan = plan_cache(model, cache_type, sequences)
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
    return Memory(
        source=model.source.name,
        architecture=model.architecture,
        context=context,
        trained_context=trained,
        sequences=sequences,
        cache_type=cache_type,
        parameters=weights.elements,
        weights_bytes=weights.bytes,
        weights_exact=not model.partial and not any(t.size_estimated for t in model.tensors),
        experts=_experts(sizes),
        kv_cache_bytes=cache_bytes,
        total_bytes=None if cache_bytes is None else weights.bytes + cache_bytes,
        caches=caches,
        declined=declined,
        fit=fit,
        assumptions=(
            *_cache_assumptions(caches, context or 0, sequences, cache_type),
            *(plan.notes if plan else ()),
            *_caveats(model, context, trained),
        ),
        problems=model.problems,
    )


def _fit(plan: CachePlan, budget: int, weights: int, trained: int | None, asked: int | None) -> Fit:
    longest = plan.longest(budget - weights)
    limits = [limit for limit in (longest, trained) if limit is not None]
    return Fit(
        budget, min(limits, default=None), longest, longest is None or longest >= (asked or 1)
    )


def _experts(sizes: Hyperparameters) -> Experts | None:
    tensors = routed_experts(sizes.model.tensors)
    if not tensors:
        return None
    routed = totals(tensors)
    count, used = sizes.integer(k.EXPERTS), sizes.integer(k.EXPERTS_USED)
    active = active_parameters(sizes.model)
    return Experts(count or None, used or None, routed.bytes, routed.elements, active)


def _cache_assumptions(
    caches: tuple[CachePart, ...], context: int, sequences: int, cache_type: str
) -> list[str]:
    kinds = {part.kind for part in caches}
    said = []
    if kinds - {"recurrent"}:
        flags = f"-c {padded(context) * sequences}"
        flags += f" -np {sequences}" if sequences > 1 else ""
        flags += f" -ctk {cache_type} -ctv {cache_type}" if cache_type != "f16" else ""
        said.append(f"llama.cpp runs with {flags} and its other defaults.")
        if padded(context) != context:
            said.append(f"llama.cpp rounds the context up to {padded(context):,} cells.")
    if "sliding" in kinds:
        said.append(
            f"A sliding block keeps its window and one micro-batch of {MICRO_BATCH} tokens. "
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
    return [*said, "Compute buffers are not counted: they depend on the backend and batch size."]
