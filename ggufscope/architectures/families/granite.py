"""Granite's transformers, which are Llama with four scales."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families.llama import BLOCK, LLAMA
from ggufscope.architectures.formula import CURRENT, LAYER, Formula
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Topic, Use

_SCALES = k.RESIDUAL_SCALE, k.EMBEDDING_SCALE, k.ATTENTION_SCALE
_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    k.LOGIT_SCALE.needed(),
    *_SCALES,
    k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
)
_ROTATES = k.ROPE_SCALING_FINETUNED.defaulting_to(
    True
)  # Granite borrows this key as its switch for RoPE
_SHARES = (k.EXPERT_COUNT > 0) & (k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0)
_DEEPSTACK = Key("deepstack_mapping", form=Form.LIST, read_when=CURRENT)

GRANITE = LLAMA.variant(
    "granite",
    keys=(*_KEYS, _ROTATES, _DEEPSTACK),
    stacks=p.blocks(BLOCK, p.when(_SHARES, p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"))),
    constraints=(
        *LLAMA.constraints,
        Constraint(
            Topic.VALUES,
            (k.LOGIT_SCALE > 0) | (k.LOGIT_SCALE < 0),
            "logits are divided by logit_scale, so it must be a number other than 0",
        ),
        *map(c.scale, _SCALES),
    ),
    position=replace(positions.NORMAL, rotates=_ROTATES),
    conversion=lambda: cv.conversion(cv.GRANITE),
)

GRANITEMOE = GRANITE.variant(
    "granitemoe",
    keys=(*_KEYS, _ROTATES),
    position=positions.NORMAL,
    conversion=lambda: cv.conversion(cv.GRANITE),
)

_SLIDES = k.SLIDING_WINDOW_PATTERN_ARRAY > 0
_ROPE_FLAGS = Key("attention.rope_pattern", default=1, form=Form.LIST)

GRANITE_SWA = GRANITE.variant(
    "granite_swa",
    keys=(*_KEYS, k.SLIDING_WINDOW.needed(), k.SLIDING_WINDOW_PATTERN_ARRAY.needed(), _DEEPSTACK),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.OUTPUT_BIAS,
        p.values("attn_sinks.weight", k.HEAD_COUNT),
        p.when(k.EXPERT_COUNT.equals(0), p.GATED_FFN, p.FFN_BIASES),
        p.when(k.EXPERT_COUNT > 0, experts.fusable(k.FEED_FORWARD_LENGTH)),
        p.when(
            _SHARES,
            p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, 2 * k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
            p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(*GRANITE.constraints, *c.only_if(_SLIDES, *c.SAME_SLIDING_HEADS)),
    position=replace(positions.NORMAL, rotates=_ROPE_FLAGS > 0),
    cache=caches.Caching(sliding=_SLIDES),
    new=True,
)

# Each matrix has a stack of LoRA adapters, the first of them empty. A token switches to another.
_ADAPTERS = Key("adapters.count", required=True)
_RANK = Key("adapters.lora_rank", required=True)
_SWITCHES = tuple(
    Key(f"adapters.token_ids_{role}", required=True, form=Form.LIST)
    for role in ("activate", "substitute")
)


def _adapters(role: str, inputs: Formula, outputs: Formula) -> p.Tensors:
    return (
        p.tensor(f"{role}.lora_a", Use.MATRIX, inputs, _RANK, _ADAPTERS + 1),
        p.tensor(f"{role}.lora_b", Use.MATRIX, _RANK, outputs, _ADAPTERS + 1),
    )


GRANITESWITCH = GRANITE.variant(
    "graniteswitch",
    keys=(*GRANITEMOE.keys, k.real("adapters.router_gain", 15.0)),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, p.QUERY_WIDTH + 2 * p.KEY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        _adapters("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        *(_adapters(role, k.EMBEDDING_LENGTH, p.KEY_WIDTH) for role in ("attn_k", "attn_v")),
        _adapters("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        *(
            _adapters(role, k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH)
            for role in ("ffn_gate", "ffn_up")
        ),
        _adapters("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    ),
    constraints=(
        *GRANITE.constraints,
        *(
            Constraint(
                Topic.VALUES,
                key.length.equals(_ADAPTERS),
                f"{key.name} must have a token for each adapter",
            )
            for key in _SWITCHES
        ),
    ),
    cache=caches.Caching(
        stores=(
            caches.Store("full", k.KEY_LENGTH, LAYER.equals(k.BLOCK_COUNT - 1), k.VALUE_LENGTH),
        ),
        note="The router of the adapters keeps one head, which is listed with the last block.",
    ),
    new=True,
)

SPECS = GRANITE, GRANITEMOE, GRANITE_SWA, GRANITESWITCH
