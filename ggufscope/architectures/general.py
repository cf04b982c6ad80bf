"""What is known of the architectures that have no spec."""

from functools import cache

import gguf

from ggufscope.architectures import keys as k
from ggufscope.architectures.spec import Key


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KNOWN = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
"""Every architecture that llama.cpp has, by its name in `general.architecture`."""

DIFFUSION = _names(
    "aura cosmos flux hidream hyvid ltxv lumina2 qwen_image sd1 sd3 sdxl wan diffusion"
)
"""Names that image and video converters write. These files are not meant for llama.cpp."""

WITHOUT_TOKEN_EMBEDDING = _names("codeshell wavtokenizer-dec")
"""Architectures in which `token_embd.weight` may be absent, or is not width by vocabulary."""

_LAYER_NORM = _names("""
    bloom codeshell cohere2 command-r falcon gptneox jais jais2 jina-bert-v2 jina-bert-v3
    modern-bert mpt nemotron nomic-bert-moe olmo orion phi2 stablelm starcoder starcoder2
    wavtokenizer-dec
""")
_RMS_NORM = _names("""
    afmoe apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet chameleon chatglm cogvlm
    deci deepseek deepseek2-ocr dots1 dream ernie4_5 eurobert exaone exaone-moe exaone4 falcon-h1
    gemma-embedding gemma3n gemma4 glm-dsa glm4moe granitehybrid granitemoe grok grovemoe
    hunyuan-moe hunyuan_vl internlm2 jamba kimi-linear lfm2 lfm2moe llada llada-moe llama4
    maincoder mamba2 mimo2 minicpm minicpm3 minimax-m2 mistral3 nemotron_h neo-bert olmoe openelm
    phimoe plamo plamo2 plamo3 plm qwen qwen35moe qwen3next qwen3vlmoe refact rnd1 seed_oss
    smallthinker smollm3 step35 xverse
""")

FULL_ROTATION = _names("deci falcon llama-embed")
"""Architectures for which the loader refuses a RoPE narrower than the head."""

IGNORES_LONE_EXPERT = _names("hunyuan-dense hunyuan_vl")
"""Architectures for which the loader reads one expert as none."""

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


def keys_of(architecture: str) -> tuple[Key, ...]:
    """The keys that llama.cpp is known to read for an architecture without a spec."""
    if architecture in _RMS_NORM:
        return (*k.COMMON_KEYS, k.RMS_EPSILON)
    return (*k.COMMON_KEYS, k.EPSILON) if architecture in _LAYER_NORM else k.COMMON_KEYS


@cache
def roles_of(architecture: str) -> frozenset[str]:
    """The tensor names, without block number and suffix, that a known architecture may have."""
    names = (gguf.TENSOR_NAMES[role] for role in gguf.MODEL_TENSORS.get(KNOWN[architecture], ()))
    return _UNLISTED_ROLES | {n.rpartition("{bid}.")[2] for n in names if n != _NEVER_LOADED}
