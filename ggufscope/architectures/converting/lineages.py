"""The parts of conversions that belong to one line of models."""

import math

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import recurrent, rope
from ggufscope.architectures.converting.options import computed, first, number, switch, whole
from ggufscope.architectures.converting.record import (
    AnswerHead,
    Drop,
    Expect,
    FoldedRope,
    Gather,
    IntoKey,
    Parts,
    Pile,
    Rename,
    Reshape,
    Rewrite,
    SplitPairs,
    Step,
    Transpose,
    change,
)
from ggufscope.architectures.formula import choose
from ggufscope.architectures.keys import Key

LLAMA = (
    c.PERMUTED,
    c.NUMBERED_EXPERTS,
    rope.usual_base(choose(o.MODEL_TYPE.equals("mixtral"), 1e6, 1e4)),
)
_GATE_UP, _DOWN = r"ffn_gate_up_exps\.weight$", r"\.experts\.down_proj\.weight$"
# transformers 5 saves some of these the way llama.cpp wants them.
EXPERTS_BY_INPUT = (
    change(_GATE_UP, Transpose(), when=first(o.SOURCE_ROWS.equals(o.WIDTH), True)),
    change(_DOWN, Transpose(), when=first(o.SOURCE_COLUMNS.equals(o.WIDTH), True)),
)
LLAMA4 = (
    EXPERTS_BY_INPUT,
    Expect(k.FEED_FORWARD_LENGTH, number("intermediate_size_mlp")),
    c.FULL_WIDTH_EXPERTS,
    c.stored_count("interleave_moe_layer_step", number("interleave_moe_layer_step")),
)
XIELU = tuple(
    IntoKey(rf"\.act_fn\.{name}$", f"xielu.{name}")
    for name in ("alpha_n", "alpha_p", "beta", "eps")
)
MINICPM_SCALES = (
    c.multiplier("embedding_scale", number("scale_emb"), 12.0),
    c.if_stored(
        k.real("residual_scale"), o.ratio(number("scale_depth"), computed(math.sqrt, o.BLOCKS))
    ),
    c.if_stored(k.real("logit_scale"), o.ratio(o.WIDTH, number("dim_model_base"))),
)

_ROUTED = first(o.EXPERTS, k.EXPERT_COUNT) > 0
_SHARED_IN = rf"{c.BLOCK}shared_mlp\.input_linear"
GRANITE = (
    c.PERMUTED,
    c.GRANITE_SCALES,
    Rename(rf"{c.BLOCK}block_sparse_moe\.input_linear", r"blk.\1.ffn_gate_up_exps"),
    c.halves(_SHARED_IN, r"blk.\1.ffn_gate_shexp", r"blk.\1.ffn_up_shexp", when=_ROUTED),
    c.halves(_SHARED_IN, r"blk.\1.ffn_gate", r"blk.\1.ffn_up"),
    Rewrite(rf"{c.BLOCK}shared_mlp\.output_linear", ((r"blk.\1.ffn_down", ()),), ~_ROUTED),
    Expect(k.EXPERT_USED_COUNT, o.only_if(_ROUTED, number("num_experts_per_tok"))),
)
GRANITE_HYBRID = (
    GRANITE,
    recurrent.MAMBA2,
    recurrent.LAYERS_BY_TYPE,
    c.OWN_CONTEXT,
    Expect(k.ROPE_DIMENSION_COUNT, first(number("attn_rotary_emb"), rope.rotating().value)),
    # llama.cpp takes this key for whether to use RoPE at all.
    Expect(
        k.ROPE_SCALING_FINETUNED.defaulting_to(True),
        first(o.word("position_embedding_type").equals("rope"), o.MODEL_TYPE.equals("bamba")),
        if_stored=True,
    ),
)
NEMOTRON_H = (
    recurrent.MAMBA2,
    recurrent.LAYERS_BY_PATTERN,
    c.OWN_CONTEXT,
    rope.NO_ROPE,
    c.PERMUTED,
    Drop(r"^mtp\.", "for multi-token prediction"),
    Rename(r"^backbone(\.layers\.\d+)\.mixer\.experts", r"model\1.mlp.experts"),
    Expect(k.KEY_LENGTH, number("head_dim", "attention_head_dim")),
    Expect(k.VALUE_LENGTH, number("head_dim", "attention_head_dim")),
)

NO_EXPERTS = c.not_from_config(k.EXPERT_COUNT, k.EXPERT_USED_COUNT)
"""transformers gives a dense model's config the default counts."""

QWEN = (rope.usual_base(1e4), c.SILU)
QWEN3 = (QWEN, AnswerHead(("yes", "no")))
QWEN_NEXT: Parts = (c.PREDICTION, recurrent.DELTA_NET, rope.rotating(share=0.25))
DEEPSTACK = Expect(
    Key("n_deepstack_layers", default=0),
    computed(len, whole("vision_config.deepstack_visual_indexes")),
)

CONV1D = change(r"\.(c_attn|c_proj|c_fc)\.weight$", Transpose())
MULTI_QUERY = Expect(k.HEAD_COUNT_KV, choose(switch("multi_query"), 1, o.HEADS))
_FALCON_KV = first(
    o.only_if(switch("multi_query") & ~first(switch("new_decoder_architecture"), False), 1),
    number("num_kv_heads", "n_head_kv"),
    k.HEAD_COUNT_KV,
)
FALCON = (
    c.FOURFOLD,
    c.OWN_CONTEXT,
    Expect(k.HEAD_COUNT_KV, _FALCON_KV),
    change(
        r"query_key_value\.",
        Gather("Q, K and V gathered", (c.QUERY_HEADS // _FALCON_KV, 1, 1), _FALCON_KV),
    ),
)
ALIBI = Expect(
    k.real("attention.max_alibi_bias"),
    choose(switch("attn_config.alibi"), number("attn_config.alibi_bias_max"), 0.0),
)
DBRX = (
    Rename(r"\.experts\.mlp\.[wv]\d$", r"\g<0>.weight"),
    change(r"\.experts\.mlp\.", Reshape(first(o.EXPERTS, k.EXPERT_COUNT))),
    change(r"\.experts\.mlp\.w2", Transpose()),
    Expect(k.FEED_FORWARD_LENGTH, number("ffn_config.ffn_hidden_size")),
)
NORMS_BY_HEAD = (Rename(r"(_layernorm)\.norms", r"\1"), Pile(r"(?<=[qk]_layernorm)\.\d+"))
ERNIE = (Rename(r"^ernie\.", "model."), Drop(r"^model\.mtp_", "for multi-token prediction"))
ERNIE_EXPERTS = (
    c.stored_count("interleave_moe_layer_step", number("moe_layer_interval")),
    c.DENSE_FIRST,
)


def _alternate(suffix: str, axis: int) -> Rewrite:
    def rows(role: str, which: int) -> tuple[str, tuple[Step, ...]]:
        step = Gather(("even rows", "odd rows")[which], (1, 1), None, (which,), axis=axis)
        return f"ffn_{role}_exps.{suffix}", (step,)

    return Rewrite(rf"ffn_gate_up_exps\.{suffix}$", (rows("gate", 0), rows("up", 1)))


_UNPACKED = ~o.SOURCE_PACKED
GPT_OSS = (
    Rename(r"\.sinks$", r"\g<0>.weight"),
    Rename(r"down_proj_bias$", "down_proj.bias"),
    Rename(rf"{c.BLOCK}mlp\.experts\.gate_up_proj_bias$", r"blk.\1.ffn_gate_up_exps.bias"),
    change(f"{_GATE_UP}|{_DOWN}", Transpose(), when=_UNPACKED),
    _alternate("weight", -2),
    _alternate("bias", -1),
    c.WINDOWED,
    c.FULL_WIDTH_EXPERTS,
)

COMMAND_R = (c.LOGIT_SCALE, Expect(k.CONTEXT_LENGTH, first(number("model_max_length"), o.CONTEXT)))
COHERE_EXPERTS = (
    c.LOGIT_SCALE,
    c.NORMALIZED_EXPERTS,
    c.WINDOWED,
    c.SPARE_BLOCKS,
    c.if_stored(
        k.LEADING_DENSE_BLOCK_COUNT,
        computed(lambda kinds: [*kinds].count("dense"), whole("mlp_layer_types")),
    ),
    c.if_stored(
        k.FEED_FORWARD_LENGTH, first(number("prefix_dense_intermediate_size"), o.FEED_FORWARD)
    ),
    c.FULL_WIDTH_EXPERTS,
)
MINIMAX = (
    c.NUMBERED_EXPERTS,
    c.FULL_WIDTH_EXPERTS,
    Expect(k.ROPE_DIMENSION_COUNT, first(number("rotary_dim"), rope.rotating().value)),
    c.gating(c.SIGMOID),
)
MINISTRAL = (
    rope.log_multiplier(1.0),
    Expect(k.real("attention.temperature_scale"), number("rope.llama_4_scaling_beta")),
)
CHAMELEON = (
    c.PERMUTED,
    Drop(r"^model\.vqmodel\.", "the image tokenizer"),
    change(r"[qk]_norm\.", Gather("rope-permuted", (1,), 2, repeat=o.HEAD_SIZE // 2, axis=1)),
    Expect(k.flag("swin_norm"), switch("swin_norm")),
)

HALF_ROTATED = rope.rotating(share=0.5)
GLM = (
    HALF_ROTATED,
    c.SPARE_BLOCKS,
    change(
        r"[qk]_proj\.",
        SplitPairs(o.HEAD_SIZE, HALF_ROTATED.value),
        when=o.given(whole("rope.mrope_section")) & ~o.given(o.EXPERTS),
    ),
)
"""With several position axes, llama.cpp pairs a head's halves, and dense GLM pairs neighbours."""
CHATGLM = (
    c.UNPREFIXED,
    Expect(k.CONTEXT_LENGTH, first(number("seq_length"), o.CONTEXT)),
    Expect(k.FEED_FORWARD_LENGTH, first(number("ffn_hidden_size"), o.FEED_FORWARD)),
    Expect(k.HEAD_COUNT_KV, first(number("multi_query_group_num"), o.KV_HEADS)),
    c.if_stored(k.LAYER_NORM_RMS_EPSILON, number("layernorm_epsilon", "rms_norm_eps")),
    Expect(k.ROPE_FREQ_BASE, first(number("rope_ratio") * 1e4, o.ROPE_BASE, 1e4)),
    HALF_ROTATED,
)

_STRETCHED = o.ROPE_TYPE.equals("dynamic")
_STRETCH = computed(math.pow, number("rope.alpha"), o.ratio(o.HEAD_SIZE, o.HEAD_SIZE - 2))
HUNYUAN = (
    FoldedRope(),
    Expect(k.ROPE_FREQ_BASE, o.ROPE_BASE * choose(_STRETCHED, _STRETCH, 1)),
    Expect(k.CONTEXT_LENGTH, o.only_if(~_STRETCHED, o.CONTEXT)),
    Expect(k.EXPERT_COUNT, o.only_if(o.EXPERTS > 1, o.EXPERTS)),
    Expect(k.EXPERT_USED_COUNT, o.only_if(o.EXPERTS > 1, number("moe_topk"))),
)
