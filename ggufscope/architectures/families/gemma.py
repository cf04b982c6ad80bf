"""Gemma 1 to 3, with Gemma 3n and EmbeddingGemma."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY, Operand
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_BLOCK = p.group(p.norm("attn_norm"), p.ATTENTION, p.norm("ffn_norm"), p.GATED_FFN)
POST_NORMS = p.norm("post_attention_norm"), p.norm("post_ffw_norm")
_ATTENTION_CAP = k.real("attn_logit_softcapping", 50.0)
_FINAL_CAP = k.FINAL_LOGIT_SOFTCAPPING.defaulting_to(30.0)

GEMMA = Spec(
    name="gemma",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),  # always tied: output.weight is refused
    stacks=p.blocks(_BLOCK),
    constraints=(*c.DECODER, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(
        cv.GEMMA, cv.NORMS_PLUS_ONE, cv.ALWAYS_TIED, cv.NO_LEADING_SPACE
    ),
)

GEMMA2 = GEMMA.variant(
    "gemma2",
    keys=(
        *GEMMA.keys,
        k.SLIDING_WINDOW.defaulting_to(4096),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(2),
        k.ROPE_FREQ_BASE_SWA,
        _ATTENTION_CAP,
        _FINAL_CAP,
    ),
    stacks=p.blocks(_BLOCK, POST_NORMS),
    constraints=(
        *GEMMA.constraints,
        *c.slides(ALWAYS),
        c.scale(_ATTENTION_CAP),
        c.scale(_FINAL_CAP),
    ),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
    conversion=lambda: cv.conversion(
        cv.GEMMA, cv.NORMS_PLUS_ONE, cv.ALWAYS_TIED, cv.WINDOWED, cv.NO_LEADING_SPACE
    ),
)

GEMMA3 = GEMMA2.variant(
    "gemma3",
    keys=(
        *GEMMA.keys,
        k.SLIDING_WINDOW,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(6).only_when(k.SLIDING_WINDOW > 0),
        k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0).only_when(k.SLIDING_WINDOW > 0),
        _FINAL_CAP.defaulting_to(0.0),
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_BLOCK, POST_NORMS, p.HEAD_NORMS),
    constraints=(*GEMMA.constraints, *c.slides(k.SLIDING_WINDOW > 0), c.scale(_FINAL_CAP)),
    position=positions.OWN_SLIDING_BASE,
    conversion=lambda: cv.conversion(cv.GEMMA3, cv.NORMS_PLUS_ONE, cv.NO_LEADING_SPACE),
)

_SLIDING_KEYS = (
    *GEMMA.keys,
    k.SLIDING_WINDOW.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
_ALWAYS_SLIDING = (*GEMMA.constraints, *c.slides(ALWAYS))

_SLIDING_BLOCKS = caches.periodic().summed(k.BLOCK_COUNT)
BOTH_KINDS = Constraint(
    Topic.VALUES,
    (_SLIDING_BLOCKS > 0) & (_SLIDING_BLOCKS < k.BLOCK_COUNT),
    "llama.cpp aborts unless an encoder has both sliding and full-attention blocks",
)

# The two dense layers of sentence-transformers, which follow the pooling.
_DENSE = {
    (layer, end): Key(f"dense_{layer}_feat_{end}", default=0)
    for layer in (2, 3)
    for end in ("in", "out")
}

GEMMA_EMBEDDING = GEMMA3.variant(
    "gemma-embedding",
    keys=(*_SLIDING_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(6)),
    tensors=p.group(
        GEMMA.tensors,
        p.idle(p.OUTPUT),
        p.optional(
            p.matrix("dense_2", k.EMBEDDING_LENGTH, _DENSE[2, "out"]),
            p.matrix("dense_3", _DENSE[3, "in"], k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(
        *GEMMA.constraints,
        *c.SAME_SLIDING_HEADS,
        c.SLIDING_ROTATION,
        BOTH_KINDS,
        c.KNOWN_POOLING,
        *(
            Constraint(
                Topic.VALUES,
                key.equals(0) | key.equals(k.EMBEDDING_LENGTH),
                f"{key.name} must be embedding_length",
            )
            for key in (_DENSE[2, "in"], _DENSE[3, "out"])
        ),
    ),
    cache=caches.Caching(cached=False, sliding=caches.periodic()),
    conversion=lambda: cv.conversion(cv.GEMMA3, cv.NORMS_PLUS_ONE, cv.NO_LEADING_SPACE),
)


def block_inputs(width: Operand) -> p.Tensors:
    """What makes an input of this width for each block, out of the token's embedding."""
    return p.group(
        p.matrix("per_layer_model_proj", k.EMBEDDING_LENGTH, k.BLOCK_COUNT * width),
        p.values("per_layer_proj_norm.weight", width),
    )


def block_input(width: Operand) -> p.Tensors:
    """What takes that input into a block."""
    return (
        p.matrix("inp_gate", k.EMBEDDING_LENGTH, width),
        p.matrix("proj", width, k.EMBEDDING_LENGTH),
        p.norm("post_norm"),
    )


# llama.cpp fixes these sizes, whatever the file's keys say.
_STREAMS, _LAUREL_RANK, _INPUT_WIDTH, _CACHED_BLOCKS = 4, 64, 256, 20
_BORROWS = LAYER >= _CACHED_BLOCKS

GEMMA3N = GEMMA3.variant(
    "gemma3n",
    keys=(*_SLIDING_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(5)),
    tensors=p.group(
        p.TIED_ENDS,
        p.matrix("altup_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH, _STREAMS - 1),
        p.matrix("altup_unembd_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH, _STREAMS - 1),
        p.table("per_layer_token_embd", _INPUT_WIDTH * k.BLOCK_COUNT, VOCABULARY),
        block_inputs(_INPUT_WIDTH),
    ),
    stacks=p.blocks(
        _BLOCK,
        POST_NORMS,
        p.HEAD_NORMS,
        block_input(_INPUT_WIDTH),
        p.matrix("altup_correct_coef", _STREAMS, _STREAMS),
        p.norm("altup_correct_scale"),
        p.matrix("altup_predict_coef", _STREAMS, _STREAMS * _STREAMS),
        p.matrix("altup_router", k.EMBEDDING_LENGTH, _STREAMS),
        p.norm("altup_router_norm"),
        p.matrix("laurel_l", k.EMBEDDING_LENGTH, _LAUREL_RANK),
        p.matrix("laurel_r", _LAUREL_RANK, k.EMBEDDING_LENGTH),
        p.norm("laurel_post_norm"),
    ),
    constraints=_ALWAYS_SLIDING,
    cache=caches.Caching(sliding=caches.periodic(), borrows=_BORROWS),
    conversion=lambda: cv.conversion(cv.GEMMA3N, cv.NO_LEADING_SPACE),
)

SPECS = GEMMA, GEMMA2, GEMMA3, GEMMA_EMBEDDING, GEMMA3N
