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

_SPAN = Key("attn_res.block_size", required=True)  # the blocks that share a residual stream
_KERNEL = Key("shortconv.l_cache", required=True)
_RELATIVE = Key("attention.relative_length", required=True)
_EXTENT = Key("attention.relative_extent", required=True)
_LOG_FLOOR = Key("attention.log_scale_floor", required=True)
_LOG_ALPHA = k.real("attention.log_scale_alpha").needed()
_ROWS = k.VOCAB_SIZE.needed()
_TOKENS = Key("vocab_size_unpadded", required=True)
_LIMITS = (
    k.real("attention.qk_clip").needed(),
    k.real("attention.relative_clip").needed(),
    k.real("activation.situ_beta").needed(),
    k.real("activation.situ_linear_beta").needed(),
)

_TRUNK = k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS
_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_HEAD = choose(_SLIDES, k.KEY_LENGTH_SWA, k.KEY_LENGTH)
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
    p.when(_SLIDES, p.norm("attn_norm")),
    p.when(
        ~_SLIDES,
        *(p.norm(f"attn_{part}_inp_norm") for part in "qkv"),
        *(
            p.matrix(f"attn_{part}_conv_proj", k.EMBEDDING_LENGTH, _KERNEL * k.HEAD_COUNT_KV)
            for part in "kv"
        ),
    ),
    p.when(LAYER > 0, _queries("attn_res_query", choose(_SLIDES, 1, 3))),
    p.linear("attn_q", k.EMBEDDING_LENGTH, _QUERIES),
    p.linear("attn_k", k.EMBEDDING_LENGTH, _KEYS),
    p.linear("attn_v", k.EMBEDDING_LENGTH, _KEYS),
    p.linear("attn_gate", k.EMBEDDING_LENGTH, _QUERIES),
    p.linear("attn_output", _QUERIES, k.EMBEDDING_LENGTH),
    p.values("attn_q_clip.weight", _HEAD, k.HEAD_COUNT),
    p.matrix("attn_sink_proj", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
    p.matrix("attn_rel", k.EMBEDDING_LENGTH, _RELATIVE * k.HEAD_COUNT),
    p.values("attn_rel_clip.weight", _RELATIVE, k.HEAD_COUNT),
    p.values("attn_rel_bias.weight", _RELATIVE, choose(_SLIDES, k.SLIDING_WINDOW, _EXTENT)),
    *(p.values(f"attn_{part}_conv.weight", _KERNEL, _KEYS) for part in "kv"),
    *(
        p.values(f"{half}_post_conv.weight", _KERNEL, k.EMBEDDING_LENGTH)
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
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        _ROWS,
    ),
    # The embedding and the output matrix have more rows than there are tokens.
    tensors=p.group(
        p.table("token_embd", k.EMBEDDING_LENGTH, _ROWS),
        p.norm("token_embd_norm"),
        _queries("output_res_query"),
        p.norm("output_norm"),
        p.matrix("output", k.EMBEDDING_LENGTH, _ROWS),
        *(scale for scale in p.OUTPUT if scale.is_scale),
    ),
    stacks=p.blocks(_BLOCK),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        c.HAS_EXPERTS,
        c.positive(k.EXPERT_FEED_FORWARD_LENGTH, Topic.EXPERTS),
        *c.DECODER,
        *map(c.positive, (_SPAN, _RELATIVE, _EXTENT, _LOG_FLOOR, k.SLIDING_WINDOW)),
        *map(c.positive, (k.LAYER_NORM_RMS_EPSILON, *_LIMITS)),
        *map(c.scale, (*_LIMITS, _LOG_ALPHA, experts.WEIGHTS_SCALE, k.FINAL_LOGIT_SOFTCAPPING)),
        Constraint(Topic.VALUES, _LOG_ALPHA >= 0, f"{_LOG_ALPHA.name} cannot be negative"),
        Constraint(
            Topic.VALUES, (_KERNEL >= 2) & (_KERNEL <= 64), f"{_KERNEL.name} must be from 2 to 64"
        ),
        Constraint(
            Topic.VALUES, _TOKENS.equals(VOCABULARY), f"{_TOKENS.name} must be the number of tokens"
        ),
        Constraint(Topic.VALUES, _TOKENS <= _ROWS, f"{_TOKENS.name} cannot exceed {_ROWS.name}"),
        c.flag_for_each(_TRUNK),
        Constraint(
            Topic.VALUES,
            _SLIDES.summed(_TRUNK) < _TRUNK,
            "llama.cpp aborts unless some block has full attention",
            applies=LAYER.equals(0),
        ),
        c.EQUAL_SLIDING_HEAD_SIZES,
    ),
    position=positions.RELATIVE,
    # Each block has room for the convolutions of the widest one.
    cache=caches.Caching(
        sliding=_SLIDES,
        recurrent=~k.IS_NEXTN_LAYER,
        state=(_KERNEL - 1) * 2 * (_KEYS.largest(_TRUNK) + k.EMBEDDING_LENGTH),
    ),
    new=True,
)

_START, _END, _PASSES, _RANK = (
    Key(f"loop.{name}", required=True) for name in ("start", "end", "count", "gate_rank")
)
_LOOPED = (LAYER >= _START) & (LAYER < _END)
_CONTROLS = p.group(
    _queries("loop_msg_query", 4),
    *(
        p.group(
            p.matrix(f"loop_{part}_ctrl_down", 2 * k.EMBEDDING_LENGTH, _RANK),
            p.matrix(f"loop_{part}_ctrl_gain", _RANK, k.EMBEDDING_LENGTH),
            p.matrix(f"loop_{part}_ctrl_forget", _RANK, k.EMBEDDING_LENGTH),
        )
        for part in ("q", "k", "v", "ffn")
    ),
)
(_STACK,) = p.blocks(_BLOCK, p.when(_LOOPED, p.computed_when(_PASSES > 1, _CONTROLS)))
_REPEATED = (_PASSES - 1) * (_END - _START)
_ORIGINAL = _START + (LAYER - k.BLOCK_COUNT) % (_END - _START)

INKLING2_LOOP = INKLING2.variant(
    "inkling2_loop",
    stacks=(replace(_STACK, repeated=_REPEATED, original=_ORIGINAL),),
    constraints=(
        *INKLING2.constraints,
        *map(c.positive, (_START, _RANK)),
        Constraint(
            Topic.VALUES,
            choose(k.flag("loop.varying"), 1, 2) <= _PASSES,
            "a loop needs two passes, or one if their number varies",
        ),
        Constraint(
            Topic.VALUES,
            (_START < _END) & (_END <= k.BLOCK_COUNT),
            "the loop must end after its start, and within the blocks",
        ),
        Constraint(
            Topic.VALUES,
            _SPAN.divides(_START) & _SPAN.divides(_END),
            f"the loop must start and end at multiples of {_SPAN.name}",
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
    cache=replace(INKLING2.cache, passes=choose(_LOOPED, _PASSES, 1), note=caches.PASSES_NOTE),
    new=True,
)

SPECS = INKLING2, INKLING2_LOOP
