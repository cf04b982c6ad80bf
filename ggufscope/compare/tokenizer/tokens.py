"""Compares the tokens by id, their types and scores, and the merges."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, repeat, zip_longest
from operator import eq
from typing import Any

import numpy as np
from gguf import GGUFValueType, Keys, TokenType
from numpy.typing import NDArray

from ggufscope.architectures.tokenizers import RESPELLED
from ggufscope.compare.metadata.items import (
    DiffItem,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.files import SETTINGS, TOKENIZER, TokenizerFiles
from ggufscope.compare.tokenizer.limits import Limit
from ggufscope.compare.tokenizer.special import named_tokens
from ggufscope.compare.tokenizer.vocabulary import (
    SCORED_KINDS,
    SourceVocabulary,
    quoted,
    read_merges,
)
from ggufscope.formats.strings import StringArray
from ggufscope.model.edits import Edit
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import plural, ranges

_SHOWN = 4
_LONGEST_TOKEN = 64
_PADDING = re.compile(r"\[PAD\d+\]")
_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_BRACKETED = re.compile(r"<.+>|\[.+\]")
# The converter types these CONTROL, whatever the checkpoint says.
_LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]", re.DOTALL)
# The converter leaves these out of a unigram vocabulary.
_FOR_TRAINING = re.compile(r"<extra_id_\d+>|<mask>")
_NORMAL, _CONTROL, _USER = TokenType.NORMAL, TokenType.CONTROL, TokenType.USER_DEFINED


class TokenComparison:
    def __init__(self, ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary) -> None:
        self.ours, self.files, self.source = ours, files, source
        self.kind = ours.model.string(Keys.Tokenizer.MODEL)
        self.tokens = [raw.decode("utf-8", "surrogateescape") for raw in ours.tokens]
        self.named = named_tokens(files)
        self.same: list[int] = []
        """The ids whose texts agree. Only their types and scores are worth comparing."""
        self.limits: list[Limit] = []

    def run(self) -> Iterator[DiffItem | Limit]:
        yield self._texts()
        yield self._types()
        if self.kind in SCORED_KINDS:
            yield self._scores()
        elif self.kind != "bert":
            yield self._merges()
        yield from self.limits

    def _texts(self) -> DiffItem:
        source, wrong, padding, dropped = self.source, [], [], []
        rows = self._rows()
        plain = self._plain()
        self.same = np.flatnonzero(plain).tolist()
        beyond = range(len(self.tokens), min(source.size, rows))
        for n in chain(np.flatnonzero(~plain).tolist(), beyond):
            ours, theirs = self._token(n), source.text_of(n)
            padded = ours is None or (ours != theirs and _PADDING.fullmatch(ours))
            if padded and theirs is None:
                padding += [n] if ours else []
            elif padded and self.kind == "t5" and _FOR_TRAINING.fullmatch(theirs or ""):
                dropped.append(n)
            elif ours is not None and self._spells(n, ours, theirs):
                self.same.append(n)
            else:
                wrong.append(n)
        self.same.sort()
        self._remark(dropped, rows)
        if wrong:
            shown = [
                f"{n} is {quoted(self._token(n))} for {quoted(source.text_of(n))}"
                for n in wrong[:_SHOWN]
            ]
            lead = f"{plural(len(wrong), 'id')} with another token than in {source.file}"
            found = _differs(Keys.Tokenizer.LIST, lead, shown, len(wrong))
            # Any other token that is out of place means another vocabulary, and other weights.
            if all(n in source.added and n < len(self.tokens) for n in wrong):
                texts = {n: source.added[n][0].text for n in wrong}
                return found.fixed_by(Edit.set_items(Keys.Tokenizer.LIST, texts))
            return found
        message = f"{plural(len(self.same), 'token')} as in {source.file}"
        if padding:
            message += f", and {plural(len(padding), 'row')} of padding ({_ids(padding)})"
        return tokenizer_item(Keys.Tokenizer.LIST, "matches", message)

    def _plain(self) -> NDArray[np.bool_]:
        """By id, whether it is spelled the same and not added. Nearly all are, so this is quick."""
        count = len(self.tokens)
        if self.kind == "bert":
            return np.zeros(count, bool)
        theirs = map(self.source.texts.get, range(count))
        plain = np.fromiter(map(eq, self.tokens, theirs), bool, count)
        plain[[n for n in self.source.added if n < count]] = False
        return plain

    def _token(self, token_id: int) -> str | None:
        return self.tokens[token_id] if token_id < len(self.tokens) else None

    def _rows(self) -> int:
        """How many tokens the model has embeddings for, as the converter works it out."""
        stated = self.files.config.get("vocab_size")
        if isinstance(stated, int) and stated > 0:
            return stated
        return len(self.source.pieces.pieces) if self.source.pieces else self.source.size

    def _spells(self, token_id: int, ours: str, theirs: str | None) -> bool:
        if theirs is None:  # transformers appends a special token that the vocabulary lacks
            return ours in self.named and self.source.id_of(ours) is None
        if added := self.source.added.get(token_id):
            texts = [form for t in added for form in (t.text, t.text.replace("▁", " "))]
            return ours in texts or (self.kind == "bert" and ours in map(_word_piece, texts))
        if self.kind == "bert":
            return ours == _word_piece(theirs) or (ours == theirs and self._may_control(theirs))
        return ours in (theirs, RESPELLED.get(theirs))

    def _may_control(self, text: str) -> bool:
        """Without tokenizer.json, the tokenizer's class has special tokens that no file names."""
        unlisted = self.source.file != TOKENIZER and _BRACKETED.fullmatch(text)
        return text in self.named or bool(unlisted)

    def _remark(self, dropped: list[int], rows: int) -> None:
        source = self.source
        if dropped:
            first = quoted(source.text_of(dropped[-1]))
            message = (
                f"the converter puts padding in place of {plural(len(dropped), 'token')} meant for "
                f"training ({_ids(dropped)}), and llama.cpp splits their text like any other"
            )
            self.limits.append(Limit(f"tokens such as {first}", message))
        last = max(rows, len(self.tokens))
        if source.size > last:
            beyond = sorted(n for n in {*source.added, *source.texts} if n >= last)
            self.files.notes.append(
                f"The checkpoint's tokenizer has {plural(len(beyond), 'token')} past the model's "
                f"vocabulary of {rows:,}, such as {quoted(source.text_of(beyond[0]))} "
                f"({_ids(beyond)}). The GGUF leaves them out."
            )

    def _types(self) -> DiffItem:
        key = Keys.Tokenizer.TOKEN_TYPE
        stored = self.ours.types
        types = [_NORMAL] * len(self.tokens) if stored is None else stored.tolist()
        special = self._perhaps_special()
        candidates = (n for n in self.same if types[n] != _NORMAL or n in special)
        wrong = [n for n in candidates if types[n] not in self._right_types(n)]
        if not wrong:
            return tokenizer_item(key, "matches", f"the types of {plural(len(self.same), 'token')}")
        shown = [
            f"{n} {quoted(self.tokens[n])} is {_type_name(types[n])} "
            f"for {_type_name(self._right_types(n)[0])}"
            for n in wrong[:_SHOWN]
        ]
        right = {n: int(self._right_types(n)[0]) for n in wrong}
        edit = Edit.set_items(key, right)
        if stored is None:
            edit = Edit.set(key, GGUFValueType.INT32, (right.get(n, 1) for n in range(len(types))))
        lead = f"{plural(len(wrong), 'token')} of another type"
        return _differs(key, lead, shown, len(wrong)).fixed_by(edit)

    def _reachable(self, text: str) -> bool:
        """Whether llama.cpp can give this token without finding it whole first."""
        if self.kind == "t5" or len(text) == 1:
            return True
        cuts = range(1, min(len(text), _LONGEST_TOKEN))
        return any(text[:at] in self._known and text[at:] in self._known for at in cuts)

    @cached_property
    def _known(self) -> set[str]:
        return set(self.tokens)

    def _perhaps_special(self) -> set[int]:
        """The ids for which NORMAL may be a wrong type."""
        own = self.source.pieces.types if self.source.pieces else []
        found = {n for n, text in enumerate(self.tokens) if text[:3] == "<0x"}
        return found.union(self.source.added, np.flatnonzero(np.array(own) != _NORMAL).tolist())

    def _right_types(self, token_id: int) -> tuple[int, ...]:
        """The best first. The converter has several routes, and they do not all agree."""
        source, text = self.source, self.tokens[token_id]
        if token_id in source.added:
            return self._added_types(token_id)
        if source.pieces and token_id < len(source.pieces.types):
            own = source.pieces.types[token_id]
            if own == _USER:  # the converter cannot ask SentencePiece for this type
                return (_USER, _CONTROL, *[_NORMAL] * self._reachable(text))
            return (own, _CONTROL) if text in self.named else (own,)
        if not text.startswith(("<", "[")) and text not in self.named:
            return (_NORMAL,)
        if _BYTE.fullmatch(text):
            return (_NORMAL, TokenType.BYTE) if self.kind == "gpt2" else (TokenType.BYTE,)
        return (_NORMAL, _CONTROL, TokenType.UNKNOWN) if self._may_control(text) else (_NORMAL,)

    def _added_types(self, token_id: int) -> tuple[int, ...]:
        source, added = self.source, self.source.added[token_id]
        text, marks = added[0].text, [t.special for t in added if t.special is not None]
        right: list[int] = [_CONTROL if mark else _USER for mark in marks] or [_USER, _CONTROL]
        if text in self.named or _LOOKS_SPECIAL.fullmatch(text):
            right.append(_CONTROL)
        if self.kind in ("gpt2", "bert"):
            return tuple(right)
        described = source.pieces and any(token.file == SETTINGS for token in added)
        if self.kind == "t5" or not described:
            right.append(_USER)
        if source.pieces and token_id < len(source.pieces.types):
            own = source.pieces.types[token_id]
            if own != _NORMAL:
                right.append(own)
            if own == _USER and (self.kind == "t5" or not described) and self._reachable(text):
                right.append(_NORMAL)
        elif token_id in source.texts and True in marks:
            right.append(TokenType.UNKNOWN)
        elif token_id in source.texts and self._reachable(text):
            right.append(_NORMAL)
        return tuple(right)

    def _scores(self) -> DiffItem:
        key, source = Keys.Tokenizer.SCORES, self.source
        stored = self.ours.numbers(key)
        ours = stored if stored is not None and len(stored) >= len(self.tokens) else None
        if ours is None:
            return tokenizer_item(key, "differs", "the GGUF lacks a score for each token")
        if source.scores is None:
            return self._scores_by_merges(ours)
        # An added token is found whole, before any score counts.
        ids = np.array(self.same, np.intp)
        ids = ids[(ids < len(source.scores)) & ~np.isin(ids, [*source.added])]
        with np.errstate(over="ignore"):
            theirs = np.array(source.scores, np.float32)
        wrong = ids[~np.isclose(ours[ids], theirs[ids], rtol=1e-6, atol=0, equal_nan=True)]
        file = source.scores_file
        if len(wrong):
            shown = [
                f"{n} {quoted(self.tokens[n])} has {ours[n]:.7g} for {theirs[n]:.7g}"
                for n in wrong[:_SHOWN]
            ]
            lead = f"{plural(len(wrong), 'token')} with another score than in {file}"
            edit = Edit.set_items(
                key, dict(zip(wrong.tolist(), theirs[wrong].tolist(), strict=True))
            )
            return _differs(key, lead, shown, len(wrong)).fixed_by(edit)
        merges = read_merges(self.files) if file != source.file else None
        if merges is not None and (token := self._against_merges(ours, merges)):
            why = f"they are those of {file}, and {TOKENIZER} merges {quoted(token)} otherwise"
            return tokenizer_item(key, "not-verified", why)
        return tokenizer_item(key, "matches", f"{plural(len(ids), 'score')} as in {file}")

    def _against_merges(self, scores: NDArray[Any], merges: list[str]) -> str | None:
        """Return a token that the merges make out of its turn by the scores, or never make."""
        made = dict.fromkeys(map(str.replace, merges, repeat(" "), repeat("")))
        # Published tokenizers put runs of spaces at either end of the merges.
        words = {text for text in self.source.ordinary_tokens if text.strip("▁")}
        ids = {self.tokens[n]: n for n in self.same}
        in_order = [text for text in made if text in words and text in ids]
        ranked = scores[[ids[text] for text in in_order]]
        if len(early := np.flatnonzero(ranked[1:] > ranked[:-1])):
            return in_order[int(early[0])]
        return next(filter(self._reachable, sorted(words - made.keys())), None)

    def _scores_by_merges(self, scores: NDArray[Any]) -> DiffItem:
        """llama.cpp merges the best score first, where tokenizer.json has the merges in order."""
        key, ids = Keys.Tokenizer.SCORES, {self.tokens[n]: n for n in self.same}
        merges = read_merges(self.files) or []
        made = dict.fromkeys(merge.replace(" ", "") for merge in merges)
        ranked = scores[[ids[text] for text in made if text in ids]].astype(np.float64)
        if (ranked[1:] < ranked[:-1]).all() and not self._against_merges(scores, merges):
            return tokenizer_item(
                key, "matches", f"they follow the order of the merges in {TOKENIZER}"
            )
        if len(ranked) > 1 and (ranked == ranked[0]).all():
            return tokenizer_item(
                key,
                "differs",
                f"every score is {ranked[0]:g}, so llama.cpp does not merge in the order of "
                f"{TOKENIZER}, and splits words differently. Put the model's tokenizer.model in "
                "the checkpoint and convert again",
            )
        why = f"the checkpoint has no tokenizer.model, and they do not follow {TOKENIZER}'s merges"
        return tokenizer_item(key, "not-verified", why)

    def _merges(self) -> DiffItem:
        key, theirs = Keys.Tokenizer.MERGES, read_merges(self.files)
        ours = self.ours.model.strings(key) or ()
        if theirs is None and ours:
            return tokenizer_item(
                key, "not-verified", "the checkpoint has no merges to compare them with"
            )
        count, shown = 0, []
        pairs = () if ours and theirs and _same(ours, theirs) else zip_longest(ours, theirs or ())
        for rank, (mine, other) in enumerate(pairs):
            if mine != other:
                count += 1
                if count <= _SHOWN:
                    shown.append(f"merge {rank} is {quoted(mine)} for {quoted(other)}")
        if not count:
            return tokenizer_item(key, "matches", f"{plural(len(ours), 'merge')} in the same order")
        lead = f"{len(ours):,} merges against the checkpoint's {len(theirs or ()):,}"
        edits = [Edit.set(key, GGUFValueType.STRING, theirs)] if theirs else []
        return _differs(key, lead, shown, count).fixed_by(*edits)


def _same(ours: StringArray, theirs: list[str]) -> bool:
    """By their bytes, which takes half the time of decoding ours."""
    encoded = map(str.encode, theirs, repeat("utf-8"), repeat("surrogatepass"))
    return len(ours) == len(theirs) and all(map(eq, ours.raw(), encoded))


def _word_piece(text: str) -> str:
    """WordPiece marks what continues a word, and a GGUF what starts one."""
    return text[2:] if text.startswith("##") else f"▁{text}"


def _type_name(number: float) -> str:
    return next((member.name for member in TokenType if member == number), f"type {number}")


def _ids(ids: Sequence[int]) -> str:
    return f"id {ids[0]}" if len(ids) == 1 else f"ids {ranges(ids)}"


def _differs(key: str, lead: str, shown: Sequence[str], count: int) -> DiffItem:
    rest = f"; and {count - len(shown):,} more" if count > len(shown) else ""
    return tokenizer_item(key, "differs", f"{lead}: {'; '.join(shown)}{rest}")
