"""Talkie, whose norms have no weights, and whose blocks each add the embedding again."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Spec

TALKIE = Spec(
    name="talkie",
    new=True,
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.LOGIT_SCALE.needed()),
    tensors=p.group(p.EMBEDDING, p.OUTPUT),
    stacks=p.blocks(
        p.ATTENTION,
        p.values("attn_q_norm.weight", 1, k.HEAD_COUNT),  # one gain for each head
        p.GATED_FFN,
        p.values("layer_output_scale.weight", 1),
    ),
    constraints=(*c.DECODER, *c.FULL_ROTATION, c.scale(k.LOGIT_SCALE)),
    position=positions.NEOX,
    cache=caches.FULL,
)

SPECS = (TALKIE,)
