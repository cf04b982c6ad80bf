"""The Mistral models that have MLA."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import experts, latent
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import deepseek
from ggufscope.architectures.formula import LAYER, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

MISTRAL4 = deepseek.DEEPSEEK2.variant(
    "mistral4",
    position=deepseek.POSITION,
    conversion=lambda: cv.conversion(cv.LATENT, cv.routing(cv.SOFTMAX)),
)

# A block of Mistral Large 4 may do without RoPE, and may read the cache of an earlier one.
_TRUNK = k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS
_ROTATES = Key("attention.rope_pattern", default=1).per_layer(_TRUNK) > 0
_SOURCES = Key("attention.kv_source_map").per_layer(_TRUNK).defaulting_to(k.UNSET)
_SOURCE = choose(_SOURCES.equals(k.UNSET), LAYER, _SOURCES)
_OWN_CACHE = _SOURCE.equals(LAYER)
_ROTATED = choose(_ROTATES, k.ROPE_DIMENSION_COUNT, 0)


def _softmax_scale(role: str, heads: Key) -> p.Tensors:
    return p.norm(role, heads), p.bias(role, heads)


MISTRAL_LARGE4 = Spec(
    name="mistral-large4",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.LAYER_NORM_EPSILON,
        *experts.KEYS,
        *latent.KEYS,
        *latent.INDEXER_KEYS,
        experts.GATING.needed(),
        k.Q_LORA_RANK,
        k.FINAL_LOGIT_SOFTCAPPING,
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.group(p.UNTIED_ENDS, p.values(positions.FACTORS, k.ROPE_DIMENSION_COUNT // 2)),
    stacks=p.blocks(
        p.NORMS,
        latent.PLAIN_QUERY,
        p.when(
            _OWN_CACHE,
            p.matrix("attn_kv_a_mqa", k.EMBEDDING_LENGTH, k.KV_LORA_RANK + _ROTATED),
            p.norm("attn_kv_a_norm", k.KV_LORA_RANK),
        ),
        p.matrix("attn_k_b", latent.HEAD_KEY - _ROTATED, k.KV_LORA_RANK, k.HEAD_COUNT),
        p.matrix("attn_v_b", k.KV_LORA_RANK, latent.HEAD_VALUE, k.HEAD_COUNT),
        latent.OUTPUT,
        _softmax_scale("attn_ssmax", k.HEAD_COUNT),
        p.when(
            latent.OWN_INDEXER,
            p.layer_norm("indexer.q_norm"),
            p.matrix(
                "indexer.attn_q_b", k.EMBEDDING_LENGTH, latent.INDEXER_HEADS * latent.INDEXER_LENGTH
            ),
            latent.INDEXER_KEY,
            latent.INDEXER_PROJECTION,
            _softmax_scale("indexer.ssmax", latent.INDEXER_HEADS),
        ),
        experts.after_dense(experts.ROUTED, experts.SHARED),
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.STATED_GATING,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        latent.ONLY_ABSORBED,
        *latent.CONSTRAINTS,
        *latent.INDEXER_FITS,
        latent.HADAMARD_FITS,
        latent.first_indexes(),
        Constraint(
            Topic.VALUES,
            (_SOURCE <= LAYER) & _OWN_CACHE.at(_SOURCE) & _ROTATES.at(_SOURCE).equals(_ROTATES),
            "a block can only read the cache of an earlier one that has its own, and rotates alike",
        ),
    ),
    position=replace(
        positions.NORMAL, rotates=_ROTATES, rotates_last=True, log_multiplier_unit=1.0
    ),
    cache=replace(latent.sparse_cache(latent.OWN_INDEXER), borrows=~_OWN_CACHE),
    new=True,
)

SPECS = MISTRAL4, MISTRAL_LARGE4
