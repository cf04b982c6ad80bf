"""Nemotron, and the Nemotron-H hybrids, whose blocks each hold a single layer."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import gpt, mamba
from ggufscope.architectures.formula import CURRENT, Dim, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Spec, Topic

_FFN = p.group(
    gpt.FFN,
    p.optional(p.bias("ffn_up", k.FEED_FORWARD_LENGTH), p.bias("ffn_down", k.EMBEDDING_LENGTH)),
)

NEMOTRON = Spec(
    name="nemotron",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON),
    tensors=gpt.UNTIED_ENDS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.ATTENTION, p.OUTPUT_BIAS, _FFN),
    constraints=(
        *c.ATTENDS,
        *c.only_if(~CURRENT, c.HEADS_FILL_WIDTH),
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.PARTIAL_ROTATION,
    ),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.NORMS_PLUS_ONE, cv.HALF_ROTATED),
)

_FEEDS = k.FEED_FORWARD_LENGTH > 0
_RECURS, _ATTENDS = ~_FEEDS & HEADLESS, ~_FEEDS & ~HEADLESS
_ROUTES = _FEEDS & (k.EXPERT_COUNT > 0)
_LATENT = Key("moe_latent_size", default=0).otherwise(k.EMBEDDING_LENGTH)
# A pruned model has fewer experts in some blocks, and only the router tells.
_KEPT = choose(
    CURRENT & ~p.PREDICTS, Dim("ffn_gate_inp.weight", 1).otherwise(k.EXPERT_COUNT), k.EXPERT_COUNT
)
_EXPERTS = p.group(
    p.matrix("ffn_gate_inp", k.EMBEDDING_LENGTH, _KEPT),
    p.bias("exp_probs_b", _KEPT),
    p.optional_when(
        _LATENT.equals(k.EMBEDDING_LENGTH) | p.PREDICTS,
        p.matrix("ffn_latent_down", k.EMBEDDING_LENGTH, _LATENT),
        p.matrix("ffn_latent_up", _LATENT, k.EMBEDDING_LENGTH),
    ),
    p.linear("ffn_up_exps", _LATENT, p.EXPERT_WIDTH_OR_SHARE, _KEPT),
    p.linear("ffn_down_exps", p.EXPERT_WIDTH_OR_SHARE, _LATENT, _KEPT),
    p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_PREDICTION_HEAD = p.group(
    p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    *(p.norm(f"nextn.{role}") for role in ("enorm", "hnorm", "shared_head_norm")),
    p.norm("post_attention_norm"),
)
# Elsewhere a skipped block may have no scales.
_PREDICTION_SCALES = p.when(CURRENT & p.PREDICTS, p.idle(*(t for t in _EXPERTS if t.is_scale)))
_RMS_EPSILON = k.LAYER_NORM_RMS_EPSILON.needed(~CURRENT).defaulting_to(k.LAYER_NORM_EPSILON)

NEMOTRON_H = Spec(
    name="nemotron_h",
    keys=(
        *mamba.MAMBA2_KEYS,
        k.LAYER_NORM_EPSILON.only_when(CURRENT),
        _RMS_EPSILON,
        k.EXPERT_SHARED_COUNT,
        experts.WEIGHTS_NORM,
        experts.WEIGHTS_SCALE,
    ),
    tensors=p.TIED_ENDS,
    # A prediction block has two layers: attention, and experts.
    stacks=p.blocks(
        p.with_prediction(
            p.norm("attn_norm"),
            p.when(~p.PREDICTS & _RECURS, mamba.MAMBA2_MIXER),
            p.when(p.PREDICTS | _ATTENDS, p.ATTENTION, p.OUTPUT_BIAS),
            p.when(~p.PREDICTS & _FEEDS & ~_ROUTES, _FFN),
            p.when(p.PREDICTS | _ROUTES, _EXPERTS),
            p.when(p.PREDICTS, _PREDICTION_HEAD),
        ),
        _PREDICTION_SCALES,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        # An array of experts in use may have 0 for the blocks that have none.
        *(rule for rule in mamba.STATEFUL if rule.topic is not Topic.EXPERTS),
        *c.only_if(_FEEDS, *(rule for rule in mamba.STATEFUL if rule.topic is Topic.EXPERTS)),
        *c.only_if(_ATTENDS, *c.HEADS),
        c.EQUAL_HEAD_SIZES,
        mamba.both_kinds(_RECURS, _ATTENDS),
        *mamba.MAMBA2_CONSTRAINTS,
        *c.only_if(_ROUTES, c.scale(experts.WEIGHTS_SCALE)),
    ),
    position=positions.NONE,
    cache=caches.Caching(
        attends=_ATTENDS, recurrent=_RECURS & ~p.PREDICTS, state=caches.MAMBA2_STATE
    ),
    conversion=lambda: cv.conversion(cv.NEMOTRON_H, cv.NO_EXPERTS, cv.ADDS_BOS),
)

NEMOTRON_H_MOE = NEMOTRON_H.variant(
    "nemotron_h_moe", conversion=lambda: cv.conversion(cv.NEMOTRON_H, cv.routing(cv.SIGMOID))
)

SPECS = NEMOTRON, NEMOTRON_H, NEMOTRON_H_MOE
