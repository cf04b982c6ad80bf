"""Compares the special ids, the tokenizer's flags, and what stops generation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gguf import GGUFValueType, Keys, TokenType

from ggufscope.architectures import keys
from ggufscope.architectures.conversion import FixedFlag
from ggufscope.architectures.converting.common import conversion_for
from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.metadata.items import (
    DiffItem,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.files import (
    CONFIG,
    GENERATION,
    SETTINGS,
    TOKENIZER,
    TokenizerFiles,
    sequence,
)
from ggufscope.compare.tokenizer.limits import Finding, Limit
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
from ggufscope.model.edits import Edit
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import (
    STOP_TEXTS,
    Vocabulary,
    chat_templates,
    stop_tokens,
    token_text,
)
from ggufscope.text import listing


def stored_flag(model: Model, key: str, default: bool) -> bool:
    field = model.fields.get(key)
    return field.value if field and isinstance(field.value, bool) else default


def generates(model: Model) -> bool:
    """Whether the model generates text, as an encoder does not."""
    return stored_flag(model, keys.CAUSAL.full_name(model.architecture or ""), True)


def compare_flag(
    model: Model,
    files: TokenizerFiles,
    key: str,
    ours: bool,
    claims: Mapping[str, object],
    action: str,
    usual: bool | None = None,
) -> DiffItem | None:
    """Compare one yes-or-no setting, which several of a checkpoint's files may give.

    `claims` are by file name, and None where it is silent. The first that is given decides.
    `action` follows "llama.cpp will". `usual` is what llama.cpp does without the key, which a
    conversion of silent files keeps.
    """
    said = {file: value for file, value in claims.items() if isinstance(value, bool)}
    will = f"llama.cpp will {'' if ours else 'not '}{action}"
    if not said and usual not in (None, ours) and not _fixed(model, key, ours):
        return tokenizer_item(
            key, "not-verified", f"{will}, and no file of the checkpoint asks for that"
        )
    if not said:
        files.notes.append(f"{key} was not compared, as no file gives it. As it is, {will}.")
        return None
    file, theirs = next(iter(said.items()))
    if ours == theirs:
        return tokenizer_item(key, "matches", f"{will}, as in {file}")
    message = f"{will}, and the checkpoint {'does not' if ours else 'does'} ({file})"
    edit = Edit.set(key, GGUFValueType.BOOL, theirs)
    return tokenizer_item(key, "differs", message).fixed_by(edit)


def _fixed(model: Model, key: str, value: bool) -> bool:
    """Whether the converter writes this value for every model of the architecture."""
    return FixedFlag(key, value) in conversion_for(model.architecture).all(FixedFlag)


STOP_TOKENS = "stop-tokens"
_MAP = "special_tokens_map.json"
# A GGUF's name for each role, and the checkpoint's: its own, then the one that stands in for it.
_ROLES = {
    "bos": ("bos", "cls"),
    "eos": ("eos", "sep"),
    "unknown": ("unk",),
    "seperator": ("sep",),
    "padding": ("pad",),
    "mask": ("mask",),
}
# The converter makes these the end of a GLM's turn or of Code Llama's infill, whatever the
# checkpoint says.
_CONVERTER_STOPS = ("<|user|>", "<|observation|>", "▁<EOT>")
_STOP_KEYS = "The keys eos_token_id, eot_token_id and eom_token_id can each name one"
_NO_TOKEN = (
    "The checkpoint's tokenizer has no token for that row, so it became padding: save the "
    "tokenizer that the model was trained with, and convert again"
)

Claims = dict[str, list[int]]
"""The ids that each file gives, by the file's name."""


def named_tokens(files: TokenizerFiles) -> set[str]:
    """The texts that the settings call special, which transformers then never splits."""
    found: list[object] = []
    for settings in (files.settings, files.json(_MAP) or {}):
        for name, value in settings.items():
            if name.endswith("_token"):
                found.append(value)
            elif name.endswith("special_tokens"):
                found += [*sequence(value), *mapping(value).values()]
    return {text for text in map(_content, found) if text}


def _content(entry: object) -> str | None:
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


def _ids(value: object) -> list[int]:
    return [n for n in sequence(value) or [value] if type(n) is int and n >= 0]


class SpecialComparison:
    def __init__(
        self, ours: Vocabulary, files: TokenizerFiles, source: SourceVocabulary | None
    ) -> None:
        self.ours, self.model, self.files, self.source = ours, ours.model, files, source
        self.kind = ours.model.string(Keys.Tokenizer.MODEL) or ""
        self.count = len(ours.tokens)
        self.eos_edited = False

    def run(self) -> Iterator[Finding]:
        for role in _ROLES:
            yield (found := self._role(role))
            self.eos_edited |= bool(role == "eos" and found and found.edits)
            yield self._no_token(role)
        for role in ("bos", "eos") if self.source else ():
            yield from self._addition(role)
        if generates(self.model):
            yield self._stops()

    def _named(self, role: str) -> Iterator[tuple[str, str]]:
        """Yield each file that gives this role's text, with the text."""
        for file, settings in ((SETTINGS, self.files.settings), (_MAP, self.files.json(_MAP))):
            texts = (_content((settings or {}).get(f"{name}_token")) for name in _ROLES[role])
            if text := next(filter(None, texts), None):
                yield file, text

    def _by_tokenizer(self, role: str) -> Claims:
        for file, text in self._named(role) if self.source else ():
            if (found := self._id_of(text)) is not None:
                return {file: [found]}
        return {}

    def _no_token(self, role: str) -> DiffItem | None:
        """Report a role whose text is not in the vocabulary. The converter passes over it."""
        file, text = next(self._named(role), ("", ""))
        if not text or not self.source or self._id_of(text) is not None:
            return None
        name = f"{_ROLES[role][0]}_token"
        message = (
            f"{file} gives {quoted(text)} as {name}, and that is no token. transformers adds it as "
            f"a new one, and llama.cpp will use {self._show(self.ours.special_id(role))}"
        )
        if role == "eos" or self._added_as(role):
            return tokenizer_item(name, "not-verified", message)
        self.files.notes.append(f"{message}.")
        return None

    def _id_of(self, text: str) -> int | None:
        """If the vocabulary lacks it, transformers appends it, and the GGUF says where."""
        assert self.source
        found = self.source.id_of(text)
        appended = range(self.source.size, min(self.count, self.source.size + len(_ROLES)))
        if found is None:
            return next((n for n in appended if token_text(self.model, n) == text), None)
        return found

    def _by_configs(self, role: str) -> Claims:
        key = f"{_ROLES[role][0]}_token_id"
        configs = {CONFIG: self.files.config, GENERATION: self.files.json(GENERATION) or {}}
        return {file: ids for file, config in configs.items() if (ids := _ids(config.get(key)))}

    def _around(self, role: str) -> list[int] | None:
        """What tokenizer.json puts before a text (`bos`) or after it. None without that file."""
        if self.files.json(TOKENIZER) is None:
            return None
        ends: dict[str, list[int]] = {"bos": [], "eos": []}
        for step in self.files.steps("post_processor"):
            if step["type"] in ("BertProcessing", "RobertaProcessing"):
                ends["bos"] += _ids(step.get("cls"))
                ends["eos"] += _ids(step.get("sep"))
            end = "bos"
            for part in map(mapping, sequence(step.get("single"))):
                if "Sequence" in part or "seq" in part:
                    end = "eos"
                name = str(mapping(part.get("SpecialToken")).get("id"))
                entry = mapping(mapping(step.get("special_tokens")).get(name))
                ends[end] += _ids((entry or part).get("ids"))  # format 2.0 has no entries
        return ends[role]

    def _added_as(self, role: str) -> str | None:
        """The end of a prompt at which llama.cpp puts this role's token, if it does."""
        ends = {"bos": "bos", "seperator" if self.kind == "bert" else "eos": "eos"}
        return ends[role] if role in ends and self.ours.adds(ends[role]) else None

    def _role(self, role: str) -> DiffItem | None:
        key, ours = f"tokenizer.ggml.{role}_token_id", self.ours.special_id(role)
        own, configs, end = self._by_tokenizer(role), self._by_configs(role), self._added_as(role)
        claims = own | configs
        if role in ("bos", "eos") and _contradictory(claims):
            note = (
                f"The checkpoint contradicts itself on {role.upper()}: {self._said(claims)}. "
                f"The converter picks one in silence, and the GGUF has {self._show(ours)}."
            )
            self.files.notes.append(note)
        if end and (around := self._around(end)):
            claims = {TOKENIZER: around[:1] if end == "bos" else around[-1:]}
        elif role == "unknown" and (unknown := self._unknown()):
            claims = unknown
        elif end or any(f"{role}_token" in text for text in chat_templates(self.model).values()):
            claims = own or configs  # its text goes into prompts, so the tokenizer's word counts
        elif key not in self.model.fields and (role != "unknown" or self.kind == "gpt2"):
            return None  # llama.cpp has no use for it, but for stopping, which is compared apart
        else:
            claims = self._as_converted(role, own, configs) or claims
        if not any(n < self.count for ids in claims.values() for n in ids) and not own:
            return None
        if agreeing := [file for file, ids in claims.items() if ours in ids]:
            return tokenizer_item(key, "matches", f"{self._show(ours)}, as in {listing(agreeing)}")
        message = f"llama.cpp will use {self._show(ours)}, but it is {self._said(claims)}"
        right = {n for ids in claims.values() for n in ids}
        sure = len(right) == 1 and max(right) < self.count and not self._padding(max(right))
        edits = [Edit.set(key, GGUFValueType.UINT32, max(right))] if sure else []
        return tokenizer_item(key, "differs", message).fixed_by(*edits)

    def _as_converted(self, role: str, own: Claims, configs: Claims) -> Claims:
        """Return the id that converting again would write, or nothing if that is not known."""
        if not self.source or not conversion_for(self.model.architecture).tried:
            return {}
        if role == "eos" and (around := self._around(role)):
            return {TOKENIZER: around[-1:]}
        said = (self.source.added.get(n, ()) for n in own.get(SETTINGS, ()))
        if any(token.file == TOKENIZER for tokens in said for token in tokens):
            return own
        in_config = configs.get(CONFIG, [])
        single = len(in_config) == 1 and in_config[0] < self.count
        return {CONFIG: in_config} | own if single else own

    def _unknown(self) -> Claims:
        """Return the id that the tokenizer's own model gives to text that has no token."""
        if not self.source or self.kind not in ("bert", "t5"):
            return {}
        model = mapping((self.files.json(TOKENIZER) or {}).get("model"))
        text = model.get("unk_token")
        if ids := _ids(self.source.id_of(text) if isinstance(text, str) else model.get("unk_id")):
            return {TOKENIZER: ids}
        types = self.source.pieces.types if self.source.pieces else []
        known = TokenType.UNKNOWN in types
        return {self.source.piece_file: [types.index(TokenType.UNKNOWN)]} if known else {}

    def _addition(self, role: str) -> Iterator[Finding]:
        key, around = f"tokenizer.ggml.add_{role}_token", self._around(role)
        ours, usual = self.ours.adds(role), self.ours.adds(role, by_key=False)
        by_settings = self.files.class_settings.get(f"add_{role}_token")
        by_json = None if around is None else bool(around)
        # The converter goes by the settings. Whatever they say, WordPiece adds both tokens.
        claims = {SETTINGS: None if self.kind == "bert" else by_settings, TOKENIZER: by_json}
        action, name = f"add {role.upper()} to a prompt", f"{role.upper()} in a plain prompt"
        found = compare_flag(self.model, self.files, key, ours, claims, action, usual)
        if around and len(around) > 1:
            shown = listing([*map(self._show, around)])
            message = f"{TOKENIZER} adds {shown} to each text, and llama.cpp at most one token"
            found = tokenizer_item(key, "differs", message)
        elif self.kind == "bert" or (self.kind, role) == ("gemma4", "bos"):  # no key changes it
            found = found and replace(found, edits=())
        if not found or found.verdict != "differs":
            yield found
            if isinstance(claims[SETTINGS], bool) and by_json not in (None, by_settings):
                message = (
                    f"the checkpoint contradicts itself on whether to {action}. The GGUF and "
                    f"transformers 4 follow {SETTINGS}, and transformers 5 follows {TOKENIZER}"
                )
                yield Limit(name, message, builds=())
        elif role == "bos" and not found.edits and self._template_adds(around):
            yield Limit(name, f"{found.message}. Chats are right, as the template decides there")
        else:
            yield found

    def _template_adds(self, ids: list[int] | None) -> bool:
        """Whether the chat template itself writes these tokens, or BOS if there are none."""
        template = self.model.string(Keys.Tokenizer.CHAT_TEMPLATE)
        if not template or not generates(self.model):
            return False
        bos = _ids(self.ours.special_id("bos"))
        if (ids or bos) == bos and "bos_token" in template:
            return True
        texts = [token_text(self.model, n) for n in ids or bos]
        return bool(texts) and all(text and text in template for text in texts)

    def _stops(self) -> DiffItem | None:
        """Compare the stop tokens. transformers goes by the configs, and vLLM adds the EOS."""
        configs = self._by_configs("eos")
        claims = self._by_tokenizer("eos") | (
            {GENERATION: configs[GENERATION]} if GENERATION in configs else configs
        )
        theirs = sorted({n for ids in claims.values() for n in ids if n < self.count})
        if not theirs:
            return None
        ours = stop_tokens(self.ours)
        if missed := [n for n in theirs if n not in ours]:
            files = [file for file, ids in claims.items() if set(ids) & set(missed)]
            remedy = _NO_TOKEN if any(map(self._padding, missed)) else _STOP_KEYS
            return tokenizer_item(
                STOP_TOKENS,
                "differs",
                f"the checkpoint stops at {listing([*map(self._show, missed)])} "
                f"({listing(files)}), and llama.cpp will not: it stops at "
                f"{listing([*map(self._show, ours)]) or 'no token'}. {remedy}",
            ).fixed_by(*self._stop_edits(missed))
        if unnamed := [n for n in theirs if self._padding(n)]:
            message = f"the checkpoint stops at {listing([*map(self._show, unnamed)])}"
            return tokenizer_item(STOP_TOKENS, "differs", f"{message}. {_NO_TOKEN}")
        if early := [n for n in ours if n not in theirs and self._ordinary(n)]:
            message = f"llama.cpp will stop at {listing([*map(self._show, early)])}, which is"
            roles = (role for role in ("eot", "eom") if self.ours.stored_id(role) in early)
            return tokenizer_item(
                STOP_TOKENS, "differs", f"{message} ordinary text in the checkpoint"
            ).fixed_by(*(Edit.remove(f"tokenizer.ggml.{role}_token_id") for role in roles))
        declared = {self.ours.stored_id(role) for role in ("eot", "eom")}
        if own := [n for n in ours if n in declared - {*theirs} and ours[n] not in STOP_TEXTS]:
            message = (
                f"the GGUF's keys also stop generation at {listing([*map(self._show, own)])}, and "
                "the checkpoint's files do not. That is right only if no reply goes on past it"
            )
            if any(ours[n] not in _CONVERTER_STOPS for n in own):
                return tokenizer_item(STOP_TOKENS, "not-verified", message)
            self.files.notes.append(f"{message[0].upper()}{message[1:]}.")
        message = f"both stop at {listing([*map(self._show, theirs)])}"
        if more := [self._show(n) for n in ours if n not in theirs]:
            message += f"; llama.cpp also at {listing(more)}"
        return tokenizer_item(STOP_TOKENS, "matches", message)

    def _stop_edits(self, missed: list[int]) -> list[Edit]:
        """Return edits that name the missed ids in keys that are free, if there are enough."""
        if self.eos_edited:  # that comes first, and may be all that is needed
            return []
        free = [role for role in ("eot", "eom") if self.ours.stored_id(role) is None]
        if self.ours.stored_id("eos") is None:
            free.insert(0, "eos")
        if len(missed) > len(free) or any(map(self._padding, missed)):
            return []
        names = (f"tokenizer.ggml.{role}_token_id" for role in free)
        return [
            Edit.set(key, GGUFValueType.UINT32, n) for key, n in zip(names, missed, strict=False)
        ]

    def _padding(self, token_id: int) -> bool:
        absent = self.source is not None and self.source.text_of(token_id) is None
        return absent and token_text(self.model, token_id) == f"[PAD{token_id}]"

    def _ordinary(self, token_id: int) -> bool:
        """A piece of a word. Markers are in brackets, even where they are typed as text."""
        if not self.source or token_id in self.source.added:
            return False
        text = self.source.texts.get(token_id, "<>")
        return not text.endswith((">", "]")) or len(text) == 1

    def _show(self, token_id: int | None) -> str:
        if token_id is None:
            return "none"
        text = token_text(self.model, token_id)
        return f"{token_id} (past the last token)" if text is None else f"{token_id} {quoted(text)}"

    def _said(self, claims: Claims) -> str:
        return ", ".join(
            f"{listing([*map(self._show, ids)], separator=' and ')} in {file}"
            for file, ids in claims.items()
        )


def _contradictory(claims: Claims) -> bool:
    """A list of ids may hold what the other files give, and more."""
    sets = [set(ids) for ids in claims.values()]
    return bool(sets) and set().union(*sets) not in sets
