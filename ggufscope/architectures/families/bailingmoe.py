"""Ling and Ring."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, kda, latent
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    *experts.SIZE_KEYS,
    experts.WEIGHTS_SCALE,
    experts.WEIGHTS_NORM,
)
_GATED_KEYS = (*_KEYS, k.EXPERT_SHARED_FEED_FORWARD_LENGTH, experts.GATING.needed())
_HEADS = k.HEAD_COUNT * k.ROPE_DIMENSION_COUNT
_KV_HEADS = k.HEAD_COUNT_KV * k.ROPE_DIMENSION_COUNT

BAILINGMOE = Spec(
    name="bailingmoe",
    keys=_KEYS,
    tensors=p.UNTIED_ENDS,
    # llama.cpp sizes the heads by RoPE, and gives even the leading dense blocks experts.
    stacks=p.blocks(
        p.NORMS,
        p.projections(_HEADS, _KV_HEADS, _KV_HEADS),
        p.linear("attn_output", _HEADS, k.EMBEDDING_LENGTH),
        experts.ROUTED,
        experts.SHARED,
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, *c.FULL_ROTATION, c.scale(experts.WEIGHTS_SCALE)),
    position=positions.NORMAL,
    cache=caches.FULL,
)

BAILINGMOE2 = Spec(
    name="bailingmoe2",
    keys=(*_GATED_KEYS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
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
            p.PREDICTION_HEAD,
            p.when(p.PREDICTS, p.norm("layer_output_norm")),
        )
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.PARTIAL_ROTATION,
        c.PREDICTION_FITS,
        *experts.ROUTING,
        experts.STATED_GATING,
    ),
    position=positions.NEOX,
    cache=caches.FULL,
)

_SAFE_GATE = k.flag("kda.safe_gate").defaulting_to(True)
_SHARED_WIDTH = k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(
    k.EXPERT_FEED_FORWARD_LENGTH * k.EXPERT_SHARED_COUNT.otherwise(1)
)

BAILINGMOE3 = Spec(
    name="bailingmoe3",
    keys=(
        *_GATED_KEYS,
        *kda.KEYS,
        *experts.CLAMPS,
        kda.LOWER_BOUND.needed(),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.ROPE_DIMENSION_SECTIONS,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS,
            kda.mixer(
                p.group(
                    kda.SPLIT_PROJECTIONS,
                    p.matrix("ssm_f_a", k.EMBEDDING_LENGTH, kda.INNER),
                    p.matrix("ssm_g_a", k.EMBEDDING_LENGTH, kda.INNER),
                    p.values("ssm_a", 1, k.HEAD_COUNT),
                ),
                p.group(
                    latent.QUERY,
                    latent.COMPRESSION,
                    latent.SPLIT_EXPANSION,
                    latent.OUTPUT,
                    p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
                ),
                kda.RECURRENT & ~p.PREDICTS,
            ),
            experts.after_dense(
                experts.ROUTED, experts.SELECTION_BIAS, p.gated(_SHARED_WIDTH, "_shexp")
            ),
            tuple(tensor for tensor in p.PREDICTION_HEAD if tensor.required),
            p.when(p.PREDICTS, p.norm("layer_output_norm")),
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.STATED_GATING,
        *kda.CONSTRAINTS,
        *latent.ROTATION,
        c.PREDICTION_FITS,
        Constraint(Topic.VALUES, _SAFE_GATE, "llama.cpp has only the safe gate"),
        Constraint(Topic.VALUES, kda.LOWER_BOUND < 0, "the gate's lower bound must be negative"),
    ),
    position=replace(positions.NORMAL, rotates_last=True, with_sections=positions.Position.MROPE),
    cache=replace(kda.CACHE, prediction_cached=True),
    by_block=(k.HEAD_COUNT_KV,),
    new=True,
)

SPECS = BAILINGMOE, BAILINGMOE2, BAILINGMOE3
