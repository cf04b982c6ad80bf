"""Which ids stop generation in llama.cpp b9222 (`special_eog_ids` in llama-vocab.cpp)."""

from ggufscope.model.vocabulary import Vocabulary
from ggufscope.text import decode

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


def stop_tokens(vocabulary: Vocabulary) -> dict[int, str]:
    """The text of each token that is sure to stop generation, by id, in order of id."""
    stops = set(_ids(vocabulary, STOP_TEXTS))
    for role, texts in _ROLES.items():
        chosen, named = vocabulary.special_id(role), _ids(vocabulary, texts)
        if chosen is not None and chosen < len(vocabulary.tokens):
            stops.add(chosen)
        elif len(named) == 1:  # of several, llama.cpp takes whichever its hash table gives first
            stops.add(named[0])
    found = {n: decode(vocabulary.tokens[n]) for n in sorted(stops)}
    spared = {text for text, beside in _EXCEPTIONS if beside <= set(found.values())}
    return {n: text for n, text in found.items() if text not in spared}


def _ids(vocabulary: Vocabulary, texts: tuple[str, ...]) -> list[int]:
    return [n for n in map(vocabulary.id_of, texts) if n is not None]
