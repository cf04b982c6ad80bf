"""The matrices whose LoRA llama.cpp loads and then does not apply.

Its graphs multiply by these directly. Each was found by giving one matrix of a tiny model a LoRA,
and comparing the outputs, in both builds.
"""

_SKIPPED = """
    attn_q_a attn_q_b attn_kv_a_mqa attn_kv_b indexer.attn_k indexer.attn_q_b indexer.proj
    position_embd token_types attn_rel_b cls cls.output dense_2 dense_3 altup_router
    per_layer_model_proj shortconv.conv ssm_conv1d ssm_f_a ssm_f_b ssm_g_a ssm_g_b
"""
_ALSO_SKIPPED = {
    **dict.fromkeys(("deepseek2", "glm-dsa", "mistral4"), ("output",)),
    "kimi-linear": ("attn_q", "attn_k", "attn_v", "ssm_beta", "output"),
}


def skipped_roles(architecture: str | None) -> frozenset[str]:
    return frozenset((*_SKIPPED.split(), *_ALSO_SKIPPED.get(architecture or "", ())))
