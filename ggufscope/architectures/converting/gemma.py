"""The parts of Gemma's conversions."""

import math
from statistics import NormalDist

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.converting.options import computed, first, number, switch
from ggufscope.architectures.converting.record import (
    Expect,
    KeepRows,
    PadRows,
    Parts,
    Pile,
    Rename,
    change,
)
from ggufscope.architectures.formula import LAYER, VOCABULARY, choose
from ggufscope.architectures.keys import Key

_GEMMA_HEAD = first(o.STATED_HEAD_SIZE, o.only_if(o.given(o.MODEL_TYPE), 256))
GEMMA = (rope.rotating(_GEMMA_HEAD), rope.usual_base(1e4))
_SOFTCAP = k.real("final_logit_softcapping")
_EMBEDDINGS = r"embed_tokens(_per_layer)?\.weight$"
GEMMA3 = (
    GEMMA,
    c.WINDOWED,
    rope.usual_base(1e6),
    change(r"embed_tokens\.weight$", KeepRows(stop=VOCABULARY), when=VOCABULARY > 0),
    Expect(_SOFTCAP, number(_SOFTCAP.name)),
)
_SHARED_KV = number("num_kv_shared_layers")
_PER_LAYER_INPUT = (
    Rename(r"(_scale|layer_scalar)$", r"\1.weight"),
    Expect(Key("attention.shared_kv_layers", default=0), _SHARED_KV, if_stored=True),
    c.stored_count("embedding_length_per_layer_input", number("hidden_size_per_layer_input")),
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
    c.stored_count("altup.active_idx", number("altup_active_idx")),
    c.stored_count("altup.num_inputs", number("altup_num_inputs")),
    c.if_stored(k.real("activation_sparsity_scale").per_layer(), _SPARSITY),
)
_GLOBAL_HEAD = number("global_head_dim")
_LOCAL = o.LAYER_TYPE.equals("sliding_attention")
_DOUBLED = first(switch("use_double_wide_mlp") & (LAYER >= o.BLOCKS - _SHARED_KV), False)
GEMMA4: Parts = (
    GEMMA3,
    Rename(rf"{c.BLOCK}router\.scale$", r"blk.\1.ffn_gate_inp.scale"),
    Rename(rf"{c.BLOCK}.*per_expert_scale$", r"blk.\1.ffn_down_exps.scale"),
    _PER_LAYER_INPUT,
    rope.proportional(_GLOBAL_HEAD),
    *(Expect(key, _GLOBAL_HEAD) for key in (k.KEY_LENGTH, k.VALUE_LENGTH, k.ROPE_DIMENSION_COUNT)),
    *(
        Expect(key, _GEMMA_HEAD)
        for key in (k.KEY_LENGTH_SWA, k.VALUE_LENGTH_SWA, k.ROPE_DIMENSION_COUNT_SWA)
    ),
    Expect(k.FEED_FORWARD_LENGTH, o.FEED_FORWARD * (1 + _DOUBLED)),
    Expect(
        k.HEAD_COUNT_KV,
        choose(_LOCAL, o.KV_HEADS, first(number("num_global_key_value_heads"), o.KV_HEADS)),
    ),
)
