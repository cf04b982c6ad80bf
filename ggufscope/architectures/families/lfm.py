"""Liquid's LFM 2 and 3, in which most blocks have a short convolution in place of attention."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.components import decision_head as head
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

TAPS = Key("shortconv.l_cache", required=True)
SHORT_CONVOLUTION = p.group(
    p.values("shortconv.conv.weight", TAPS, k.EMBEDDING_LENGTH),
    p.matrix("shortconv.in_proj", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
    p.matrix("shortconv.out_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
)
SHORT_CONVOLUTION_STATE = k.EMBEDDING_LENGTH * (TAPS - 1)
ENOUGH_TAPS = Constraint(Topic.VALUES, TAPS > 1, "shortconv.l_cache must be at least 2")

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, TAPS)
_OUTPUT_WIDTH = k.EMBEDDING_LENGTH_OUT.otherwise(k.EMBEDDING_LENGTH)
_ENDS = p.EMBEDDING, p.norm("token_embd_norm")  # the final norm, despite its name
_OUTPUTS = p.optional(
    p.OUTPUT,
    p.matrix("dense_2", k.EMBEDDING_LENGTH, _OUTPUT_WIDTH),
    p.bias("dense_2", _OUTPUT_WIDTH),
)
_MIXER = p.group(
    p.NORMS,
    p.when(HEADLESS, SHORT_CONVOLUTION),
    p.when(~HEADLESS, p.SQUARE_ATTENTION, p.HEAD_NORMS),
)
_CONSTRAINTS = (*mamba.STATEFUL, *mamba.ATTENDING, *c.PARTIAL_ROTATION, ENOUGH_TAPS)
_CACHE = caches.hybrid(HEADLESS, SHORT_CONVOLUTION_STATE)

LFM2 = Spec(
    name="lfm2",
    keys=(*_KEYS, k.LAYER_NORM_EPSILON.only_when(head.PRESENT)),
    tensors=p.group(
        _ENDS,
        p.when(~head.PRESENT, _OUTPUTS),
        head.scorer(1),
        p.when(head.PRESENT, p.optional(p.bias("dense_2", head.QUESTION_TYPES))),
    ),
    stacks=p.blocks(
        p.when(~head.INSIDE, _MIXER, p.gated(k.FEED_FORWARD_LENGTH.at(0))),
        p.when(head.INSIDE, head.BLOCK),
    ),
    by_block=(k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(
        *_CONSTRAINTS,
        c.HEADS_FILL_WIDTH,
        *head.CONSTRAINTS,
        *c.only_if(~head.PRESENT, mamba.both_kinds()),
        *c.only_if(
            head.PRESENT,
            *c.epsilon(k.LAYER_NORM_EPSILON),
            Constraint(Topic.VALUES, ~k.CAUSAL, "a decision model cannot be causal"),
            Constraint(Topic.VALUES, TAPS.equals(3), "a decision model's convolution has 3 taps"),
        ),
    ),
    position=replace(positions.NEOX, rotates=~head.INSIDE),
    cache=replace(_CACHE, sliding=(k.SLIDING_WINDOW > 0) & ~HEADLESS, uncached=head.PRESENT),
    conversion=lambda: cv.conversion(cv.SHORT_CONVOLUTIONS, cv.ADJUSTED_WIDTH),
)

LFM2MOE = Spec(
    name="lfm2moe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed(), experts.GATING.needed()),
    tensors=p.group(_ENDS, _OUTPUTS),
    stacks=p.blocks(_MIXER, experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS)),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *_CONSTRAINTS,
        c.HEADS_FILL_WIDTH,
        mamba.both_kinds(),
        experts.STATED_GATING,
        experts.KNOWN_GATING,
    ),
    position=positions.NEOX,
    cache=_CACHE,
    conversion=lambda: cv.conversion(
        cv.SHORT_CONVOLUTIONS, cv.NUMBERED_EXPERTS, cv.gating(cv.SIGMOID)
    ),
)

_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_FULL_BLOCKS = (~_SLIDES & ~HEADLESS).summed(k.BLOCK_COUNT)

LFM3 = Spec(
    name="lfm3",
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.ROPE_FREQ_BASE_SWA.needed(),
    ),
    tensors=p.group(
        p.TIED_ENDS, p.when(_FULL_BLOCKS > 0, p.values("rope_freqs.weight", k.KEY_LENGTH // 2))
    ),
    stacks=p.blocks(
        p.NORMS,
        p.optional_when(~Has("post_ffw_norm.weight"), p.norm("post_attention_norm")),
        p.optional_when(~Has("post_attention_norm.weight"), p.norm("post_ffw_norm")),
        p.when(HEADLESS, SHORT_CONVOLUTION),
        p.when(
            ~HEADLESS,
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
        *c.only_if(_SLIDES & ~HEADLESS, c.EQUAL_SLIDING_HEAD_SIZES),
    ),
    position=replace(positions.OWN_SLIDING_BASE, sliding_factors=False),
    cache=replace(_CACHE, sliding=_SLIDES, uncached=~k.CAUSAL),
    new=True,
)

SPECS = LFM2, LFM2MOE, LFM3
