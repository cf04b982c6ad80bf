"""Language models that write by diffusion. They see the whole text at each step: no cache."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families.qwen import QWEN2, QWEN2MOE, QWEN3, QWEN3MOE
from ggufscope.architectures.formula import CURRENT, VOCABULARY

DREAM = QWEN2.variant(
    "dream",
    tensors=p.group(p.TIED_ENDS, p.idle(p.bias("output", VOCABULARY))),
    cache=caches.NONE,
    conversion=lambda: cv.conversion(cv.BIDIRECTIONAL),
)

RND1 = QWEN3MOE.variant("rnd1", cache=caches.NONE)

LLADA = QWEN3.variant(
    "llada",
    tensors=p.group(p.TIED_ENDS, p.idle(p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.NORMS,
        p.when(CURRENT, p.projections(p.QUERY_WIDTH)),
        p.when(
            ~CURRENT,
            p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
            p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
            p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        ),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.idle(p.OUTPUT_BIAS, p.FFN_BIASES),
    ),
    position=positions.NORMAL,
    cache=caches.NONE,
    conversion=lambda: cv.conversion(cv.PERMUTED, cv.BIDIRECTIONAL, cv.ADDS_BOS, tried=False),
)

LLADA_MOE = QWEN2MOE.variant(
    "llada-moe",
    keys=QWEN3MOE.keys,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    cache=caches.NONE,
)

SPECS = DREAM, RND1, LLADA, LLADA_MOE
