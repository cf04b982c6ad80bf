"""Samples for the records of families/rwkv.py."""

from tests.loader.sample import NO_ATTENTION, Sample

_RWKV = NO_ATTENTION | {"attention.layer_norm_epsilon": 1e-5}
_DISTILLED = NO_ATTENTION | {"attention.layer_norm_rms_epsilon": 1e-5, "token_shift_count": 1}
_GATE = {"attention.gate_lora_rank": 19}

SAMPLES = [
    Sample("rwkv6", _RWKV | {"rescale_every_n_layers": 3}, tensors="time_mix_lerp_fused.weight"),
    Sample("rwkv6/unfused", _RWKV, tensors="time_mix_lerp_?.weight"),
    Sample("rwkv6qwen2", _DISTILLED | {"attention.head_count_kv": 2}, tensors="time_mix_*.bias"),
    Sample("rwkv7", _RWKV | _GATE),
    Sample("arwkv7", _DISTILLED | _GATE, tensors="time_mix_g?.weight"),
]
