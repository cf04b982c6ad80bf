"""Mixtures of experts in which every block attends to the whole context."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_GROUPS = {"expert_count": 10, "experts_per_group": 2, "expert_chunk_feed_forward_length": 20}

SAMPLES = [
    Sample(
        "grok",
        EXPERTS | {"expert_feed_forward_length": None},
        tensors="ffn_gate_exps.weight layer_output_norm.weight",
    ),
    Sample(
        "grok/2",
        EXPERTS,
        tensors="ffn_gate_exps.weight ffn_gate.weight ffn_up.weight ffn_down.weight",
    ),
    Sample("dbrx", EXPERTS),
    Sample("arctic", EXPERTS),
    Sample("grovemoe", EXPERTS | WIDE_HEADS | _GROUPS),
]
