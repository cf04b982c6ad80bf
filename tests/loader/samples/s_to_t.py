"""Samples for the records of families/s_to_t.py."""

from tests.loader.sample import EXPERTS, NEXTN, UNGROUPED, WIDE_HEADS, WINDOW, Sample

_QWEN3 = WIDE_HEADS
_SLIDING = WIDE_HEADS | WINDOW | {"rope.freq_base_swa": 7000.0}
_SLIDING |= {"rope.dimension_count": 12, "rope.dimension_count_swa": 24}
_PARTIAL = {"rope.dimension_count": 4}
_ONE_KV_HEAD = {"attention.head_count_kv": 1}


def _sliding(blocks):
    flags = [block % 3 > 0 for block in range(blocks)]
    keys = {"attention.sliding_window_pattern": flags, "rope.freq_base_swa": 7000.0}
    return EXPERTS | WIDE_HEADS | WINDOW | keys


def _step(blocks):
    return _sliding(blocks) | {
        "attention.head_count": [6, 10, 10, 6, 10][:blocks],
        "attention.head_count_kv": [2] * blocks,
        "swiglu_clamp_exp": [0.0, 0.0, 7.0, 7.0, 0.0][:blocks],
    }


_DENSE = "blk.[04].ffn_gate.weight blk.[04].ffn_up.weight blk.[04].ffn_down.weight"
_ROUTED = "blk.[123].ffn_gate_inp.weight blk.[123].ffn_*exps.weight blk.[123].exp_probs_b.bias"
_STEP = f"{_DENSE} {_ROUTED} blk.[123].*_shexp.weight attn_[qk]_norm.weight attn_gate.weight"
_ENCODER = UNGROUPED | {"attention.causal": False}

SAMPLES = [
    Sample("seed_oss", WIDE_HEADS, "output.weight attn_?.bias"),
    Sample("sensenova_u1", _QWEN3 | {"rope.freq_base_spatial": 9000.0}),
    Sample("smallthinker", EXPERTS | WIDE_HEADS),
    Sample("smallthinker/sliding", EXPERTS | WIDE_HEADS | WINDOW | {"block_count": 6}),
    Sample("smollm3"),
    Sample("spark2_5", _SLIDING | {"attention.sliding_window_pattern": [True, True, True, False]}),
    Sample("stablelm", UNGROUPED | _PARTIAL, tensors="ffn_norm.* attn_[qkv].bias"),
    Sample("stablelm/parallel", _PARTIAL, tensors="attn_[qk]_norm.weight"),
    Sample("starcoder", _ONE_KV_HEAD),
    Sample("starcoder2", tensors="attn_[qkv].bias"),
    Sample("step35", _step(4), tensors=f"{_STEP} rope_freqs.weight"),
    Sample(
        "step35/mtp", _step(5) | NEXTN, tensors=f"{_STEP} attn_[qkv].weight", without="attn_qkv.*"
    ),
    Sample("talkie", UNGROUPED),
    Sample("tiny-voca", _ENCODER),
]
