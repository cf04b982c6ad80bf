"""Rules on the chat template, which is parsed and never run."""

import re
from collections.abc import Iterator

from gguf import Keys, TokenType

from ggufscope.architectures import keys
from ggufscope.checks.review.review import not_reviewed, reviewed
from ggufscope.checks.review.wording import quoted
from ggufscope.checks.rule import Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.checks.templates import (
    MAX_TEMPLATE_CHARACTERS,
    MAX_TEMPLATES,
    Template,
    parsed_templates,
)
from ggufscope.checks.vocabulary import no_vocabulary, vocabulary_of
from ggufscope.model.kind import Kind
from ggufscope.model.vocabulary import Vocabulary
from ggufscope.text import decode, listing, shorten

_CHAT_WORD = re.compile(r"(?<![a-z])(?:instruct|chat|it)(?![a-z])", re.IGNORECASE)
# In place of a template, a file may name one of llama.cpp's own, such as "chatml".
_BUILT_IN_NAME = re.compile(r"[a-z0-9_.-]{1,40}")
_MARKER = re.compile(
    r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>|<(?:start|end)_of_[a-z]{1,20}>|\[/?INST\]"
)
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
_TOO_LARGE = Skipped(
    f"there are more than {MAX_TEMPLATES} chat templates, or {MAX_TEMPLATE_CHARACTERS:,} characters"
)


@rule(
    "chat-template",
    "warning",
    hint="Copy the source model's template in with gguf-new-metadata --chat-template-file.",
)
def chat_template(subject: Subject) -> Iterator[Outcome]:
    """A chat model has no template, or a template is not Jinja that can format messages. The
    model still loads, and chat with it fails or uses the wrong format. Hugging Face's extensions
    (`generation`, `break`, `continue`) are accepted."""
    if not subject.model.kind.has_tokenizer:
        yield from not_reviewed(subject)
        return
    templates = subject.shared(parsed_templates)
    if templates is None:
        yield _TOO_LARGE
    elif not templates and (sign := _sign_of_chat(subject)):
        yield Hit(f"{sign}, but {Keys.Tokenizer.CHAT_TEMPLATE} is missing")
    for template in templates or ():
        key = shorten(template.key)
        if template.error and template.go_style:
            yield Hit(f"{key} is a Go template, as Ollama uses, not Jinja ({template.error})")
        elif template.error:
            yield Hit(f"{key} does not parse: {template.error}")
        elif "messages" not in template.names and not _BUILT_IN_NAME.fullmatch(template.source):
            yield Hit(f"{key} never uses `messages`, so a prompt would not hold the conversation")


def _sign_of_chat(subject: Subject) -> str | None:
    review, model = reviewed(subject), subject.model
    if review is None or Keys.Tokenizer.CHAT_TEMPLATE in model.fields:
        return None
    if model.source.has_outside_template:
        return None
    if review.sizes[keys.POOLING].value or not review.sizes[keys.CAUSAL].value:
        return None  # embedding models are called "instruct" too
    for key in (Keys.General.FINETUNE, Keys.General.NAME):
        if _CHAT_WORD.search(text := model.string(key) or ""):
            return f"{key} is {quoted(text)}"
    return None


def _markers(templates: list[Template]) -> list[str]:
    return list(
        dict.fromkeys(m for template in templates for m in _MARKER.findall(template.literal))
    )


def _unexamined(subject: Subject) -> Iterator[Outcome]:
    templates = subject.shared(parsed_templates)
    if templates is None:
        yield _TOO_LARGE
    elif any(template.error for template in templates):
        yield Skipped("a chat template does not parse")
    elif templates and vocabulary_of(subject) is None:
        yield from no_vocabulary(subject)


@rule(
    "turn-marker",
    "warning",
    hint="Add it to the tokenizer as a special token and convert again, or use the right template.",
)
def turn_marker(subject: Subject) -> Iterator[Outcome]:
    """The chat template uses a marker, such as `<start_of_turn>`, that is typed as normal text or
    is not in the vocabulary. It is then split into pieces that the model was not trained on."""
    yield from _unexamined(subject)
    templates, vocabulary = subject.shared(parsed_templates), vocabulary_of(subject)
    if not templates or vocabulary is None:
        return
    ids = {marker: vocabulary.id_of(marker) for marker in _markers(templates)}
    if absent := [m for m, token_id in ids.items() if token_id is None and m in _ALWAYS_TOKENS]:
        yield Hit(f"the chat template uses markers that are not tokens: {listing(absent)}")
    if (types := vocabulary.types) is not None:
        known = (token_id for token_id in ids.values() if token_id is not None)
        if normal := [vocabulary.show(n) for n in known if types[n] == TokenType.NORMAL]:
            yield Hit(
                f"the chat template uses markers typed NORMAL, not CONTROL: {listing(normal)}"
            )


@rule("end-of-turn", "warning", hint="Set tokenizer.ggml.eos_token_id or eot_token_id to it.")
def end_of_turn(subject: Subject) -> Iterator[Outcome]:
    """The chat template ends turns with a token that is not declared as an end token. llama.cpp
    knows the common ones by their text; a runtime that goes by the ids never stops generating."""
    yield from _unexamined(subject)
    templates, vocabulary = subject.shared(parsed_templates), vocabulary_of(subject)
    if not templates or vocabulary is None:
        return
    if vocabulary.stored_id("eos") not in (None, vocabulary.special_id("eos")):
        yield Skipped("the EOS id is out of range: see special-token")
        return
    ends = [m for m in _markers(templates) if m in _TURN_ENDS and vocabulary.id_of(m) is not None]
    declared = _declared_ends(vocabulary)
    texts = [decode(vocabulary.tokens[token_id]) for token_id in declared.values()]
    for template in templates:
        if "eos_token" in template.names or any(text in template.literal for text in texts):
            return
    if ends:
        generates = subject.model.kind is Kind.MODEL
        stated = ", ".join(
            f"{role.upper()} is {vocabulary.show(n)}" for role, n in declared.items()
        )
        yield Hit(
            f"the chat template ends turns with {vocabulary.show(vocabulary.id_of(ends[0]) or 0)}, "
            f"but {stated or 'no end token is set'}",
            severity="note" if ends[0] in _CUSTOMARY_ENDS or not generates else "warning",
        )


def _declared_ends(vocabulary: Vocabulary) -> dict[str, int]:
    ids = {role: vocabulary.special_id(role) for role in ("eos", "eot", "eom")}
    return {role: n for role, n in ids.items() if n is not None and n < len(vocabulary.tokens)}
