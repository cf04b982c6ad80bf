"""What llama.cpp's converter writes about a tokenizer, whatever the checkpoint says."""

from gguf import Keys

_BOS, _EOS, _SPACE = Keys.Tokenizer.ADD_BOS, Keys.Tokenizer.ADD_EOS, Keys.Tokenizer.ADD_PREFIX

FIXED_FLAGS: dict[str, dict[str, bool]] = {
    **{name: {_SPACE: False} for name in ("gemma", "gemma2", "gemma3", "gemma3n", "jamba")},
    "gemma-embedding": {_SPACE: False},
    "gemma4": {_SPACE: False, _BOS: True},
    "chatglm": {_BOS: False},
    "llada": {_BOS: True},
    "modern-bert": {_BOS: True, _EOS: True},
    "nemotron_h": {_BOS: True},
}
"""By architecture."""

OWN_TEMPLATES = (f"{Keys.Tokenizer.CHAT_TEMPLATE}.rerank",)
"""The keys of templates that the converter writes itself."""

RESPELLED = {"\0": "🐉", "\t": "<0x09>"}
"""InternLM2's NUL, which llama.cpp cannot hold, and the tab as Gemma's tokenizer.model has it."""
