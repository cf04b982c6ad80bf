"""OpenELM, whose head counts and feed-forward length grow from block to block."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Spec

OPENELM = Spec(
    name="openelm",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, p.QUERY_WIDTH + 2 * p.KEY_WIDTH),
        p.HEAD_NORMS,
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.norm("ffn_norm"),
        p.GATED_FFN,
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(*c.DECODER, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

SPECS = (OPENELM,)
