"""`template`: a chat template's prompts, markers and stop tokens, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.chat import engine
from ggufscope.chat.conversations import PLAIN, SAMPLES, WITH_TOOLS, Conversation
from ggufscope.chat.lint import unsupported_features
from ggufscope.chat.markers import AddedTokens, Piece, missing_markers
from ggufscope.chat.parse import MAX_TEMPLATE_CHARACTERS, Template, parse_template
from ggufscope.chat.prompts import DEFAULT, TOOL_USE, Ends, Renderer, SampleRenders, chosen_key
from ggufscope.chat.sandbox import Failure
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem
from ggufscope.model.tokenizer import Vocabulary, chat_templates, read_vocabulary
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Text,
    code,
    joined,
    problem_blocks,
)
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
    renderers = {
        key: Renderer(_template(model, key), ends) for key in dict.fromkeys([for_chat, *keys])
    }
    renders = {key: SampleRenders.of(renderer, added) for key, renderer in renderers.items()}
    prompts = []
    for one, key in zip(conversations, keys, strict=True):
        found = renderers[key].render([one])[0] if own else renders[key].prompts[one.name]
        text = None if found.failure else found.text
        prompts.append(Prompt(one.name, key, text, tuple(added.split(found.text)), found.failure))
    notes = [] if vocabulary else ["The file has no vocabulary, so no token is marked."]
    for key, renderer in renderers.items():
        issues = renders[key].issues(key == for_chat, key == for_tools and not own)
        said = [issue.message for issue in issues if issue.kind not in ("fails", "not-run")]
        said = [*_remarks(renderer, vocabulary, added), *said]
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
        renders[for_chat].turn_end,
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
            remedy = "Base models have none; for a chat model, add one with `ggufscope fix`."
        raise UsageError(cause, source=model.source.name, remedy=remedy)
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        cause = f"{key} has over {MAX_TEMPLATE_CHARACTERS:,} characters, and is not run"
        raise UsageError(cause, source=model.source.name, remedy="`ggufscope get` prints it.")
    return parse_template(key, source)


def _remarks(
    renderer: Renderer, vocabulary: Vocabulary | None, added: AddedTokens
) -> Iterator[str]:
    template = renderer.template
    if template.word in engine.BUILT_IN:
        yield "names a built-in one, which llama.cpp uses only with --no-jinja, and is not shown"
    if features := unsupported_features(template):
        yield f"uses what llama.cpp {OLDER_BUILD} lacks, and fails there: {listing(features)}"
    for marker in missing_markers(template, vocabulary, added) if vocabulary else ():
        yield f"writes {marker}, which is not one token"
    if renderer.merges_system and "messages" in template.names:
        yield "does not read a system message, so llama.cpp puts it at the start of the next"


_TITLES = {
    "plain": "A plain conversation",
    "system": "With a system message",
    "tools": "With tools",
    "messages": "Your messages",
}
_FAILURES = {
    "refused": "The template refuses it",
    "error": "The template fails",
    "limit": "The template was stopped",
    "unsupported": "The template could not be run",
}
_LEGEND = "⟦…⟧ is one token, and the rest is split as ordinary text. ↵ is a line break."
_MOST_TOKENS = 24


def template_report(report: ChatReport, filename: str) -> Document:
    blocks: list[Block] = [Heading(("Chat template of ", code(filename)), 1)]
    blocks += [Facts(list(_facts(report))), Paragraph(Span(_LEGEND, "dim"))]
    for prompt in report.prompts:
        title, key = _TITLES[prompt.name], prompt.key
        blocks += [Heading(title if key == DEFAULT else (title, ", by ", code(key))), _body(prompt)]
    if report.notes:
        blocks += [Heading("Notes"), Bullets(report.notes)]
    return [*blocks, *problem_blocks(report.problems)]


def _facts(report: ChatReport) -> Iterator[tuple[str, Text]]:
    if end := report.turn_end:
        verdict = Span("stops generation", "good")
        verdict = verdict if end.stops else Span("does not stop generation", "bad")
        yield "A reply ends at", (*_token(end), ", which ", verdict)
    else:
        yield "A reply ends at", "no token that the prompts show"
    yield "Generation stops at", _tokens(list(report.stop_tokens))
    used = {p.token: p for one in report.prompts for p in one.pieces if _is_marked(p)}
    yield "Tokens below", _tokens(list(used.values()))
    added = {"BOS before": report.adds_bos, "EOS after": report.adds_eos}
    if ends := " and ".join(name for name, is_added in added.items() if is_added):
        yield "llama.cpp adds", f"{ends} the prompt, unless the template has put it there"


def _token(piece: Piece) -> tuple[str | Span, ...]:
    return f"{piece.token} ", code(piece.text)


def _tokens(pieces: list[Piece]) -> Text:
    more = [f"and {len(pieces) - _MOST_TOKENS:,} more"] if len(pieces) > _MOST_TOKENS else []
    return joined([*map(_token, pieces[:_MOST_TOKENS]), *more]) or "none"


def _is_marked(piece: Piece) -> bool:
    """Gemma has a token for each run of white space, and marking those would hide the rest."""
    return piece.token is not None and not piece.text.isspace()


def _body(prompt: Prompt) -> Block:
    if prompt.failure:
        return Paragraph(
            (Span(_FAILURES[prompt.failure.kind], "bad"), f": {prompt.failure.message}")
        )
    text = "".join(f"⟦{p.text}⟧" if _is_marked(p) else p.text for p in prompt.pieces)
    return CodeBlock(text.replace("\n", "↵\n")) if text else Paragraph("The prompt is empty.")
