"""What llama.cpp asks of a draft model and its target (common/speculative.cpp)."""

MAX_SIZE_DIFFERENCE = 128
"""In tokens, between the two vocabularies."""
FIRST_COMPARED_TOKEN = 5
"""The texts of the tokens before it may differ."""

READS_HIDDEN_STATES = frozenset({"dflash", "eagle3", "gemma4-assistant"})
"""Draft architectures that run on the target's hidden states, and are paired by other rules."""

_SAME_ALGORITHM = {"gemma4": "gpt2", "hybriddna": "gpt2", "whitespace": "gpt2", "no_vocab": "none"}


def vocabulary_type(tokenizer: str) -> str:
    """Return a name that is equal for the tokenizers of one `llama_vocab_type`."""
    return _SAME_ALGORITHM.get(tokenizer, tokenizer)
