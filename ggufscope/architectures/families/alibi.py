"""Models that encode position with ALiBi."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import LAYER, Has, choose
from ggufscope.architectures.spec import Constraint, Spec, Topic

_STORED_BIAS = replace(positions.NONE, alibi=positions.ALIBI_BIAS)

BLOOM = gpt.GPT2.variant(
    "bloom",
    tensors=p.group(gpt.TIED_ENDS, p.layer_norm("token_embd_norm")),
    position=positions.ALIBI,
    conversion=lambda: cv.conversion(cv.UNPREFIXED, cv.QKV_BY_HEAD, cv.FOURFOLD),
)

JAIS = gpt.GPT2.variant(
    "jais",
    tensors=gpt.UNTIED_ENDS,
    stacks=p.blocks(
        gpt.BLOCK,
        p.linear("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.bias("ffn_gate", k.FEED_FORWARD_LENGTH),
    ),
    position=_STORED_BIAS,
)

MPT = gpt.GPT2.variant(
    "mpt",
    keys=(*gpt.KEYS, gpt.CLAMP),
    tensors=p.group(
        p.TIED_ENDS, p.optional(p.bias("output_norm", k.EMBEDDING_LENGTH), gpt.POSITIONS)
    ),
    stacks=p.blocks(
        p.NORMS,
        gpt.FUSED_ATTENTION,
        gpt.FFN,
        p.optional(
            p.bias("attn_norm", k.EMBEDDING_LENGTH),
            p.bias("ffn_norm", k.EMBEDDING_LENGTH),
            gpt.QKV_BIAS,
            gpt.BIASES,
            p.values("ffn.act.scales", k.FEED_FORWARD_LENGTH),
        ),
        p.idle(p.layer_norm("attn_q_norm"), p.layer_norm("attn_k_norm")),
    ),
    constraints=(
        *gpt.LAYER_NORMED,
        Constraint(
            Topic.HEADS,
            ~Has("attn_q_norm.weight").at(LAYER),
            "llama.cpp loads MPT's attn_q_norm.weight, and then aborts on it",
        ),
    ),
    position=replace(_STORED_BIAS, learned=Has("position_embd.weight")),
    conversion=lambda: cv.conversion(cv.FOURFOLD, cv.CLAMPED, cv.ALIBI),
)

REFACT = Spec(
    name="refact",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.group(p.TIED_ENDS, p.idle(p.ROPE_FACTORS)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN, p.idle(p.OUTPUT_BIAS, p.FFN_BIASES)),
    constraints=c.DECODER,
    position=positions.ALIBI,
    cache=caches.FULL,
)

# llama.cpp tells Baichuan 7B, which has RoPE, from 13B by the number of blocks.
_7B, _13B = ((k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS).equals(blocks) for blocks in (32, 40))

BAICHUAN = REFACT.variant(
    "baichuan",
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=replace(positions.NORMAL, rotates=_7B, alibi=choose(_13B, 8, 0)),
)

SPECS = BLOOM, JAIS, MPT, REFACT, BAICHUAN
