"""The tokenizers that llama.cpp has (llama-vocab.cpp), and what its converter adds to them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gguf import Keys


@dataclass(frozen=True)
class TokenizerKind:
    """One value of `tokenizer.ggml.model`."""

    default_ids: Mapping[str, int] = field(default_factory=dict)
    adds: tuple[str, ...] = ()  # special tokens put around each prompt unless a flag says no
    has_tokens: bool = True
    merges: bool = False
    pre_tokenized: bool = False
    scored: bool = False
    byte_fallback: bool = False  # text outside the vocabulary is spelled with <0xNN> tokens
    byte_tokens: bool = True  # whether tokens of type BYTE are allowed
    charsmap: bool = False
    new: bool = False  # the older of the two builds lacks it


_BYTE_PAIRS = TokenizerKind({"bos": 11, "eos": 11}, merges=True, pre_tokenized=True)
_PLAMO = TokenizerKind({"bos": 1, "eos": 2, "unknown": 0, "padding": 3}, scored=True)

TOKENIZERS = {
    "llama": TokenizerKind(
        {"bos": 1, "eos": 2, "unknown": 0}, ("bos",), scored=True, byte_fallback=True
    ),
    "gpt2": _BYTE_PAIRS,
    "hybriddna": replace(_BYTE_PAIRS, new=True),
    "whitespace": replace(_BYTE_PAIRS, new=True),
    "bert": TokenizerKind(
        {"bos": 101, "unknown": 100, "seperator": 102, "padding": 0, "mask": 103},
        byte_tokens=False,
    ),
    "t5": TokenizerKind(
        {"eos": 1, "unknown": 2, "padding": 0}, ("eos",), scored=True, charsmap=True
    ),
    "rwkv": TokenizerKind(),
    "plamo2": _PLAMO,
    "plamo3": replace(_PLAMO, new=True),
    "gemma4": TokenizerKind(merges=True),
    "test": TokenizerKind(new=True),  # hashes the text; for llama.cpp's own tests
    "none": TokenizerKind(has_tokens=False),
    "no_vocab": TokenizerKind(has_tokens=False),
}

_SPECIAL_ROLES = """
    bos eos eot eom unknown seperator padding mask fim_pre fim_suf fim_mid fim_pad fim_rep fim_sep
    prefix suffix middle
"""
SPECIAL_ROLES = tuple(_SPECIAL_ROLES.split())
"""Each has a key `tokenizer.ggml.ROLE_token_id`. The misspelling is the format's own."""

FLAGS = (
    "add_bos_token",
    "add_eos_token",
    "add_sep_token",
    "add_space_prefix",
    "remove_extra_whitespaces",
    "clean_spaces",
    "dna_auto_tags",
    "normalizer.lowercase",
    "normalizer.nfc",
    "normalizer.strip_accents",
)

_PRE_TOKENIZERS = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx
    deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4
    f2llmv2 falcon falcon-h1 falcon3 gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish
    granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es jina-v1-en
    jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe
    llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt
    olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe
    smollm solar-open stablelm2 starcoder superbpe tekken tiny_aya trillion viking youtu
"""
_NEW_PRE_TOKENIZERS = """
    cohere2moe domyn-edge domyn-small flint glm5 granite-embed-multi-311m granite-embed-multi-97m
    hy_v4 inkling2 k2-horizon laguna mellum2 minicpm5 mmbert nemotron-3.5-embed soprano spark2_5
    talkie tekken-num3 ufakzeka whitespace zonos3
"""
NEW_PRE_TOKENIZERS = frozenset(_NEW_PRE_TOKENIZERS.split())
"""Those that the older of the two builds lacks."""
PRE_TOKENIZERS = frozenset(_PRE_TOKENIZERS.split()) | NEW_PRE_TOKENIZERS
PRE_TOKENIZERS_WITHOUT_MERGES = frozenset({"kimi-k2"})

PHI_3_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")
"""If `general.name` says Phi-3, llama.cpp strips the space after every other special token."""
PHI_3_TOKENS = ("<unk>", "<s>", "</s>", "<|endoftext|>")
"""It then looks these tokens up, and fails without them."""
PHI_3_MARKERS = ("<|assistant|>", "<|end|>")
"""A real Phi-3 has these tokens too."""
_PHI_3 = re.compile("(phi)-?3", re.IGNORECASE | re.ASCII)
_MASK_STRIPPING = ("jina-v2-de", "jina-v2-es", "jina-v2-code", "nomic-bert-moe", "jina-bert-v3")


def phi_3_word(name: str) -> str | None:
    """Return the part of a `general.name` by which llama.cpp takes the model for Phi-3."""
    found = _PHI_3.search(name)
    return found[0].lower() if found else None


def without_phi_3(name: str) -> str:
    """Return the name with a space in that part: "Delphi 3B" for "Delphi-3B"."""
    return _PHI_3.sub(r"\1 3", name)


def left_stripped(name: str, pre: str, architecture: str) -> str | None:
    """Return the token before which llama.cpp strips space, if there is one."""
    if pre in _MASK_STRIPPING or architecture in _MASK_STRIPPING:
        return "<mask>"
    return "[MASK]" if "modern-bert" in name.lower() else None


OWN_TEMPLATES = (f"{Keys.Tokenizer.CHAT_TEMPLATE}.rerank",)
"""The keys of templates that the converter writes itself."""

RESPELLED = {"\0": "🐉", "\t": "<0x09>"}
"""InternLM2's NUL, which llama.cpp cannot hold, and the tab as Gemma's tokenizer.model has it."""
