"""Qwen3-Next and Qwen 3.5, in which most blocks have a gated delta net in place of attention."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import ALWAYS, CURRENT, Has
from ggufscope.architectures.spec import Spec

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, *delta_net.KEYS)
_NORMS = p.norm("attn_norm"), p.norm("post_attention_norm")
EXPERTS = p.group(experts.fusable(p.EXPERT_WIDTH_OR_SHARE), p.GATED_SHARED_EXPERT)
_CONSTRAINTS = (*c.DECODER, *delta_net.CONSTRAINTS, *c.PARTIAL_ROTATION, c.PREDICTION_FITS)
_OUTPUT_WIDTH = k.EMBEDDING_LENGTH_OUT.otherwise(k.EMBEDDING_LENGTH)

QWEN35 = Spec(
    name="qwen35",
    keys=(*_KEYS, k.ROPE_DIMENSION_SECTIONS.needed(), k.NEXTN_PREDICT_LAYERS),
    tensors=p.group(
        p.TIED_ENDS,
        p.when(
            CURRENT,
            p.optional(
                p.matrix("cls.output", k.EMBEDDING_LENGTH, _OUTPUT_WIDTH),
                p.bias("cls.output", _OUTPUT_WIDTH),
            ),
        ),
    ),
    stacks=p.blocks(
        p.with_prediction(_NORMS, delta_net.MIXER, p.GATED_FFN, p.PREDICTION_HEAD, apart_in=ALWAYS)
    ),
    constraints=_CONSTRAINTS,
    position=positions.IMROPE,
    cache=delta_net.CACHE,
    conversion=lambda: cv.conversion(cv.QWEN_NEXT, cv.TILED_VALUE_HEADS),
)

QWEN35MOE = QWEN35.variant(
    "qwen35moe",
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(_NORMS, delta_net.MIXER, EXPERTS, p.PREDICTION_HEAD, apart_in=ALWAYS)
    ),
    constraints=(c.HAS_EXPERTS, *QWEN35.constraints),
    conversion=lambda: cv.conversion(cv.QWEN_NEXT, cv.TILED_VALUE_HEADS),
)

# The first converter stored both inputs in ssm_in. llama.cpp prefers the two matrices.
_APART = Has("attn_qkv.weight")
_JOINT_INPUT = p.linear("ssm_in", k.EMBEDDING_LENGTH, delta_net.QKV_WIDTH + delta_net.VALUE_WIDTH)
_NEXT_DELTA_NET = p.group(
    p.needed_when(
        _APART | ~Has("ssm_in.weight"),
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, delta_net.QKV_WIDTH),
        p.linear("attn_gate", k.EMBEDDING_LENGTH, delta_net.VALUE_WIDTH),
    ),
    p.computed_when(~_APART, p.optional(_JOINT_INPUT)),
    p.matrix("ssm_ba", k.EMBEDDING_LENGTH, 2 * k.SSM_TIME_STEP_RANK),
    delta_net.CORE,
)

QWEN3NEXT = QWEN35MOE.variant(
    "qwen3next",
    keys=_KEYS,
    stacks=p.blocks(
        p.with_prediction(
            _NORMS,
            p.when(delta_net.RECURRENT, _NEXT_DELTA_NET),
            p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
            EXPERTS,
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(cv.QWEN_NEXT),
)

SPECS = QWEN35, QWEN35MOE, QWEN3NEXT
