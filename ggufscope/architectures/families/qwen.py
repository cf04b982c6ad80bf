"""Qwen 1 to 3, with their mixture-of-experts and vision-language forms."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import VOCABULARY
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.RMS_EPSILON)
_DEEPSTACK = Key("n_deepstack_layers", default=0)

QWEN2 = Spec(
    name="qwen2",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.optional(p.bias("output", VOCABULARY))),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

QWEN = QWEN2.variant(
    "qwen",
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.WIDTH, 3 * k.WIDTH),
        p.bias("attn_qkv", 3 * k.WIDTH),
        p.linear("attn_output", k.WIDTH, k.WIDTH),
        p.gated(k.FEED_FORWARD // 2),  # the key counts the gate and up matrices together
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
)

QWEN2VL = QWEN2.variant(
    "qwen2vl",
    # The build that we follow forgets to read the epsilon here, and earlier builds need it.
    keys=(*k.COMMON_KEYS, replace(k.RMS_EPSILON, enforced=False), k.ROPE_SECTIONS.needed()),
    tensors=p.group(p.TIED_ENDS, p.idle(p.bias("output", VOCABULARY))),
    position=positions.MROPE,
)

QWEN2MOE = QWEN2.variant(
    "qwen2moe",
    keys=(*_KEYS, k.EXPERT_WIDTH, k.SHARED_EXPERT_WIDTH),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.experts(p.EXPERT_WIDTH_OR_SHARE),
        p.GATED_SHARED_EXPERT,
    ),
    constraints=(c.HAS_EXPERTS, *QWEN2.constraints),
)

QWEN3 = Spec(
    name="qwen3",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.RANKING_HEAD),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

QWEN3VL = QWEN3.variant(
    "qwen3vl",
    keys=(*_KEYS, k.ROPE_SECTIONS.needed(), _DEEPSTACK),
    constraints=(
        *QWEN3.constraints,
        Constraint(
            Topic.VALUES, _DEEPSTACK < k.BLOCKS, "image features cannot enter the last block"
        ),
    ),
    position=positions.IMROPE,
)

QWEN3MOE = QWEN3.variant(
    "qwen3moe",
    keys=(*_KEYS, k.EXPERT_WIDTH),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    constraints=(c.HAS_EXPERTS, *QWEN3.constraints),
)

QWEN3VLMOE = QWEN3MOE.variant(
    "qwen3vlmoe",
    keys=(*QWEN3VL.keys, k.EXPERT_WIDTH),
    constraints=(c.HAS_EXPERTS, *QWEN3VL.constraints),
    position=positions.IMROPE,
)

SPECS = QWEN, QWEN2, QWEN2VL, QWEN2MOE, QWEN3, QWEN3VL, QWEN3MOE, QWEN3VLMOE
