"""Nemotron, and the Nemotron-H hybrids, whose blocks each hold a single layer."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Drop, Expect, Rename, Windows
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.families import gpt, mamba
from ggufscope.architectures.formula import CURRENT, LAYER, Dim, Formula, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Spec, Topic

_FFN = p.group(
    p.UNGATED_FFN,
    p.optional(p.bias("ffn_up", k.FEED_FORWARD_LENGTH), p.bias("ffn_down", k.EMBEDDING_LENGTH)),
)

NEMOTRON = Spec(
    name="nemotron",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON),
    tensors=gpt.UNTIED_EMBEDDINGS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.ATTENTION, p.OUTPUT_BIAS, _FFN),
    constraints=(
        *c.ATTENTION,
        *c.only_if(~CURRENT, c.HEADS_FILL_WIDTH),
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.PARTIAL_ROPE,
    ),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(cv.NORMS_PLUS_ONE, cv.HALF_ROPE),
)


def _layer_type_in(*letters: str) -> Formula:
    """Whether the block is one of these kinds, in either of Nemotron-H's spellings."""
    pattern = o.first(o.whole("hybrid_override_pattern"), o.whole("layers_block_type"))
    return o.computed(lambda kinds, layer: kinds[layer] in letters, pattern, LAYER)


_LAYERS_BY_PATTERN = (
    cv.attention_layers(_layer_type_in("*", "attention", "full_attention")),
    Expect(
        k.FEED_FORWARD_LENGTH,
        choose(
            _layer_type_in("E", "moe"),
            o.MOE_INTERMEDIATE_SIZE,
            o.INTERMEDIATE_SIZE * _layer_type_in("-", "mlp"),
        ),
    ),
)
_NEMOTRON_H_CONVERSION = (
    mamba.MAMBA2_CONVERSION,
    _LAYERS_BY_PATTERN,
    cv.OWN_CONTEXT,
    rope.NO_ROPE,
    cv.PERMUTED_QK,
    Drop(r"^mtp\.", "for multi-token prediction"),
    Rename(r"^backbone(\.layers\.\d+)\.mixer\.experts", r"model\1.mlp.experts"),
    Expect(k.KEY_LENGTH, o.number("head_dim", "attention_head_dim")),
    Expect(k.VALUE_LENGTH, o.number("head_dim", "attention_head_dim")),
    Expect(k.LAYER_NORM_RMS_EPSILON, o.number("layer_norm_epsilon", "rms_norm_eps")),
    cv.unused("sliding_window norm_eps moe_latent_size"),
    Windows(o.UNKNOWN, o.UNKNOWN),
)
_NO_EXPERTS = cv.not_from_config(k.EXPERT_COUNT, k.EXPERT_USED_COUNT)
"""transformers gives a dense model's config the default counts."""
_IS_FFN = k.FEED_FORWARD_LENGTH > 0
_IS_RECURRENT, _IS_ATTENTION = ~_IS_FFN & caches.NO_KV_HEADS, ~_IS_FFN & ~caches.NO_KV_HEADS
_IS_MOE = _IS_FFN & (k.EXPERT_COUNT > 0)
_LATENT = Key("moe_latent_size", default=0).otherwise(k.EMBEDDING_LENGTH)
# A pruned model has fewer experts in some blocks, and only the router tells.
_EXPERTS_IN_BLOCK = choose(
    CURRENT & ~k.IS_NEXTN_LAYER,
    Dim("ffn_gate_inp.weight", 1).otherwise(k.EXPERT_COUNT),
    k.EXPERT_COUNT,
)
_EXPERTS = p.group(
    p.matrix("ffn_gate_inp", k.EMBEDDING_LENGTH, _EXPERTS_IN_BLOCK),
    p.bias("exp_probs_b", _EXPERTS_IN_BLOCK),
    p.optional_when(
        _LATENT.equals(k.EMBEDDING_LENGTH) | k.IS_NEXTN_LAYER,
        p.matrix("ffn_latent_down", k.EMBEDDING_LENGTH, _LATENT),
        p.matrix("ffn_latent_up", _LATENT, k.EMBEDDING_LENGTH),
    ),
    p.linear("ffn_up_exps", _LATENT, p.EXPERT_WIDTH_OR_SHARE, _EXPERTS_IN_BLOCK),
    p.linear("ffn_down_exps", p.EXPERT_WIDTH_OR_SHARE, _LATENT, _EXPERTS_IN_BLOCK),
    p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_NEXTN_HEAD = p.group(
    p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    *(p.norm(f"nextn.{role}") for role in ("enorm", "hnorm", "shared_head_norm")),
    p.norm("post_attention_norm"),
)
# Elsewhere a skipped block may have no scales.
_NEXTN_SCALES = p.when(CURRENT & k.IS_NEXTN_LAYER, p.unused(*(t for t in _EXPERTS if t.is_scale)))
_LAYER_NORM_RMS_EPSILON = k.LAYER_NORM_RMS_EPSILON.needed(~CURRENT).defaulting_to(
    k.LAYER_NORM_EPSILON
)

NEMOTRON_H = Spec(
    name="nemotron_h",
    keys=(
        *mamba.MAMBA2_KEYS,
        k.LAYER_NORM_EPSILON.only_when(CURRENT),
        _LAYER_NORM_RMS_EPSILON,
        k.EXPERT_SHARED_COUNT,
        experts.EXPERT_WEIGHTS_NORM,
        experts.EXPERT_WEIGHTS_SCALE,
    ),
    tensors=p.TIED_EMBEDDINGS,
    # A prediction block has two layers: attention, and experts.
    stacks=p.blocks(
        p.with_nextn(
            p.norm("attn_norm"),
            p.when(~k.IS_NEXTN_LAYER & _IS_RECURRENT, mamba.MAMBA2_MIXER),
            p.when(k.IS_NEXTN_LAYER | _IS_ATTENTION, p.ATTENTION, p.OUTPUT_BIAS),
            p.when(~k.IS_NEXTN_LAYER & _IS_FFN & ~_IS_MOE, _FFN),
            p.when(k.IS_NEXTN_LAYER | _IS_MOE, _EXPERTS),
            p.when(k.IS_NEXTN_LAYER, _NEXTN_HEAD),
        ),
        _NEXTN_SCALES,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        # An array of experts in use may have 0 for the blocks that have none.
        *(rule for rule in mamba.RECURRENT_CONSTRAINTS if rule.topic is not Topic.EXPERTS),
        *c.only_if(
            _IS_FFN, *(rule for rule in mamba.RECURRENT_CONSTRAINTS if rule.topic is Topic.EXPERTS)
        ),
        *c.only_if(_IS_ATTENTION, *c.HEADS),
        c.EQUAL_HEAD_SIZES,
        mamba.both_kinds(_IS_RECURRENT, _IS_ATTENTION),
        *mamba.MAMBA2_CONSTRAINTS,
        *c.only_if(_IS_MOE, c.scale(experts.EXPERT_WEIGHTS_SCALE)),
    ),
    position=positions.NONE,
    cache=caches.Caching(
        attends=_IS_ATTENTION,
        recurrent=_IS_RECURRENT & ~k.IS_NEXTN_LAYER,
        state=caches.MAMBA2_STATE,
    ),
    conversion=cv.conversion(
        _NEMOTRON_H_CONVERSION,
        _NO_EXPERTS,
        cv.ADDS_BOS,
        cv.unused(
            "n_routed_experts num_experts_per_tok routed_scaling_factor norm_topk_prob topk_group"
        ),
    ),
)

NEMOTRON_H_MOE = NEMOTRON_H.variant(
    "nemotron_h_moe", conversion=cv.conversion(_NEMOTRON_H_CONVERSION, cv.routing(cv.SIGMOID))
)

SPECS = NEMOTRON, NEMOTRON_H, NEMOTRON_H_MOE
