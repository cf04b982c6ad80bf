"""Samples for the records of families/c_to_d.py."""

from tests.loader.sample import DELTA_NET, EXPERTS, UNGROUPED, WIDE_HEADS, Sample

_NO_TOKENS = dict.fromkeys(
    f"tokenizer.ggml.{name}"
    for name in ("tokens", "scores", "token_type", "bos_token_id", "eos_token_id")
)
_CLOVER = DELTA_NET | EXPERTS | WIDE_HEADS | {"rope.dimension_count": 8}
_LISTED = {"attention.recurrent_layers": [True, True, False, True], "full_attention_interval": None}
_DECI = {
    "block_count": 5,
    "attention.head_count": [6, 6, 0, 6, 6],
    "attention.head_count_kv": [2, 0, 0, 3, 2],
    "feed_forward_length": [80, 48, 112, 0, 80],
}
_FACTORS = "rope_freqs.weight output.weight"
_FLAGS = [True, True, False, True]
_SLIDING = WIDE_HEADS | {"attention.sliding_window_pattern": _FLAGS}
_ROPE = {"attention.rope_pattern": _FLAGS}
_NARROW = {"attention.key_length_swa": 12, "attention.value_length_swa": 12}

SAMPLES = [
    Sample("chameleon", {"tokenizer.ggml.model": "no_vocab", "vocab_size": 8200} | _NO_TOKENS),
    Sample("clover_moe", _CLOVER),
    Sample(
        "clover_moe/unshared",
        _CLOVER | _LISTED | {"expert_shared_count": 0},
        "ffn_gate_up_exps.weight ffn_gate_up_exps.scale output.weight",
    ),
    Sample("codeshell", tensors="token_embd.weight attn_qkv.*[ts]"),
    Sample("cogvlm", UNGROUPED),
    Sample("dbrx", EXPERTS),
    Sample("deci", _DECI, _FACTORS),
    Sample("domynedge", _SLIDING | _ROPE | _NARROW),
    Sample("dream", tensors="output.weight attn_?.bias"),
]
