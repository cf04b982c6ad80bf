"""Samples for the records of families/exaone.py."""

from tests.loader.sample import NEXTN, SHARED_EXPERTS, WIDE_HEADS, WINDOW, Sample

_SPLIT = "attn_[qkv].weight"
_MIXTURE = SHARED_EXPERTS | WIDE_HEADS | WINDOW

SAMPLES = [
    Sample("exaone", tensors="rope_freqs.weight"),
    Sample("exaone4", tensors="rope_freqs.weight"),
    Sample("exaone4/32b", WINDOW | {"block_count": 64}, tensors="output.weight"),
    Sample("exaone4/mtp", NEXTN, tensors=_SPLIT, without="attn_qkv.*"),
    Sample("exaone-moe", _MIXTURE, tensors="exp_probs_b.bias"),
    Sample(
        "exaone-moe/mtp",
        _MIXTURE | NEXTN,
        tensors=f"{_SPLIT} exp_probs_b.bias",
        without="attn_qkv.*",
    ),
]
