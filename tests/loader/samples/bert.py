"""Samples for the records of families/bert.py."""

from tests.loader.sample import EXPERTS, TOKEN_TYPES, UNGROUPED, WINDOW, Sample

_ENCODER = UNGROUPED | {"attention.causal": False, "pooling_type": 1}
_BERT = _ENCODER | TOKEN_TYPES
_BIASES = "attn_[qkv].bias attn_output.bias ffn_up.bias ffn_down.bias token_types.weight"
_RANKS = {"pooling_type": 4, "classifier.output_labels": ["yes", "no", "maybe"]}
_FUSED_GATES = {f"blk.{block}.ffn_up.weight": (96, 160) for block in range(4)}
_MODERN = _ENCODER | WINDOW | {"attention.sliding_window_pattern": 3, "rope.freq_base_swa": 9000.0}
_DECISION = {"decision.block_count": 1, "feed_forward_length": [80, 80, 80, 384]}
_DECISION |= dict.fromkeys(TOKEN_TYPES, 3) | {"pooling_type": None}

SAMPLES = [
    Sample("bert", _BERT, tensors=_BIASES),
    Sample("bert/reranker", _BERT | _RANKS, tensors="cls.weight cls.bias cls.output.*"),
    Sample("nomic-bert", _BERT, tensors="attn_qkv.weight token_types.weight"),
    Sample("nomic-bert-moe", _BERT | EXPERTS | {"moe_every_n_layers": 2}, tensors=_BIASES),
    Sample("jina-bert-v2", _BERT, tensors="ffn_gate.weight"),
    Sample("jina-bert-v2/code", _BERT, "attn_?_norm.* attn_norm_2.*", shapes=_FUSED_GATES),
    Sample("jina-bert-v3", _BERT, tensors=_BIASES),
    Sample("modern-bert", _MODERN | _RANKS, tensors="cls.weight cls.norm.weight cls.output.*"),
    Sample("modern-bert/decision", _MODERN | _DECISION, "cls.weight cls.norm.weight cls.output.*"),
    Sample("neo-bert", _ENCODER),
    Sample("eurobert", _ENCODER | {"attention.head_count_kv": 2}),
]
