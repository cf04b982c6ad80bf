"""Compares the special ids, the tokenizer's flags, and what stops generation."""

from collections.abc import Iterator, Mapping

from gguf import Keys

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
from ggufscope.compare.tokenizer.vocabulary import SourceVocabulary, quoted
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

    `claims` are by file name, and None where it is silent. `action` follows "llama.cpp will".
    `usual` is what llama.cpp does without the key, which a conversion of silent files keeps.
    """
    said = {file: value for file, value in claims.items() if isinstance(value, bool)}
    will = f"llama.cpp will {'' if ours else 'not '}{action}"
    fixed = FixedFlag(key, ours) in conversion_for(model.architecture).all(FixedFlag)
    if not said and usual not in (None, ours) and not fixed:
        return tokenizer_item(
            key, "not-verified", f"{will}, and no file of the checkpoint asks for that"
        )
    if not said:
        files.notes.append(f"{key} was not compared, as no file gives it. As it is, {will}.")
        return None
    agreeing = [file for file, value in said.items() if value == ours]
    against = listing([file for file, value in said.items() if value != ours])
    if agreeing and against:
        files.notes.append(
            f"The checkpoint contradicts itself on whether to {action}. The GGUF follows "
            f"{listing(agreeing)}, against {against}: {will}."
        )
    if agreeing:
        return tokenizer_item(key, "matches", f"{will}, as in {listing(agreeing)}")
    if fixed:
        reason = f"as the converter has it for every {model.architecture} model"
        files.notes.append(f"Against {against}, {will}, {reason}.")
        return tokenizer_item(key, "matches", f"{will}, {reason}")
    does = "does not" if ours else "does"
    return tokenizer_item(key, "differs", f"{will}, and the checkpoint {does} ({against})")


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
# The converter makes these the end of a GLM's turn, whatever the checkpoint says.
_CONVERTER_STOPS = ("<|user|>", "<|observation|>")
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

    def run(self) -> Iterator[DiffItem | None]:
        yield from map(self._role, _ROLES)
        if self.source:
            yield from map(self._addition, ("bos", "eos"))
        if generates(self.model):
            yield self._stops()

    def _by_tokenizer(self, role: str) -> Claims:
        for file, settings in ((SETTINGS, self.files.settings), (_MAP, self.files.json(_MAP))):
            texts = (_content((settings or {}).get(f"{name}_token")) for name in _ROLES[role])
            text = next(filter(None, texts), None)
            if text and self.source and (found := self._id_of(text)) is not None:
                return {file: [found]}
        return {}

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
            self.files.notes.append(
                f"The checkpoint contradicts itself on {role.upper()}: {self._said(claims)}. "
                f"The converter picks one in silence, and the GGUF has {self._show(ours)}."
            )
        if end and (around := self._around(end)):
            claims = {TOKENIZER: around[:1] if end == "bos" else around[-1:]}
        elif end or any(f"{role}_token" in text for text in chat_templates(self.model).values()):
            claims = own or configs  # its text goes into prompts, so the tokenizer's word counts
        elif key not in self.model.fields and (role != "unknown" or self.kind == "gpt2"):
            return None  # llama.cpp has no use for it, but for stopping, which is compared apart
        if not any(n < self.count for ids in claims.values() for n in ids) and not own:
            return None
        if agreeing := [file for file, ids in claims.items() if ours in ids]:
            return tokenizer_item(key, "matches", f"{self._show(ours)}, as in {listing(agreeing)}")
        message = f"llama.cpp will use {self._show(ours)}, but it is {self._said(claims)}"
        return tokenizer_item(key, "differs", message)

    def _addition(self, role: str) -> DiffItem | None:
        key, around = f"tokenizer.ggml.add_{role}_token", self._around(role)
        claims = {
            SETTINGS: self.files.settings.get(f"add_{role}_token"),
            TOKENIZER: None if around is None else bool(around),
        }
        if around and len(around) > 1:
            shown = listing([*map(self._show, around)])
            message = f"{TOKENIZER} adds {shown} to each text, and llama.cpp at most one token"
            return tokenizer_item(key, "differs", message)
        action = f"add {role.upper()} to a prompt"
        ours, usual = self.ours.adds(role), self.ours.adds(role, by_key=False)
        return compare_flag(self.model, self.files, key, ours, claims, action, usual)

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
            )
        if unnamed := [n for n in theirs if self._padding(n)]:
            message = f"the checkpoint stops at {listing([*map(self._show, unnamed)])}"
            return tokenizer_item(STOP_TOKENS, "differs", f"{message}. {_NO_TOKEN}")
        if early := [n for n in ours if n not in theirs and self._ordinary(n)]:
            message = f"llama.cpp will stop at {listing([*map(self._show, early)])}, which is"
            return tokenizer_item(
                STOP_TOKENS, "differs", f"{message} ordinary text in the checkpoint"
            )
        declared = {self.ours.stored_id(role) for role in ("eot", "eom")}
        if own := [n for n in ours if n in declared - {*theirs} and ours[n] not in STOP_TEXTS]:
            message = (
                f"the GGUF's keys also stop generation at {listing([*map(self._show, own)])}, and "
                "the checkpoint's files do not. That is right only if no reply goes on past it"
            )
            added = self.source.added if self.source else {}
            if any(n in added and ours[n] not in _CONVERTER_STOPS for n in own):
                return tokenizer_item(STOP_TOKENS, "not-verified", message)
            self.files.notes.append(f"{message[0].upper()}{message[1:]}.")
        message = f"both stop at {listing([*map(self._show, theirs)])}"
        if more := [self._show(n) for n in ours if n not in theirs]:
            message += f"; llama.cpp also at {listing(more)}"
        return tokenizer_item(STOP_TOKENS, "matches", message)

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
