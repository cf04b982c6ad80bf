"""Samples for the records of families/lfm.py."""

from tests.loader.sample import EXPERTS, SOME_ATTEND, TOKEN_TYPES, WIDE_HEADS, WINDOW, Sample

_DECISION = {"decision.block_count": 1, "attention.causal": False}
_DECISION |= dict.fromkeys(TOKEN_TYPES, 3) | {"feed_forward_length": [80, 80, 80, 384]}
_LFM3 = {"attention.sliding_window_pattern": [False, True, False, False]}
_LFM3 |= SOME_ATTEND | WIDE_HEADS | WINDOW | {"rope.freq_base_swa": 9000.0}

SAMPLES = [
    Sample("lfm2", SOME_ATTEND),
    Sample("lfm2/colbert", SOME_ATTEND | WINDOW | {"embedding_length_out": 20}, "dense_2.weight"),
    Sample("lfm2/decision", _DECISION | {"attention.head_count_kv": [0, 2, 0, 6]}),
    Sample("lfm2moe", SOME_ATTEND | EXPERTS | {"leading_dense_block_count": 1}),
    Sample("lfm3", _LFM3, tensors="post_*_norm.weight"),
]
