"""Rules on the chat template: its text, its markers, and the prompts that it renders."""

import re
from collections.abc import Iterator, Sequence

from gguf import Keys, TokenType

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.chat import engine
from ggufscope.chat.conversations import PLAIN, WITH_TOOLS
from ggufscope.chat.lint import UnsupportedFeature, unsupported_features
from ggufscope.chat.markers import MARKER, AddedTokens, MissingMarker, endless_turn, missing_markers
from ggufscope.chat.parse import (
    MAX_TEMPLATE_CHARACTERS,
    MAX_TEMPLATES,
    Template,
    parse_template,
)
from ggufscope.chat.prompts import (
    DEFAULT,
    TOOL_USE,
    Ends,
    IssueKind,
    Renderer,
    SampleRenders,
    chosen_key,
)
from ggufscope.checks.loader.validation import (
    no_vocabulary,
    not_validated,
    validated,
    vocabulary_of,
)
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.model.model import Kind
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import decode, listing, nearest, shorten

TOO_LARGE = Skipped(
    f"there are more than {MAX_TEMPLATES} chat templates, or {MAX_TEMPLATE_CHARACTERS:,} characters"
)


def parsed_templates(subject: Subject) -> list[Template] | None:
    """None if there are too many, or they are too long."""
    sources = chat_templates(subject.model)
    if len(sources) > MAX_TEMPLATES or sum(map(len, sources.values())) > MAX_TEMPLATE_CHARACTERS:
        return None
    return [parse_template(key, source) for key, source in sources.items()]


def added_tokens(subject: Subject) -> AddedTokens:
    return AddedTokens(vocabulary_of(subject))


def unexamined(subject: Subject, needs_tokens: bool = True) -> Iterator[Outcome]:
    """Why a rule has no template to look at, or not all of them."""
    templates = subject.shared(parsed_templates)
    if subject.model.kind is Kind.HEADLESS:
        yield from not_validated(subject)
    elif templates is None:
        yield TOO_LARGE
    elif all(template.word for template in templates):
        yield NOT_APPLICABLE
    elif any(template.error for template in templates):
        yield Skipped("a chat template does not parse")
    elif needs_tokens and vocabulary_of(subject) is None:
        yield from no_vocabulary(subject)


def generates(subject: Subject) -> bool:
    """An embedding model may have a template too, and never has to stop."""
    validation = validated(subject)
    embeds = validation and (
        validation.hparams[keys.POOLING_TYPE].value or not validation.hparams[keys.CAUSAL].value
    )
    return subject.model.kind is Kind.MODEL and not embeds


def is_fatal(feature: UnsupportedFeature, template: Template, subject: Subject) -> bool:
    """Whether chat with the model is sure enough to abort on it."""
    if (
        feature.reach == "branch"
        or feature.name in engine.LATER
        or template.key not in (DEFAULT, TOOL_USE)
    ):
        return False
    # The build whose engine is known cannot load a new architecture at all.
    spec = spec_for(subject.model.architecture)
    return feature.misspelt or feature.kind == "statement" or not (spec and spec.new)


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
        yield from not_validated(subject)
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
        features, key, at = unsupported_features(template), shorten(template.key), (template.key,)
        lacked = f"what llama.cpp {OLDER_BUILD} lacks"
        if sure := [feature for feature in features if is_fatal(feature, template, subject)]:
            misspelt = (
                nearest(feature.name, sorted(engine.FILTERS))
                for feature in sure
                if feature.misspelt
            )
            message = f"{key} uses {lacked}, so chat aborts: {listing(sure)}"
            yield Hit(message, next(misspelt, ""), keys=at, about=_names_of(sure))
        if rare := [feature for feature in features if feature not in sure]:
            message = f"{key} uses {lacked}: {listing(rare)}"
            hint = "That matters only where this part is run, and in a build that lacks it."
            yield Hit(message, hint, "note", keys=at, about=_names_of(rare))


def _names_of(features: Sequence[UnsupportedFeature]) -> str:
    return " ".join(sorted(feature.name for feature in features))


def _sign_of_chat(subject: Subject) -> str | None:
    validation, model = validated(subject), subject.model
    if validation is None or Keys.Tokenizer.CHAT_TEMPLATE in model.fields:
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
    absent = {
        m: MissingMarker(m, None) for m, n in ids.items() if n is None and m in _ALWAYS_TOKENS
    }
    for template in templates:
        missing = missing_markers(template, vocabulary, subject.shared(added_tokens))
        absent |= {marker.text: marker for marker in missing}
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


_HINTS: dict[IssueKind, str] = {
    "lost-content": "Write each message's `content`.",
    "no-generation-prompt": "Open the reply under {% if add_generation_prompt %}.",
    "endless-turn": "Set tokenizer.ggml.eos_token_id or eot_token_id to it.",
    "no-tools": "That is right for a model that was not trained to call tools.",
}


@rule("render", "warning", hint="`ggufscope template` shows the prompts.", on_request=True)
def render(subject: Subject) -> Iterator[Outcome]:
    """With `--render`, the chat template is run on sample conversations, and it fails, leaves a
    message out, writes no generation prompt, or follows a reply with a token that does not stop
    generation. That it ignores `tools`, or refuses a conversation on purpose, is a note."""
    if not subject.settings.render:
        yield NOT_APPLICABLE
        return
    templates = subject.shared(parsed_templates)
    if not templates:
        yield from unexamined(subject, needs_tokens=False)
        if templates is None:
            message = f"the chat template was to be run, but {TOO_LARGE.reason}"
            yield Hit(message, "Shorten it.", keys=(DEFAULT,), about="not-run")
        return
    sources = {template.key: template.source for template in templates}
    for_chat, for_tools = chosen_key(sources, PLAIN), chosen_key(sources, WITH_TOOLS)
    if for_chat not in sources:
        yield Skipped("llama.cpp uses none of the file's named templates")
    for template in templates:
        if template.key not in (for_chat, for_tools):
            continue
        if template.source in engine.BUILT_IN - {engine.CHATML}:
            yield Skipped("llama.cpp's built-in templates are not run")
        elif (cause := _broken_by(template, subject)) and _runs(subject, cause):
            yield Skipped(f"a chat template gives no prompt: see {cause}")
        else:
            yield from _issues(
                subject, template, template.key == for_chat, template.key == for_tools
            )


def _issues(subject: Subject, template: Template, chat: bool, tools: bool) -> Iterator[Outcome]:
    renderer = Renderer(template, Ends.of(vocabulary_of(subject)))
    for issue in SampleRenders.of(renderer, subject.shared(added_tokens)).issues(chat, tools):
        if issue.kind == "endless-turn" and not _minds_the_end(subject):
            continue
        if issue.kind == "not-run":
            yield Skipped("a chat template could not be run")
        message, hint = f"{shorten(template.key)} {issue.message}", _HINTS.get(issue.kind, "")
        yield Hit(message, hint, issue.severity, keys=(template.key,), about=issue.kind)


def _broken_by(template: Template, subject: Subject) -> str | None:
    """The rule that warns of why the template can give no prompt."""
    if template.error or not ("messages" in template.names or template.source == engine.CHATML):
        return "chat-template"
    fatal = any(is_fatal(feature, template, subject) for feature in unsupported_features(template))
    return "template-engine" if fatal else None


def _minds_the_end(subject: Subject) -> bool:
    """Not where `end-of-turn` has said so already, or is ignored."""
    said = _runs(subject, "end-of-turn") and subject.shared(turn_ends)
    return generates(subject) and not said and "end-of-turn" not in subject.settings.ignore


def _runs(subject: Subject, name: str) -> bool:
    return name in (subject.settings.select or [name]) and name not in subject.settings.ignore
