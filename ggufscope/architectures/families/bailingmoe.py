"""Ling and Ring."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, kda, mla
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (
    *k.RMS_KEYS,
    *experts.SIZE_KEYS,
    experts.EXPERT_WEIGHTS_SCALE,
    experts.EXPERT_WEIGHTS_NORM,
)
_HEADS = k.HEAD_COUNT * k.ROPE_DIMENSION_COUNT
_KV_HEADS = k.HEAD_COUNT_KV * k.ROPE_DIMENSION_COUNT

BAILINGMOE = Spec(
    name="bailingmoe",
    keys=_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    # llama.cpp sizes the heads by RoPE, and gives even the leading dense blocks experts.
    stacks=p.blocks(
        p.NORMS,
        p.projections(_HEADS, _KV_HEADS, _KV_HEADS),
        p.linear("attn_output", _HEADS, k.EMBEDDING_LENGTH),
        experts.ROUTED,
        experts.SHARED,
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, *c.FULL_ROPE, c.scale(experts.EXPERT_WEIGHTS_SCALE)),
    position=positions.NORMAL,
    cache=caches.FULL,
)

_GATED_KEYS = (*_KEYS, k.EXPERT_SHARED_FEED_FORWARD_LENGTH, experts.EXPERT_GATING_FUNC.needed())

BAILINGMOE2 = Spec(
    name="bailingmoe2",
    keys=(*_GATED_KEYS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            p.NORMS,
            p.linear("attn_qkv", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH + 2 * p.VALUE_WIDTH),
            p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
            p.HEAD_NORMS,
            experts.after_dense(
                experts.ROUTED,
                p.optional(experts.SELECTION_BIAS),
                p.gated(
                    k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(k.EXPERT_FEED_FORWARD_LENGTH)
                    * k.EXPERT_SHARED_COUNT,
                    "_shexp",
                ),
            ),
            p.NEXTN_HEAD,
            p.when(k.IS_NEXTN_LAYER, p.norm("layer_output_norm")),
        )
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.PARTIAL_ROPE,
        c.NEXTN_FITS,
        *experts.ROUTING,
        experts.GATING_REQUIRED,
    ),
    position=positions.NEOX,
    cache=caches.FULL,
)

_KDA_SAFE_GATE = k.flag("kda.safe_gate").defaulting_to(True)
_SHARED_WIDTH = k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(
    k.EXPERT_FEED_FORWARD_LENGTH * k.EXPERT_SHARED_COUNT.otherwise(1)
)

BAILINGMOE3 = Spec(
    name="bailingmoe3",
    keys=(
        *_GATED_KEYS,
        *kda.KEYS,
        *experts.CLAMP_KEYS,
        kda.GATE_LOWER_BOUND.needed(),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.ROPE_DIMENSION_SECTIONS,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.NORMS,
            kda.mixer(
                p.group(
                    kda.SPLIT_PROJECTIONS,
                    p.matrix("ssm_f_a", k.EMBEDDING_LENGTH, kda.INNER),
                    p.matrix("ssm_g_a", k.EMBEDDING_LENGTH, kda.INNER),
                    p.values("ssm_a", 1, k.HEAD_COUNT),
                ),
                p.group(
                    mla.QUERY,
                    mla.COMPRESSION,
                    mla.SPLIT_EXPANSION,
                    mla.OUTPUT,
                    p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
                ),
                kda.RECURRENT & ~k.IS_NEXTN_LAYER,
            ),
            experts.after_dense(
                experts.ROUTED, experts.SELECTION_BIAS, p.gated(_SHARED_WIDTH, "_shexp")
            ),
            tuple(tensor for tensor in p.NEXTN_HEAD if tensor.required),
            p.when(k.IS_NEXTN_LAYER, p.norm("layer_output_norm")),
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        *kda.CONSTRAINTS,
        *mla.ROPE_CONSTRAINTS,
        c.NEXTN_FITS,
        Constraint(Topic.VALUES, _KDA_SAFE_GATE, "llama.cpp has only the safe gate"),
        Constraint(
            Topic.VALUES, kda.GATE_LOWER_BOUND < 0, "the gate's lower bound must be negative"
        ),
    ),
    position=replace(positions.NORMAL, rotates_last=True, with_sections=positions.Position.MROPE),
    cache=replace(kda.CACHE, prediction_cached=True),
    by_block=(k.HEAD_COUNT_KV,),
    new=True,
)

SPECS = BAILINGMOE, BAILINGMOE2, BAILINGMOE3
