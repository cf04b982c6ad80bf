"""DFlash, a draft model for speculative decoding that reads its target's hidden states."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.families import deepseek4, eagle
from ggufscope.architectures.formula import VOCABULARY, Dim, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

# DFlash has three kinds of block: DeepSeek V4's, one with latent attention, and a plain one.
_HYPER_CONNECTION_COUNT = replace(hc.COUNT, required=False, default=0)
_HYPER_CONNECTED = _HYPER_CONNECTION_COUNT > 0
_LATENT = ~_HYPER_CONNECTED & (k.KV_LORA_RANK > 0)
_PLAIN = ~_HYPER_CONNECTED & ~_LATENT
_HYPER_CONNECTED_KEYS = (
    k.Q_LORA_RANK,
    k.EXPERT_FEED_FORWARD_LENGTH,
    k.EXPERT_SHARED_COUNT,
    *experts.ROUTING_KEYS,
    experts.SWIGLU_CLAMP_EXP,
    hc.EPSILON,
    hc.SINKHORN_ITERATIONS,
    deepseek4.OUTPUT_GROUP_COUNT,
    deepseek4.OUTPUT_LORA_RANK,
)
_HYPER_CONNECTION_SINGLE_PASS = k.flag("hyper_connection.single_pass").only_when(_HYPER_CONNECTED)
_COMPRESS_RATIOS = Key(
    "attention.compress_ratios", default=0, form=Form.LIST, read_when=_HYPER_CONNECTED
)
_HAS_ROPE = Key("attention.rope_pattern", default=1).per_layer() > 0
_FLAGGED = _PLAIN & (k.SLIDING_WINDOW > 0)
# It may have one of two heads, which tie the tokens of a drafted run to each other.
_BLOCK_SIZE, _CONV_KERNEL_SIZE, _CONV_GROUP_SIZE, _SELECTOR_RANK, _SELECTOR_TOP_K = (
    _SELECTOR_KEYS
) = tuple(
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
    p.matrix("markov_w2", _MARKOV_RANK, eagle.DRAFT_TOKENS),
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
        p.values(f"{role}_base", k.EMBEDDING_LENGTH, _CONV_KERNEL_SIZE, 2),
        p.matrix(
            f"{role}_proj",
            k.EMBEDDING_LENGTH,
            2 * _CONV_KERNEL_SIZE * (k.EMBEDDING_LENGTH // _CONV_GROUP_SIZE),
        ),
    )


_PLAIN_BLOCK = p.group(
    eagle.attention(k.EMBEDDING_LENGTH),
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
    rotates=_HAS_ROPE,
    rotates_last=True,
    log_multiplier_unit=1.0,
    apart=_HYPER_CONNECTED,
    sliding_scaling=positions.Scaling.BARE,
    sliding_base=k.ROPE_FREQ_BASE,
)

DFLASH = Spec(
    name="dflash",
    keys=(
        *k.RMS_KEYS,
        _HYPER_CONNECTION_COUNT,
        *(key.needed().only_when(_HYPER_CONNECTED) for key in _HYPER_CONNECTED_KEYS),
        *(key.needed().only_when(_LATENT) for key in (k.KEY_LENGTH_MLA, k.VALUE_LENGTH_MLA)),
        k.SLIDING_WINDOW.needed(~_PLAIN),
        k.SLIDING_WINDOW_PATTERN_ARRAY.needed().only_when(_FLAGGED),
        k.KV_LORA_RANK.only_when(~_HYPER_CONNECTED),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER.only_when(_LATENT),
        k.ROPE_DIMENSION_SECTIONS,
        k.EMBEDDING_SCALE,
        k.ATTENTION_SCALE,
        k.LOGIT_SCALE,
        k.FINAL_LOGIT_SOFTCAPPING,
        k.real("attention.value_scale"),
        k.real("swiglu_clamp_shexp").per_layer().only_when(_HYPER_CONNECTED),
        Key("hidden_activation", GGUFValueType.STRING),
    ),
    tensors=p.group(
        p.optional(p.EMBEDDING),
        p.linear("fc", eagle.TARGET_LAYER_COUNT * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.norm("enc.output_norm"),
        eagle.OUTPUT,
        p.when(_MARKOV, _MARKOV_HEAD),
        p.when(_SELECTS, _SELECTOR),
        p.when(_PLAIN, p.SINGLE_ROPE_FACTORS),
        p.when(_LATENT, p.table("mask_embd", k.EMBEDDING_LENGTH, _BLOCK_SIZE - 1)),
        p.when(_HYPER_CONNECTED & ~_HYPER_CONNECTION_SINGLE_PASS, hc.HEAD),
    ),
    stacks=p.blocks(
        p.when(~_HYPER_CONNECTED, p.NORMS, p.GATED_FFN),
        p.when(_PLAIN, _PLAIN_BLOCK),
        p.when(_LATENT, mla.PLAIN_QUERY, mla.COMPRESSION, mla.SPLIT_EXPANSION, mla.OUTPUT),
        p.when(_HYPER_CONNECTED, deepseek4.BLOCK, experts.SELECTION_BIAS),
    ),
    constraints=(
        *eagle.CONSTRAINTS,
        *c.only_if(~_LATENT, c.EQUAL_HEAD_SIZES),
        *c.only_if(
            _LATENT,
            Constraint(
                Topic.HEADS,
                k.KEY_LENGTH.equals(k.KV_LORA_RANK + k.ROPE_DIMENSION_COUNT),
                "a cached key must be as long as the latent vector and its RoPE together",
            ),
        ),
        *c.only_if(_FLAGGED & (k.SLIDING_WINDOW_PATTERN_ARRAY.at(0) > 0), *c.SAME_SWA_HEADS),
        *c.only_if(_MARKOV, c.positive(_BLOCK_SIZE)),
        *c.only_if(
            ~_PLAIN,
            c.positive(k.SLIDING_WINDOW),
            c.SAME_SWA_HEADS[0],
            Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(1), "there must be one key/value head"),
            Constraint(
                Topic.ROTARY,
                k.ROPE_DIMENSION_SECTIONS.at(0) + k.ROPE_DIMENSION_SECTIONS.at(1) <= 0,
                "only plain blocks can have RoPE sections",
            ),
        ),
        *c.only_if(
            _HYPER_CONNECTED,
            c.HAS_EXPERTS,
            deepseek4.WHOLE_GROUPS,
            *hc.CONSTRAINTS,
            Constraint(
                Topic.EXPERTS, experts.EXPERT_GATING_FUNC.equals(4), "the gating function must be 4"
            ),
            Constraint(
                Topic.VALUES, _COMPRESS_RATIOS.equals(0), "a draft's attention cannot be compressed"
            ),
        ),
        *c.only_if(
            _SELECTS,
            *map(c.positive, _SELECTOR_KEYS),
            Constraint(
                Topic.VALUES,
                _CONV_GROUP_SIZE.divides(k.EMBEDDING_LENGTH),
                "the groups must fill the embedding",
            ),
            Constraint(
                Topic.VALUES,
                _SELECTOR_TOP_K * (_SELECTOR_TOP_K + 1) <= k.EMBEDDING_LENGTH,
                "the selector's candidates and their scores must fit in one embedding",
            ),
        ),
    ),
    position=replace(
        positions.NEOX,
        with_sections=positions.Position.MROPE,
        rotates=_HAS_ROPE,
        instead=(~_PLAIN, _LATENT_POSITION),
    ),
    cache=caches.Caching(
        sliding=~_PLAIN | (_FLAGGED & (k.SLIDING_WINDOW_PATTERN_ARRAY > 0)), latent=_LATENT
    ),
    new=True,
)

SPECS = (DFLASH,)
