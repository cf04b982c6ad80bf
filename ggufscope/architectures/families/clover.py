"""Clover, a mixture of experts with the gated delta net of Qwen 3.5."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.spec import Spec

_SHARES = k.SHARED_EXPERTS > 0
(_BLOCKS,) = p.blocks(
    p.norm("attn_norm"),
    p.norm("post_attention_norm"),
    p.when(delta_net.RECURRENT, delta_net.UNMERGED),
    p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
    experts.fusable(),
    p.when(
        _SHARES,
        p.matrix("ffn_gate_inp_shexp", k.WIDTH),
        p.gated(k.SHARED_EXPERT_WIDTH, "_shexp"),
    ),
)

CLOVER_MOE = Spec(
    name="clover_moe",
    new=True,
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        *delta_net.KEYS,
        delta_net.INTERVAL.needed(),
        k.EXPERT_WIDTH.needed(),
        k.SHARED_EXPERTS.needed(),
        k.SHARED_EXPERT_WIDTH.needed().only_when(_SHARES),
    ),
    tensors=p.TIED_ENDS,
    stacks=(replace(_BLOCKS, loads=~p.PREDICTS),),
    by_block=(k.EXPERT_WIDTH,),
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
