"""The parts of conversions that belong to one line of models."""

import math
from statistics import NormalDist

from gguf import GGUFValueType

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import recurrent, rope
from ggufscope.architectures.converting.options import computed, first, number, switch, whole
from ggufscope.architectures.converting.record import (
    AnswerHead,
    Drop,
    Expect,
    Gather,
    IntoKey,
    KeepRows,
    PadRows,
    Parts,
    Pile,
    Rename,
    Reshape,
    Rewrite,
    Step,
    Transpose,
    change,
)
from ggufscope.architectures.formula import LAYER, VOCABULARY, Formula, Has, choose
from ggufscope.architectures.keys import Key


def _count(name: str, value: Formula) -> Expect:
    return c.if_stored(Key(name), value)


LLAMA = (
    c.PERMUTED,
    c.NUMBERED_EXPERTS,
    rope.base(choose(o.MODEL_TYPE.equals("mixtral"), 1e6, 1e4)),
)
_GATE_UP, _DOWN = r"ffn_gate_up_exps\.weight$", r"\.experts\.down_proj\.weight$"
# transformers 5 saves some of these the way llama.cpp wants them.
EXPERTS_BY_INPUT = (
    change(_GATE_UP, Transpose(), when=first(o.SOURCE_ROWS.equals(o.WIDTH), True)),
    change(_DOWN, Transpose(), when=first(o.SOURCE_COLUMNS.equals(o.WIDTH), True)),
)
LLAMA4 = (
    EXPERTS_BY_INPUT,
    Expect(k.FEED_FORWARD, number("intermediate_size_mlp")),
    Expect(k.EXPERT_WIDTH, o.FEED_FORWARD),
    _count("interleave_moe_layer_step", number("interleave_moe_layer_step")),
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

_BLOCK = r"^model\.layers\.(\d+)\."
_ROUTED = first(o.EXPERTS, k.EXPERTS) > 0
_SHARED_IN = rf"{_BLOCK}shared_mlp\.input_linear"
GRANITE = (
    c.PERMUTED,
    c.GRANITE_SCALES,
    Rename(rf"{_BLOCK}block_sparse_moe\.input_linear", r"blk.\1.ffn_gate_up_exps"),
    c.halves(_SHARED_IN, r"blk.\1.ffn_gate_shexp", r"blk.\1.ffn_up_shexp", when=_ROUTED),
    c.halves(_SHARED_IN, r"blk.\1.ffn_gate", r"blk.\1.ffn_up"),
    Rewrite(rf"{_BLOCK}shared_mlp\.output_linear", ((r"blk.\1.ffn_down", ()),), ~_ROUTED),
    c.if_stored(k.EXPERTS_USED, o.only_if(_ROUTED, number("num_experts_per_tok"))),
)
GRANITE_HYBRID = (
    GRANITE,
    recurrent.MAMBA2,
    recurrent.LAYERS_BY_TYPE,
    c.not_from_config(k.CONTEXT),
    Expect(k.ROPE_DIMS, first(number("attn_rotary_emb"), rope.dims().value)),
    # llama.cpp takes this key for whether to use RoPE at all.
    Expect(
        k.ROPE_FINETUNED.defaulting_to(True),
        first(o.word("position_embedding_type").equals("rope"), o.MODEL_TYPE.equals("bamba")),
        if_stored=True,
    ),
)
NEMOTRON_H = (
    recurrent.MAMBA2,
    recurrent.LAYERS_BY_PATTERN,
    rope.NONE,
    c.PERMUTED,
    Drop(r"^mtp\.", "for multi-token prediction"),
    Rename(r"^backbone(\.layers\.\d+)\.mixer\.experts", r"model\1.mlp.experts"),
    Expect(k.KEY_LENGTH, number("head_dim", "attention_head_dim")),
    Expect(k.VALUE_LENGTH, number("head_dim", "attention_head_dim")),
)

QWEN = (rope.base(1e4), c.SILU)
QWEN3 = (QWEN, AnswerHead(("yes", "no")))
QWEN_NEXT: Parts = (c.PREDICTION, recurrent.DELTA_NET, rope.dims(share=0.25))
DEEPSTACK = _count(
    "n_deepstack_layers", computed(len, whole("vision_config.deepstack_visual_indexes"))
)

_GEMMA_HEAD = first(o.STATED_HEAD_SIZE, o.only_if(o.given(o.MODEL_TYPE), 256))
GEMMA = (rope.dims(_GEMMA_HEAD), rope.base(1e4))
_SOFTCAP = k.real("final_logit_softcapping")
_EMBEDDINGS = r"embed_tokens(_per_layer)?\.weight$"
GEMMA3 = (
    GEMMA,
    c.WINDOWED,
    rope.base(1e6),
    change(r"embed_tokens\.weight$", KeepRows(stop=VOCABULARY), when=VOCABULARY > 0),
    Expect(_SOFTCAP, number(_SOFTCAP.name)),
)
_SHARED_KV = number("num_kv_shared_layers")
_PER_LAYER_INPUT = (
    Rename(r"(_scale|layer_scalar)$", r"\1.weight"),
    Expect(Key("attention.shared_kv_layers", default=0), _SHARED_KV, if_stored=True),
    _count("embedding_length_per_layer_input", number("hidden_size_per_layer_input")),
)
_SPARSITY = computed(
    lambda share: NormalDist().inv_cdf(share) if share else -math.inf,
    number("activation_sparsity_pattern"),
)
GEMMA3N = (
    GEMMA3,
    _PER_LAYER_INPUT,
    Pile(r"(?<=_projections)\.\d+"),
    change(_EMBEDDINGS, PadRows(first(number("vocab_size"), VOCABULARY))),
    _count("altup.active_idx", number("altup_active_idx")),
    _count("altup.num_inputs", number("altup_num_inputs")),
    c.if_stored(k.real("activation_sparsity_scale").per_layer(), _SPARSITY),
)
_GLOBAL_HEAD = number("global_head_dim")
_LOCAL = o.LAYER_TYPE.equals("sliding_attention")
_DOUBLED = first(switch("use_double_wide_mlp") & (LAYER >= o.BLOCKS - _SHARED_KV), False)
GEMMA4: Parts = (
    GEMMA3,
    Rename(rf"{_BLOCK}router\.scale$", r"blk.\1.ffn_gate_inp.scale"),
    Rename(rf"{_BLOCK}.*per_expert_scale$", r"blk.\1.ffn_down_exps.scale"),
    _PER_LAYER_INPUT,
    rope.proportional(_GLOBAL_HEAD),
    *(Expect(key, _GLOBAL_HEAD) for key in (k.KEY_LENGTH, k.VALUE_LENGTH, k.ROPE_DIMS)),
    *(Expect(key, _GEMMA_HEAD) for key in (k.KEY_LENGTH_SWA, k.VALUE_LENGTH_SWA, k.ROPE_DIMS_SWA)),
    Expect(k.FEED_FORWARD, o.FEED_FORWARD * (1 + _DOUBLED)),
    Expect(
        k.KV_HEADS,
        choose(_LOCAL, o.KV_HEADS, first(number("num_global_key_value_heads"), o.KV_HEADS)),
    ),
)

CONV1D = change(r"\.(c_attn|c_proj|c_fc)\.weight$", Transpose())
MULTI_QUERY = Expect(k.KV_HEADS, choose(switch("multi_query"), 1, o.HEADS))
_FALCON_KV = first(
    o.only_if(switch("multi_query") & ~first(switch("new_decoder_architecture"), False), 1),
    number("num_kv_heads", "n_head_kv"),
    k.KV_HEADS,
)
FALCON = (
    c.FOURFOLD,
    c.not_from_config(k.CONTEXT),
    Expect(k.KV_HEADS, _FALCON_KV),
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
    change(r"\.experts\.mlp\.", Reshape(first(o.EXPERTS, k.EXPERTS))),
    change(r"\.experts\.mlp\.w2", Transpose()),
    Expect(k.FEED_FORWARD, number("ffn_config.ffn_hidden_size")),
)
NORMS_BY_HEAD = (Rename(r"(_layernorm)\.norms", r"\1"), Pile(r"(?<=[qk]_layernorm)\.\d+"))
ERNIE = (Rename(r"^ernie\.", "model."), Drop(r"^model\.mtp_", "for multi-token prediction"))
ERNIE_EXPERTS = _count("interleave_moe_layer_step", number("moe_layer_interval"))


def _alternate(suffix: str, axis: int) -> Rewrite:
    def rows(role: str, which: int) -> tuple[str, tuple[Step, ...]]:
        step = Gather(("even rows", "odd rows")[which], (1, 1), None, (which,), axis=axis)
        return f"ffn_{role}_exps.{suffix}", (step,)

    return Rewrite(rf"ffn_gate_up_exps\.{suffix}$", (rows("gate", 0), rows("up", 1)))


_UNPACKED = ~o.SOURCE_PACKED
GPT_OSS = (
    Rename(r"\.sinks$", r"\g<0>.weight"),
    Rename(r"down_proj_bias$", "down_proj.bias"),
    Rename(rf"{_BLOCK}mlp\.experts\.gate_up_proj_bias$", r"blk.\1.ffn_gate_up_exps.bias"),
    change(f"{_GATE_UP}|{_DOWN}", Transpose(), when=_UNPACKED),
    _alternate("weight", -2),
    _alternate("bias", -1),
    c.WINDOWED,
    Expect(k.EXPERT_WIDTH, o.FEED_FORWARD),
)

_RANK, _ROTATED = number("kv_lora_rank"), number("qk_rope_head_dim")
_STILL, _VALUE = number("qk_nope_head_dim"), number("v_head_dim")
LOW_RANK = (
    Expect(k.QUERY_RANK, number("q_lora_rank")),
    Expect(k.KV_RANK, _RANK),
    Expect(k.KEY_LENGTH, _STILL + _ROTATED),
    Expect(k.VALUE_LENGTH, _VALUE),
    Expect(k.ROPE_DIMS, _ROTATED),
)
# Older files keep kv_b whole, and have the sizes above.
_ABSORBED = Has("blk.0.attn_k_b.weight")


def _latent(text: str, which: int) -> tuple[Step, ...]:
    return Gather(text, (_STILL, _VALUE), c.QUERY_HEADS, (which,)), Reshape(c.QUERY_HEADS)


LATENT = (
    LOW_RANK,
    Rewrite(
        r"kv_b_proj",
        (("k_b_proj", (*_latent("K rows", 0), Transpose())), ("v_b_proj", _latent("V rows", 1))),
        _ABSORBED,
    ),
    Expect(k.KV_HEADS, choose(_ABSORBED, 1, o.KV_HEADS)),
    Expect(k.KEY_LENGTH, choose(_ABSORBED, _RANK, _STILL) + _ROTATED),
    Expect(k.VALUE_LENGTH, choose(_ABSORBED, _RANK, _VALUE)),
    Expect(k.KEY_LENGTH_MLA, o.only_if(_ABSORBED, _STILL + _ROTATED)),
    Expect(k.VALUE_LENGTH_MLA, o.only_if(_ABSORBED, _VALUE)),
    c.if_stored(k.ROPE_LOG_MULTIPLIER, number("rope.mscale_all_dim") * 0.1),
)

# RoBERTa numbers positions from after its padding token. The rows before that are cut off.
_OFFSET = first(
    o.only_if(o.one_of(o.MODEL_TYPE, "roberta", "xlm-roberta"), number("pad_token_id") + 1), 0
)
_CLASSIFIER = r"^classifier\.weight$"
BIDIRECTIONAL = Expect(k.CAUSAL, first(False), if_stored=True)
ENCODER = (
    Rename(r"^(bert|roberta|distilbert|model)\.", ""),
    Rename(r"\.gamma$", ".weight"),
    Rename(r"\.beta$", ".bias"),
    Drop(r"^embeddings\.position_ids$", "a buffer, not a weight"),
    Drop(r"^pooler\.dense\.", "the pooler, which no head uses", unless_beside=_CLASSIFIER),
    Drop(r"^(cls\.predictions|cls\.seq_relationship|vocab_)", "a pre-training head"),
    Rename(r"^pooler\.dense\.", "cls."),
    Rename(r"^classifier\.(weight|bias)$", r"cls.output.\1"),
    change(r"position_embeddings\.weight$", KeepRows(_OFFSET)),
    Expect(k.CONTEXT, o.CONTEXT - _OFFSET),
    c.if_stored(k.TOKEN_TYPES, number("type_vocab_size")),
    BIDIRECTIONAL,
)
# The converter has a context of its own for the first published configs, which lack this setting.
NOMIC = (ENCODER, Expect(k.CONTEXT, number("max_position_embeddings") - _OFFSET))
MODERN_BERT = (
    ENCODER,
    Expect(k.WINDOW, number("local_attention")),
    c.if_stored(k.WINDOW_PERIOD, number("global_attn_every_n_layers")),
    c.if_stored(Key("hidden_activation", GGUFValueType.STRING), o.word("hidden_activation")),
)
T5 = (
    Rename(r"^(en|de)coder\.embed_tokens\.", "shared."),
    c.if_stored(k.DECODER_START, number("decoder_start_token_id")),
)
