"""Tensor names in plain language."""

import re
from functools import lru_cache

from ggufscope.model.names import TensorName, parse_name

# Runs of name parts, longest first where one starts another. Other parts stand as they are.
_WORDS = {
    "token_embd": "token embedding",
    "position_embd": "position embedding",
    "token_types": "token type embedding",
    "rope_freqs": "RoPE frequency factors",
    "rope_factors_long": "RoPE factors for long contexts",
    "rope_factors_short": "RoPE factors for short contexts",
    "ffn_gate_inp_shexp": "shared expert router",
    "ffn_gate_inp": "expert router",
    "exp_probs_b": "expert routing",
    "rel_b": "relative position bias",
    "kv_a_mqa": "key-value compression",
    "cross_attn": "cross-attention",
    "post_ffw": "post feed-forward",
    "attn": "attention",
    "ffn": "feed-forward",
    "ssm_a": "state-space decay",
    "ssm_d": "state-space skip connection",
    "ssm_x": "state-space selection",
    "ssm": "state-space",
    "qkv": "query-key-value",
    "kv": "key-value",
    "q": "query",
    "k": "key",
    "v": "value",
    "o": "output",
    "out": "output",
    "in": "input",
    "dt": "time step",
    "conv1d": "convolution",
    "norm": "normalization",
    "ln": "normalization",
    "ln1": "first normalization",
    "ln2": "second normalization",
    "embd": "embedding",
    "proj": "projection",
    "exps": "of each expert",
    "shexp": "of the shared expert",
    "cls": "classifier",
    "nextn": "next-token prediction",
}
_PREFIXES = {"enc": "encoder", "dec": "decoder", "v": "vision", "a": "audio", "mm": "projector"}
_SUFFIXES = {
    "weight.lora_a": "LoRA A",
    "weight.lora_b": "LoRA B",
    "weight.in_sum2": "summed squares of inputs",
    "weight.counts": "input counts",
    "input_scale": "input scale",
}
_WORD = re.compile(rf"(?<![^._])(?:{'|'.join(_WORDS)})(?![^._])")


def describe(name: str) -> str:
    """`blk.0.attn_q.weight` gives `Attention query (weight)`."""
    return _describe(parse_name(name)._replace(layer=None))


@lru_cache(maxsize=1024)  # every layer has the same roles
def _describe(parts: TensorName) -> str:
    prefix, dot, rest = parts.role.partition(".")
    lead, role = (_PREFIXES[prefix], rest) if dot and prefix in _PREFIXES else ("", parts.role)
    role = _WORD.sub(lambda word: _WORDS[word[0]], role or _PREFIXES.get(parts.stack, parts.stack))
    words = f"{lead} {role.replace('.', ' ').replace('_', ' ')}".strip()
    suffix = f" ({_SUFFIXES.get(parts.suffix, parts.suffix)})" if parts.suffix else ""
    return f"{words[:1].upper()}{words[1:]}{suffix}".strip()
