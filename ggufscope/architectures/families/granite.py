"""Granite: Llama with four scales, and the Granite 4 hybrids with Mamba-2 layers."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Expect, Rename, Rewrite, Unsupported
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import llama, mamba
from ggufscope.architectures.formula import CURRENT, LAYER, Formula
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

_ROUTED = o.first(o.NUM_EXPERTS, k.EXPERT_COUNT) > 0
_SHARED_IN = rf"{cv.BLOCK}shared_mlp\.input_linear"
_GRANITE_CONVERSION = (
    cv.PERMUTED_QK,
    cv.GRANITE_SCALES,
    Rename(rf"{cv.BLOCK}block_sparse_moe\.input_linear", r"blk.\1.ffn_gate_up_exps"),
    cv.halves(_SHARED_IN, r"blk.\1.ffn_gate_shexp", r"blk.\1.ffn_up_shexp", when=_ROUTED),
    cv.halves(_SHARED_IN, r"blk.\1.ffn_gate", r"blk.\1.ffn_up"),
    Rewrite(rf"{cv.BLOCK}shared_mlp\.output_linear", ((r"blk.\1.ffn_down", ()),), ~_ROUTED),
    Expect(k.EXPERT_USED_COUNT, o.only_if(_ROUTED, o.number("num_experts_per_tok"))),
)
_SCALES = k.RESIDUAL_SCALE, k.EMBEDDING_SCALE, k.ATTENTION_SCALE
_KEYS = (
    *k.RMS_KEYS,
    k.LOGIT_SCALE.needed(),
    *_SCALES,
    k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
)
# Granite borrows this key as its switch for RoPE.
_ROPE_SCALING_FINETUNED = k.ROPE_SCALING_FINETUNED.defaulting_to(True)
_HAS_SHARED_EXPERT = (k.EXPERT_COUNT > 0) & (k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0)
_DEEPSTACK_MAPPING = Key("deepstack_mapping", form=Form.LIST, read_when=CURRENT)

GRANITE = llama.LLAMA.variant(
    "granite",
    keys=(*_KEYS, _ROPE_SCALING_FINETUNED, _DEEPSTACK_MAPPING),
    stacks=p.blocks(
        p.LLAMA_BLOCK,
        p.when(_HAS_SHARED_EXPERT, p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp")),
    ),
    constraints=(
        *llama.LLAMA.constraints,
        Constraint(
            Topic.VALUES,
            (k.LOGIT_SCALE > 0) | (k.LOGIT_SCALE < 0),
            "logits are divided by logit_scale, so it must be a number other than 0",
        ),
        *map(c.scale, _SCALES),
    ),
    position=replace(positions.NORMAL, rotates=_ROPE_SCALING_FINETUNED),
    conversion=cv.conversion(_GRANITE_CONVERSION),
)

GRANITEMOE = GRANITE.variant(
    "granitemoe",
    keys=(*_KEYS, _ROPE_SCALING_FINETUNED),
    position=positions.NORMAL,
    conversion=cv.conversion(_GRANITE_CONVERSION),
)

_ROPE_PATTERN = Key("attention.rope_pattern", default=1, form=Form.LIST)

GRANITE_SWA = GRANITE.variant(
    "granite_swa",
    keys=(
        *_KEYS,
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
        _DEEPSTACK_MAPPING,
    ),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.OUTPUT_BIAS,
        p.values("attn_sinks.weight", k.HEAD_COUNT),
        p.when(k.EXPERT_COUNT.equals(0), p.GATED_FFN, p.FFN_BIASES),
        p.when(k.EXPERT_COUNT > 0, experts.fusable(k.FEED_FORWARD_LENGTH)),
        p.when(
            _HAS_SHARED_EXPERT,
            p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, 2 * k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
            p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(*GRANITE.constraints, *c.only_if(k.IS_SWA, *c.SAME_SWA_HEADS)),
    position=replace(positions.NORMAL, rotates=_ROPE_PATTERN > 0),
    cache=caches.Caching(sliding=k.IS_SWA),
    new=True,
)

# Each matrix has a stack of LoRA adapters, the first of them empty. A token switches to another.
_ADAPTERS_COUNT = Key("adapters.count", required=True)
_SWITCHES = tuple(
    Key(f"adapters.token_ids_{role}", required=True, form=Form.LIST)
    for role in ("activate", "substitute")
)
_ADAPTERS_LORA_RANK = Key("adapters.lora_rank", required=True)


def _adapters(role: str, inputs: Formula, outputs: Formula) -> p.Tensors:
    return (
        p.tensor(f"{role}.lora_a", Use.MATRIX, inputs, _ADAPTERS_LORA_RANK, _ADAPTERS_COUNT + 1),
        p.tensor(f"{role}.lora_b", Use.MATRIX, _ADAPTERS_LORA_RANK, outputs, _ADAPTERS_COUNT + 1),
    )


GRANITESWITCH = GRANITE.variant(
    "graniteswitch",
    keys=(*GRANITEMOE.keys, k.real("adapters.router_gain", 15.0)),
    tensors=p.TIED_EMBEDDINGS,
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
                key.length.equals(_ADAPTERS_COUNT),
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

_GRANITEHYBRID_SCALES = k.LOGIT_SCALE, k.RESIDUAL_SCALE, k.EMBEDDING_SCALE, k.ATTENTION_SCALE
# Granite's switch for RoPE.
_GRANITEHYBRID_ROPE_SCALING_FINETUNED = k.ROPE_SCALING_FINETUNED.defaulting_to(True)
_SPARSE = k.EXPERT_COUNT > 0

GRANITEHYBRID = Spec(
    name="granitehybrid",
    keys=(*mamba.MAMBA2_KEYS, *_GRANITEHYBRID_SCALES, _GRANITEHYBRID_ROPE_SCALING_FINETUNED),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        p.computed_when(_GRANITEHYBRID_ROPE_SCALING_FINETUNED, p.SINGLE_ROPE_FACTORS),
    ),
    stacks=p.blocks(
        p.NORMS,
        p.when(caches.NO_KV_HEADS, mamba.MAMBA2_MIXER),
        p.when(~caches.NO_KV_HEADS, p.ATTENTION, p.OUTPUT_BIAS),
        p.when(~_SPARSE, p.GATED_FFN, p.FFN_BIASES),
        p.when(
            _SPARSE,
            p.experts_with_optional_gate(k.FEED_FORWARD_LENGTH),
            p.when(
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0,
                p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
            ),
        ),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(
        *mamba.RECURRENT_CONSTRAINTS,
        *mamba.ATTENTION_CONSTRAINTS,
        mamba.both_kinds(),
        *mamba.MAMBA2_CONSTRAINTS,
        mamba.DOUBLE_WIDTH,
        *c.only_if(_GRANITEHYBRID_ROPE_SCALING_FINETUNED, *c.PARTIAL_ROPE),
        *map(c.scale, _GRANITEHYBRID_SCALES),
    ),
    position=replace(positions.NORMAL, rotates=_GRANITEHYBRID_ROPE_SCALING_FINETUNED),
    cache=caches.hybrid(caches.NO_KV_HEADS, caches.MAMBA2_STATE),
    conversion=cv.conversion(
        _GRANITE_CONVERSION,
        mamba.MAMBA2_CONVERSION,
        cv.LAYERS_BY_TYPE,
        cv.OWN_CONTEXT,
        Expect(
            k.ROPE_DIMENSION_COUNT,
            o.first(
                o.number("attn_rotary_emb"),
                o.only_if(o.MODEL_TYPE.equals("bamba"), cv.HALF_ROPE.value),
                o.HEAD_SIZE,
            ),
        ),
        # llama.cpp takes this key for whether to use RoPE at all.
        Expect(
            k.ROPE_SCALING_FINETUNED.defaulting_to(True),
            o.first(
                o.word("position_embedding_type").equals("rope"),
                o.MODEL_TYPE.equals("bamba"),
                o.only_if(o.given(o.whole("layer_types")), False),
            ),
            if_stored=True,
        ),
        Unsupported(
            "attn_rotary_emb",
            _GRANITEHYBRID_ROPE_SCALING_FINETUNED & (k.ROPE_DIMENSION_COUNT < k.KEY_LENGTH),
            "RoPE turns only part of each head, and the converter reorders Q and K as if "
            "it turned all",
        ),
        cv.fixed(normalization_function="rmsnorm"),
    ),
)

SPECS = GRANITE, GRANITEMOE, GRANITE_SWA, GRANITESWITCH, GRANITEHYBRID
