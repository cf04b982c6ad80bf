"""How each `tokenizer.ggml.pre` splits text before merging, as tokenizer.json would spell it.

A rule is a series of patterns, each of which splits the pieces that the last one left.
"""

SplitRule = tuple[str, ...]

BYTE_LEVEL = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
EACH_DIGIT = r"\p{N}"
DIGITS = r"\p{N}+"
PUNCTUATION = r"[\p{P}\$\+<=>\^~\|`]+"

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_THREE_DIGITS = r"\p{N}{1,3}"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
_BAILING_CONTRACTIONS = r"'(?i:[sdmt]|ll|ve|re)"


def _either(*patterns: str) -> str:
    return "|".join(patterns)


def _words(digits: str, symbols: str = _SYMBOLS + r"[\r\n]*", letters: str = r"\p{L}+") -> str:
    return _either(_CONTRACTIONS, _WORD_PREFIX + letters, digits, symbols, _SPACES)


def _cased_words(digits: str, ending: str = "") -> str:
    words = (
        f"{_WORD_PREFIX}{_UPPER}*{_LOWER}+{ending}",
        f"{_WORD_PREFIX}{_UPPER}+{_LOWER}*{ending}",
    )
    return _either(*words, digits, _SYMBOLS + r"[\r\n/]*", _SPACES)


_GPT_4O = _cased_words(_THREE_DIGITS, f"{_CONTRACTIONS}?")
_DEEPSEEK_3 = _either(
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r" ?[\p{P}\p{S}]+[\r\n]*",
    _SPACES,
)
_BAILING = _either(
    _BAILING_CONTRACTIONS,
    _WORD_PREFIX + r"+\p{L}+",
    EACH_DIGIT,
    _SYMBOLS + r"+[\r\n]*",
    r"\s*[\r\n]|\s+(?!\S)|\s+",
)
_LLAMA_3 = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano pixtral"
_NAMES: dict[SplitRule, str] = {
    (BYTE_LEVEL,): """gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum
        modern-bert exaone4 roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de
        jina-v2-code""",
    (EACH_DIGIT, BYTE_LEVEL): """smollm starcoder refact command-r codeshell exaone minerva-7b
        mellum2""",
    (_words(_THREE_DIGITS),): f"{_LLAMA_3} dbrx smaug-bpe glm4 chatglm-bpe",
    (_words(EACH_DIGIT),): """qwen2 deepseek-r1-qwen kormo f2llmv2 megrez stablelm2 hunyuan
        solar-open grok-2""",
    (_words(EACH_DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"[\p{L}\p{M}]+"),): "qwen35",
    (_words(r"\p{N}{1}", r" ?[^\s\p{L}\p{N}\r\n]+"),): "seed-coder",
    # Checkpoints that the converter calls pixtral were published with either of two rules.
    (_cased_words(EACH_DIGIT),): "tekken pixtral",
    (_GPT_4O,): "gpt-4o llama4 kanana2 minimax-m2",
    (r"\d{1,3}(?=(?:\d{3})*\b)", _GPT_4O): "tiny_aya cohere2moe",
    (_THREE_DIGITS, "[一-龥぀-ゟ゠-ヿ]+", _DEEPSEEK_3): "deepseek-v3 hunyuan-dense joyai-llm",
    (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", EACH_DIGIT): "deepseek-coder",
    (PUNCTUATION, BYTE_LEVEL, "[0-9][0-9][0-9]"): "falcon",
    (PUNCTUATION, BYTE_LEVEL, DIGITS, "[0-9][0-9][0-9]"): "default",
    (_BLOOM,): "bloom poro-chat gpt3-finnish",
    (_BLOOM, EACH_DIGIT): "viking",
    (_BAILING,): "bailingmoe bailingmoe2 llada-moe",
}
SPLIT_RULES = {rule: tuple(names.split()) for rule, names in _NAMES.items()}
"""The names that have each rule, the best known first."""

IGNORE_MERGES = frozenset({*_LLAMA_3.split(), "tekken", "youtu"})
"""With these, a word that is itself a token is not merged from its letters."""

ADDING_BOS = frozenset({*_LLAMA_3.split(), "tekken", "chameleon"})
"""With these, llama.cpp adds BOS unless a key says no."""
