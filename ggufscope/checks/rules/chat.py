"""Rules on the chat template: its text, its markers, and the prompts that it renders."""

import re
from collections.abc import Iterator, Sequence

from gguf import GGUFValueType, Keys, TokenType

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.chat import engine
from ggufscope.chat.conversations import PLAIN, WITH_TOOLS
from ggufscope.chat.lint import UnsupportedFeature, aborting_nodes, unsupported_features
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
    WITH_TOKENIZER,
    no_vocabulary,
    validated,
    vocabulary_of,
)
from ggufscope.checks.loader.wording import FROM_CHECKPOINT, quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind
from ggufscope.model.tokenizer import Vocabulary, chat_templates
from ggufscope.text import decode, listing, nearest, shorten

TOO_LARGE = Skipped(
    f"there are more than {MAX_TEMPLATES} chat templates, or "
    f"{MAX_TEMPLATE_CHARACTERS:,} characters",
    unverified=True,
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
    if templates is None:
        yield TOO_LARGE
    elif all(template.word for template in templates):
        yield NOT_APPLICABLE
    elif any(template.error for template in templates):
        yield Skipped("a chat template does not parse")
    elif needs_tokens and vocabulary_of(subject) is None:
        yield from no_vocabulary(subject)


def _embeds(subject: Subject) -> bool:
    """Whether this is an embedding model, which may have a template and never chats."""
    if (validation := validated(subject)) is None:
        return False
    hparams = validation.hparams
    return bool(hparams[keys.POOLING_TYPE].value or not hparams[keys.CAUSAL].value)


def generates(subject: Subject) -> bool:
    return subject.model.kind is Kind.MODEL and not _embeds(subject)


def is_fatal(feature: UnsupportedFeature, template: Template, subject: Subject) -> bool:
    """Whether chat with the model is sure enough to abort on it."""
    if (
        feature.reach == "branch"
        or feature.in_later_builds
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


def _severity(template: Template, subject: Subject) -> Severity:
    """An error if llama.cpp formats this model's chats with the template."""
    sources = chat_templates(subject.model)
    used = template.key in (chosen_key(sources, PLAIN), chosen_key(sources, WITH_TOOLS))
    return "error" if used and template.source and not _embeds(subject) else "warning"


@rule(
    "chat-template",
    "error",
    kinds=WITH_TOKENIZER,
    hint=f"Take the source's template with {FROM_CHECKPOINT}, or your own with "
    "`--set-file tokenizer.chat_template=FILE`.",
)
def chat_template(subject: Subject) -> Iterator[Outcome]:
    """A template does not parse, never uses `messages`, or is a word that names none of
    llama.cpp's own, so chat aborts or the prompt lacks the conversation. It is a warning in a
    template that llama.cpp does not chat with, and for a chat model that has no template. Hugging
    Face's extensions (`generation`, `break`, `continue`) are accepted."""
    templates = subject.shared(parsed_templates)
    if templates is None:
        yield TOO_LARGE
    elif not templates and (sign := _sign_of_chat(subject)):
        missing = Keys.Tokenizer.CHAT_TEMPLATE
        message = f"{sign}, but {missing} is missing"
        yield Hit(message, severity="warning", keys=(missing,), about="missing")
    elif not templates:
        yield NOT_APPLICABLE
    for template in templates or ():
        key, at, severity = shorten(template.key), (template.key,), _severity(template, subject)
        if not template.for_chat:
            continue
        if template.error and template.go_style:
            message = f"{key} is a Go template, as Ollama uses, not Jinja ({template.error})"
            yield Hit(message, severity=severity, keys=at, about="go")
        elif template.too_deep:
            yield Skipped(f"{key} is nested too deeply to be read", unverified=True)
        elif template.error:
            message = f"{key} does not parse: {template.error}"
            yield Hit(message, severity=severity, keys=at, about="syntax")
        elif template.word:
            yield from _only_a_word(template, template.word, severity)
        elif "messages" not in template.names:
            message = f"{key} never uses `messages`, so a prompt would lack the conversation"
            yield Hit(message, severity=severity, keys=at, about="no-messages")


def _only_a_word(template: Template, word: str, severity: Severity) -> Iterator[Hit]:
    key, at = shorten(template.key), (template.key,)
    outcome = "that word becomes the whole prompt"
    if template.source not in engine.BUILT_IN:
        message = f"{key} is {quoted(template.source)}, and no built-in template has that name"
        hint = "" if "." in word else nearest(word, sorted(engine.BUILT_IN))
        yield Hit(f"{message}, so {outcome}", hint, severity, keys=at, about="name")
    elif word != engine.CHATML:
        message = f"{key} names the built-in template {word}, which needs --no-jinja"
        yield Hit(f"{message}: otherwise {outcome}", severity="note", keys=at, about="built-in")


@rule(
    "template-engine",
    "error",
    kinds=WITH_TOKENIZER,
    hint="Write that part of the template another way.",
)
def template_engine(subject: Subject) -> Iterator[Outcome]:
    """The chat template uses a statement, filter, test or method that llama.cpp's Jinja engine
    lacks, such as `{% do %}` or `wordwrap`. The model loads, and chat with it aborts. It is a
    warning if rendering a plain conversation does not get that far. It is a note where only tools,
    media or reasoning seem to, where a later build has it, and in a named template that llama.cpp
    does not use."""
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
            certain = _aborts(template, sure, subject)
            outcome = "aborts" if certain else "may abort"
            message = f"{key} uses {lacked}, so chat {outcome}: {listing(sure)}"
            severity = _severity(template, subject) if certain else "warning"
            yield Hit(message, next(misspelt, ""), severity, keys=at, about=_names_of(sure))
        if rare := [feature for feature in features if feature not in sure]:
            message = f"{key} uses {lacked}: {listing(rare)}"
            hint = "That matters only where this part is run, and in a build that lacks it."
            yield Hit(message, hint, "note", keys=at, about=_names_of(rare))


def _aborts(template: Template, features: Sequence[UnsupportedFeature], subject: Subject) -> bool:
    """Whether chat is certain to abort. Static analysis only guesses which branches it takes."""
    if any(feature.reach == "parsing" for feature in features):
        return True
    if not subject.settings.render:
        return False
    renderer = Renderer(template, Ends.of(vocabulary_of(subject)), aborting_nodes(template))
    [plain] = renderer.render([PLAIN])
    return bool(plain.failure and plain.failure.kind != "refused")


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
    kinds=WITH_TOKENIZER,
    hint="Add it to the tokenizer as a special token and convert again, or use the right template.",
)
def turn_marker(subject: Subject) -> Iterator[Outcome]:
    """The chat template uses a marker, such as `<start_of_turn>`, that is typed as normal text or
    is not in the vocabulary. It is then split into pieces that the model was not trained on. A
    marker is known by its look, and those that seem to be plain text by design pass."""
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
            hint = f"Retype each with `ggufscope fix --set '{at[-1]}[ID]=CONTROL'`."
            # Others, such as <think>, may be meant to show in a reply, as USER_DEFINED tokens do.
            sure = {n: int(TokenType.CONTROL) for m, n in normal.items() if m in _ALWAYS_TOKENS}
            edits = (Edit.set_items(at[-1], sure),) if sure else ()
            yield Hit(message, hint, keys=at, about=" ".join(sorted(normal)), edits=edits)


@rule(
    "end-of-turn",
    "warning",
    kinds=WITH_TOKENIZER,
    hint="Set tokenizer.ggml.eos_token_id or eot_token_id to it.",
)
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
            edits = _stopping_at(end.piece.token or 0, vocabulary)
            return [Hit(message + stated, keys=at, about=end.piece.text, edits=edits)]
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
    edits = () if mild else _stopping_at(vocabulary.id_of(ends[0]) or 0, vocabulary)
    return [Hit(message, "", "note" if mild else "warning", keys=at, about=ends[0], edits=edits)]


def _stopping_at(token_id: int, vocabulary: Vocabulary) -> tuple[Edit, ...]:
    """Declare one more end token, in a key that is free. EOS stays, since prompts may use it."""
    names = Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID
    free = [name for name in names if name not in vocabulary.model.fields]
    return tuple(Edit.set(name, GGUFValueType.UINT32, token_id) for name in free[:1])


def _declared_ends(vocabulary: Vocabulary) -> dict[str, int]:
    ids = {role: vocabulary.special_id(role) for role in ("eos", "eot", "eom")}
    return {role: n for role, n in ids.items() if n is not None and n < len(vocabulary.tokens)}


_HINTS: dict[IssueKind, str] = {
    "lost-content": "Write each message's `content`.",
    "no-generation-prompt": "Open the reply under {% if add_generation_prompt %}.",
    "endless-turn": "Set tokenizer.ggml.eos_token_id or eot_token_id to it.",
    "no-tools": "That is right for a model that was not trained to call tools.",
}


@rule("render", "error", kinds=WITH_TOKENIZER, hint="`ggufscope template` shows the prompts.")
def render(subject: Subject) -> Iterator[Outcome]:
    """Run on sample conversations, the chat template fails or leaves a user's message out. It is a
    warning if it leaves out a reply or the system message, writes no generation prompt, or follows
    a reply with a token that does not stop generation. That it refuses to chat on purpose is a
    note, and `--render` adds notes on tools and system messages. `--no-render` leaves this rule
    out."""
    templates = subject.shared(parsed_templates)
    if not templates or _embeds(subject):
        yield TOO_LARGE if templates is None else NOT_APPLICABLE
        return
    sources = {template.key: template.source for template in templates}
    for_chat, for_tools = chosen_key(sources, PLAIN), chosen_key(sources, WITH_TOOLS)
    if for_chat not in sources:
        yield Skipped("llama.cpp uses none of the file's named templates")
    for template in templates:
        if template.key not in (for_chat, for_tools) or not template.for_chat:
            continue
        if template.source in engine.BUILT_IN - {engine.CHATML}:
            yield Skipped("llama.cpp's built-in templates are not run")
        elif (cause := _broken_by(template, subject)) and _reported(subject, cause):
            yield Skipped(f"a chat template gives no prompt: see {cause}")
        else:
            yield from _issues(
                subject, template, template.key == for_chat, template.key == for_tools
            )


def _issues(subject: Subject, template: Template, chat: bool, tools: bool) -> Iterator[Outcome]:
    renderer = Renderer(template, Ends.of(vocabulary_of(subject)))
    renders = SampleRenders.of(renderer, subject.shared(added_tokens))
    refuses_chat = chat and renders.prompts[PLAIN.name].failure
    for issue in renders.issues(chat, tools):
        if issue.kind == "endless-turn" and not _reports_turn_end(subject):
            continue
        # Most sound templates ignore tools, so such notes wait for an explicit --render.
        minor = issue.severity == "note" and not refuses_chat
        if minor and not subject.settings.render_requested:
            continue
        if issue.kind == "not-run":
            yield Skipped("a chat template could not be run", unverified=issue.severity != "note")
        message, hint = f"{shorten(template.key)} {issue.message}", _HINTS.get(issue.kind, "")
        yield Hit(message, hint, issue.severity, keys=(template.key,), about=issue.kind)


def _broken_by(template: Template, subject: Subject) -> str | None:
    """The rule that reports why the template can give no prompt."""
    if template.error or not ("messages" in template.names or template.source == engine.CHATML):
        return "chat-template"
    fatal = [one for one in unsupported_features(template) if is_fatal(one, template, subject)]
    return "template-engine" if fatal and _aborts(template, fatal, subject) else None


def _reported(subject: Subject, name: str) -> bool:
    """Whether that rule runs, or the user has waived its findings."""
    return _runs(subject, name) or name in subject.settings.ignore


def _reports_turn_end(subject: Subject) -> bool:
    """Whether to report an endless turn: not if `end-of-turn` has done so, or is ignored."""
    said = _runs(subject, "end-of-turn") and subject.shared(turn_ends)
    return generates(subject) and not said and "end-of-turn" not in subject.settings.ignore


def _runs(subject: Subject, name: str) -> bool:
    return name in (subject.settings.select or [name]) and name not in subject.settings.ignore
