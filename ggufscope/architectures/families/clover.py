"""Clover, a mixture of experts with the gated delta net of Qwen 3.5."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.spec import Spec

_SHARES = k.EXPERT_SHARED_COUNT > 0
(_BLOCKS,) = p.blocks(
    p.norm("attn_norm"),
    p.norm("post_attention_norm"),
    p.when(delta_net.RECURRENT, delta_net.UNMERGED),
    p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
    experts.fusable(),
    p.when(
        _SHARES,
        p.matrix("ffn_gate_inp_shexp", k.EMBEDDING_LENGTH),
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
)

CLOVER_MOE = Spec(
    name="clover_moe",
    new=True,
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        *delta_net.KEYS,
        delta_net.INTERVAL.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.needed(),
        k.EXPERT_SHARED_FEED_FORWARD_LENGTH.needed().only_when(_SHARES),
    ),
    tensors=p.TIED_ENDS,
    stacks=(replace(_BLOCKS, loads=~p.PREDICTS),),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *delta_net.CONSTRAINTS,
        *c.PARTIAL_ROTATION,
    ),
    position=positions.NEOX,
    cache=delta_net.CACHE,
)

SPECS = (CLOVER_MOE,)
