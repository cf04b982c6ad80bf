"""Samples for the records of families/gemma4.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, WINDOW, Sample

_FLAGS = "attention.sliding_window_pattern"
_GEMMA4 = WIDE_HEADS | WINDOW | {_FLAGS: [True, False, True, False], "rope.freq_base_swa": 9000.0}
_GEMMA4 |= {"attention.key_length_swa": 16, "attention.value_length_swa": 16}
_GEMMA4 |= {"rope.dimension_count": 24, "rope.dimension_count_swa": 16}
_SMALL = {"attention.shared_kv_layers": 2, "feed_forward_length": [80, 80, 160, 160]}
_LARGE = {"attention.head_count_kv": [3, 1, 3, 1], "embedding_length_per_layer_input": 0}
_ASSISTANT = {"nextn_predict_layers": 4, "embedding_length_out": 112}
_ASSISTED = Sample("gemma4", _GEMMA4 | {"embedding_length": 112}, "attn_v.weight")

SAMPLES = [
    Sample("gemma-embedding2", _GEMMA4 | {"pooling_type": 1, "embedding_length_out": 112}),
    Sample(
        "gemma4",
        _GEMMA4 | _SMALL | {"expert_feed_forward_length": None},
        "blk.[01].attn_v.weight layer_output_scale.weight",
    ),
    Sample(
        "gemma4/experts",
        _GEMMA4 | _LARGE | EXPERTS,
        "blk.[02].attn_v.weight layer_output_scale.weight ffn_gate_inp.weight "
        "ffn_gate_up_exps.weight ffn_down_exps.scale",
    ),
    Sample("gemma4-assistant", _GEMMA4 | _ASSISTANT, target=_ASSISTED),
]
