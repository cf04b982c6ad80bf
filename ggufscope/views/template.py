"""The report of `template`."""

from collections.abc import Iterator

from ggufscope.analysis.chat.prompts import DEFAULT
from ggufscope.analysis.chat.report import ChatReport, Prompt
from ggufscope.analysis.chat.tokens import Piece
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
)
from ggufscope.views.shared.cells import problem_blocks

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
