"""Llama (also Mistral and Mixtral), and the architectures that vary it a little."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import CURRENT, LAYER, Dim, Has, choose, formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
BLOCK = p.group(
    p.NORMS,
    p.ATTENTION,
    p.OUTPUT_BIAS,
    p.when(k.EXPERT_COUNT.equals(0), p.GATED_FFN, p.FFN_BIASES),
    p.when(k.EXPERT_COUNT > 0, p.experts_with_optional_gate(k.FEED_FORWARD_LENGTH)),
)
_PLAIN_FFN = p.group(
    p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_NOT_FOURTH = (LAYER + 1) % 4 > 0

LLAMA = Spec(
    name="llama",
    keys=(*_KEYS, k.VOCAB_SIZE),
    tensors=p.group(p.TIED_ENDS, p.ROPE_FACTORS),
    stacks=p.blocks(BLOCK),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.LLAMA, cv.SILU),
    is_70b=k.BLOCK_COUNT.equals(80) & ~k.HEAD_COUNT.equals(k.HEAD_COUNT_KV),
)

LLAMA_EMBED = LLAMA.variant(
    "llama-embed",
    tensors=p.group(p.EMBEDDING, p.norm("output_norm"), p.idle(p.OUTPUT), p.ROPE_FACTORS),
    constraints=(*LLAMA.constraints, c.KNOWN_POOLING),
    cache=replace(caches.FULL, used=False),
    conversion=lambda: cv.conversion(cv.LLAMA, cv.SILU),
)

_TEMPERATURE = k.real("attention.temperature_scale")
# Voxtral Realtime adapts its norms to the delay of its output.
_DELAY = Key("realtime_delay_tokens", read_when=CURRENT)
_ADAPTIVE = "ffn_norm_ada_down.weight"
_ADAPTIVE_NORM = p.when(
    CURRENT & (Has(_ADAPTIVE) | Has(_ADAPTIVE).at(0)),
    p.matrix("ffn_norm_ada_down", k.EMBEDDING_LENGTH, Dim(_ADAPTIVE, 1)),
    p.matrix("ffn_norm_ada_up", Dim(_ADAPTIVE, 1), k.EMBEDDING_LENGTH),
)

MISTRAL3 = LLAMA.variant(
    "mistral3",
    keys=(
        *_KEYS,
        positions.BETA_FAST,
        positions.BETA_SLOW,
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
        _DELAY,
    ),
    stacks=p.blocks(BLOCK, _ADAPTIVE_NORM),
    constraints=(
        *LLAMA.constraints,
        c.scale(_TEMPERATURE),
        Constraint(
            Topic.VALUES,
            _TEMPERATURE.equals(0) | (k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH > 0),
            "the attention temperature rises with each original context, which cannot be 0",
        ),
    ),
    position=replace(
        positions.NORMAL,
        extra_keys=(positions.BETA_FAST, positions.BETA_SLOW),
        log_multiplier_unit=1.0,
    ),
    conversion=lambda: cv.conversion(cv.PERMUTED, cv.MINISTRAL),
)

# The stored window is only a switch: Llama 4 attends in chunks of 8,192 unless it is 0.
_WINDOW = k.SLIDING_WINDOW.defaulting_to(8192)
_CHUNKED = _WINDOW > 0
_HAS_EXPERTS = (k.INTERLEAVE_MOE_LAYER_STEP > 0) & k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1)

LLAMA4 = LLAMA.variant(
    "llama4",
    keys=(
        *_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.INTERLEAVE_MOE_LAYER_STEP.needed(),
        _WINDOW,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(_CHUNKED),
        k.ROPE_FREQ_BASE_SWA.only_when(_CHUNKED),
    ),
    tensors=p.group(p.TIED_ENDS, p.SINGLE_ROPE_FACTORS),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.when(
            _HAS_EXPERTS,
            p.experts(k.EXPERT_FEED_FORWARD_LENGTH),
            p.gated(k.EXPERT_FEED_FORWARD_LENGTH, "_shexp"),
        ),
        p.when(~_HAS_EXPERTS, p.GATED_FFN),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *LLAMA.constraints,
        *c.slides(_CHUNKED),
        *c.only_if(
            _CHUNKED,
            c.FULL_SLIDING_ROTATION,
            Constraint(
                Topic.VALUES, k.BLOCK_COUNT >= 4, "there must be a fourth block, without RoPE"
            ),
        ),
    ),
    position=replace(
        positions.NORMAL,
        rotates=choose(_CHUNKED, _NOT_FOURTH, LAYER + 1 < k.BLOCK_COUNT),
        sliding_scaling=positions.Scaling.STORED,
    ),
    cache=replace(caches.SLIDING, window=formula(8192)),
    conversion=lambda: cv.conversion(cv.LLAMA4),
)

# Each block has sizes of its own. With no heads it lacks attention, with no key/value heads it has
# one matrix in its place, and with no feed-forward length it lacks that network.
_ATTENDS = k.HEAD_COUNT_KV > 0

DECI = LLAMA.variant(
    "deci",
    keys=_KEYS,
    stacks=p.blocks(
        p.when(_ATTENDS | (k.HEAD_COUNT > 0), p.norm("attn_norm")),
        p.when(_ATTENDS, p.ATTENTION),
        p.when(
            ~_ATTENDS & (k.HEAD_COUNT > 0),
            p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        ),
        p.computed_when(_ATTENDS, p.OUTPUT_BIAS),
        p.when(k.FEED_FORWARD_LENGTH > 0, p.norm("ffn_norm"), p.GATED_FFN),
        p.computed_when(k.FEED_FORWARD_LENGTH > 0, p.FFN_BIASES),
    ),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.only_if(_ATTENDS, *c.HEADS),
        c.EQUAL_HEAD_SIZES,
        *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
        *c.FULL_ROTATION,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    is_70b=k.BLOCK_COUNT.equals(80),
)

SMOLLM3 = LLAMA.variant(
    "smollm3",
    keys=_KEYS,
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN),
    position=replace(positions.NORMAL, rotates=_NOT_FOURTH),
    conversion=lambda: cv.conversion(cv.PERMUTED),
)

ARCEE = LLAMA.variant(
    "arcee",
    keys=_KEYS,
    tensors=LLAMA4.tensors,
    stacks=p.blocks(p.NORMS, p.ATTENTION, _PLAIN_FFN),
    conversion=lambda: cv.conversion(cv.PERMUTED),
)

_XIELU = tuple(
    replace(k.real(f"xielu.{name}"), prefixed=False).needed().per_layer()
    for name in ("alpha_n", "alpha_p", "beta", "eps")
)

APERTUS = LLAMA.variant(
    "apertus",
    keys=(*_KEYS, *_XIELU),
    tensors=p.group(p.UNTIED_ENDS, p.ROPE_FACTORS),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.OUTPUT_BIAS,
        p.HEAD_NORMS,
        p.idle(p.bias("attn_q_norm", k.KEY_LENGTH), p.bias("attn_k_norm", k.KEY_LENGTH)),
        _PLAIN_FFN,
    ),
    constraints=(*LLAMA.constraints, *map(c.scale, _XIELU)),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(cv.XIELU),
)

SEED_OSS = SMOLLM3.variant(
    "seed_oss",
    stacks=p.blocks(p.norm("attn_norm"), p.ATTENTION, p.norm("post_attention_norm"), p.GATED_FFN),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(),
)

SPECS = LLAMA, LLAMA_EMBED, MISTRAL3, LLAMA4, DECI, SMOLLM3, ARCEE, APERTUS, SEED_OSS
