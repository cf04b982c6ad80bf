"""Architectures from S to T that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Expect, Rename, StackTensors
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.families import gpt, mimo
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, Has, choose, formula, larger
from ggufscope.architectures.spec import Constraint, Spec, Topic

_NOT_FOURTH = (LAYER + 1) % 4 > 0

SMOLLM3 = Spec(
    name="smollm3",
    keys=k.RMS_KEYS,
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=replace(positions.NORMAL, rotates=_NOT_FOURTH),
    cache=caches.FULL,
    conversion=cv.conversion(cv.PERMUTED_QK, cv.ROPE_BUT_IN_FOURTH),
)

SEED_OSS = SMOLLM3.variant(
    "seed_oss",
    stacks=p.blocks(p.norm("attn_norm"), p.ATTENTION, p.norm("post_attention_norm"), p.GATED_FFN),
    position=positions.NEOX,
    conversion=cv.conversion(),
)

_ROPE_FREQ_BASE_SPATIAL = k.real("rope.freq_base_spatial").needed()

# Half of each head rotates with a token's position. The two other quarters rotate with its row
# and column in an image, at a base of their own, and stay still for text.
SENSENOVA_U1 = Spec(
    name="sensenova_u1",
    keys=(*k.RMS_KEYS, _ROPE_FREQ_BASE_SPATIAL),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.when(~Has("attn_qkv.weight"), p.ATTENTION),  # llama.cpp aborts on a fused matrix
        p.HEAD_NORMS,
        p.GATED_FFN,
    ),
    constraints=(
        *c.DECODER,
        c.positive(_ROPE_FREQ_BASE_SPATIAL),
        Constraint(
            Topic.ROTARY,
            (k.KEY_LENGTH % 8).equals(0),
            "RoPE turns pairs in each quarter of a head, so its size must be a multiple of 8",
        ),
    ),
    position=replace(positions.NEOX, dims=k.KEY_LENGTH, dims_divisor=2, unscaled=True),
    cache=caches.FULL,
    new=True,
)

_SMALLTHINKER_KEYS = (*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed())

SMALLTHINKER = Spec(
    name="smallthinker",
    keys=(
        *_SMALLTHINKER_KEYS,
        *k.OPTIONAL_SWA_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH,
        experts.EXPERT_GATING_FUNC,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.experts(k.EXPERT_FEED_FORWARD_LENGTH)),
    constraints=(
        c.HAS_EXPERTS,
        experts.GATING_REQUIRED,
        experts.KNOWN_GATING,
        *c.DECODER,
        *c.FULL_ROPE,
        *c.sliding_window(k.HAS_SWA, full_first=True),
    ),
    position=replace(
        positions.SCALED_SWA, rotates=~k.HAS_SWA | k.BLOCK_COUNT.equals(4) | (LAYER % 4 > 0)
    ),
    # The stored window is only a switch.
    cache=caches.Caching(
        sliding=k.HAS_SWA & caches.periodic(full_first=True), window=formula(4096)
    ),
)

_ROPE = replace(positions.NEOX, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA)

SPARK2_5 = Spec(
    name="spark2_5",
    new=True,
    keys=(
        *k.RMS_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.ROPE_FREQ_BASE_SWA,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS, p.ATTENTION, p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT), p.GATED_FFN
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(*c.DECODER, *c.rope_with_swa(k.IS_SWA), *c.sliding_window(ALWAYS)),
    position=replace(_ROPE, rotates=c.has_rope(k.IS_SWA), sliding_scaling=positions.Scaling.STORED),
    cache=caches.Caching(sliding=k.IS_SWA),
)
"""Spark 2.5, which gates each attention head, and has a head count for each block."""

STABLELM = Spec(
    name="stablelm",
    keys=gpt.KEYS,
    tensors=gpt.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.layer_norm("attn_norm"),
        p.SQUARE_ATTENTION,
        p.optional(p.PER_HEAD_NORMS),
        # Without this norm, the feed-forward network runs beside attention.
        p.computed_when(Has("ffn_norm.weight"), p.optional(p.layer_norm("ffn_norm"))),
        p.GATED_FFN,
    ),
    constraints=(*gpt.CONSTRAINTS, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        Rename(r"(_layernorm)\.norms", r"\1"),
        StackTensors(r"(?<=[qk]_layernorm)\.\d+"),
        cv.PARALLEL_RESIDUAL,
        rope.dimension_count(share=0.25),
        cv.unused("use_parallel_residual"),
    ),
)

STARCODER = Spec(
    name="starcoder",
    keys=gpt.KEYS,
    tensors=p.group(gpt.TIED_EMBEDDINGS, gpt.POSITIONS),
    stacks=p.blocks(gpt.BLOCK),
    constraints=gpt.CONSTRAINTS,
    position=positions.LEARNED,
    cache=caches.FULL,
    conversion=cv.conversion(
        Expect(k.HEAD_COUNT_KV, choose(o.switch("multi_query"), 1, o.NUM_ATTENTION_HEADS)),
        cv.DEFAULT_FFN_LENGTH,
        cv.unused("summary_.* inference_runner max_(batch_size|sequence_length) pad_key_length"),
        cv.unused("pre_allocate_kv_cache validate_runner_input num_key_value_heads"),
    ),
)

STARCODER2 = Spec(
    name="starcoder2",
    keys=gpt.KEYS,
    tensors=gpt.TIED_EMBEDDINGS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, p.UNGATED_FFN, gpt.BIASES),
    constraints=(*gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(cv.fixed(mlp_type="default", norm_type="layer_norm")),
)

# Full-attention blocks rotate half of what rope.dimension_count says.
_PAIRS = larger(k.ROPE_DIMENSION_COUNT // 2, k.ROPE_DIMENSION_COUNT_SWA) // 2

STEP35 = Spec(
    name="step35",
    keys=(*_SMALLTHINKER_KEYS, *mimo.SWA_KEYS, *experts.ROUTING_KEYS, *experts.CLAMP_KEYS),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        p.optional_when(p.nextn_only(), p.OUTPUT),
        *(replace(factors, dims=(_PAIRS,)) for factors in p.ROPE_FACTORS),
    ),
    stacks=p.blocks(
        p.with_nextn(
            p.NORMS,
            p.when(CURRENT | ~Has("attn_qkv.weight"), mimo.PROJECTIONS),
            mimo.OUTPUT,
            p.NEXTN_HEAD,
        ),
        p.computed_when(
            mimo.IS_MAIN_BLOCK,
            p.optional(p.HEAD_NORMS, p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT)),
        ),
        mimo.DENSE_OR_ROUTED,
        mimo.optionally_gated(mimo.IS_MOE, k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(*mimo.CONSTRAINTS, *experts.ROUTING),
    position=replace(
        positions.OWN_SLIDING_BASE,
        dims_divisor=2,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
        sliding_factors=False,
    ),
    cache=caches.Caching(sliding=k.IS_SWA),
)

TALKIE = Spec(
    name="talkie",
    new=True,
    keys=(*k.RMS_KEYS, k.LOGIT_SCALE.needed()),
    tensors=p.group(p.EMBEDDING, p.OUTPUT),
    stacks=p.blocks(
        p.ATTENTION,
        p.values("attn_q_norm.weight", 1, k.HEAD_COUNT),  # one gain for each head
        p.GATED_FFN,
        p.values("layer_output_scale.weight", 1),
    ),
    constraints=(*c.DECODER, *c.FULL_ROPE, c.scale(k.LOGIT_SCALE)),
    position=positions.NEOX,
    cache=caches.FULL,
)
"""Talkie, whose norms have no weights, and whose blocks each add the embedding again."""

_TINY_VOCA_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
_EMBEDDINGS_WITHOUT_OUTPUT = p.group(p.EMBEDDING, p.layer_norm("output_norm"))

TINY_VOCA = Spec(
    name="tiny-voca",
    keys=_TINY_VOCA_KEYS,
    tensors=_EMBEDDINGS_WITHOUT_OUTPUT,
    stacks=p.blocks(
        gpt.LAYER_NORMS,
        p.SQUARE_ATTENTION,
        p.values("ssm_conv1d.weight", 7, k.EMBEDDING_LENGTH),
        p.bias("ssm_conv1d", k.EMBEDDING_LENGTH),
        p.UNGATED_FFN,
        gpt.BIASES,
    ),
    constraints=(*c.ENCODER, *c.epsilon(k.LAYER_NORM_EPSILON), *c.PARTIAL_ROPE),
    position=positions.NORMAL,
    cache=caches.NONE,
    new=True,
)
"""The part of a speech model that llama.cpp loads as a model. The rest is in a projector."""

SPECS = (
    SEED_OSS,
    SENSENOVA_U1,
    SMALLTHINKER,
    SMOLLM3,
    SPARK2_5,
    STABLELM,
    STARCODER,
    STARCODER2,
    STEP35,
    TALKIE,
    TINY_VOCA,
)
