"""Dense models that differ from Llama in a few tensors."""

from tests.loader.sample import UNGROUPED, WIDE_HEADS, Sample

_PARTIAL = {"rope.dimension_count": 4}
_NO_TOKENS = dict.fromkeys(
    f"tokenizer.ggml.{name}"
    for name in ("tokens", "scores", "token_type", "bos_token_id", "eos_token_id")
)

SAMPLES = [
    Sample("internlm2"),
    Sample("xverse"),
    Sample("orion", UNGROUPED),
    Sample("stablelm", UNGROUPED | _PARTIAL, tensors="ffn_norm.* attn_[qkv].bias"),
    Sample("stablelm/parallel", _PARTIAL, tensors="attn_[qk]_norm.weight"),
    Sample("bitnet", tensors="attn_[qkv].scale attn_output.scale ffn_*.scale"),
    Sample("chameleon", {"tokenizer.ggml.model": "no_vocab", "vocab_size": 8200} | _NO_TOKENS),
    Sample("cogvlm", UNGROUPED),
    Sample("pangu-embedded", WIDE_HEADS, tensors="attn_[qkv].bias"),
    Sample("maincoder", WIDE_HEADS),
]
