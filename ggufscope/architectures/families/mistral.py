"""Mistral 3, and the Mistral 4 models, which have MLA. Older Mistral models are `llama`."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.conversion import Expect
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.families import deepseek
from ggufscope.architectures.formula import CURRENT, LAYER, Dim, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_TEMPERATURE_SCALE = k.real("attention.temperature_scale")
# Voxtral Realtime adapts its norms to the delay of its output.
_REALTIME_DELAY_TOKENS = Key("realtime_delay_tokens", read_when=CURRENT)
_ADAPTIVE = "ffn_norm_ada_down.weight"
_ADAPTIVE_NORM = p.when(
    CURRENT & (Has(_ADAPTIVE) | Has(_ADAPTIVE).at(0)),
    p.matrix("ffn_norm_ada_down", k.EMBEDDING_LENGTH, Dim(_ADAPTIVE, 1)),
    p.matrix("ffn_norm_ada_up", Dim(_ADAPTIVE, 1), k.EMBEDDING_LENGTH),
)

_LLAMA_4_SCALING_BETA = o.number("rope.llama_4_scaling_beta")

MISTRAL3 = Spec(
    name="mistral3",
    keys=(
        *k.RMS_KEYS,
        positions.YARN_BETA_FAST,
        positions.YARN_BETA_SLOW,
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
        _REALTIME_DELAY_TOKENS,
    ),
    tensors=p.group(p.TIED_EMBEDDINGS, p.ROPE_FACTORS),
    stacks=p.blocks(p.LLAMA_BLOCK, _ADAPTIVE_NORM),
    constraints=(
        *c.DECODER,
        *c.FULL_ROPE,
        c.scale(_TEMPERATURE_SCALE),
        Constraint(
            Topic.VALUES,
            _TEMPERATURE_SCALE.equals(0) | (k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH > 0),
            "the attention temperature rises with each original context, which cannot be 0",
        ),
    ),
    position=replace(
        positions.NORMAL,
        extra_keys=(
            positions.YARN_BETA_FAST,
            positions.YARN_BETA_SLOW,
        ),
        log_multiplier_unit=1.0,
    ),
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.PERMUTED_QK,
        rope.log_multiplier(1.0),
        Expect(_TEMPERATURE_SCALE, _LLAMA_4_SCALING_BETA),
        rope.YARN_BETAS,
    ),
)

MISTRAL4 = deepseek.DEEPSEEK2.variant(
    "mistral4",
    position=deepseek.POSITION,
    conversion=cv.conversion(
        mla.CONVERSION,
        cv.routing(cv.SOFTMAX),
        Expect(_TEMPERATURE_SCALE, _LLAMA_4_SCALING_BETA),
        Expect(
            Key("attention.temperature_length", default=0),
            o.only_if(_LLAMA_4_SCALING_BETA > 0, o.ORIGINAL_MAX_POSITION_EMBEDDINGS),
        ),
    ),
)

# A block of Mistral Large 4 may do without RoPE, and may read the cache of an earlier one.
_HAS_ROPE = Key("attention.rope_pattern", default=1).per_layer(k.MAIN_BLOCK_COUNT) > 0
_KV_SOURCE_MAP = Key("attention.kv_source_map").per_layer(k.MAIN_BLOCK_COUNT).defaulting_to(k.UNSET)
_SOURCE = choose(_KV_SOURCE_MAP.equals(k.UNSET), LAYER, _KV_SOURCE_MAP)
_OWN_CACHE = _SOURCE.equals(LAYER)
_ROTATED = choose(_HAS_ROPE, k.ROPE_DIMENSION_COUNT, 0)


def _softmax_scale(role: str, heads: Key) -> p.Tensors:
    return p.norm(role, heads), p.bias(role, heads)


MISTRAL_LARGE4 = Spec(
    name="mistral-large4",
    keys=(
        *k.RMS_KEYS,
        k.LAYER_NORM_EPSILON,
        *experts.KEYS,
        *mla.KEYS,
        *mla.INDEXER_KEYS,
        experts.EXPERT_GATING_FUNC.needed(),
        k.Q_LORA_RANK,
        k.FINAL_LOGIT_SOFTCAPPING,
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.group(p.UNTIED_EMBEDDINGS, p.values(positions.FACTORS, k.ROPE_DIMENSION_COUNT // 2)),
    stacks=p.blocks(
        p.NORMS,
        mla.PLAIN_QUERY,
        p.when(
            _OWN_CACHE,
            p.matrix("attn_kv_a_mqa", k.EMBEDDING_LENGTH, k.KV_LORA_RANK + _ROTATED),
            p.norm("attn_kv_a_norm", k.KV_LORA_RANK),
        ),
        p.matrix("attn_k_b", mla.KEY_HEAD_SIZE - _ROTATED, k.KV_LORA_RANK, k.HEAD_COUNT),
        p.matrix("attn_v_b", k.KV_LORA_RANK, mla.VALUE_HEAD_SIZE, k.HEAD_COUNT),
        mla.OUTPUT,
        _softmax_scale("attn_ssmax", k.HEAD_COUNT),
        p.when(
            mla.HAS_INDEXER,
            p.layer_norm("indexer.q_norm"),
            p.matrix(
                "indexer.attn_q_b",
                k.EMBEDDING_LENGTH,
                mla.INDEXER_HEAD_COUNT * mla.INDEXER_KEY_LENGTH,
            ),
            mla.INDEXER_KEY,
            mla.INDEXER_PROJECTION,
            _softmax_scale("indexer.ssmax", mla.INDEXER_HEAD_COUNT),
        ),
        experts.after_dense(experts.ROUTED, experts.SHARED),
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        *mla.INDEXER_FITS,
        mla.HADAMARD_FITS,
        mla.first_has_indexer(),
        Constraint(
            Topic.VALUES,
            (_SOURCE <= LAYER) & _OWN_CACHE.at(_SOURCE) & _HAS_ROPE.at(_SOURCE).equals(_HAS_ROPE),
            "a block can only read the cache of an earlier one that has its own, and rotates alike",
        ),
    ),
    position=replace(
        positions.NORMAL, rotates=_HAS_ROPE, rotates_last=True, log_multiplier_unit=1.0
    ),
    cache=replace(mla.sparse_cache(mla.HAS_INDEXER), borrows=~_OWN_CACHE),
    new=True,
)

SPECS = MISTRAL3, MISTRAL4, MISTRAL_LARGE4
