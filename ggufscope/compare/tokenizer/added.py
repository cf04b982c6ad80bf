"""Compares how added tokens are found in a text, and what happens to the space beside them."""

import re
from collections.abc import Iterator
from functools import cached_property

from gguf import GGUFValueType, Keys, TokenType

from ggufscope.architectures import tokenizers
from ggufscope.compare.metadata.items import DiffItem, tokenizer_item
from ggufscope.compare.tokenizer.files import SETTINGS, TOKENIZER, TokenizerFiles
from ggufscope.compare.tokenizer.limits import Finding, Limit
from ggufscope.compare.tokenizer.special import named_tokens, stored_flag
from ggufscope.compare.tokenizer.steps import NORMALIZER, SPACE, UnknownStepError, apply_steps
from ggufscope.compare.tokenizer.vocabulary import AddedToken, SourceVocabulary, quoted
from ggufscope.model.edits import Edit
from ggufscope.model.tokenizer import STOP_TEXTS, Vocabulary
from ggufscope.text import decode, listing, plural

ADDED_TOKENS = "added_tokens"
_FOUND_WHOLE = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
# For each option of an added token, the text around that token on which it acts.
_CONTEXTS = {"lstrip": r"\s{0}", "rstrip": r"{0}\s", "single_word": r"\w{0}|{0}\w"}
_MOST_TRIED = 1000


class AddedTokenComparison:
    """`render` is False if no chat template may be run."""

    def __init__(
        self, ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary, render: bool | None
    ) -> None:
        self.ours, self.model, self.files, self.source = ours, ours.model, files, source
        self.render = render
        self.kind = self.model.string(Keys.Tokenizer.MODEL)
        self.name = self.model.string(Keys.General.NAME) or ""
        count = len(ours.tokens)
        self.added = {n: _in_force(said) for n, said in source.added.items() if n < count}

    def run(self) -> Iterator[Finding]:
        if self.files.settings.get("split_special_tokens"):
            message = f"{SETTINGS} splits special tokens like any text, and llama.cpp does not"
            yield tokenizer_item("split_special_tokens", "differs", message)
        squeezes = stored_flag(self.model, Keys.Tokenizer.REMOVE_EXTRA_WS, False)
        if self.kind != "bert" and not (self.kind == "t5" and squeezes):  # spaces count there
            yield self._right_strip()
            yield self._option("lstrip", self._having("lstrip") ^ self._left_stripped())
        yield self._option("single_word", self._having("single_word"))
        yield self._word_pieces() if self.kind == "bert" else self._not_found_whole()
        yield self._normalized()
        yield self._stop_texts()

    def _having(self, option: str) -> set[int]:
        return {n for n, token in self.added.items() if option in token.options}

    def _text(self, token_id: int) -> str:
        return self.source.text_of(token_id) or decode(self.ours.tokens[token_id])

    def _shown(self, ids: set[int] | list[int]) -> str:
        return listing([quoted(self._text(n)) for n in sorted(ids)], 3)

    def _left_stripped(self) -> set[int]:
        text = tokenizers.left_stripped(
            self.name, self.model.string(Keys.Tokenizer.PRE) or "", self.model.architecture or ""
        )
        found = self.ours.id_of(text) if text else None
        return set() if found is None else {found}

    def _right_strip(self) -> Finding:
        """llama.cpp strips the space after special tokens by the model's name alone."""
        theirs, word = self._having("rstrip"), tokenizers.phi_3_word(self.name)
        if not theirs and not word:
            return None
        types = [] if self.ours.types is None else self.ours.types.tolist()
        by_name = {n for n, kind in enumerate(types) if kind in _FOUND_WHOLE}
        by_name -= {*map(self.ours.id_of, tokenizers.PHI_3_UNSTRIPPED)}
        now, otherwise = (by_name ^ theirs, theirs) if word else (theirs, by_name ^ theirs)
        possible = word or None not in map(self.ours.id_of, tokenizers.PHI_3_TOKENS)
        if not possible or len(otherwise) >= len(now):
            return self._option("rstrip", now)
        if word:
            message = (
                f'{quoted(self.name)} holds "{word}", so llama.cpp strips the space after '
                f"{self._shown(now - theirs)}, and the checkpoint does not. Rename the model"
            )
            name = tokenizers.without_phi_3(self.name)
        else:
            message = (
                f"the checkpoint strips the space after {self._shown(now)}, and llama.cpp does so "
                f'only for a model whose name holds "phi-3". Add that to {quoted(self.name)}'
            )
            name = f"{self.name} Phi-3".strip()
        edit = Edit.set(Keys.General.NAME, GGUFValueType.STRING, name)
        return tokenizer_item(Keys.General.NAME, "differs", message).fixed_by(edit)

    def _option(self, option: str, ids: set[int]) -> Finding:
        """Judge an option that only one side has for these tokens, by whether chats meet it."""
        if not ids:
            return None
        message = f"only one side has {option} for {self._shown(ids)}, and a GGUF has no key for it"
        for n in sorted(ids)[:_MOST_TRIED]:
            text = self._text(n)
            if re.search(_CONTEXTS[option].format(re.escape(text)), self._chat):
                message += f". The chat template writes {quoted(text)} so that every chat differs"
                return tokenizer_item(ADDED_TOKENS, "differs", message)
        what = "a word" if option == "single_word" else "a space"
        return Limit(f"{what} beside {quoted(self._text(min(ids)))}", message)

    @cached_property
    def _chat(self) -> str:
        """A short chat in the GGUF's template, or "" if there is none to run."""
        template = self.model.string(Keys.Tokenizer.CHAT_TEMPLATE)
        if not template or self.render is False:
            return ""
        # Few diffs get here, and loading jinja2 would add a fifth to the start-up of every one.
        from ggufscope.chat.conversations import PLAIN
        from ggufscope.chat.parse import parse_template
        from ggufscope.chat.prompts import DEFAULT, Ends, Renderer

        renderer = Renderer(parse_template(DEFAULT, template), Ends.of(self.ours))
        return renderer.render([PLAIN])[0].text

    def _word_pieces(self) -> DiffItem | Limit | None:
        """The converter spells an added token as the start of a word, unless it is special."""
        marked = [n for n in self.added if decode(self.ours.tokens[n]) == SPACE + self._text(n)]
        if lost := [n for n in marked if not _is_word(self._text(n))]:
            shown = self._shown(lost)
            message = f"llama.cpp lowercases and splits a text first, and so never finds {shown}"
            edit = Edit.set_items(Keys.Tokenizer.LIST, {n: self._text(n) for n in lost})
            return tokenizer_item(ADDED_TOKENS, "differs", message).fixed_by(edit)
        if marked:
            message = f"llama.cpp finds {self._shown(marked)} only at the start of a word"
            return Limit("added tokens within words", message)
        return None

    def _not_found_whole(self) -> Limit | None:
        types = self.ours.types
        plain = [n for n in self.added if types is not None and types[n] == TokenType.NORMAL]
        if not plain:
            return None
        message = (
            f"the checkpoint finds {plural(len(plain), 'added token')} before it splits a text, "
            f"and the converter types them as any other: {self._shown(plain)}"
        )
        return Limit(f"text with {quoted(self._text(plain[0]))}", message)

    def _normalized(self) -> Limit | None:
        """A normalized token is looked for as the normalizer spells it."""
        steps = self.files.steps(NORMALIZER)
        for n in sorted(self._having("normalized"))[:_MOST_TRIED] if steps else ():
            try:
                spelled = "".join(apply_steps(steps, text := self._text(n)))
            except UnknownStepError:  # which is reported with the normalizer
                return None
            if spelled != text:
                message = f"{TOKENIZER} looks for it as {quoted(spelled)}, and llama.cpp as it is"
                return Limit(f"text with {quoted(text)}", message)
        return None

    def _stop_texts(self) -> Limit | None:
        """llama.cpp makes some texts special, even where they are ordinary tokens."""
        if self.source.file != TOKENIZER:
            return None
        special = named_tokens(self.files)
        for text in STOP_TEXTS:
            n = self.ours.id_of(text)
            if n is not None and n not in self.source.added and text not in special:
                message = "it is plain text in the checkpoint, and llama.cpp stops at it"
                return Limit(f"text with {quoted(text)}", message)
        return None


def _is_word(text: str) -> bool:
    return text.isalnum() and text == text.lower()


def _in_force(said: list[AddedToken]) -> AddedToken:
    """transformers adds the tokens of tokenizer_config.json over those of tokenizer.json."""
    return next((token for token in said if token.file == SETTINGS), said[0])
