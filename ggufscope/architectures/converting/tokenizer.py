"""What llama.cpp's converter writes about a tokenizer, whatever the checkpoint says."""

from gguf import Keys

OWN_TEMPLATES = (f"{Keys.Tokenizer.CHAT_TEMPLATE}.rerank",)
"""The keys of templates that the converter writes itself."""

RESPELLED = {"\0": "🐉", "\t": "<0x09>"}
"""InternLM2's NUL, which llama.cpp cannot hold, and the tab as Gemma's tokenizer.model has it."""
