"""What every conversion does, and the parts that many share."""

import math

from gguf import Keys

from ggufscope.architectures import keys as k
from ggufscope.architectures import spec_for
from ggufscope.architectures.conversion import (
    AddOne,
    Conversion,
    Drop,
    Expect,
    Fixed,
    FixedFlag,
    Gather,
    NegateExp,
    Parts,
    PermuteForRope,
    Rename,
    Renumber,
    Rewrite,
    StackTensors,
    Transpose,
    Unsupported,
    Unused,
    Windows,
    change,
)
from ggufscope.architectures.converting import harmless, rope
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.harmless import unused as unused
from ggufscope.architectures.converting.options import computed, first, number, switch, whole, word
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, Has, Operand
from ggufscope.architectures.keys import Key

BLOCK = r"^model\.layers\.(\d+)\."
SOFTMAX, SIGMOID = 1, 2
GATINGS = {"softmax": SOFTMAX, "sigmoid": SIGMOID, "sqrtsoftplus": 4}
_GATING_NAME = word(
    "scoring_func",
    "score_function",
    "score_func",
    "expert_selection_fn",
    "moe_router_activation_func",
)
_VISION_AND_AUDIO = (
    r"^(?!(model\.|transformer\.)?(layers|h)\.\d).*?"  # but not inside the language model's blocks
    r"(visual\.|(vision|audio)[._]|projector\.|image_newline|connector\.|talker\.|(token|code)2wav\."
    r"|^(mlp[0-9]|vit|vpm|siglip2|conformer|merger|resampler|sound_\w+)\.|patch_(embed|merge))"
)
_LAYER_NORM_EPSILONS = ("layer_norm_eps", "layer_norm_epsilon", "norm_epsilon")
_NEXTN_LAYERS = number("num_nextn_predict_layers", "mtp_num_hidden_layers")
_IS_CAUSAL_LM = computed(lambda name: name.endswith("ForCausalLM"), word("architectures.0"))
_RMS_EPSILONS = ("rms_norm_eps", "norm_eps")
SMALL_EPSILON = 2e-5
"""Epsilons up to this are taken to give the same output."""

# A transform needs these even where there is no config.
QUERY_HEADS = first(o.NUM_ATTENTION_HEADS, k.HEAD_COUNT)
KEY_HEADS = first(o.NUM_KEY_VALUE_HEADS, o.NUM_ATTENTION_HEADS, k.HEAD_COUNT_KV)

GATING = Key("expert_gating_func", default=0)
_EXPERT_WEIGHTS_SCALE = k.real("expert_weights_scale")
_EXPERT_WEIGHTS_NORM = k.flag("expert_weights_norm")
_ROUTED_SCALING_FACTOR = number("routed_scaling_factor", "route_scale", "moe_routed_scaling_factor")
_NORM_TOPK_PROB = switch("norm_topk_prob", "route_norm")
_SHARED_EXPERTS = number("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_DENSE_BLOCKS = number("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
_SHARED_WIDTH = number(
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
)


def if_stored(key: Key, value: Formula) -> Expect:
    """Expect a value of a key only if the file has the key."""
    return Expect(key, value, if_stored=True)


def stored_count(name: str, value: Formula) -> Expect:
    """`if_stored` for an integer key, by its name."""
    return if_stored(Key(name), value)


def fixed(**values: Operand) -> Parts:
    """Expect these settings to have the values that llama.cpp hard-codes."""
    return tuple(Fixed(whole(name), value) for name, value in values.items())


def epsilon_of(norms: str, epsilon: Operand, name: str = "rms_norm_eps") -> Unsupported:
    """llama.cpp has one epsilon, and transformers gives these norms another."""
    own = k.LAYER_NORM_RMS_EPSILON
    apart = computed(lambda *both: max(both) > SMALL_EPSILON and not _close(*both), own, epsilon)
    return Unsupported(name, apart, f"{norms} have their own epsilon, and llama.cpp has only one")


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _switched_off(name: str, tensor: str) -> Unsupported:
    """transformers passes over a tensor that this switch turns off, and llama.cpp applies it."""
    off = o.IsField(name) & ~switch(name) & Has(tensor)
    return Unsupported(name, off, f"config.json turns off {tensor}, and llama.cpp applies it")


def not_from_config(*keys: Key) -> Parts:
    """Skip these keys: the converter hard-codes them, or the setting means something else."""
    return tuple(Expect(key, o.UNKNOWN) for key in keys)


_NAMES = (
    Rename(r"language_model\.|text_model\.|^thinker\.", ""),
    Rename(r"(e_score_correction)_bias$", r"\1.bias"),
    Rename(r"\.expert_bias$", r"\g<0>.bias"),
    Rename(r"\.dt_bias$", ".dt_proj.bias"),
    Rename(r"\.experts\.down_proj$", r"\g<0>.weight"),
    # The gguf package maps this name for only some of the architectures that have it.
    Rename(
        r"^(?:model\.)?layers\.(\d+)\.(?:\w+\.)?experts\.gate_up_proj(\.weight)?$",
        r"blk.\1.ffn_gate_up_exps.weight",
    ),
    Drop(r"\.(rotary_\w+\.inv_freq|att(entio)?n\.(masked_)?bias)$", "a buffer, not a weight"),
    Drop(_VISION_AND_AUDIO, "for a projector"),
    StackTensors(r"(?<=\.experts)\.\d+"),
    # It lacks these, of a block for multi-token prediction, for some too.
    Rewrite(rf"{BLOCK}(eh_proj|[eh]norm|embed_tokens)\.", ((r"blk.\1.nextn.\2.", ()),)),
    Rewrite(rf"{BLOCK}shared_head\.", ((r"blk.\1.nextn.shared_head_", ()),)),
)
# If the heads are wrong, that is the one fault to name.
_HEAD_SIZE = first(
    o.HEAD_DIM,
    o.only_if(
        k.HEAD_COUNT.equals(o.NUM_ATTENTION_HEADS) & k.EMBEDDING_LENGTH.equals(o.HIDDEN_SIZE),
        o.HEAD_SIZE,
    ),
)
_SIZES = (
    Expect(k.CONTEXT_LENGTH, o.MAX_POSITION_EMBEDDINGS),
    Expect(k.BLOCK_COUNT, o.NUM_HIDDEN_LAYERS + first(k.NEXTN_PREDICT_LAYERS, 0)),
    if_stored(k.NEXTN_PREDICT_LAYERS, o.only_if(k.NEXTN_PREDICT_LAYERS > 0, _NEXTN_LAYERS)),
    Expect(k.DECODER_BLOCK_COUNT, number("num_decoder_layers")),
    Expect(k.EMBEDDING_LENGTH, o.HIDDEN_SIZE),
    Expect(k.FEED_FORWARD_LENGTH, o.INTERMEDIATE_SIZE),
    Expect(k.HEAD_COUNT, o.NUM_ATTENTION_HEADS),
    Expect(k.HEAD_COUNT_KV, o.NUM_KEY_VALUE_HEADS),
    Expect(k.KEY_LENGTH, _HEAD_SIZE),
    Expect(k.VALUE_LENGTH, _HEAD_SIZE),
    Expect(k.RELATIVE_BUCKETS_COUNT, number("relative_attention_num_buckets")),
    if_stored(k.VOCAB_SIZE, number("vocab_size")),
    if_stored(k.LAYER_NORM_RMS_EPSILON, number(*_RMS_EPSILONS, *_LAYER_NORM_EPSILONS)),
    if_stored(k.LAYER_NORM_EPSILON, number(*_LAYER_NORM_EPSILONS, *_RMS_EPSILONS)),
    if_stored(k.SLIDING_WINDOW, o.SLIDING_WINDOW),
    if_stored(k.real("attn_logit_softcapping"), number("attn_logit_softcapping")),
    if_stored(k.real("final_logit_softcapping"), number("final_logit_softcapping")),
    Expect(k.CAUSAL, first(switch("is_causal"), o.only_if(_IS_CAUSAL_LM & ~k.CAUSAL, True))),
)
_EXPERTS = (
    Expect(k.EXPERT_COUNT, o.NUM_EXPERTS),
    Expect(
        k.EXPERT_USED_COUNT,
        number(
            "num_experts_per_tok",
            "num_experts_per_token",
            "top_k_experts",
            "moe_k",
            "ffn_config.moe_top_k",
        ),
    ),
    if_stored(k.EXPERT_FEED_FORWARD_LENGTH, o.MOE_INTERMEDIATE_SIZE),
    if_stored(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, _SHARED_WIDTH),
    if_stored(k.EXPERT_SHARED_COUNT, _SHARED_EXPERTS),
    if_stored(k.LEADING_DENSE_BLOCK_COUNT, _DENSE_BLOCKS),
    Expect(k.EXPERT_GROUP_COUNT, number("n_group", "num_expert_group"), unset=1, if_stored=True),
    Expect(k.EXPERT_GROUP_USED_COUNT, number("topk_group"), unset=1, if_stored=True),
    if_stored(GATING, computed(GATINGS.get, _GATING_NAME)),
    if_stored(_EXPERT_WEIGHTS_SCALE, _ROUTED_SCALING_FACTOR),
    if_stored(_EXPERT_WEIGHTS_NORM, _NORM_TOPK_PROB),
)
_OTHER_SETTINGS = (
    Windows(
        first(o.LAYER_TYPE.equals("sliding_attention"), number("max_window_layers") <= LAYER, True),
        o.only_if(first(o.IsField("sliding_window"), True), o.SLIDING_WINDOW),
    ),
    unused("use_sliding_window max_window_layers"),
    fixed(add_cross_attention=False),
    Unused("is_decoder", ~o.IsField("is_decoder")),  # transformers 4 saved it for any model
    _switched_off("attention_bias", "blk.0.attn_q.bias"),
    _switched_off("mlp_bias", "blk.0.ffn_up.bias"),
    harmless.ANY_FILE,
    harmless.OTHER_PARTS,
    harmless.SHAPES,
)


def conversion(*parts: Parts, tried: bool = True, names_as: str = "llama") -> Conversion:
    """A language model's conversion: the parts common to all, then these."""
    return Conversion(
        (_NAMES, _SIZES, _EXPERTS, rope.ROPE_KEYS, _OTHER_SETTINGS, parts),
        tried=tried,
        names_as=names_as,
    )


NOT_KNOWN = Conversion(conversion(rope.dimension_count()).parts, known=NEVER, tried=False)


def conversion_for(name: str | None) -> Conversion:
    """What llama.cpp's converter does for that architecture, as far as it is known."""
    spec = spec_for(name)
    return spec.conversion if spec and spec.conversion else NOT_KNOWN


def halves(pattern: str, one: str, other: str, *, axis: int = 0, when: Formula = ALWAYS) -> Rewrite:
    """Split the matching tensors in two along an axis."""
    first_half = Gather("first half", (1, 1), take=(0,), axis=axis)
    second_half = Gather("second half", (1, 1), take=(1,), axis=axis)
    return Rewrite(pattern, ((one, (first_half,)), (other, (second_half,))), when)


SCALED_EXPERTS = Expect(_EXPERT_WEIGHTS_SCALE, _ROUTED_SCALING_FACTOR, unset=1.0)
NORMALIZED_EXPERTS = Expect(_EXPERT_WEIGHTS_NORM, _NORM_TOPK_PROB)
DENSE_FIRST = Expect(k.LEADING_DENSE_BLOCK_COUNT, _DENSE_BLOCKS)


def routing(unset: Operand, *, usually: Operand = o.UNKNOWN) -> Parts:
    """Expect the keys that configure the expert router.

    The gating function is `unset` if the file names none, and `usually` if the config names none.
    """
    return (
        Expect(GATING, first(computed(GATINGS.get, _GATING_NAME), usually), unset),
        SCALED_EXPERTS,
        NORMALIZED_EXPERTS,
        DENSE_FIRST,
        Expect(k.EXPERT_SHARED_COUNT, _SHARED_EXPERTS),
    )


def gating(function: int) -> Expect:
    """Expect this gating function, unless the config names one."""
    return Expect(GATING, first(computed(GATINGS.get, _GATING_NAME), function))


def normalizes_experts(always: bool) -> Fixed:
    """llama.cpp always, or never, normalizes the expert weights of this architecture."""
    return Fixed(_NORM_TOPK_PROB, always)


def attention_layers(blocks: Formula) -> Expect:
    """Expect KV heads only in these blocks, which is how a hybrid marks its attention blocks."""
    return Expect(k.HEAD_COUNT_KV, o.NUM_KEY_VALUE_HEADS * blocks)


def multiplier(key: str, value: Formula, unset: Operand = 1.0) -> Expect:
    """Expect an f32 scale, for which llama.cpp uses `unset` if the key is absent or 0."""
    return Expect(k.real(key), value, unset)


UNPREFIXED = Rename(r"^transformer\.", "")
OWN_CONTEXT = (not_from_config(k.CONTEXT_LENGTH), unused("max_position_embeddings"))
FULL_WIDTH_EXPERTS = Expect(k.EXPERT_FEED_FORWARD_LENGTH, o.INTERMEDIATE_SIZE)
PERMUTED_QK = (
    change(r"q_proj\.(weight|bias)$", PermuteForRope(QUERY_HEADS)),
    change(r"k_proj\.(weight|bias)$", PermuteForRope(KEY_HEADS)),
)
NORMS_PLUS_ONE = change(r"norm\.weight$", AddOne())
NUMBERED_EXPERTS = Rename(
    r"^(?:model\.)?(layers\.\d+)\.(?:block_sparse_moe|feed_forward)(\.experts\.\d+\.w\d)",
    r"\1.feed_forward\2",
)
DEFAULT_FFN_LENGTH = Expect(
    k.FEED_FORWARD_LENGTH, first(o.INTERMEDIATE_SIZE, number("ffn_hidden_size"), 4 * o.HIDDEN_SIZE)
)
QKV_BY_HEAD = change(r"query_key_value\.", Gather("Q, K and V gathered", (1, 1, 1), QUERY_HEADS))
PARALLEL_RESIDUAL = Expect(
    k.flag("use_parallel_residual"), switch("use_parallel_residual"), if_stored=True
)
CLAMP_KQV = Expect(k.real("attention.clamp_kqv"), number("clip_qkv", "attn_config.clip_qkv"))
LOGIT_SCALE = multiplier("logit_scale", number("logit_scale"))
GRANITE_SCALES = (
    multiplier("embedding_scale", number("embedding_multiplier")),
    multiplier("residual_scale", number("residual_multiplier")),
    multiplier("logit_scale", number("logits_scaling")),
    multiplier(
        "attention.scale", number("attention_multiplier"), computed(math.pow, o.HEAD_SIZE, -0.5)
    ),
)
SLIDING_WINDOW = (
    Expect(k.SLIDING_WINDOW, o.SLIDING_WINDOW),
    Windows(
        first(
            o.LAYER_TYPE.equals("sliding_attention"),
            computed(
                lambda n, period: (n + 1) % period > 0, LAYER, whole("sliding_window_pattern")
            ),
        ),
        o.SLIDING_WINDOW,
    ),
    unused("sliding_window_pattern"),
)
ROPE_BUT_IN_FOURTH = (
    Fixed(
        first(number("no_rope_layers") > 0, (LAYER + 1) % number("no_rope_layer_interval") > 0),
        (LAYER + 1) % 4 > 0,
    ),
    unused("no_rope_layer_interval"),
)
"""llama.cpp leaves RoPE out of every fourth block."""

_MTP_NAMES = {
    "fc": "eh_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head.norm",
}
MTP_BLOCKS: Parts = (
    Rename(r"^model\.mtp\.", "mtp."),
    *(Rename(rf"^mtp\.{old}\.", f"mtp.layers.0.{new}.") for old, new in _MTP_NAMES.items()),
    Renumber(r"(?<=^mtp\.layers\.)\d+", o.NUM_HIDDEN_LAYERS + LAYER),
    Drop(r"^mtp\.", "for multi-token prediction", k.NEXTN_PREDICT_LAYERS.equals(0)),
    Rename(r"^mtp\.", "model."),
)
"""Blocks for multi-token prediction follow the others, unless the GGUF was made without them."""
UNUSED_NEXTN_BLOCKS = Drop(
    r"^model\.layers\.\d+\.",
    "for multi-token prediction",
    k.NEXTN_PREDICT_LAYERS.equals(0)
    & (LAYER >= o.NUM_HIDDEN_LAYERS)
    & (o.NUM_HIDDEN_LAYERS + number("num_nextn_predict_layers", "num_mtp_layers") > LAYER),
)

NO_LEADING_SPACE = FixedFlag(Keys.Tokenizer.ADD_PREFIX, False)
ADDS_BOS = FixedFlag(Keys.Tokenizer.ADD_BOS, True)
ADDS_NO_BOS = FixedFlag(Keys.Tokenizer.ADD_BOS, False)
ADDS_EOS = FixedFlag(Keys.Tokenizer.ADD_EOS, True)

BIDIRECTIONAL = Expect(k.CAUSAL, o.first(False), if_stored=True)
GATE_UP_EXPS, DOWN_EXPS = r"ffn_gate_up_exps\.weight$", r"\.experts\.down_proj\.weight$"
# transformers 5 saves some of these the way llama.cpp wants them.
TRANSPOSED_EXPERTS = (
    change(GATE_UP_EXPS, Transpose(), when=o.first(o.SOURCE_ROWS.equals(o.HIDDEN_SIZE), True)),
    change(DOWN_EXPS, Transpose(), when=o.first(o.SOURCE_COLUMNS.equals(o.HIDDEN_SIZE), True)),
)
HALF_ROPE = rope.dimension_count(share=0.5)
NEGATED_A_LOG = change(r"\.A_log$", NegateExp())
LAYERS_BY_TYPE = attention_layers(
    o.first(
        o.one_of(o.LAYER_TYPE, "attention", "full_attention"),
        o.computed(lambda ones, n: n in ones, o.whole("attn_layer_indices"), LAYER),
        o.computed(lambda ones, n: n in ones, o.whole("full_attn_idxs"), LAYER),
        (LAYER % o.number("attn_layer_period")).equals(o.number("attn_layer_offset")),
    )
)
