"""What is known of the tensors of an architecture whose record lists none."""

from functools import cache

import gguf


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


WITHOUT_TOKEN_EMBEDDING = _names("codeshell wavtokenizer-dec")

# llama.cpp loads these for many architectures whose entry in gguf.MODEL_TENSORS lacks them.
_UNLISTED_ROLES = _names("""
    attn_qkv cls cls.output dense_2 dense_3 exp_probs_b ffn.act ffn_down ffn_down_exps
    ffn_down_shexp ffn_gate ffn_gate_exps ffn_gate_inp ffn_gate_shexp ffn_up ffn_up_exps
    ffn_up_shexp layer_output_norm nextn.eh_proj nextn.embed_tokens nextn.enorm nextn.hnorm
    nextn.shared_head_head nextn.shared_head_norm output rope_factors_long rope_factors_short
    rope_freqs
""")
# The other way round: listed for the converter's sake, and never loaded.
_NEVER_LOADED = "blk.{bid}.attn_rot_embd"


@cache
def roles_of(architecture: str) -> frozenset[str]:
    """The tensor names, without block number and suffix, that a known architecture may have."""
    members = (m for m, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = (gguf.TENSOR_NAMES[role] for m in members for role in gguf.MODEL_TENSORS.get(m, ()))
    return _UNLISTED_ROLES | {n.rpartition("{bid}.")[2] for n in names if n != _NEVER_LOADED}
