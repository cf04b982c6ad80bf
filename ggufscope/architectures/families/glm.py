"""GLM."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Spec

GLM4 = Spec(
    name="glm4",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.ROPE_SECTIONS, k.PREDICTION_BLOCKS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.norm("attn_norm"),
            p.ATTENTION,
            p.norm("post_attention_norm"),
            p.norm("ffn_norm"),
            p.FUSED_FFN,
            p.norm("post_ffw_norm"),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(*c.DECODER, c.PREDICTION_FITS, *c.PARTIAL_ROTATION),
    position=replace(positions.NORMAL, with_sections=positions.Position.MROPE),
    cache=caches.Caching(predicts=p.PREDICTS),
)

SPECS = (GLM4,)
