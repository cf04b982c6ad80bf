"""RWKV 6 and 7, and the Qwen models distilled into them."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS, LAYER, Dim, Formula, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_WKV_HEAD_SIZE = Key("wkv.head_size", required=True)
_TOKEN_SHIFT_COUNT = Key("token_shift_count", default=2)
_LAYER_NORM_EPSILON, _LAYER_NORM_RMS_EPSILON = (
    k.real(k.LAYER_NORM_EPSILON.name),
    k.real(k.LAYER_NORM_RMS_EPSILON.name),
)
_KEYS = (
    *k.COMMON_KEYS,
    _LAYER_NORM_EPSILON,
    _LAYER_NORM_RMS_EPSILON,
    _WKV_HEAD_SIZE,
    _TOKEN_SHIFT_COUNT,
)


def _constraints(epsilon: Key, shifts: int) -> tuple[Constraint, ...]:
    return (
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(epsilon),
        c.positive(_WKV_HEAD_SIZE, Topic.HEADS),
        Constraint(
            Topic.HEADS,
            _WKV_HEAD_SIZE.divides(k.EMBEDDING_LENGTH),
            "the embedding length must be a multiple of wkv.head_size",
        ),
        Constraint(
            Topic.VALUES, _TOKEN_SHIFT_COUNT.equals(shifts), f"token_shift_count must be {shifts}"
        ),
    )


def _vectors(*roles: str) -> p.Tensors:
    return p.group(*(p.values(f"{role}.weight", k.EMBEDDING_LENGTH) for role in roles))


def _square(*roles: str) -> p.Tensors:
    return p.group(
        *(p.matrix(f"time_mix_{role}", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH) for role in roles)
    )


def _fused_mix(count: Formula | int) -> p.Part:
    return p.values("time_mix_lerp_fused.weight", k.EMBEDDING_LENGTH, 1, 1, count)


_EMBEDDINGS = p.group(
    p.EMBEDDING, p.layer_norm("token_embd_norm"), p.layer_norm("output_norm"), p.OUTPUT
)
_NORMS = p.group(p.layer_norm("attn_norm"), p.layer_norm("attn_norm_2"))
_CHANNEL_MIX = p.group(
    _vectors("channel_mix_lerp_k"),
    p.matrix("channel_mix_key", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.matrix("channel_mix_value", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)


def _low_rank(stem: str, rank: Formula) -> p.Tensors:
    return p.matrix(f"{stem}1", k.EMBEDDING_LENGTH, rank), p.matrix(
        f"{stem}2", rank, k.EMBEDDING_LENGTH
    )


_TIME_MIX_EXTRA_DIM = Key("time_mix_extra_dim", required=True)
_TIME_MIX_6 = p.group(
    p.matrix("time_mix_w1", k.EMBEDDING_LENGTH, 5 * _TIME_MIX_EXTRA_DIM),
    p.matrix("time_mix_w2", _TIME_MIX_EXTRA_DIM, k.EMBEDDING_LENGTH, 5),
    _vectors("time_mix_lerp_x", "time_mix_decay"),
    _low_rank("time_mix_decay_w", Key("time_decay_extra_dim", required=True)),
    _square("receptance", "gate", "output"),
)
_FUSED = Has("time_mix_lerp_fused.weight")
_SEPARATE_MIXES = _vectors(*(f"time_mix_lerp_{letter}" for letter in "wkvrg"))
_KV_WIDTH = k.HEAD_COUNT_KV.otherwise(k.EMBEDDING_LENGTH // _WKV_HEAD_SIZE) * _WKV_HEAD_SIZE

RWKV6 = Spec(
    name="rwkv6",
    keys=(*_KEYS, Key("rescale_every_n_layers", default=0)),
    tensors=_EMBEDDINGS,
    stacks=p.blocks(
        _NORMS,
        _TIME_MIX_6,
        # Older files keep the five mixing vectors apart.
        p.optional_when(Has("time_mix_lerp_w.weight"), _fused_mix(5)),
        p.computed_when(
            ~_FUSED, p.optional_when(_FUSED | ~Has("time_mix_lerp_w.weight"), _SEPARATE_MIXES)
        ),
        p.values("time_mix_first.weight", _WKV_HEAD_SIZE, k.EMBEDDING_LENGTH // _WKV_HEAD_SIZE),
        _square("key", "value"),
        p.layer_norm("time_mix_ln"),
        _CHANNEL_MIX,
        _vectors("channel_mix_lerp_r"),
        p.matrix("channel_mix_receptance", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    ),
    constraints=(
        *_constraints(_LAYER_NORM_EPSILON, shifts=2),
        Constraint(
            Topic.HEADS,
            _KV_WIDTH.equals(k.EMBEDDING_LENGTH),
            "each head needs its own key and value",
        ),
    ),
    position=positions.NONE,
    cache=caches.hybrid(ALWAYS, k.EMBEDDING_LENGTH * (_TOKEN_SHIFT_COUNT + _WKV_HEAD_SIZE)),
)

_GROUPED = Constraint(
    Topic.HEADS,
    _KV_WIDTH.divides(k.EMBEDDING_LENGTH),
    "the number of heads must be a multiple of the key/value head count",
)

RWKV6QWEN2 = RWKV6.variant(
    "rwkv6qwen2",
    tensors=p.group(p.UNTIED_EMBEDDINGS, p.optional(p.bias("output_norm", k.EMBEDDING_LENGTH))),
    stacks=p.blocks(
        p.NORMS,
        _TIME_MIX_6,
        _fused_mix(5),
        p.matrix("time_mix_key", k.EMBEDDING_LENGTH, _KV_WIDTH),
        p.matrix("time_mix_value", k.EMBEDDING_LENGTH, _KV_WIDTH),
        p.optional(
            p.bias("time_mix_key", _KV_WIDTH),
            p.bias("time_mix_value", _KV_WIDTH),
            p.bias("time_mix_receptance", k.EMBEDDING_LENGTH),
        ),
        p.GATED_FFN,
    ),
    constraints=(*_constraints(_LAYER_NORM_RMS_EPSILON, shifts=1), _GROUPED),
)

_ICLR_LORA_RANK = Key("attention.iclr_lora_rank", required=True)
_VALUE_RESIDUAL_MIX_LORA_RANK = Key("attention.value_residual_mix_lora_rank", required=True)
_TIME_MIX_7 = p.group(
    _vectors("time_mix_w0", "time_mix_a0", "time_mix_k_k", "time_mix_k_a", "time_mix_r_k"),
    _low_rank("time_mix_w", Key("attention.decay_lora_rank", required=True)),
    _low_rank("time_mix_a", _ICLR_LORA_RANK),
    # Later blocks mix their values with those of block 0, which has only placeholders.
    p.computed_when(
        LAYER > 0,
        _vectors("time_mix_v0"),
        _low_rank("time_mix_v", choose(LAYER > 0, _VALUE_RESIDUAL_MIX_LORA_RANK, _ICLR_LORA_RANK)),
    ),
    _square("key", "value", "receptance", "output"),
)
_GATE = _low_rank("time_mix_g", Key("attention.gate_lora_rank", default=0))

RWKV7 = RWKV6.variant(
    "rwkv7",
    keys=_KEYS,
    stacks=p.blocks(
        _NORMS, _TIME_MIX_7, _GATE, _fused_mix(6), p.layer_norm("time_mix_ln"), _CHANNEL_MIX
    ),
    constraints=_constraints(_LAYER_NORM_EPSILON, shifts=2),
)

_GATED = Has("time_mix_g1.weight") & Has("time_mix_g2.weight")
_FIVE_MIXES = Dim("time_mix_lerp_fused.weight", 3).equals(5)  # the sixth is for the gate

ARWKV7 = RWKV7.variant(
    "arwkv7",
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        _TIME_MIX_7,
        p.optional_when(_FIVE_MIXES, _GATE),
        _fused_mix(choose(_FIVE_MIXES & ~_GATED, 5, 6)),
        p.computed_when(
            Has("time_mix_ln.weight") & Has("time_mix_ln.bias"),
            p.optional(p.layer_norm("time_mix_ln")),
        ),
        p.GATED_FFN,
    ),
    constraints=_constraints(_LAYER_NORM_RMS_EPSILON, shifts=1),
)

SPECS = RWKV6, RWKV6QWEN2, RWKV7, ARWKV7
