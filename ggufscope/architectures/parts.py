"""Tensors and groups of tensors that many architectures share."""

from collections.abc import Iterable
from dataclasses import replace

from ggufscope.architectures import keys as k
from ggufscope.architectures.formula import (
    ALWAYS,
    CURRENT,
    LABELS,
    NEVER,
    VOCABULARY,
    Formula,
    Has,
    Operand,
    choose,
    formula,
)
from ggufscope.architectures.spec import Stack, TensorSpec, Use

Tensors = tuple[TensorSpec, ...]
Part = TensorSpec | Tensors


def group(*parts: Part) -> Tensors:
    """Flatten tensors and groups of tensors into one group."""
    return tuple(t for part in parts for t in ((part,) if isinstance(part, TensorSpec) else part))


def blocks(*parts: Part) -> tuple[Stack, ...]:
    """The usual single stack, `blk.N.*`.

    Unless a tensor's conditions speak of prediction blocks, llama.cpp loads none of those.
    """
    tensors = group(*parts, _CACHE_SCALES)
    conditions = (f for t in tensors for f in (t.when, t.computed, t.inspected))
    predicts = any(v.name == k.NEXTN_PREDICT_LAYERS.name for f in conditions for v in f.variables())
    return (Stack("blk", k.BLOCK_COUNT, tensors, ALWAYS if predicts else ~k.IS_NEXTN_LAYER),)


def optional(*parts: Part) -> Tensors:
    return tuple(replace(t, required=False) for t in group(*parts))


def expected(*parts: Part) -> Tensors:
    """Tensors without which llama.cpp still runs the model, and gives nonsense."""
    return tuple(replace(t, required=False, expected=t.required) for t in group(*parts))


def when(condition: Formula, *parts: Part) -> Tensors:
    """Tensors that belong in the file only if `condition` holds."""
    return tuple(replace(t, when=condition & t.when) for t in group(*parts))


def optional_when(condition: Formula, *parts: Part) -> Tensors:
    """Tensors that may be absent if `condition` holds, and are needed otherwise."""
    return group(
        *(
            group(when(condition, optional(t)), when(~condition, t)) if t.required else t
            for t in group(*parts)
        )
    )


def computed_when(condition: Formula, *parts: Part) -> Tensors:
    """Tensors that are always loaded, and take part in inference only if `condition` holds."""
    return tuple(replace(t, computed=condition & t.computed) for t in group(*parts))


def unused(*parts: Part) -> Tensors:
    """Optional tensors that llama.cpp loads and never computes with."""
    return computed_when(NEVER, optional(*parts))


def needed_when(condition: Formula, *parts: Part) -> Tensors:
    """Tensors that the loader takes in any case, and that the graph needs if `condition` holds."""
    return computed_when(condition, optional_when(~condition, *parts))


def skipped_when(condition: Formula, *parts: Part) -> Tensors:
    """Tensors that llama.cpp leaves in the file if `condition` holds; it then asks for no scales.

    The older build only counts them. The current one checks their dims.
    """
    return tuple(
        replace(
            t,
            inspected=(CURRENT | ~condition) & t.inspected,
            when=~condition & t.when if t.is_scale else t.when,
        )
        for own in computed_when(~condition, *parts)
        for t in _fused_or_split(condition & CURRENT, own)
    )


_FUSED_ROLES = "attn_qkv", "ffn_gate_up_exps", "hc_attn_down_inject", "hc_ffn_down_inject"
_FUSED = (Has("attn_qkv.bias"), *(Has(f"{role}.weight") for role in _FUSED_ROLES))


def _fused_or_split(condition: Formula, t: TensorSpec) -> Tensors:
    """Accept a fused matrix, its parts, both or neither, as llama.cpp does in a skipped block."""
    if t.is_scale or not any(v in _FUSED for v in t.when.variables() if isinstance(v, Has)):
        return (t,)
    either = t.when.supposing(_FUSED, True) | t.when.supposing(_FUSED, False)
    spare = replace(t, required=False, expected=False, when=condition & ~t.when & either)
    return group(when(~condition, t), when(condition, expected(t)), spare)


def _dims(dims: Iterable[Operand]) -> tuple[Formula, ...]:
    return tuple(map(formula, dims))


def tensor(name: str, use: Use, *dims: Operand) -> TensorSpec:
    return TensorSpec(name, _dims(dims), use)


def matrix(role: str, *dims: Operand) -> TensorSpec:
    return TensorSpec(f"{role}.weight", _dims(dims), Use.MATRIX)


def table(role: str, *dims: Operand) -> TensorSpec:
    return TensorSpec(f"{role}.weight", _dims(dims), Use.TABLE)


def values(name: str, *dims: Operand) -> TensorSpec:
    return TensorSpec(name, _dims(dims), Use.VALUES)


def reshaped(*parts: Part) -> Tensors:
    """Tensors that may have any dims, as long as the number of values is right."""
    return tuple(replace(t, reshaped=True) for t in group(*parts))


def norm(role: str, size: Formula = k.EMBEDDING_LENGTH) -> TensorSpec:
    return values(f"{role}.weight", size)


def bias(role: str, *dims: Operand) -> TensorSpec:
    return values(f"{role}.bias", *dims)


def layer_norm(role: str, size: Formula = k.EMBEDDING_LENGTH) -> Tensors:
    return norm(role, size), bias(role, size)


def affine(role: str, inputs: Operand, outputs: Operand) -> Tensors:
    """A matrix and its bias, with no scales."""
    return matrix(role, inputs, outputs), bias(role, outputs)


def linear(role: str, inputs: Operand, outputs: Operand, *stacked: Formula) -> Tensors:
    """A block's matrix, with the optional scales that NVFP4 conversions put beside it."""
    count = stacked or (1,)
    return group(
        matrix(role, inputs, outputs, *stacked),
        when(
            Has(f"{role}.weight"),
            # The scales of experts are looked up, one for each.
            optional(tensor(f"{role}.scale", Use.TABLE if stacked else Use.VALUES, *count)),
            unused(values(f"{role}.input_scale", *count)),
        ),
    )


def mergeable(role: str, inputs: Operand, *, scaled: bool = True, **outputs: Formula) -> Tensors:
    """Matrices with one input, which the current build also takes as one matrix."""
    merged, (first, *others) = CURRENT & Has(f"{role}.weight"), outputs.values()
    return group(
        when(merged, matrix(role, inputs, sum(others, first))),
        when(
            ~merged,
            *((linear if scaled else matrix)(part, inputs, size) for part, size in outputs.items()),
        ),
    )


_CACHE_SCALES = when(CURRENT, unused(values("attn_k.k_scale", 1), values("attn_v.v_scale", 1)))
EMBEDDING = table("token_embd", k.EMBEDDING_LENGTH, VOCABULARY)
OUTPUT = group(
    matrix("output", k.EMBEDDING_LENGTH, VOCABULARY),
    when(
        Has("output.weight", "NVFP4") | Has("token_embd.weight", "NVFP4"),
        unused(values("output.scale", 1), values("output.input_scale", 1)),
    ),
)
TIED_EMBEDDINGS = group(EMBEDDING, norm("output_norm"), optional(OUTPUT))
"""The embedding, final norm and output matrix. Without the last, llama.cpp uses the first."""
UNTIED_EMBEDDINGS = group(EMBEDDING, norm("output_norm"), OUTPUT)

IS_RERANKER = k.POOLING_TYPE.equals(4)
RANKING_HEAD = computed_when(
    IS_RERANKER, optional(matrix("cls.output", k.EMBEDDING_LENGTH, LABELS))
)

SINGLE_ROPE_FACTORS = optional(values("rope_freqs.weight", k.ROPE_DIMENSION_COUNT // 2))
LONG_ROPE_FACTORS = optional(
    values("rope_factors_long.weight", k.ROPE_DIMENSION_COUNT // 2),
    values("rope_factors_short.weight", k.ROPE_DIMENSION_COUNT // 2),
)
ROPE_FACTORS = group(
    when(k.ROPE_SCALING_TYPE.equals("longrope"), LONG_ROPE_FACTORS),
    when(~k.ROPE_SCALING_TYPE.equals("longrope"), SINGLE_ROPE_FACTORS),
)

QUERY_WIDTH = k.HEAD_COUNT * k.KEY_LENGTH
KEY_WIDTH = k.HEAD_COUNT_KV * k.KEY_LENGTH
VALUE_WIDTH = k.HEAD_COUNT_KV * k.VALUE_LENGTH


def projections(query: Formula, key: Formula = KEY_WIDTH, value: Formula = VALUE_WIDTH) -> Tensors:
    """Q, K and V as three matrices or as one, each with an optional bias."""
    fused = Has("attn_qkv.weight")
    apart = ~fused | (CURRENT & ~Has("attn_qkv.bias"))
    total = query + key + value
    return group(
        when(
            fused, linear("attn_qkv", k.EMBEDDING_LENGTH, total), optional(bias("attn_qkv", total))
        ),
        *(
            group(
                when(~fused, linear(role, k.EMBEDDING_LENGTH, size)),
                when(apart, optional(bias(role, size))),
            )
            for role, size in (("attn_q", query), ("attn_k", key), ("attn_v", value))
        ),
    )


def newly_fusable(*parts: Part) -> Tensors:
    """Projections that only the current build can run as one matrix."""
    return tuple(
        replace(t, when=choose(CURRENT, t.when, t.when.supposing(_FUSED, False)))
        for t in group(*parts)
    )


ATTENTION = group(projections(QUERY_WIDTH), linear("attn_output", QUERY_WIDTH, k.EMBEDDING_LENGTH))
"""Attention whose heads may have any size."""
SQUARE_ATTENTION = group(
    projections(k.EMBEDDING_LENGTH), linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH)
)
"""Attention whose heads together are as wide as the model."""
HEAD_NORMS = group(norm("attn_q_norm", k.KEY_LENGTH), norm("attn_k_norm", k.KEY_LENGTH))


def gated(width: Formula, suffix: str = "", *stacked: Formula) -> Tensors:
    """A gated feed-forward network."""
    return group(
        linear(f"ffn_gate{suffix}", k.EMBEDDING_LENGTH, width, *stacked),
        linear(f"ffn_up{suffix}", k.EMBEDDING_LENGTH, width, *stacked),
        linear(f"ffn_down{suffix}", width, k.EMBEDDING_LENGTH, *stacked),
    )


GATED_FFN = gated(k.FEED_FORWARD_LENGTH)
FUSED_FFN = group(
    linear("ffn_up", k.EMBEDDING_LENGTH, 2 * k.FEED_FORWARD_LENGTH),
    linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
"""A gated network that keeps the gate in the first half of `ffn_up`."""
ROUTER = matrix("ffn_gate_inp", k.EMBEDDING_LENGTH, k.EXPERT_COUNT)


def experts(width: Formula) -> Tensors:
    return group(ROUTER, gated(width, "_exps", k.EXPERT_COUNT))


def experts_with_optional_gate(width: Formula) -> Tensors:
    """Without a gate matrix, llama.cpp applies the activation to the up matrix's output."""
    gate = "ffn_gate_exps.weight"
    return tuple(expected(t)[0] if t.name == gate else t for t in experts(width))


NORMS = norm("attn_norm"), norm("ffn_norm")
OUTPUT_BIAS = optional(bias("attn_output", k.EMBEDDING_LENGTH))
FFN_BIASES = optional(
    bias("ffn_gate", k.FEED_FORWARD_LENGTH),
    bias("ffn_up", k.FEED_FORWARD_LENGTH),
    bias("ffn_down", k.EMBEDDING_LENGTH),
)
GATED_SHARED_EXPERT = group(
    matrix("ffn_gate_inp_shexp", k.EMBEDDING_LENGTH),
    gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH), "_shexp"),
)
EXPERT_WIDTH_OR_SHARE = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(
    k.FEED_FORWARD_LENGTH // k.EXPERT_USED_COUNT
)
"""Without a width of their own, the experts in use share the feed-forward length."""

NEXTN_HEAD = when(
    k.IS_NEXTN_LAYER,
    matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    norm("nextn.enorm"),
    norm("nextn.hnorm"),
    optional(
        table("nextn.embed_tokens", k.EMBEDDING_LENGTH, VOCABULARY),
        matrix("nextn.shared_head_head", k.EMBEDDING_LENGTH, VOCABULARY),
        norm("nextn.shared_head_norm"),
    ),
)


def nextn_only(probe: str = "attn_norm.weight", builds: Formula = CURRENT) -> Formula:
    """Whether the file holds just the prediction blocks, as a draft for another file."""
    return builds & (k.NEXTN_PREDICT_LAYERS > 0) & ~Has(f"blk.0.{probe}", whole=True)


def with_nextn(
    *parts: Part, probe: str = "attn_norm.weight", apart_in: Formula = CURRENT
) -> Tensors:
    """The tensors of a block, in a model whose prediction blocks may be in a file of their own.

    Either kind of block may be left out. The current build skips the prediction blocks, unless it
    is asked to draft with them. `apart_in` says which builds load a file without main blocks.
    """
    left_out = CURRENT & ~Has("nextn.eh_proj.weight").at(k.MAIN_BLOCK_COUNT)
    # Without the probe the main blocks are optional, but an incomplete set is still of no use.
    unprobed = ~k.IS_NEXTN_LAYER & nextn_only(probe, apart_in)
    probed = (
        group(when(unprobed, expected(t)), when(~unprobed, t)) if t.name == probe else t
        for t in group(*parts)
    )
    tensors = optional_when(k.IS_NEXTN_LAYER & left_out, *probed)
    return skipped_when(k.IS_NEXTN_LAYER & CURRENT, computed_when(~k.IS_NEXTN_LAYER, *tensors))


POST_LAYER_NORMS = group(layer_norm("attn_output_norm"), layer_norm("layer_output_norm"))
"""A layer norm after each sublayer, as in BERT."""
SANDWICH_NORMS = group(NORMS, norm("post_attention_norm"), norm("post_ffw_norm"))
"""A norm before and after each sublayer."""
ATTENTION_GATE = linear("attn_gate", k.EMBEDDING_LENGTH, QUERY_WIDTH)
LLAMA_BLOCK = group(
    NORMS,
    ATTENTION,
    OUTPUT_BIAS,
    when(k.EXPERT_COUNT.equals(0), GATED_FFN, FFN_BIASES),
    when(k.EXPERT_COUNT > 0, experts_with_optional_gate(k.FEED_FORWARD_LENGTH)),
)
UNGATED_FFN = group(
    linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
PER_HEAD_NORMS = group(
    values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
    values("attn_k_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT_KV),
)
"""Each head has norm weights of its own."""
