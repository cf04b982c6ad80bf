"""The rule that runs the chat template, on request."""

from collections.abc import Iterator

from ggufscope.chat import engine
from ggufscope.chat.conversations import PLAIN, WITH_TOOLS
from ggufscope.chat.gaps import find_gaps
from ggufscope.chat.prompts import DEFAULT, Ends, Prompter, chosen_key
from ggufscope.chat.syntax import Template
from ggufscope.chat.trial import FlawKind, Trial
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, rule
from ggufscope.checks.rules.chat import turn_ends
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
from ggufscope.text import shorten

_HINTS: dict[FlawKind, str] = {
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
            yield from _flaws(
                subject, template, template.key == for_chat, template.key == for_tools
            )


def _flaws(subject: Subject, template: Template, chat: bool, tools: bool) -> Iterator[Outcome]:
    prompter = Prompter(template, Ends.of(vocabulary_of(subject)))
    for flaw in Trial.of(prompter, subject.shared(added_tokens)).flaws(chat, tools):
        if flaw.kind == "endless-turn" and not _minds_the_end(subject):
            continue
        if flaw.kind == "not-run":
            yield Skipped("a chat template could not be run")
        message, hint = f"{shorten(template.key)} {flaw.message}", _HINTS.get(flaw.kind, "")
        yield Hit(message, hint, flaw.severity, keys=(template.key,), about=flaw.kind)


def _broken_by(template: Template, subject: Subject) -> str | None:
    """The rule that warns of why the template can give no prompt."""
    if template.error or not ("messages" in template.names or template.source == engine.CHATML):
        return "chat-template"
    fatal = any(is_fatal(gap, template, subject) for gap in find_gaps(template))
    return "template-engine" if fatal else None


def _minds_the_end(subject: Subject) -> bool:
    """Not where `end-of-turn` has said so already, or is ignored."""
    said = _runs(subject, "end-of-turn") and subject.shared(turn_ends)
    return generates(subject) and not said and "end-of-turn" not in subject.settings.ignore


def _runs(subject: Subject, name: str) -> bool:
    return name in (subject.settings.select or [name]) and name not in subject.settings.ignore
