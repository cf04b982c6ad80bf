"""Samples for the records of families/kimi.py."""

from tests.loader.sample import LATENT_EXPERTS, Sample

_LINEAR = LATENT_EXPERTS | {"attention.head_count_kv": [0, 1, 0, 1]}
_BOUND = {"kda.gate_lower_bound": -5.0}
_K3 = _LINEAR | _BOUND | {"expert_latent_length": 72, "attn_res.block_size": 2}
_K3_TENSORS = "attn_q_a_norm.weight attn_gate.weight ffn_routed_norm.weight *_shexp.weight"

SAMPLES = [
    Sample("kimi-linear", _LINEAR, "*_shexp.weight"),
    Sample("kimi-k3", _K3, _K3_TENSORS),
    Sample("kimi-k31", _K3, _K3_TENSORS),
]
