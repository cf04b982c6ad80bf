"""Gemma 1 to 3, with Gemma 3n and EmbeddingGemma."""

import math
from dataclasses import replace
from statistics import NormalDist

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import (
    Expect,
    Fixed,
    KeepRows,
    PadRows,
    Rename,
    StackTensors,
    Unsupported,
    change,
)
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY, Operand, choose, smaller
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

GEMMA_HEAD = o.first(o.HEAD_DIM, o.only_if(o.given(o.MODEL_TYPE), 256))
_GEMMA_CONVERSION = (
    rope.whole_heads(GEMMA_HEAD),
    rope.default_base(1e4),
    cv.fixed(hidden_act="gelu", hidden_activation="gelu"),
)


def _always_capped(name: str) -> Unsupported:
    turned_off = o.IsField(name) & ~o.given(o.number(name))
    return Unsupported(name, turned_off, "config.json turns this cap off, and llama.cpp cannot")


def _query_scale(blocks_of_27b: int) -> Fixed:
    """llama.cpp scales queries by the head size, except in the model that it takes for the 27B."""
    is_27b = k.BLOCK_COUNT.equals(blocks_of_27b)
    scalar = choose(is_27b, k.EMBEDDING_LENGTH // k.HEAD_COUNT, k.KEY_LENGTH)
    return Fixed(o.number("query_pre_attn_scalar"), scalar)


_BLOCK = p.group(p.norm("attn_norm"), p.ATTENTION, p.norm("ffn_norm"), p.GATED_FFN)

GEMMA = Spec(
    name="gemma",
    keys=k.RMS_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),  # always tied: output.weight is refused
    stacks=p.blocks(_BLOCK),
    constraints=(*c.DECODER, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(_GEMMA_CONVERSION, cv.NORMS_PLUS_ONE, cv.NO_LEADING_SPACE),
)

POST_NORMS = p.norm("post_attention_norm"), p.norm("post_ffw_norm")
_ATTN_LOGIT_SOFTCAPPING = k.real("attn_logit_softcapping", 50.0)
_FINAL_LOGIT_SOFTCAPPING = k.FINAL_LOGIT_SOFTCAPPING.defaulting_to(30.0)

GEMMA2 = GEMMA.variant(
    "gemma2",
    keys=(
        *GEMMA.keys,
        k.SLIDING_WINDOW.defaulting_to(4096),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(2),
        k.ROPE_FREQ_BASE_SWA,
        _ATTN_LOGIT_SOFTCAPPING,
        _FINAL_LOGIT_SOFTCAPPING,
    ),
    stacks=p.blocks(_BLOCK, POST_NORMS),
    constraints=(
        *GEMMA.constraints,
        *c.sliding_window(ALWAYS),
        c.scale(_ATTN_LOGIT_SOFTCAPPING),
        c.scale(_FINAL_LOGIT_SOFTCAPPING),
    ),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
    conversion=cv.conversion(
        _GEMMA_CONVERSION,
        cv.NORMS_PLUS_ONE,
        cv.SLIDING_WINDOW,
        cv.NO_LEADING_SPACE,
        _query_scale(46),
        cv.fixed(sliding_window_size=o.SLIDING_WINDOW),
        _always_capped("attn_logit_softcapping"),
        _always_capped("final_logit_softcapping"),
    ),
)

_GEMMA3_FINAL_LOGIT_SOFTCAPPING = k.real("final_logit_softcapping")
GEMMA3_CONVERSION = (
    _GEMMA_CONVERSION,
    cv.SLIDING_WINDOW,
    rope.default_base(1e6),
    change(r"embed_tokens\.weight$", KeepRows(stop=VOCABULARY), when=VOCABULARY > 0),
    Expect(_GEMMA3_FINAL_LOGIT_SOFTCAPPING, o.number(_GEMMA3_FINAL_LOGIT_SOFTCAPPING.name)),
)

GEMMA3 = GEMMA2.variant(
    "gemma3",
    keys=(
        *GEMMA.keys,
        k.SLIDING_WINDOW,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(6).only_when(k.SLIDING_WINDOW > 0),
        k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0).only_when(k.SLIDING_WINDOW > 0),
        _FINAL_LOGIT_SOFTCAPPING.defaulting_to(0.0),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(_BLOCK, POST_NORMS, p.HEAD_NORMS),
    constraints=(
        *GEMMA.constraints,
        *c.sliding_window(k.SLIDING_WINDOW > 0),
        c.scale(_FINAL_LOGIT_SOFTCAPPING),
    ),
    position=positions.OWN_SLIDING_BASE,
    conversion=cv.conversion(
        GEMMA3_CONVERSION,
        cv.NORMS_PLUS_ONE,
        cv.NO_LEADING_SPACE,
        _query_scale(62),
        Unsupported(
            "final_logit_softcapping",
            o.given(o.whole("vision_config")) & (_GEMMA3_FINAL_LOGIT_SOFTCAPPING > 0),
            "transformers caps no logits in a Gemma 3 with a vision tower, and llama.cpp will",
        ),
    ),
)

_SLIDING_KEYS = (
    *GEMMA.keys,
    k.SLIDING_WINDOW.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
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
        p.unused(p.OUTPUT),
        p.optional(
            p.matrix("dense_2", k.EMBEDDING_LENGTH, _DENSE[2, "out"]),
            p.matrix("dense_3", _DENSE[3, "in"], k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(
        *GEMMA.constraints,
        *c.SAME_SWA_HEADS,
        c.SWA_ROPE,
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
    conversion=cv.conversion(
        GEMMA3_CONVERSION,
        cv.NORMS_PLUS_ONE,
        cv.NO_LEADING_SPACE,
        _query_scale(62),
        cv.fixed(use_bidirectional_attention=True),
        cv.unused(r"output\.weight"),
    ),
)

_EMBEDDINGS = r"embed_tokens(_per_layer)?\.weight$"
SHARED_KV = o.number("num_kv_shared_layers")
PER_LAYER_INPUT_CONVERSION = (
    Rename(r"(_scale|layer_scalar)$", r"\1.weight"),
    Expect(Key("attention.shared_kv_layers", default=0), SHARED_KV, if_stored=True),
    cv.stored_count("embedding_length_per_layer_input", o.number("hidden_size_per_layer_input")),
)
_SPARSITY = o.computed(
    lambda share: NormalDist().inv_cdf(share) if share else -math.inf,
    o.number("activation_sparsity_pattern"),
)
_ALWAYS_SLIDING = (*GEMMA.constraints, *c.sliding_window(ALWAYS))


def per_layer_inputs(width: Operand) -> p.Tensors:
    """The tensors that make each block's own input from the token's embedding."""
    return p.group(
        p.matrix("per_layer_model_proj", k.EMBEDDING_LENGTH, k.BLOCK_COUNT * width),
        p.values("per_layer_proj_norm.weight", width),
    )


def per_layer_input(width: Operand) -> p.Tensors:
    """The tensors that add a block's own input to the block."""
    return (
        p.matrix("inp_gate", k.EMBEDDING_LENGTH, width),
        p.matrix("proj", width, k.EMBEDDING_LENGTH),
        p.norm("post_norm"),
    )


# llama.cpp fixes these sizes, whatever the file's keys say.
_ALTUP_INPUTS, _LAUREL_RANK, _INPUT_WIDTH, _CACHED_BLOCKS = 4, 64, 256, 20
_SHARES_KV = LAYER >= _CACHED_BLOCKS

GEMMA3N = GEMMA3.variant(
    "gemma3n",
    keys=(*_SLIDING_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(5)),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        p.matrix("altup_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH, _ALTUP_INPUTS - 1),
        p.matrix("altup_unembd_proj", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH, _ALTUP_INPUTS - 1),
        p.table("per_layer_token_embd", _INPUT_WIDTH * k.BLOCK_COUNT, VOCABULARY),
        per_layer_inputs(_INPUT_WIDTH),
    ),
    stacks=p.blocks(
        _BLOCK,
        POST_NORMS,
        p.HEAD_NORMS,
        per_layer_input(_INPUT_WIDTH),
        p.matrix("altup_correct_coef", _ALTUP_INPUTS, _ALTUP_INPUTS),
        p.norm("altup_correct_scale"),
        p.matrix("altup_predict_coef", _ALTUP_INPUTS, _ALTUP_INPUTS * _ALTUP_INPUTS),
        p.matrix("altup_router", k.EMBEDDING_LENGTH, _ALTUP_INPUTS),
        p.norm("altup_router_norm"),
        p.matrix("laurel_l", k.EMBEDDING_LENGTH, _LAUREL_RANK),
        p.matrix("laurel_r", _LAUREL_RANK, k.EMBEDDING_LENGTH),
        p.norm("laurel_post_norm"),
    ),
    constraints=_ALWAYS_SLIDING,
    cache=caches.Caching(sliding=caches.periodic(), borrows=_SHARES_KV),
    conversion=cv.conversion(
        GEMMA3_CONVERSION,
        PER_LAYER_INPUT_CONVERSION,
        StackTensors(r"(?<=_projections)\.\d+"),
        change(_EMBEDDINGS, PadRows(o.first(o.number("vocab_size"), VOCABULARY))),
        cv.stored_count("altup.active_idx", o.number("altup_active_idx")),
        cv.stored_count("altup.num_inputs", o.number("altup_num_inputs")),
        cv.if_stored(k.real("activation_sparsity_scale").per_layer(), _SPARSITY),
        cv.NO_LEADING_SPACE,
        Fixed(o.NUM_HIDDEN_LAYERS - SHARED_KV, smaller(k.BLOCK_COUNT, _CACHED_BLOCKS)),
        Fixed(o.number("activation_sparsity_pattern"), choose(LAYER < 10, 0.95, 0)),
        cv.unused("altup_(coef_clip|lr_multiplier) laurel_rank hidden_size_per_layer_input"),
        cv.unused("query_pre_attn_scalar"),
        cv.if_stored(_GEMMA3_FINAL_LOGIT_SOFTCAPPING, o.number("final_logit_softcapping")),
        cv.fixed(final_logit_softcapping=30),
        _always_capped("final_logit_softcapping"),
    ),
)

SPECS = GEMMA, GEMMA2, GEMMA3, GEMMA_EMBEDDING, GEMMA3N
