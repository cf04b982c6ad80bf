"""OLMo."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Spec

OLMO2 = Spec(
    name="olmo2",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        k.WINDOW,
        k.WINDOW_PERIOD.defaulting_to(4).only_when(k.WINDOW > 0),
        k.ROPE_BASE_SWA.only_when(k.WINDOW > 0),
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.SQUARE_ATTENTION,
        p.norm("attn_q_norm"),
        p.norm("attn_k_norm", p.KEY_WIDTH),
        p.norm("post_attention_norm"),
        p.GATED_FFN,
        p.norm("post_ffw_norm"),
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION, *c.slides(k.WINDOW > 0)),
    position=replace(
        positions.NEOX, sliding_scaling=positions.Scaling.PLAIN, sliding_base=k.ROPE_BASE
    ),
    cache=caches.SLIDING,
)

SPECS = (OLMO2,)
