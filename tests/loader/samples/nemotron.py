"""Samples for the records of families/nemotron.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_HYBRID = WIDE_HEADS | {"ssm.inner_size": 288, "rope.scaling.finetuned": False}
_HYBRID |= {"attention.layer_norm_epsilon": 1e-5, "attention.layer_norm_rms_epsilon": 1e-5}
_HYBRID |= {"attention.head_count_kv": [0, 2, 0, 0], "feed_forward_length": [0, 0, 80, 72]}
_SPARSE = _HYBRID | EXPERTS | {"expert_shared_count": 1, "expert_weights_scale": 2.5}
_PREDICTING = {"block_count": 5, "nextn_predict_layers": 1, "moe_latent_size": 40}
_PREDICTING |= {
    "attention.head_count_kv": [0, 2, 0, 0, 2],
    "feed_forward_length": [0, 0, 56, 56, 56],
    "expert_feed_forward_length": [0, 0, 56, 48, 56],
    "expert_used_count": [0, 0, 3, 2, 3],
}

SAMPLES = [
    Sample("nemotron", {"rope.dimension_count": 8}),
    Sample("nemotron_h", _HYBRID, tensors="output.weight ssm_conv1d.bias"),
    Sample("nemotron_h_moe", _SPARSE, "ssm_conv1d.bias"),
    Sample(
        "nemotron_h_moe/latent-mtp", _SPARSE | _PREDICTING, "ffn_latent_*.weight ssm_conv1d.bias"
    ),
]
