"""Qwen3-Next and Qwen 3.5, in which most blocks have a gated delta net in place of attention."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.conversion import AddOne, Expect, Fixed, Gather, Parts, Rewrite, change
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, Has, Operand
from ggufscope.architectures.spec import Spec

_KEY_HEADS, _KEY_SIZE = o.number("linear_num_key_heads"), o.number("linear_key_head_dim")
_VALUE_HEADS, _VALUE_SIZE = o.number("linear_num_value_heads"), o.number("linear_value_head_dim")
_VALUE_HEADS_PER_KEY_HEAD = _VALUE_HEADS // _KEY_HEADS
_QKVZ = (
    _KEY_SIZE,
    _KEY_SIZE,
    _VALUE_HEADS_PER_KEY_HEAD * _VALUE_SIZE,
    _VALUE_HEADS_PER_KEY_HEAD * _VALUE_SIZE,
)
_FIRST_FULL = o.computed(lambda kinds: [*kinds].index("full_attention") + 1, o.whole("layer_types"))
_DELTA_NET_CONVERSION = (
    cv.NEGATED_A_LOG,
    change(r"(?<!linear_attn\.)norm\.weight$", AddOne()),
    Rewrite(
        r"^(?:model\.)?layers\.(\d+)\.linear_attn\.in_proj_qkvz",
        (
            (r"blk.\1.attn_qkv", (Gather("Q, K and V gathered", _QKVZ, _KEY_HEADS, (0, 1, 2)),)),
            (r"blk.\1.attn_gate", (Gather("Z gathered", _QKVZ, _KEY_HEADS, (3,)),)),
        ),
    ),
    Expect(k.SSM_CONV_KERNEL, o.number("linear_conv_kernel_dim")),
    Expect(k.SSM_STATE_SIZE, _KEY_SIZE),
    Expect(k.SSM_GROUP_COUNT, _KEY_HEADS),
    Expect(k.SSM_TIME_STEP_RANK, _VALUE_HEADS),
    Expect(k.SSM_INNER_SIZE, _VALUE_HEADS * _VALUE_SIZE),
    Expect(k.FULL_ATTENTION_INTERVAL, o.first(_FIRST_FULL, o.number("full_attention_interval"))),
    cv.fixed(attn_output_gate=True),
    Fixed(o.LAYER_TYPE.equals("full_attention"), k.FULL_ATTENTION_INTERVAL.divides(LAYER + 1)),
    cv.unused("full_attention_interval"),
)
_QWEN3NEXT_CONVERSION: Parts = (
    cv.MTP_BLOCKS,
    _DELTA_NET_CONVERSION,
    rope.dimension_count(share=0.25),
)


def _tiled(tensors: str, axis: int = 0, skip: Operand = 0) -> Rewrite:
    step = Gather(
        "value heads tiled",
        (1,),
        _KEY_HEADS,
        repeat=_VALUE_HEADS_PER_KEY_HEAD,
        axis=axis,
        skip=skip,
    )
    return change(
        rf"linear_attn\.({tensors})\b", step, when=o.first(_VALUE_HEADS_PER_KEY_HEAD > 1, True)
    )


_TILED_VALUE_HEADS = (
    _tiled("in_proj_qkv|conv1d", skip=2 * _KEY_HEADS * _KEY_SIZE),
    _tiled("in_proj_[zab]|A_log|dt_proj"),
    _tiled("out_proj", axis=1),
)
"""The checkpoint keeps a key head's value heads together. ggml broadcasts, so they interleave."""
_KEYS = (*k.RMS_KEYS, *delta_net.KEYS)
_NORMS = p.norm("attn_norm"), p.norm("post_attention_norm")
_CONSTRAINTS = (*c.DECODER, *delta_net.CONSTRAINTS, *c.PARTIAL_ROPE, c.NEXTN_FITS)

QWEN35 = Spec(
    name="qwen35",
    keys=(*_KEYS, k.ROPE_DIMENSION_SECTIONS.needed(), k.NEXTN_PREDICT_LAYERS),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        p.when(
            CURRENT,
            p.optional(
                p.matrix("cls.output", k.EMBEDDING_LENGTH, k.OUTPUT_WIDTH),
                p.bias("cls.output", k.OUTPUT_WIDTH),
            ),
        ),
    ),
    stacks=p.blocks(
        p.with_nextn(_NORMS, delta_net.MIXER, p.GATED_FFN, p.NEXTN_HEAD, apart_in=ALWAYS)
    ),
    constraints=_CONSTRAINTS,
    position=positions.IMROPE,
    cache=delta_net.CACHE,
    conversion=cv.conversion(_QWEN3NEXT_CONVERSION, _TILED_VALUE_HEADS),
)

EXPERTS = p.group(experts.fusable(p.EXPERT_WIDTH_OR_SHARE), p.GATED_SHARED_EXPERT)

QWEN35MOE = QWEN35.variant(
    "qwen35moe",
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.with_nextn(_NORMS, delta_net.MIXER, EXPERTS, p.NEXTN_HEAD, apart_in=ALWAYS)),
    constraints=(c.HAS_EXPERTS, *QWEN35.constraints),
    conversion=cv.conversion(_QWEN3NEXT_CONVERSION, _TILED_VALUE_HEADS),
)

# The first converter stored both inputs in ssm_in. llama.cpp prefers the two matrices.
_SPLIT_INPUTS = Has("attn_qkv.weight")
_JOINT_INPUT = p.linear("ssm_in", k.EMBEDDING_LENGTH, delta_net.QKV_WIDTH + delta_net.VALUE_WIDTH)
_NEXT_DELTA_NET = p.group(
    p.needed_when(
        _SPLIT_INPUTS | ~Has("ssm_in.weight"),
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, delta_net.QKV_WIDTH),
        p.linear("attn_gate", k.EMBEDDING_LENGTH, delta_net.VALUE_WIDTH),
    ),
    p.computed_when(~_SPLIT_INPUTS, p.optional(_JOINT_INPUT)),
    p.matrix("ssm_ba", k.EMBEDDING_LENGTH, 2 * k.SSM_TIME_STEP_RANK),
    delta_net.CORE,
)

QWEN3NEXT = QWEN35MOE.variant(
    "qwen3next",
    keys=_KEYS,
    stacks=p.blocks(
        p.with_nextn(
            _NORMS,
            p.when(delta_net.RECURRENT, _NEXT_DELTA_NET),
            p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
            EXPERTS,
            p.NEXTN_HEAD,
        )
    ),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS),
    position=positions.NEOX,
    conversion=cv.conversion(_QWEN3NEXT_CONVERSION),
)

SPECS = QWEN35, QWEN35MOE, QWEN3NEXT
