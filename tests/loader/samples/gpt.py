"""GPT-2 and the other models with layer norms, and gpt-oss."""

from tests.loader.sample import EXPERTS, UNGROUPED, WIDE_HEADS, WINDOW, Sample

_ONE_KV_HEAD = {"attention.head_count_kv": 1}
_PARTIAL = {"rope.dimension_count": 4}

SAMPLES = [
    Sample("gpt-oss", EXPERTS | WIDE_HEADS | WINDOW, tensors="attn_[qkv].bias"),
    Sample("gpt2", {"attention.head_count_kv": None}),
    Sample("gptneox", {"attention.head_count_kv": None} | _PARTIAL),
    Sample("starcoder", _ONE_KV_HEAD),
    Sample("starcoder2", tensors="attn_[qkv].bias"),
    Sample("codeshell", tensors="token_embd.weight attn_qkv.*[ts]"),
    Sample("falcon", tensors="attn_norm_2.* output.weight"),
    Sample("jais2", UNGROUPED, tensors="attn_[qkv].bias output.weight"),
]
