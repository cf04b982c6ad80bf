"""Liquid's LFM 2 and 3, in which most blocks have a short convolution in place of attention."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import decision_head, experts
from ggufscope.architectures.conversion import Expect, Rename
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic


def _adjusted_width(width: float, factor: float, multiple: float) -> float:
    return -(-int(factor * int(2 * width / 3)) // multiple) * multiple


_BLOCK_WIDTH = o.number("block_ff_dim", "intermediate_size")
_SHORT_CONVOLUTIONS = (
    cv.LAYERS_BY_TYPE,
    Rename(r"^lfm\.", "model."),
    cv.DENSE_FIRST,
    Expect(Key("shortconv.l_cache", default=0), o.number("conv_L_cache")),
    cv.fixed(block_use_swiglu=True, use_pos_enc=True, block_norm_eps=k.LAYER_NORM_RMS_EPSILON),
    cv.unused("block_(dim|ff_dim|multiple_of|ffn_dim_multiplier) conv_dim.* tie_embedding"),
)
_SHORTCONV_L_CACHE = Key("shortconv.l_cache", required=True)
_KEYS = (*k.RMS_KEYS, _SHORTCONV_L_CACHE)
_EMBEDDINGS = p.EMBEDDING, p.norm("token_embd_norm")  # the final norm, despite its name
_OUTPUTS = p.optional(
    p.OUTPUT,
    p.matrix("dense_2", k.EMBEDDING_LENGTH, k.OUTPUT_WIDTH),
    p.bias("dense_2", k.OUTPUT_WIDTH),
)
_SHORT_CONVOLUTION = p.group(
    p.values("shortconv.conv.weight", _SHORTCONV_L_CACHE, k.EMBEDDING_LENGTH),
    p.matrix("shortconv.in_proj", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
    p.matrix("shortconv.out_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
)
_MIXER = p.group(
    p.NORMS,
    p.when(caches.NO_KV_HEADS, _SHORT_CONVOLUTION),
    p.when(~caches.NO_KV_HEADS, p.SQUARE_ATTENTION, p.HEAD_NORMS),
)
_L_CACHE_FITS = Constraint(
    Topic.VALUES, _SHORTCONV_L_CACHE > 1, "shortconv.l_cache must be at least 2"
)
_CONSTRAINTS = (
    *mamba.RECURRENT_CONSTRAINTS,
    *mamba.ATTENTION_CONSTRAINTS,
    *c.PARTIAL_ROPE,
    _L_CACHE_FITS,
)
_SHORT_CONVOLUTION_STATE = k.EMBEDDING_LENGTH * (_SHORTCONV_L_CACHE - 1)
_CACHE = caches.hybrid(caches.NO_KV_HEADS, _SHORT_CONVOLUTION_STATE)

LFM2 = Spec(
    name="lfm2",
    keys=(*_KEYS, k.LAYER_NORM_EPSILON.only_when(decision_head.PRESENT)),
    tensors=p.group(
        _EMBEDDINGS,
        p.when(~decision_head.PRESENT, _OUTPUTS),
        decision_head.scorer(1),
        p.when(decision_head.PRESENT, p.optional(p.bias("dense_2", decision_head.QUESTION_TYPES))),
    ),
    stacks=p.blocks(
        p.when(~decision_head.IS_HEAD_BLOCK, _MIXER, p.gated(k.FEED_FORWARD_LENGTH.at(0))),
        p.when(decision_head.IS_HEAD_BLOCK, decision_head.BLOCK),
    ),
    by_block=(k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(
        *_CONSTRAINTS,
        c.HEADS_FILL_WIDTH,
        *decision_head.CONSTRAINTS,
        *c.only_if(~decision_head.PRESENT, mamba.both_kinds()),
        *c.only_if(
            decision_head.PRESENT,
            *c.epsilon(k.LAYER_NORM_EPSILON),
            Constraint(Topic.VALUES, ~k.CAUSAL, "a decision model cannot be causal"),
            Constraint(
                Topic.VALUES,
                _SHORTCONV_L_CACHE.equals(3),
                "a decision model's convolution has 3 taps",
            ),
        ),
    ),
    position=replace(positions.NEOX, rotates=~decision_head.IS_HEAD_BLOCK),
    cache=replace(
        _CACHE, sliding=(k.SLIDING_WINDOW > 0) & ~caches.NO_KV_HEADS, uncached=decision_head.PRESENT
    ),
    conversion=cv.conversion(
        _SHORT_CONVOLUTIONS,
        Expect(
            k.FEED_FORWARD_LENGTH,
            choose(
                o.switch("block_auto_adjust_ff_dim"),
                o.computed(
                    _adjusted_width,
                    _BLOCK_WIDTH,
                    o.first(o.number("block_ffn_dim_multiplier"), 1),
                    o.number("block_multiple_of"),
                ),
                _BLOCK_WIDTH,
            ),
        ),
    ),
)

LFM2MOE = Spec(
    name="lfm2moe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed(), experts.EXPERT_GATING_FUNC.needed()),
    tensors=p.group(_EMBEDDINGS, _OUTPUTS),
    stacks=p.blocks(_MIXER, experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS)),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *_CONSTRAINTS,
        c.HEADS_FILL_WIDTH,
        mamba.both_kinds(),
        experts.GATING_REQUIRED,
        experts.KNOWN_GATING,
    ),
    position=positions.NEOX,
    cache=_CACHE,
    conversion=cv.conversion(_SHORT_CONVOLUTIONS, cv.NUMBERED_EXPERTS, cv.gating(cv.SIGMOID)),
)

_FULL_BLOCKS = (~k.IS_SWA & ~caches.NO_KV_HEADS).summed(k.BLOCK_COUNT)

LFM3 = Spec(
    name="lfm3",
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.ROPE_FREQ_BASE_SWA.needed(),
    ),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        p.when(_FULL_BLOCKS > 0, p.values("rope_freqs.weight", k.KEY_LENGTH // 2)),
    ),
    stacks=p.blocks(
        p.NORMS,
        p.optional_when(~Has("post_ffw_norm.weight"), p.norm("post_attention_norm")),
        p.optional_when(~Has("post_attention_norm.weight"), p.norm("post_ffw_norm")),
        p.when(caches.NO_KV_HEADS, _SHORT_CONVOLUTION),
        p.when(
            ~caches.NO_KV_HEADS,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
        ),
        p.GATED_FFN,
    ),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        *_CONSTRAINTS,
        *c.only_if(k.CAUSAL, mamba.both_kinds()),
        *c.only_if(k.IS_SWA & ~caches.NO_KV_HEADS, c.EQUAL_SWA_HEAD_SIZES),
    ),
    position=replace(positions.OWN_SLIDING_BASE, sliding_factors=False),
    cache=replace(_CACHE, sliding=k.IS_SWA, uncached=~k.CAUSAL),
    new=True,
)

SPECS = LFM2, LFM2MOE, LFM3
