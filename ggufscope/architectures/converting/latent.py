"""The parts of conversions for latent attention, as DeepSeek has it."""

import operator

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import recurrent, rope
from ggufscope.architectures.converting.options import computed, first, number, whole
from ggufscope.architectures.converting.record import (
    Expect,
    Gather,
    Reshape,
    Rewrite,
    Step,
    Transpose,
)
from ggufscope.architectures.formula import LAYER, VOCABULARY, Has, choose

_RANK, _ROTATED = number("kv_lora_rank"), number("qk_rope_head_dim")
_STILL, _VALUE = number("qk_nope_head_dim"), number("v_head_dim")
LOW_RANK = (
    Expect(k.Q_LORA_RANK, number("q_lora_rank")),
    Expect(k.KV_LORA_RANK, _RANK),
    Expect(k.KEY_LENGTH, _STILL + _ROTATED),
    Expect(k.VALUE_LENGTH, _VALUE),
    Expect(k.ROPE_DIMENSION_COUNT, _ROTATED),
)
# Older files keep kv_b whole, and have the sizes above.
_ABSORBED = ~Has("blk.0.attn_kv_b.weight")


def _latent(text: str, which: int) -> tuple[Step, ...]:
    return Gather(text, (_STILL, _VALUE), c.QUERY_HEADS, (which,)), Reshape(c.QUERY_HEADS)


_SPLIT = Rewrite(
    r"kv_b_proj",
    (("k_b_proj", (*_latent("K rows", 0), Transpose())), ("v_b_proj", _latent("V rows", 1))),
    _ABSORBED,
)
LATENT = (
    c.SPARE_BLOCKS,
    LOW_RANK,
    _SPLIT,
    Expect(k.HEAD_COUNT_KV, choose(_ABSORBED, 1, o.KV_HEADS)),
    Expect(k.KEY_LENGTH, choose(_ABSORBED, _RANK, _STILL) + _ROTATED),
    Expect(k.VALUE_LENGTH, choose(_ABSORBED, _RANK, _VALUE)),
    Expect(k.KEY_LENGTH_MLA, o.only_if(_ABSORBED, _STILL + _ROTATED)),
    Expect(k.VALUE_LENGTH_MLA, o.only_if(_ABSORBED, _VALUE)),
    rope.log_multiplier(0.1),
)

# llama.cpp takes a file that names no gating function for DeepSeek-V2, or else for GLM-4.7-Flash.
_FLASH = o.one_of(k.BLOCK_COUNT, 47, 48) & VOCABULARY.equals(154880)
_BIASED = first(o.word("topk_method").equals("noaux_tc"), o.MODEL_TYPE.equals("deepseek_v3"))
DEEPSEEK_ROUTING = c.routing(
    choose(_FLASH, c.SIGMOID, c.SOFTMAX), usually=o.only_if(_BIASED, c.SIGMOID)
)
INDEXER = (
    c.stored_count("attention.indexer.head_count", number("index_n_heads")),
    c.stored_count("attention.indexer.key_length", number("index_head_dim")),
    c.stored_count("attention.indexer.top_k", number("index_topk")),
)
_ATTENDS = computed(operator.contains, whole("linear_attn_config.full_attn_layers"), LAYER + 1)
KIMI_LINEAR = (
    _SPLIT,
    c.NUMBERED_EXPERTS,
    c.SCALED_EXPERTS,
    c.DENSE_FIRST,
    recurrent.DECAY,
    rope.NO_ROPE,
    Expect(k.CONTEXT_LENGTH, first(o.CONTEXT, number("model_max_length"))),
    Expect(k.Q_LORA_RANK, number("q_lora_rank")),
    Expect(k.KV_LORA_RANK, _RANK),
    Expect(k.HEAD_COUNT_KV, _ATTENDS * 1),
    Expect(k.KEY_LENGTH, _RANK + _ROTATED),
    c.not_from_config(k.VALUE_LENGTH),
    Expect(k.KEY_LENGTH_MLA, _STILL + _ROTATED),
    Expect(k.VALUE_LENGTH_MLA, _VALUE),
    Expect(k.SSM_CONV_KERNEL, number("linear_attn_config.short_conv_kernel_size")),
    c.stored_count("kda.head_dim", number("linear_attn_config.head_dim")),
)
