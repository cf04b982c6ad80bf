"""Draft models, which read the hidden states of the model that they draft for.

They may borrow its embedding and output matrix too.
"""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, latent, streams
from ggufscope.architectures.families import deepseek4
from ggufscope.architectures.formula import ANY_SIZE, VOCABULARY, Dim, Formula, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_TARGETS = Key("target_layers", required=True, form=Form.LIST).length
# A draft may predict only some of the tokens, which d2t then lists.
_MAPPED = Has("d2t", whole=True)
_DRAFT_TOKENS = Dim("d2t", 0, whole=True).otherwise(VOCABULARY)
_OUTPUT = p.group(
    p.norm("output_norm"),
    p.idle(p.tensor("d2t", Use.OTHER, ANY_SIZE)),
    p.needed_when(_MAPPED, p.matrix("output", k.EMBEDDING_LENGTH, _DRAFT_TOKENS)),
)
_TOKEN_IDS = Constraint(
    Topic.VALUES, Has("d2t", "I64", whole=True), "d2t must be stored as I64", applies=_MAPPED
)
_CONSTRAINTS = (
    *c.COMMON_CONSTRAINTS,
    _TOKEN_IDS,
    *c.HEADS,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROTATION,
)


def _attention(inputs: Formula) -> p.Tensors:
    """All but the values."""
    return p.group(
        p.linear("attn_q", inputs, p.QUERY_WIDTH),
        p.linear("attn_k", inputs, p.KEY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    )


_FEATURES = _TARGETS * Key("target_hidden_size", required=True)

EAGLE3 = Spec(
    name="eagle3",
    keys=(*_KEYS, k.flag("norm_before_residual")),
    tensors=p.group(
        p.optional(p.table("token_embd", k.EMBEDDING_LENGTH, ANY_SIZE)),
        p.matrix("fc", _FEATURES, k.EMBEDDING_LENGTH),
        p.when(k.flag("norm_before_fc"), p.norm("enc.output_norm", _FEATURES)),
        _OUTPUT,
        p.SINGLE_ROPE_FACTORS,
    ),
    stacks=p.blocks(
        p.NORMS,
        p.norm("attn_norm_2"),
        _attention(2 * k.EMBEDDING_LENGTH),
        p.linear("attn_v", 2 * k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.GATED_FFN,
    ),
    constraints=(
        *_CONSTRAINTS,
        c.EQUAL_HEAD_SIZES,
        Constraint(Topic.VALUES, _TARGETS.equals(3), "target_layers must name three blocks"),
        Constraint(
            Topic.VALUES, k.BLOCK_COUNT.equals(1), "llama.cpp drafts with exactly one block"
        ),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    new=True,
)

# DFlash has three kinds of block: DeepSeek V4's, one with latent attention, and a plain one.
_STREAMS = replace(streams.COUNT, required=False, default=0)
_MIXED = _STREAMS > 0
_LATENT = ~_MIXED & (k.KV_LORA_RANK > 0)
_PLAIN = ~_MIXED & ~_LATENT
_MIXED_KEYS = (
    k.Q_LORA_RANK,
    k.EXPERT_FEED_FORWARD_LENGTH,
    k.EXPERT_SHARED_COUNT,
    *experts.ROUTING_KEYS,
    experts.CLAMP,
    streams.EPSILON,
    streams.ITERATIONS,
    deepseek4.GROUPS,
    deepseek4.OUTPUT_RANK,
)
_SINGLE_PASS = k.flag("hyper_connection.single_pass").only_when(_MIXED)
_RATIO = Key("attention.compress_ratios", default=0, form=Form.LIST, read_when=_MIXED)
_ROTATES = Key("attention.rope_pattern", default=1).per_layer() > 0
_FLAGGED = _PLAIN & (k.SLIDING_WINDOW > 0)

# It may have one of two heads, which tie the tokens of a drafted run to each other.
_RUN, _KERNEL, _GROUP, _SELECTOR_RANK, _CANDIDATES = _SELECTOR_KEYS = tuple(
    Key(name, default=0)
    for name in (
        "block_size",
        "conv_kernel_size",
        "conv_group_size",
        "selector_rank",
        "selector_top_k",
    )
)
_MARKOV = Has("markov_w1.weight", whole=True)
_SELECTS = ~_MARKOV & Has("selector_hidden.weight", whole=True)
_MARKOV_RANK = Dim("markov_w1.weight", 0)
_MARKOV_HEAD = p.group(
    p.table("markov_w1", _MARKOV_RANK, VOCABULARY),
    p.matrix("markov_w2", _MARKOV_RANK, _DRAFT_TOKENS),
    p.optional(
        p.values("markov_w2.scale", 1),
        p.matrix("conf_proj", k.EMBEDDING_LENGTH + _MARKOV_RANK, 1),
        p.bias("conf_proj", 1),
        p.matrix("joint_proj", k.EMBEDDING_LENGTH + 2 * _MARKOV_RANK, 3 * _MARKOV_RANK),
    ),
    p.needed_when(Has("joint_proj.weight"), p.bias("joint_proj", 3 * _MARKOV_RANK)),
)
_SELECTOR = p.group(
    p.matrix("selector_hidden", k.EMBEDDING_LENGTH, _SELECTOR_RANK),
    p.table("selector_predecessor", _SELECTOR_RANK, VOCABULARY),
    p.table("selector_successor", _SELECTOR_RANK, VOCABULARY),
)


def _convolution(role: str) -> p.Tensors:
    return (
        p.values(f"{role}_base", k.EMBEDDING_LENGTH, _KERNEL, 2),
        p.matrix(f"{role}_proj", k.EMBEDDING_LENGTH, 2 * _KERNEL * (k.EMBEDDING_LENGTH // _GROUP)),
    )


_PLAIN_BLOCK = p.group(
    _attention(k.EMBEDDING_LENGTH),
    p.HEAD_NORMS,
    p.optional(
        p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.norm("post_attention_norm"),
        p.norm("post_ffw_norm"),
        p.values("layer_output_scale.weight", 1),
        p.values("attn_sinks.weight", k.HEAD_COUNT),
    ),
    p.when(_SELECTS, _convolution("attn_conv"), _convolution("ffn_conv")),
)

_LATENT_POSITION = replace(
    positions.NORMAL,
    rotates=_ROTATES,
    rotates_last=True,
    log_multiplier_unit=1.0,
    apart=_MIXED,
    sliding_scaling=positions.Scaling.BARE,
    sliding_base=k.ROPE_FREQ_BASE,
)

DFLASH = Spec(
    name="dflash",
    keys=(
        *_KEYS,
        _STREAMS,
        *(key.needed().only_when(_MIXED) for key in _MIXED_KEYS),
        *(key.needed().only_when(_LATENT) for key in (k.KEY_LENGTH_MLA, k.VALUE_LENGTH_MLA)),
        k.SLIDING_WINDOW.needed(~_PLAIN),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed().only_when(_FLAGGED),
        k.KV_LORA_RANK.only_when(~_MIXED),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER.only_when(_LATENT),
        k.ROPE_DIMENSION_SECTIONS,
        k.EMBEDDING_SCALE,
        k.ATTENTION_SCALE,
        k.LOGIT_SCALE,
        k.FINAL_LOGIT_SOFTCAPPING,
        k.real("attention.value_scale"),
        k.real("swiglu_clamp_shexp").per_layer().only_when(_MIXED),
        Key("hidden_activation", GGUFValueType.STRING),
    ),
    tensors=p.group(
        p.optional(p.EMBEDDING),
        p.linear("fc", _TARGETS * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.norm("enc.output_norm"),
        _OUTPUT,
        p.when(_MARKOV, _MARKOV_HEAD),
        p.when(_SELECTS, _SELECTOR),
        p.when(_PLAIN, p.SINGLE_ROPE_FACTORS),
        p.when(_LATENT, p.table("mask_embd", k.EMBEDDING_LENGTH, _RUN - 1)),
        p.when(_MIXED & ~_SINGLE_PASS, streams.HEAD),
    ),
    stacks=p.blocks(
        p.when(~_MIXED, p.NORMS, p.GATED_FFN),
        p.when(_PLAIN, _PLAIN_BLOCK),
        p.when(
            _LATENT, latent.PLAIN_QUERY, latent.COMPRESSION, latent.SPLIT_EXPANSION, latent.OUTPUT
        ),
        p.when(_MIXED, deepseek4.BLOCK, experts.SELECTION_BIAS),
    ),
    constraints=(
        *_CONSTRAINTS,
        *c.only_if(~_LATENT, c.EQUAL_HEAD_SIZES),
        *c.only_if(
            _LATENT,
            Constraint(
                Topic.HEADS,
                k.KEY_LENGTH.equals(k.KV_LORA_RANK + k.ROPE_DIMENSION_COUNT),
                "a cached key must be as long as the latent vector and its RoPE together",
            ),
        ),
        *c.only_if(_FLAGGED & (k.SLIDING_WINDOW_PATTERN_ARRAY.at(0) > 0), *c.SAME_SLIDING_HEADS),
        *c.only_if(_MARKOV, c.positive(_RUN)),
        *c.only_if(
            ~_PLAIN,
            c.positive(k.SLIDING_WINDOW),
            c.SAME_SLIDING_HEADS[0],
            Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(1), "there must be one key/value head"),
            Constraint(
                Topic.ROTARY,
                k.ROPE_DIMENSION_SECTIONS.at(0) + k.ROPE_DIMENSION_SECTIONS.at(1) <= 0,
                "only plain blocks can have RoPE sections",
            ),
        ),
        *c.only_if(
            _MIXED,
            c.HAS_EXPERTS,
            deepseek4.WHOLE_GROUPS,
            *streams.CONSTRAINTS,
            Constraint(Topic.EXPERTS, experts.GATING.equals(4), "the gating function must be 4"),
            Constraint(Topic.VALUES, _RATIO.equals(0), "a draft's attention cannot be compressed"),
        ),
        *c.only_if(
            _SELECTS,
            *map(c.positive, _SELECTOR_KEYS),
            Constraint(
                Topic.VALUES,
                _GROUP.divides(k.EMBEDDING_LENGTH),
                "the groups must fill the embedding",
            ),
            Constraint(
                Topic.VALUES,
                _CANDIDATES * (_CANDIDATES + 1) <= k.EMBEDDING_LENGTH,
                "the selector's candidates and their scores must fit in one embedding",
            ),
        ),
    ),
    position=replace(
        positions.NEOX,
        with_sections=positions.Position.MROPE,
        rotates=_ROTATES,
        instead=(~_PLAIN, _LATENT_POSITION),
    ),
    cache=caches.Caching(
        sliding=~_PLAIN | (_FLAGGED & (k.SLIDING_WINDOW_PATTERN_ARRAY > 0)), latent=_LATENT
    ),
    new=True,
)

SPECS = EAGLE3, DFLASH
