"""The parts of conversions for state-space, delta-net and convolution blocks."""

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.common import DENSE_FIRST, attending, not_from_config
from ggufscope.architectures.converting.options import computed, first, number, whole
from ggufscope.architectures.converting.record import (
    AddOne,
    Expect,
    Gather,
    Multiply,
    NegateExp,
    Parts,
    Rename,
    Reshape,
    Rewrite,
    change,
)
from ggufscope.architectures.formula import LAYER, Formula, Operand, choose
from ggufscope.architectures.keys import Key

DECAY = change(r"\.A_log$", NegateExp())
_STATE = number("state_size", "d_state", "mamba_d_state", "ssm_state_size")
_GROUPS = number("n_groups", "mamba_n_groups")
_HEADS = number("mamba_n_heads", "mamba_num_heads", "num_heads")
_INNER = first(
    number("mamba_d_ssm"),
    number("mamba_head_dim") * _HEADS,
    number("expand", "mamba_expand") * o.WIDTH,
)
_RANK = computed(int, first(whole("time_step_rank"), whole("mamba_dt_rank")))  # or "auto"

MAMBA = (
    Rename(r"^model\.(backbone|lm_head)", r"\1"),
    DECAY,
    Expect(k.SSM_CONV_KERNEL, number("conv_kernel", "d_conv", "mamba_d_conv")),
    Expect(k.SSM_STATE_SIZE, _STATE),
    Expect(k.SSM_INNER_SIZE, _INNER),
    Expect(k.SSM_TIME_STEP_RANK, _RANK),
)
MAMBA2 = (
    MAMBA,
    change(r"(mixer|mamba)\.norm\.weight$", Reshape(first(_GROUPS, k.SSM_GROUP_COUNT))),
    Expect(k.SSM_TIME_STEP_RANK, _HEADS),
    Expect(k.SSM_GROUP_COUNT, _GROUPS),
)
NO_ATTENTION = (
    not_from_config(k.CONTEXT_LENGTH, k.HEAD_COUNT_KV, k.KEY_LENGTH, k.VALUE_LENGTH),
    Expect(k.HEAD_COUNT, first(0)),
    Expect(k.FEED_FORWARD_LENGTH, first(0)),
)
FALCON_NORMS = Expect(k.flag("ssm.dt_b_c_rms"), o.MODEL_TYPE.equals("falcon_mamba"))
JAMBA_EXPERTS = Rename(r"\.(moe|feed_forward)\.experts\.", ".mlp.experts.")


def _letter(*letters: str) -> Formula:
    """Whether the block is one of these kinds, in either of Nemotron-H's spellings."""
    pattern = first(whole("hybrid_override_pattern"), whole("layers_block_type"))
    return computed(lambda kinds, layer: kinds[layer] in letters, pattern, LAYER)


LAYERS_BY_PATTERN = (
    attending(_letter("*", "attention", "full_attention")),
    Expect(
        k.FEED_FORWARD_LENGTH,
        choose(_letter("E", "moe"), o.EXPERT_WIDTH, o.FEED_FORWARD * _letter("-", "mlp")),
    ),
)
LAYERS_BY_TYPE = attending(
    first(
        o.one_of(o.LAYER_TYPE, "attention", "full_attention"),
        computed(lambda ones, n: n in ones, whole("attn_layer_indices"), LAYER),
        computed(lambda ones, n: n in ones, whole("full_attn_idxs"), LAYER),
        (LAYER % number("attn_layer_period")).equals(number("attn_layer_offset")),
    )
)


def _multipliers(*sizes: Operand) -> list[Multiply]:
    """For runs of rows, and then the rest."""
    steps, start = [], first(0)
    for n, size in enumerate((*sizes, None)):
        steps.append(Multiply(number(f"ssm_multipliers.{n}"), start, size))
        start += 0 if size is None else size
    return steps


FOLDED_MULTIPLIERS: Parts = (
    *(
        change(rf"\b{tensor}\.", Multiply(number(option)))
        for tensor, option in (
            ("gate_proj", "mlp_multipliers.0"),
            ("down_proj", "mlp_multipliers.1"),
            ("k_proj", "key_multiplier"),
            ("[qkv]_proj", "attention_in_multiplier"),
            ("o_proj", "attention_out_multiplier"),
            ("out_proj", "ssm_out_multiplier"),
            ("in_proj", "ssm_in_multiplier"),
            ("lm_head", "lm_head_multiplier"),
            ("embed_tokens", "embedding_multiplier"),
        )
    ),
    change(r"\.in_proj\.", *_multipliers(_INNER, _INNER, _GROUPS * _STATE, _GROUPS * _STATE)),
)


def _adjusted_width(width: float, factor: float, multiple: float) -> float:
    return -(-int(factor * int(2 * width / 3)) // multiple) * multiple


_BLOCK_WIDTH = number("block_ff_dim", "intermediate_size")
SHORT_CONVOLUTIONS = (
    LAYERS_BY_TYPE,
    Rename(r"^lfm\.", "model."),
    DENSE_FIRST,
    Expect(Key("shortconv.l_cache", default=0), number("conv_L_cache")),
)
ADJUSTED_WIDTH = Expect(
    k.FEED_FORWARD_LENGTH,
    choose(
        o.switch("block_auto_adjust_ff_dim"),
        computed(
            _adjusted_width,
            _BLOCK_WIDTH,
            first(number("block_ffn_dim_multiplier"), 1),
            number("block_multiple_of"),
        ),
        _BLOCK_WIDTH,
    ),
)

_KEY_HEADS, _KEY_SIZE = number("linear_num_key_heads"), number("linear_key_head_dim")
_VALUE_HEADS, _VALUE_SIZE = number("linear_num_value_heads"), number("linear_value_head_dim")
_EACH = _VALUE_HEADS // _KEY_HEADS
_QKVZ = (_KEY_SIZE, _KEY_SIZE, _EACH * _VALUE_SIZE, _EACH * _VALUE_SIZE)
_FIRST_FULL = computed(lambda kinds: [*kinds].index("full_attention") + 1, whole("layer_types"))

DELTA_NET = (
    DECAY,
    change(r"(?<!linear_attn\.)norm\.weight$", AddOne()),
    Rewrite(
        r"^(?:model\.)?layers\.(\d+)\.linear_attn\.in_proj_qkvz",
        (
            (r"blk.\1.attn_qkv", (Gather("Q, K and V gathered", _QKVZ, _KEY_HEADS, (0, 1, 2)),)),
            (r"blk.\1.attn_gate", (Gather("Z gathered", _QKVZ, _KEY_HEADS, (3,)),)),
        ),
    ),
    Expect(k.SSM_CONV_KERNEL, number("linear_conv_kernel_dim")),
    Expect(k.SSM_STATE_SIZE, _KEY_SIZE),
    Expect(k.SSM_GROUP_COUNT, _KEY_HEADS),
    Expect(k.SSM_TIME_STEP_RANK, _VALUE_HEADS),
    Expect(k.SSM_INNER_SIZE, _VALUE_HEADS * _VALUE_SIZE),
    Expect(k.FULL_ATTENTION_INTERVAL, first(_FIRST_FULL, number("full_attention_interval"))),
)


def _tiled(tensors: str, axis: int = 0, skip: Operand = 0) -> Rewrite:
    step = Gather("value heads tiled", (1,), _KEY_HEADS, repeat=_EACH, axis=axis, skip=skip)
    return change(rf"linear_attn\.({tensors})\b", step, when=first(_EACH > 1, True))


TILED_VALUE_HEADS = (
    _tiled("in_proj_qkv|conv1d", skip=2 * _KEY_HEADS * _KEY_SIZE),
    _tiled("in_proj_[zab]|A_log|dt_proj"),
    _tiled("out_proj", axis=1),
)
"""The checkpoint keeps a key head's value heads together. ggml broadcasts, so they take turns."""
