"""What the `template` command shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ggufscope.analysis.chat import engine
from ggufscope.analysis.chat.conversations import PLAIN, SAMPLES, WITH_TOOLS, Conversation
from ggufscope.analysis.chat.gaps import find_gaps
from ggufscope.analysis.chat.markers import stray_markers
from ggufscope.analysis.chat.prompts import DEFAULT, TOOL_USE, Ends, Prompter, chosen_key
from ggufscope.analysis.chat.sandbox import Failure
from ggufscope.analysis.chat.syntax import MAX_TEMPLATE_CHARACTERS, Template, parse_template
from ggufscope.analysis.chat.tokens import AddedTokens, Piece
from ggufscope.analysis.chat.trial import Trial
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem
from ggufscope.model.tokenizer import chat_templates
from ggufscope.model.vocabulary import Vocabulary, read_vocabulary
from ggufscope.text import listing, nearest, shorten


@dataclass(frozen=True, slots=True)
class Prompt:
    name: str
    key: str
    """Of the template that made it."""
    text: str | None
    pieces: tuple[Piece, ...]
    failure: Failure | None


@dataclass(frozen=True, slots=True)
class ChatReport:
    source: str
    ok: bool
    """The plain sample, or the user's conversation, gave a prompt."""
    turn_end: Piece | None
    stop_tokens: tuple[Piece, ...]
    adds_bos: bool
    adds_eos: bool
    prompts: tuple[Prompt, ...]
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


def report_chat(model: Model, own: Conversation | None, name: str | None) -> ChatReport:
    """With `name`, that named template is run in place of the one that llama.cpp would take."""
    sources, vocabulary = chat_templates(model), read_vocabulary(model)
    forced = None if name is None else DEFAULT if name == "default" else f"{DEFAULT}.{name}"
    for_chat, for_tools = (forced or chosen_key(sources, one) for one in (PLAIN, WITH_TOOLS))
    conversations = [own] if own else SAMPLES
    keys = [forced or chosen_key(sources, one) for one in conversations]
    added, ends = AddedTokens(vocabulary), Ends.of(vocabulary)
    prompters = {
        key: Prompter(_template(model, key), ends) for key in dict.fromkeys([for_chat, *keys])
    }
    trials = {key: Trial.of(prompter, added) for key, prompter in prompters.items()}
    prompts = []
    for one, key in zip(conversations, keys, strict=True):
        found = prompters[key].render([one])[0] if own else trials[key].prompts[one.name]
        text = None if found.failure else found.text
        prompts.append(Prompt(one.name, key, text, tuple(added.split(found.text)), found.failure))
    notes = [] if vocabulary else ["The file has no vocabulary, so no token is marked."]
    for key, prompter in prompters.items():
        flaws = trials[key].flaws(key == for_chat, key == for_tools and not own)
        said = [flaw.message for flaw in flaws if flaw.kind not in ("fails", "not-run")]
        said = [*_remarks(prompter, vocabulary, added), *said]
        notes += [f"{'The template' if key == DEFAULT else key} {text}." for text in said]
    if unused := _names(
        [key for key in sources if key not in (DEFAULT, TOOL_USE, engine.RERANK, forced)]
    ):
        notes.append(
            f"llama.cpp does not use these templates, which --name runs: {listing(unused)}."
        )
    return ChatReport(
        model.source.name,
        prompts[0].failure is None,
        trials[for_chat].turn_end,
        tuple(Piece(text, token, True) for token, text in added.stops.items()),
        ends.adds_bos,
        ends.adds_eos,
        tuple(prompts),
        tuple(notes),
        model.problems,
    )


def _names(keys: Sequence[str]) -> list[str]:
    return [shorten(key.removeprefix(DEFAULT)[1:] or "default") for key in keys]


def _template(model: Model, key: str) -> Template:
    sources = chat_templates(model)
    if (source := sources.get(key)) is None:
        names = _names([*sources])
        cause = (
            f"it has no template named {_names([key])[0]}" if names else "it has no chat template"
        )
        remedy = nearest(_names([key])[0], names) or f"Choose one with --name: {listing(names)}."
        if not names:
            remedy = "Base models have none; for a chat model, add one with gguf-new-metadata."
        raise UsageError(cause, source=model.source.name, remedy=remedy)
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        cause = f"{key} has over {MAX_TEMPLATE_CHARACTERS:,} characters, and is not run"
        raise UsageError(cause, source=model.source.name, remedy="`ggufscope get` prints it.")
    return parse_template(key, source)


def _remarks(
    prompter: Prompter, vocabulary: Vocabulary | None, added: AddedTokens
) -> Iterator[str]:
    template = prompter.template
    if template.word in engine.BUILT_IN:
        yield "names a built-in one, which llama.cpp uses only with --no-jinja, and is not shown"
    if gaps := find_gaps(template):
        yield f"uses what llama.cpp {OLDER_BUILD} lacks, and fails there: {listing(gaps)}"
    for stray in stray_markers(template, vocabulary, added) if vocabulary else ():
        yield f"writes {stray}, which is not one token"
    if prompter.merges_system and "messages" in template.names:
        yield "does not read a system message, so llama.cpp puts it at the start of the next"
