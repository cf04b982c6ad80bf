"""Rules on the text of the chat template, which do not run it."""

import re
from collections.abc import Iterator, Sequence

from gguf import Keys, TokenType

from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.chat import engine
from ggufscope.chat.gaps import Gap, find_gaps
from ggufscope.chat.markers import MARKER, Stray, endless_turn, stray_markers
from ggufscope.chat.syntax import Template
from ggufscope.checks.review.review import not_reviewed, reviewed
from ggufscope.checks.review.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.checks.templates import (
    TOO_LARGE,
    added_tokens,
    generates,
    is_fatal,
    parsed_templates,
    unexamined,
)
from ggufscope.checks.vocabulary import vocabulary_of
from ggufscope.model.model import Kind
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import decode, listing, nearest, shorten

_CHAT_WORD = re.compile(r"(?<![a-z])(?:instruct|chat|it)(?![a-z])", re.IGNORECASE)
_TURN_ENDS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "<|END_OF_TURN_TOKEN|>",
    "<end_of_turn>",
    "<turn|>",
)
# Markers that are one token in every model that uses them. Others, such as <|user|> and [INST],
# are plain text by design in some.
_ALWAYS_TOKENS = {
    *_TURN_ENDS,
    "<|im_start|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|START_OF_TURN_TOKEN|>",
    "<|start_of_role|>",
    "<start_of_turn>",
    "<|turn>",
}
# Gemma's and Phi's own releases end turns with these and give another token as EOS.
_CUSTOMARY_ENDS = ("<end_of_turn>", "<turn|>", "<|end|>")


@rule(
    "chat-template",
    "warning",
    hint="Copy the source model's template in with gguf-new-metadata --chat-template-file.",
)
def chat_template(subject: Subject) -> Iterator[Outcome]:
    """A chat model has no template, or a template is neither Jinja that can format messages nor
    the name of one of llama.cpp's own. The model still loads, and chat with it fails or uses the
    wrong format. Hugging Face's extensions (`generation`, `break`, `continue`) are accepted."""
    if not subject.model.kind.has_tokenizer:
        yield from not_reviewed(subject)
        return
    templates = subject.shared(parsed_templates)
    if templates is None:
        yield TOO_LARGE
    elif not templates and (sign := _sign_of_chat(subject)):
        missing = Keys.Tokenizer.CHAT_TEMPLATE
        yield Hit(f"{sign}, but {missing} is missing", keys=(missing,), about="missing")
    elif not templates:
        yield NOT_APPLICABLE
    for template in templates or ():
        key, at = shorten(template.key), (template.key,)
        if template.key == engine.RERANK:
            continue
        if template.error and template.go_style:
            message = f"{key} is a Go template, as Ollama uses, not Jinja ({template.error})"
            yield Hit(message, keys=at, about="go")
        elif template.error:
            yield Hit(f"{key} does not parse: {template.error}", keys=at, about="syntax")
        elif template.word:
            yield from _only_a_word(template, template.word)
        elif "messages" not in template.names:
            message = f"{key} never uses `messages`, so a prompt would not hold the conversation"
            yield Hit(message, keys=at, about="no-messages")


def _only_a_word(template: Template, word: str) -> Iterator[Hit]:
    key, at = shorten(template.key), (template.key,)
    outcome = "that word becomes the whole prompt"
    if template.source not in engine.BUILT_IN:
        message = f"{key} is {quoted(template.source)}, and no built-in template has that name"
        hint = "" if "." in word else nearest(word, sorted(engine.BUILT_IN))
        yield Hit(f"{message}, so {outcome}", hint, keys=at, about="name")
    elif word != engine.CHATML:
        message = f"{key} names the built-in template {word}, which needs --no-jinja"
        yield Hit(f"{message}: otherwise {outcome}", severity="note", keys=at, about="built-in")


@rule("template-engine", "warning", hint="Write that part of the template another way.")
def template_engine(subject: Subject) -> Iterator[Outcome]:
    """The chat template uses a statement, filter, test or method that llama.cpp's Jinja engine
    lacks, such as `{% do %}` or `wordwrap`. The model loads, and chat with it aborts. It is a note
    where only a conversation with tools, media or reasoning seems to get that far, where a later
    build may have it, and in a named template that llama.cpp does not use."""
    yield from unexamined(subject, needs_tokens=False)
    for template in subject.shared(parsed_templates) or ():
        gaps, key, at = find_gaps(template), shorten(template.key), (template.key,)
        lacked = f"what llama.cpp {OLDER_BUILD} lacks"
        if sure := [gap for gap in gaps if is_fatal(gap, template, subject)]:
            misspelt = (nearest(gap.name, sorted(engine.FILTERS)) for gap in sure if gap.misspelt)
            message = f"{key} uses {lacked}, so chat aborts: {listing(sure)}"
            yield Hit(message, next(misspelt, ""), keys=at, about=_names_of(sure))
        if rare := [gap for gap in gaps if gap not in sure]:
            message = f"{key} uses {lacked}: {listing(rare)}"
            hint = "That matters only where this part is run, and in a build that lacks it."
            yield Hit(message, hint, "note", keys=at, about=_names_of(rare))


def _names_of(gaps: Sequence[Gap]) -> str:
    return " ".join(sorted(gap.name for gap in gaps))


def _sign_of_chat(subject: Subject) -> str | None:
    review, model = reviewed(subject), subject.model
    if review is None or Keys.Tokenizer.CHAT_TEMPLATE in model.fields:
        return None
    if model.source.has_outside_template:
        return None
    if not generates(subject):
        return None  # embedding models are called "instruct" too
    for key in (Keys.General.FINETUNE, Keys.General.NAME):
        if _CHAT_WORD.search(text := model.string(key) or ""):
            return f"{key} is {quoted(text)}"
    return None


def _markers(templates: list[Template]) -> list[str]:
    return list(dict.fromkeys(m for one in templates for m in MARKER.findall(one.literal)))


def _holding(templates: list[Template], texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(one.key for one in templates if any(text in one.source for text in texts))


@rule(
    "turn-marker",
    "warning",
    hint="Add it to the tokenizer as a special token and convert again, or use the right template.",
)
def turn_marker(subject: Subject) -> Iterator[Outcome]:
    """The chat template uses a marker, such as `<start_of_turn>`, that is typed as normal text or
    is not in the vocabulary. It is then split into pieces that the model was not trained on. A
    marker is known by its look, and those that seem to be plain text by design are let be."""
    yield from unexamined(subject)
    templates, vocabulary = subject.shared(parsed_templates), vocabulary_of(subject)
    if not templates or vocabulary is None:
        return
    ids = {marker: vocabulary.id_of(marker) for marker in _markers(templates)}
    absent = {m: Stray(m, None) for m, n in ids.items() if n is None and m in _ALWAYS_TOKENS}
    for template in templates:
        strays = stray_markers(template, vocabulary, subject.shared(added_tokens))
        absent |= {stray.text: stray for stray in strays}
    if absent:
        message = (
            f"the chat template uses markers that are not tokens: {listing([*absent.values()])}"
        )
        yield Hit(message, keys=_holding(templates, [*absent]), about=" ".join(sorted(absent)))
    if (types := vocabulary.types) is not None:
        normal = {m: n for m, n in ids.items() if n is not None and types[n] == TokenType.NORMAL}
        if shown := [vocabulary.show(n) for n in normal.values()]:
            message = f"the chat template uses markers typed NORMAL, not CONTROL: {listing(shown)}"
            at = (*_holding(templates, [*normal]), Keys.Tokenizer.TOKEN_TYPE)
            yield Hit(message, keys=at, about=" ".join(sorted(normal)))


@rule("end-of-turn", "warning", hint="Set tokenizer.ggml.eos_token_id or eot_token_id to it.")
def end_of_turn(subject: Subject) -> Iterator[Outcome]:
    """The chat template ends turns with a token that does not stop generation, or ends none and
    the next turn's marker does not stop it. Or the token is not declared as an end token: llama.cpp
    knows the common ones by their text, and a runtime that goes by the ids never stops."""
    yield from unexamined(subject)
    yield from subject.shared(turn_ends)


def turn_ends(subject: Subject) -> list[Outcome]:
    templates, vocabulary = subject.shared(parsed_templates), vocabulary_of(subject)
    if not templates or vocabulary is None:
        return []
    if vocabulary.stored_id("eos") not in (None, vocabulary.special_id("eos")):
        return [Skipped("the EOS id is out of range: see special-token")]
    declared = _declared_ends(vocabulary)
    stated = ", ".join(f"{role.upper()} is {vocabulary.show(n)}" for role, n in declared.items())
    stated = stated or "no end token is set"
    for template in templates if generates(subject) else ():
        if end := endless_turn(template, subject.shared(added_tokens)):
            token = vocabulary.show(end.piece.token or 0)
            what = "ends no turn, and opens the next" if end.opens_next else "ends turns"
            message = f"the chat template {what} with {token}, which does not stop generation: "
            at: tuple[str, ...] = (template.key, Keys.Tokenizer.EOS_ID)
            return [Hit(message + stated, keys=at, about=end.piece.text)]
    ends = [m for m in _markers(templates) if m in _TURN_ENDS and vocabulary.id_of(m) is not None]
    texts = [decode(vocabulary.tokens[token_id]) for token_id in declared.values()]
    if not ends or any(
        "eos_token" in t.names or any(x in t.literal for x in texts) for t in templates
    ):
        return []
    token = vocabulary.show(vocabulary.id_of(ends[0]) or 0)
    mild = ends[0] in _CUSTOMARY_ENDS or subject.model.kind is not Kind.MODEL
    at = (*_holding(templates, ends[:1]), Keys.Tokenizer.EOS_ID)
    message = f"the chat template ends turns with {token}, but {stated}"
    return [Hit(message, severity="note" if mild else "warning", keys=at, about=ends[0])]


def _declared_ends(vocabulary: Vocabulary) -> dict[str, int]:
    ids = {role: vocabulary.special_id(role) for role in ("eos", "eot", "eom")}
    return {role: n for role, n in ids.items() if n is not None and n < len(vocabulary.tokens)}
