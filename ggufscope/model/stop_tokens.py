"""Which ids stop generation in llama.cpp b9222 (`special_eog_ids` in llama-vocab.cpp)."""

from gguf import Keys

from ggufscope.architectures.tokenizers import TOKENIZERS
from ggufscope.model.model import Model
from ggufscope.text import decode, encode

STOP_TEXTS = (
    *("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>"),
    *("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<end_of_utterance>"),
    *("<EOT>", "_<EOT>", "[EOT]", "<|eom_id|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
)
"""A token with one of these texts stops generation, whatever its type and whatever the keys say."""

# The roles whose token stops generation, with the texts that fill a role that has no key.
_ROLES: dict[str, tuple[str, ...]] = {
    "eos": (),
    "eot": (),
    "eom": (),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
# Beside all the tokens of one of these sets, the first is part of a reply and does not end it.
_EXCEPTIONS = (
    ("<|end|>", {"<|return|>", "<|call|>"}),
    ("<|end|>", {"<|return|>", "<|calls|>"}),
    ("<|end|>", {"<|flush|>", "<|call|>"}),
    ("<|end|>", {"<|flush|>", "<|calls|>"}),
    ("</s>", {"<|tool_response>"}),
    ("</s>", {"<|plamo:eos|>"}),
)
_WANTED = frozenset(map(encode, (*STOP_TEXTS, *(t for texts in _ROLES.values() for t in texts))))


def special_id(model: Model, role: str) -> int | None:
    """The id that llama.cpp uses for a role: its own default, unless the key is within range."""
    count = len(model.strings(Keys.Tokenizer.LIST) or ())
    kind = TOKENIZERS.get(model.string(Keys.Tokenizer.MODEL) or "")
    choices = (
        model.integer(f"tokenizer.ggml.{role}_token_id"),
        kind.default_ids.get(role) if kind else None,
    )
    return next((n for n in choices if n is not None and 0 <= n < count), None)


def stop_tokens(model: Model) -> dict[int, str]:
    """The text of each token that is sure to stop generation, by id, in order of id."""
    tokens = model.strings(Keys.Tokenizer.LIST)
    if not tokens:
        return {}
    ids = {decode(raw): n for n, raw in enumerate(tokens.raw()) if raw in _WANTED}
    stops = {ids[text] for text in STOP_TEXTS if text in ids}
    for role, texts in _ROLES.items():
        named = [ids[text] for text in texts if text in ids]
        if (chosen := special_id(model, role)) is not None:
            stops.add(chosen)
        elif len(named) == 1:  # of several, llama.cpp takes whichever its hash table gives first
            stops.add(named[0])
    found = {n: tokens[n] for n in sorted(stops)}
    spared = {text for text, beside in _EXCEPTIONS if beside <= set(found.values())}
    return {n: text for n, text in found.items() if text not in spared}
