"""GLM, Kimi, Ling and MiniMax."""

from tests.loader.sample import EXPERTS, NEXTN, SECTIONS, SHARED_EXPERTS, WIDE_HEADS, Sample
from tests.loader.samples.deepseek import LATENT_EXPERTS, SOME_INDEX, STREAMS, UNTIED

_HALF = {"rope.dimension_count": 8}
_LINEAR = LATENT_EXPERTS | {"attention.head_count_kv": [0, 1, 0, 1]}
_LINEAR_MTP = _LINEAR | NEXTN | {"attention.head_count_kv": [0, 1, 0, 1, 1]}
_BOUND = {"kda.gate_lower_bound": -5.0}
_K3 = _LINEAR | _BOUND | {"expert_latent_length": 72, "attn_res.block_size": 2}
_K3_TENSORS = "attn_q_a_norm.weight attn_gate.weight ffn_routed_norm.weight *_shexp.weight"
_POOLED = {"attention.indexer.kpool": 4, "attention.indexer.top_k": 12}
_UNROTATED = {"rope.dimension_count": 0, "attention.key_length": 40}

SAMPLES = [
    Sample("chatglm", _HALF, "output.weight attn_qkv.weight attn_qkv.bias"),
    Sample("glm4", _HALF, "output.weight attn_?.bias"),
    Sample("glm4/ocr", SECTIONS | NEXTN, "attn_?.weight"),
    Sample(
        "glm4moe", SHARED_EXPERTS | WIDE_HEADS | _HALF | NEXTN, "attn_?.weight attn_?_norm.weight"
    ),
    Sample("glm-dsa", LATENT_EXPERTS | NEXTN, f"{UNTIED} indexer.*"),
    Sample("glm-dsa/shared", LATENT_EXPERTS | SOME_INDEX, "blk.[02].indexer.*"),
    Sample("glm5-next", _LINEAR_MTP | _BOUND | STREAMS | _POOLED | _UNROTATED),
    Sample("kimi-linear", _LINEAR, "*_shexp.weight"),
    Sample("kimi-k3", _K3, _K3_TENSORS),
    Sample("kimi-k31", _K3, _K3_TENSORS),
    Sample("bailingmoe", SHARED_EXPERTS),
    Sample("bailingmoe2", SHARED_EXPERTS | _HALF | NEXTN, "exp_probs_b.bias"),
    Sample("bailingmoe3", _LINEAR_MTP | _BOUND),
    Sample("minimax-01", EXPERTS | _HALF | {"full_attention_interval": 2}, "ffn_gate_exps.weight"),
    Sample("minimax-m2", EXPERTS | WIDE_HEADS | _HALF),
    Sample("minimax-m3", SHARED_EXPERTS | WIDE_HEADS | _HALF | {"attention.indexer.head_count": 2}),
]
