"""Compares how text becomes tokens: the algorithm, its options, and the rule that splits words."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from gguf import GGUFValueType, Keys, TokenType
from gguf.vocab import bytes_to_unicode

from ggufscope.architectures import pre_tokenizers
from ggufscope.architectures.pre_tokenizers import IGNORE_MERGES, SPLIT_RULES
from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.metadata.items import DiffItem, tokenizer_item
from ggufscope.compare.tokenizer.files import SETTINGS, TOKENIZER, TokenizerFiles
from ggufscope.compare.tokenizer.limits import Finding, Limit
from ggufscope.compare.tokenizer.steps import PRE_TOKENIZER, Step
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted, read_merges
from ggufscope.model.edits import Edit
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import listing, shorten

# The parts of tokenizer.json that are compared, or that change no ids. transformers sets padding
# and truncation anew for each call.
_PARTS = """version added_tokens normalizer piece_normalizer pre_tokenizer model post_processor
    decoder padding truncation role_to_token"""
_OPTIONS = """type vocab merges byte_level dropout unk_token unk_id fuse_unk byte_fallback
    ignore_merges continuing_subword_prefix end_of_word_suffix max_input_chars_per_word"""
_POST_PROCESSORS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel")
# Without tokenizer.json, a tokenizer is what its class does. These only run their files.
_PLAIN_CLASSES = """PreTrained TokenizersBackend Llama CodeLlama Gemma T5 MT5 XLMRoberta Camembert
    GPT2 GPTNeoX Qwen2 Roberta CodeGen Bert DistilBert Electra MPNet"""
_LONGEST_WORD = 24
"""In letters. Longer words are rare text."""
_LONGEST_TOKEN = 64
_WORD = re.compile("Ġ?[A-Za-z]+")


class ModelComparison:
    """Compares the `model` of tokenizer.json, or a SentencePiece model, with llama.cpp's."""

    def __init__(self, ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary) -> None:
        self.model, self.files, self.source = ours.model, files, source
        self.kind = self.model.string(Keys.Tokenizer.MODEL)
        self.whole = files.json(TOKENIZER)
        self.options = mapping((self.whole or {}).get("model"))

    def run(self) -> Iterator[Finding]:
        yield from self._unknown()
        if self.kind == "gpt2":
            yield from self._pre_tokenizer()
        if self.kind == "bert":
            yield from self._word_pieces()
        elif "merges" in self.options:
            yield from self._byte_pairs()
        yield from self._sentencepiece()
        yield self._byte_fallback()

    def _unknown(self) -> Iterator[DiffItem]:
        if self.whole is None:
            name = str(self.files.settings.get("tokenizer_class") or "PreTrained")
            plain = re.sub("(Tokenizer)?(Fast)?$", "", name) in _PLAIN_CLASSES.split()
            if not plain or self.files.settings.get("auto_map"):
                why = f"what the class {quoted(name)} in {SETTINGS} does to a text is not known"
                yield tokenizer_item("tokenizer_class", "not-verified", f"{why} here")
            return
        steps = (step["type"] for step in self.files.steps("post_processor"))
        for name in (
            *(name for name, v in self.whole.items() if v and name not in _PARTS.split()),
            *(name for name, v in self.options.items() if v and name not in _OPTIONS.split()),
            *(name for name in steps if name not in _POST_PROCESSORS),
        ):
            why = f"{TOKENIZER} has it, and its effect is not known here"
            yield tokenizer_item(shorten(name), "not-verified", why)

    def _word_pieces(self) -> Iterator[Finding]:
        if self.options.get("type", "WordPiece") != "WordPiece":
            message = f"{TOKENIZER} has a {quoted(str(self.options['type']))} model, not WordPiece"
            yield tokenizer_item(Keys.Tokenizer.MODEL, "differs", message)
        name = "continuing_subword_prefix"
        if (mark := self.options.get(name, "##")) != "##":
            message = f'{TOKENIZER} continues a word with {quoted(str(mark))}, and not with "##"'
            yield tokenizer_item(name, "differs", message)
        name = "max_input_chars_per_word"
        if isinstance(most := self.options.get(name, 100), int):
            words = f"words of over {shorten(str(most), 20)} letters"
            message = f"the checkpoint takes {words} as unknown, and llama.cpp splits them"
            rare = most >= _LONGEST_WORD
            yield Limit(words, message) if rare else tokenizer_item(name, "differs", message)

    def _byte_pairs(self) -> Iterator[Finding]:
        for name, action in (
            ("dropout", "skips merges at random"),
            ("continuing_subword_prefix", "marks what continues a word"),
            ("end_of_word_suffix", "marks the end of each word"),
        ):
            if self.options.get(name):
                message = f"{TOKENIZER} {action}, and llama.cpp does not"
                yield tokenizer_item(name, "differs", message)
        if self.kind == "gpt2" and self.options.get("unk_token"):
            absent = set(bytes_to_unicode().values()).difference(self.source.texts.values())
            if absent:
                message = f"{TOKENIZER} takes them as unknown, and llama.cpp leaves them out"
                yield Limit("bytes that have no token", message)

    def _sentencepiece(self) -> Iterator[Finding]:
        pieces, file = self.source.pieces, self.source.piece_file
        if not pieces:
            return
        runs = "Unigram" if self.kind == "t5" else "BPE"
        if pieces.algorithm != runs and self.source.ordinary_tokens:
            message = (
                f"{file} is a {pieces.algorithm} model, and llama.cpp runs a {quoted(self.kind)} "
                f"tokenizer as {runs}, which gives other tokens"
            )
            yield tokenizer_item(Keys.Tokenizer.MODEL, "differs", message)
        repeats = (text for text in self.source.ordinary_tokens if len({*text}) == 1)
        if runs == "Unigram" and self.whole is None and (token := next(repeats, None)):
            message = f"where {quoted(token)} fits in two ways, each side may take another"
            yield Limit("runs of one character", message)
        if pieces.treat_whitespace_as_suffix:
            message = f"{file} puts the space at the end of a word, and llama.cpp at its start"
            yield tokenizer_item("treat_whitespace_as_suffix", "differs", message)
        if not pieces.escape_whitespaces:
            message = f'{file} keeps spaces as they are, and llama.cpp spells them "▁"'
            yield tokenizer_item("escape_whitespaces", "differs", message)

    def _byte_fallback(self) -> Finding:
        """Compare what becomes of a character that has no token."""
        pieces, file = self.source.pieces, TOKENIZER if self.whole else self.source.piece_file
        has_bytes = self.source.id_of("<0xC3>") is not None
        if self.whole:
            in_bytes = has_bytes and bool(self.options.get("byte_fallback"))
        else:
            in_bytes = bool(pieces and TokenType.BYTE in pieces.types)
        if self.kind == "t5" and (in_bytes or (pieces and TokenType.BYTE in pieces.types)):
            message = "the checkpoint spells them in bytes, and llama.cpp takes them as unknown"
            return Limit("characters that have no token", message)
        if self.kind in ("llama", "gemma4") and not in_bytes:
            does = "aborts" if self.kind == "llama" else "leaves it out"
            does = "spells it in bytes" if has_bytes else does
            message = f"{file} makes a character that has no token unknown, and llama.cpp {does}"
            return tokenizer_item("byte_fallback", "differs", message)
        return None

    def _pre_tokenizer(self) -> Iterator[Finding]:
        key, stored = Keys.Tokenizer.PRE, self.model.string(Keys.Tokenizer.PRE)
        if self.whole is None:
            why = f"the checkpoint has no {TOKENIZER} to give it"
            yield tokenizer_item(key, "not-verified", why)
            return
        name, rule = stored or "default", tuple(_patterns(self.files.steps(PRE_TOKENIZER)))
        ours = quoted(stored) if stored else 'no name, and so "default",'
        right = SPLIT_RULES.get(rule, ()) if self.source.kinds == ("gpt2",) else ()
        whole_words = bool(self.options.get("ignore_merges"))
        best = [other for other in right if (other in IGNORE_MERGES) == whole_words]
        edits = [Edit.set(key, GGUFValueType.STRING, other) for other in (best or right)[:1]]
        with_digits = SPLIT_RULES.get((pre_tokenizers.EACH_DIGIT, *rule), ())
        known = any(name in names for names in SPLIT_RULES.values())
        if name in right or (name in with_digits and not self.source.number_token()):
            yield tokenizer_item(key, "matches", f"{ours} splits text as {TOKENIZER} does")
            if name not in right:
                yield Limit(
                    "several spaces before a digit",
                    f"{ours} splits off each digit first, a step that transformers 5 leaves out "
                    f"when it saves {TOKENIZER}",
                )
            if (name in IGNORE_MERGES) != whole_words:
                yield self._ignore_merges(whole_words, edits if best else [])
        elif right and known:
            message = f'the GGUF has {ours} where {TOKENIZER} splits text as "{right[0]}" does'
            yield tokenizer_item(key, "differs", message).fixed_by(*edits)
        elif name == "default":
            message = f"the GGUF has {ours} which is not the rule of {TOKENIZER}"
            yield tokenizer_item(key, "differs", message)
        elif known:
            shown = shorten(" then ".join(rule), 200) or "no splitting"
            why = f"{TOKENIZER} does not spell its rule as {ours} or any other name does: {shown}"
            yield tokenizer_item(key, "not-verified", why)
        else:
            why = f"the rule that {ours} stands for is not known here"
            yield tokenizer_item(key, "not-verified", why)

    def _ignore_merges(self, theirs: bool, edits: list[Edit]) -> Finding:
        """Compare a side that takes a word that is a token whole with one that merges it."""
        unreached = [text for text in self.source.ordinary_tokens if not self._reached(text)]
        if not unreached:
            return None
        words = [text for text in unreached if _WORD.fullmatch(text)]
        sides = (TOKENIZER, "llama.cpp") if theirs else ("llama.cpp", TOKENIZER)
        message = (
            f"{sides[0]} takes a word that is a token whole, and {sides[1]} merges it from its "
            f"letters, which does not lead to {listing([*map(quoted, words or unreached)], 3)}"
        )
        if words or edits:
            return tokenizer_item("ignore_merges", "differs", message).fixed_by(*edits)
        return Limit("tokens that no merges lead to", message)

    @cached_property
    def _ranks(self) -> dict[tuple[str, ...], int]:
        merges = read_merges(self.files) or ()
        return {tuple(merge.split(" ")): rank for rank, merge in enumerate(merges)}

    def _reached(self, token: str) -> bool:
        """Whether merging a token's letters gives that token."""
        ranks, parts = self._ranks, [*token] if len(token) <= _LONGEST_TOKEN else [token]
        while len(parts) > 1:
            found = [ranks.get(pair, len(ranks)) for pair in pairwise(parts)]
            if (lowest := min(found)) == len(ranks):
                return False
            at = found.index(lowest)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return True


def _patterns(steps: list[Step]) -> Iterator[str]:
    """Yield each step's pattern. An unknown step yields its type, which matches no rule."""
    for step in steps:
        kind = step["type"]
        pattern: Any = mapping(step.get("pattern")).get("Regex")
        pattern = mapping(pattern).get("pattern", pattern)  # as format 2.0 has it
        behavior = step.get("behavior", "Isolated")
        # Keeping only the matches is the same, for patterns that leave nothing out.
        isolating = behavior == "Isolated" or (behavior == "Removed" and step.get("invert"))
        if kind == "ByteLevel":
            yield from [pre_tokenizers.BYTE_LEVEL] if step.get("use_regex", True) else []
        elif kind == "Digits":
            each = step.get("individual_digits")
            yield pre_tokenizers.EACH_DIGIT if each else pre_tokenizers.DIGITS
        elif kind == "Punctuation" and behavior == "Contiguous":
            yield pre_tokenizers.PUNCTUATION
        elif kind == "Split" and isinstance(pattern, str) and isolating:
            yield pattern.replace("\r", r"\r").replace("\n", r"\n")
        else:
            yield kind
