"""Inkling 2: a learned bias by distance, short convolutions, and attention over earlier blocks."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import experts
from ggufscope.architectures.formula import LAYER, VOCABULARY, Has, Operand, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

# The blocks that share a residual stream.
_ATTN_RES_BLOCK_SIZE = Key("attn_res.block_size", required=True)
_SHORTCONV_L_CACHE = Key("shortconv.l_cache", required=True)
_RELATIVE_LENGTH = Key("attention.relative_length", required=True)
_RELATIVE_EXTENT = Key("attention.relative_extent", required=True)
_LOG_SCALE_FLOOR = Key("attention.log_scale_floor", required=True)
_LOG_SCALE_ALPHA = k.real("attention.log_scale_alpha").needed()
_VOCAB_SIZE = k.VOCAB_SIZE.needed()
_VOCAB_SIZE_UNPADDED = Key("vocab_size_unpadded", required=True)
_LIMITS = (
    k.real("attention.qk_clip").needed(),
    k.real("attention.relative_clip").needed(),
    k.real("activation.situ_beta").needed(),
    k.real("activation.situ_linear_beta").needed(),
)
_HEAD = choose(k.IS_SWA, k.KEY_LENGTH_SWA, k.KEY_LENGTH)
_QUERIES, _KEYS = k.HEAD_COUNT * _HEAD, k.HEAD_COUNT_KV * _HEAD


def _queries(role: str, *count: Operand) -> p.Tensors:
    """Queries over earlier blocks. They can be any kind of float, but cannot be quantized."""
    name = f"{role}.weight"
    half = Has(name, "F16") | Has(name, "BF16")
    return p.group(
        p.when(half, p.matrix(role, k.EMBEDDING_LENGTH, *count)),
        p.when(~half, p.values(name, k.EMBEDDING_LENGTH, *count)),
    )


_BLOCK = p.group(
    p.when(k.IS_SWA, p.norm("attn_norm")),
    p.when(
        ~k.IS_SWA,
        *(p.norm(f"attn_{part}_inp_norm") for part in "qkv"),
        *(
            p.matrix(
                f"attn_{part}_conv_proj", k.EMBEDDING_LENGTH, _SHORTCONV_L_CACHE * k.HEAD_COUNT_KV
            )
            for part in "kv"
        ),
    ),
    p.when(LAYER > 0, _queries("attn_res_query", choose(k.IS_SWA, 1, 3))),
    p.linear("attn_q", k.EMBEDDING_LENGTH, _QUERIES),
    p.linear("attn_k", k.EMBEDDING_LENGTH, _KEYS),
    p.linear("attn_v", k.EMBEDDING_LENGTH, _KEYS),
    p.linear("attn_gate", k.EMBEDDING_LENGTH, _QUERIES),
    p.linear("attn_output", _QUERIES, k.EMBEDDING_LENGTH),
    p.values("attn_q_clip.weight", _HEAD, k.HEAD_COUNT),
    p.matrix("attn_sink_proj", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
    p.matrix("attn_rel", k.EMBEDDING_LENGTH, _RELATIVE_LENGTH * k.HEAD_COUNT),
    p.values("attn_rel_clip.weight", _RELATIVE_LENGTH, k.HEAD_COUNT),
    p.values(
        "attn_rel_bias.weight",
        _RELATIVE_LENGTH,
        choose(k.IS_SWA, k.SLIDING_WINDOW, _RELATIVE_EXTENT),
    ),
    *(p.values(f"attn_{part}_conv.weight", _SHORTCONV_L_CACHE, _KEYS) for part in "kv"),
    *(
        p.values(f"{half}_post_conv.weight", _SHORTCONV_L_CACHE, k.EMBEDDING_LENGTH)
        for half in ("attn", "ffn")
    ),
    _queries("ffn_res_query"),
    p.norm("ffn_norm"),
    p.ROUTER,
    p.optional(experts.SELECTION_BIAS),
    p.matrix(
        "ffn_gate_up_exps", k.EMBEDDING_LENGTH, 2 * k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
    ),
    p.optional(p.tensor("ffn_gate_up_exps.scale", Use.TABLE, k.EXPERT_COUNT)),
    p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
)

INKLING2 = Spec(
    name="inkling2",
    keys=(
        *k.RMS_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        _VOCAB_SIZE,
    ),
    # The embedding and the output matrix have more rows than there are tokens.
    tensors=p.group(
        p.table("token_embd", k.EMBEDDING_LENGTH, _VOCAB_SIZE),
        p.norm("token_embd_norm"),
        _queries("output_res_query"),
        p.norm("output_norm"),
        p.matrix("output", k.EMBEDDING_LENGTH, _VOCAB_SIZE),
        *(scale for scale in p.OUTPUT if scale.is_scale),
    ),
    stacks=p.blocks(_BLOCK),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        c.HAS_EXPERTS,
        c.positive(k.EXPERT_FEED_FORWARD_LENGTH, Topic.EXPERTS),
        *c.DECODER,
        *map(
            c.positive,
            (
                _ATTN_RES_BLOCK_SIZE,
                _RELATIVE_LENGTH,
                _RELATIVE_EXTENT,
                _LOG_SCALE_FLOOR,
                k.SLIDING_WINDOW,
            ),
        ),
        *map(c.positive, (k.LAYER_NORM_RMS_EPSILON, *_LIMITS)),
        *map(
            c.scale,
            (*_LIMITS, _LOG_SCALE_ALPHA, experts.EXPERT_WEIGHTS_SCALE, k.FINAL_LOGIT_SOFTCAPPING),
        ),
        Constraint(
            Topic.VALUES, _LOG_SCALE_ALPHA >= 0, f"{_LOG_SCALE_ALPHA.name} cannot be negative"
        ),
        Constraint(
            Topic.VALUES,
            (_SHORTCONV_L_CACHE >= 2) & (_SHORTCONV_L_CACHE <= 64),
            f"{_SHORTCONV_L_CACHE.name} must be from 2 to 64",
        ),
        Constraint(
            Topic.VALUES,
            _VOCAB_SIZE_UNPADDED.equals(VOCABULARY),
            f"{_VOCAB_SIZE_UNPADDED.name} must be the number of tokens",
        ),
        Constraint(
            Topic.VALUES,
            _VOCAB_SIZE_UNPADDED <= _VOCAB_SIZE,
            f"{_VOCAB_SIZE_UNPADDED.name} cannot exceed {_VOCAB_SIZE.name}",
        ),
        c.swa_pattern_length(k.MAIN_BLOCK_COUNT),
        Constraint(
            Topic.VALUES,
            k.IS_SWA.summed(k.MAIN_BLOCK_COUNT) < k.MAIN_BLOCK_COUNT,
            "llama.cpp aborts unless some block has full attention",
            applies=LAYER.equals(0),
        ),
        c.EQUAL_SWA_HEAD_SIZES,
    ),
    position=positions.RELATIVE,
    # Each block has room for the convolutions of the widest one.
    cache=caches.Caching(
        sliding=k.IS_SWA,
        recurrent=~k.IS_NEXTN_LAYER,
        state=(_SHORTCONV_L_CACHE - 1)
        * 2
        * (_KEYS.largest(k.MAIN_BLOCK_COUNT) + k.EMBEDDING_LENGTH),
    ),
    new=True,
)

_LOOP_START, _LOOP_END, _LOOP_COUNT, _LOOP_GATE_RANK = (
    Key(f"loop.{name}", required=True) for name in ("start", "end", "count", "gate_rank")
)
_LOOPED = (LAYER >= _LOOP_START) & (LAYER < _LOOP_END)
_CONTROLS = p.group(
    _queries("loop_msg_query", 4),
    *(
        p.group(
            p.matrix(f"loop_{part}_ctrl_down", 2 * k.EMBEDDING_LENGTH, _LOOP_GATE_RANK),
            p.matrix(f"loop_{part}_ctrl_gain", _LOOP_GATE_RANK, k.EMBEDDING_LENGTH),
            p.matrix(f"loop_{part}_ctrl_forget", _LOOP_GATE_RANK, k.EMBEDDING_LENGTH),
        )
        for part in ("q", "k", "v", "ffn")
    ),
)
(_STACK,) = p.blocks(_BLOCK, p.when(_LOOPED, p.computed_when(_LOOP_COUNT > 1, _CONTROLS)))
_REPEATED = (_LOOP_COUNT - 1) * (_LOOP_END - _LOOP_START)
_ORIGINAL = _LOOP_START + (LAYER - k.BLOCK_COUNT) % (_LOOP_END - _LOOP_START)

INKLING2_LOOP = INKLING2.variant(
    "inkling2_loop",
    stacks=(replace(_STACK, repeated=_REPEATED, original=_ORIGINAL),),
    constraints=(
        *INKLING2.constraints,
        *map(c.positive, (_LOOP_START, _LOOP_GATE_RANK)),
        Constraint(
            Topic.VALUES,
            choose(k.flag("loop.varying"), 1, 2) <= _LOOP_COUNT,
            "a loop needs two passes, or one if their number varies",
        ),
        Constraint(
            Topic.VALUES,
            (_LOOP_START < _LOOP_END) & (_LOOP_END <= k.BLOCK_COUNT),
            "the loop must end after its start, and within the blocks",
        ),
        Constraint(
            Topic.VALUES,
            _ATTN_RES_BLOCK_SIZE.divides(_LOOP_START) & _ATTN_RES_BLOCK_SIZE.divides(_LOOP_END),
            f"the loop must start and end at multiples of {_ATTN_RES_BLOCK_SIZE.name}",
        ),
        Constraint(
            Topic.VALUES,
            k.BLOCK_COUNT + _REPEATED <= MAX_LAYERS,
            f"the passes together can run at most {MAX_LAYERS} blocks",
        ),
        Constraint(
            Topic.VALUES,
            k.NEXTN_PREDICT_LAYERS.equals(0),
            "a model with a loop cannot have multi-token prediction blocks",
        ),
    ),
    cache=replace(INKLING2.cache, passes=choose(_LOOPED, _LOOP_COUNT, 1), note=caches.PASSES_NOTE),
    new=True,
)

SPECS = INKLING2, INKLING2_LOOP
