"""Samples for the records of families/mimo.py."""

from tests.loader.sample import EXPERTS, NEXTN, WIDE_HEADS, WINDOW, Sample


def _sliding(blocks):
    flags = [block % 3 > 0 for block in range(blocks)]
    keys = {"attention.sliding_window_pattern": flags, "rope.freq_base_swa": 7000.0}
    return EXPERTS | WIDE_HEADS | WINDOW | keys


def _mimo(blocks):
    return _sliding(blocks) | {
        "attention.head_count_kv": [1, 2, 2, 1, 2][:blocks],
        "attention.value_length": 20,
        "rope.dimension_count": 8,
    }


_DENSE = "blk.[04].ffn_gate.weight blk.[04].ffn_up.weight blk.[04].ffn_down.weight"
_ROUTED = "blk.[123].ffn_gate_inp.weight blk.[123].ffn_*exps.weight blk.[123].exp_probs_b.bias"
_MIMO = f"{_DENSE} {_ROUTED} blk.[124].attn_sinks.weight"

SAMPLES = [
    Sample("mimo2", _mimo(4), tensors=_MIMO),
    Sample(
        "mimo2/mtp", _mimo(5) | NEXTN, tensors=f"{_MIMO} attn_qkv.weight layer_output_norm.weight"
    ),
]
