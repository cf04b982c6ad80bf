"""The part of a diff's report that tells of the run."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ggufscope.compare.run.result import RunResult
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Facts,
    Heading,
    Page,
    Span,
    Table,
    Text,
    bar,
    code,
    number,
)
from ggufscope.render.pictures import Bar, Chart, Mark
from ggufscope.text import plural, shorten

if TYPE_CHECKING:  # every diff loads this module, and only a run needs those
    from ggufscope.compare.run.layers import LayerError
    from ggufscope.compare.run.tokens import Split, TokenComparison

_SHOWN_SPLITS = 3
_SHOWN_PIECES = 12
_AROUND_LAYER = 4
_BAR_STEPS = 1000
_LABELS = {"embeddings": "Embeddings", "scores": "Scores", "generation": "Generation"}
_SOUND = Mark("·", "before the first layer that differs", "#9ecae1")
_FIRST = Mark("X", "the first layer that differs", "#f4827a")
_LATER = Mark("+", "after it", "#fdd49e")


def run_blocks(run: RunResult, full: bool) -> list[Block]:
    blocks: list[Block] = [Heading("Run"), Facts(list(_facts(run)))]
    if notes := [*_window_note(run), *run.notes]:
        blocks.append(Bullets(notes))
    if run.layers:
        blocks += [Heading("Error by layer", 3), _layer_table(run, full)]
    if run.tokens:
        blocks += _split_blocks(run.tokens, full)
    return blocks


def run_page(run: RunResult) -> Page:
    """Return the blocks in full, with a plot of the error by layer before its table."""
    top = _largest(run)
    bars = [
        Bar(str(one.layer), share(one.error), [(_mark(run, one), _steps(one.error, top))])
        for one in run.layers
    ]
    page: list[Block | Chart] = [*run_blocks(run, full=True)]
    if bars:
        table = next(n for n, block in enumerate(page) if isinstance(block, Table))
        page.insert(table, Chart("Error of each layer's output", bars))
    return page


def share(fraction: float) -> str:
    """`12.3%`, `0.042%`"""
    if not math.isfinite(fraction):
        return "not finite"
    if fraction >= 100:
        return ">10,000%"
    if 0 < fraction < 1e-5:
        return "<0.001%"
    return f"{fraction:.1%}" if fraction >= 0.01 else f"{fraction:.3%}" if fraction else "0%"


def _facts(run: RunResult) -> Iterator[tuple[Text, Text]]:
    beside = f", beside {shorten(run.reference)}" if run.reference else ""
    yield "Ran", f"llama.cpp {run.llama_cpp or 'of an unknown build'}{beside}"
    yield "Text", f"{run.text}, {plural(run.positions, 'token')}"
    yield "Tokens", _tokens_line(run.tokens)
    if run.error is not None:
        figures = f": error {share(run.error)}, where the types explain {share(run.allowed_error)}"
        if run.outputs_verdict == "differs" and run.first_position is None:
            figures = f": error {share(run.error)}, and one layer adds more than the types explain"
        word = {
            "matches": Span("agree", "good"),
            "differs": Span("differ", "bad"),
            "not-verified": Span("not verified", "warn"),
        }[run.outputs_verdict]
        yield _LABELS.get(run.kind, "Logits"), (word, figures)
    by = ""
    if run.perplexity:
        by = f", by llama-perplexity on {run.perplexity.chunks} × {run.perplexity.context} tokens"
    if run.kl_divergence is not None:
        yield "KL divergence", f"{run.kl_divergence:.3g}{by}"
    if run.top_token_agreement is not None:
        steps = "steps" if run.kind == "generation" else "positions"
        yield "Top token", f"the same at {run.top_token_agreement:.1%} of {steps}"
    if run.first_position is not None and run.kind in ("logits", "generation"):
        yield "First position", str(run.first_position)
    if run.place:
        yield "First wrong", Span(run.place, "bad")
    elif run.layers:
        yield "First wrong", "no one layer: the error builds up through them all"


def _tokens_line(found: TokenComparison | None) -> Text:
    if found is None:
        return "not compared: B gave none"
    if found.ordinary:
        rare = f", and {found.rare} of rare text" if found.rare else ""
        return Span(
            "differ", "bad"
        ), f" in {plural(found.ordinary, 'sample')} of ordinary text{rare}"
    if found.rare:
        rest = f" on ordinary text; {plural(found.rare, 'sample')} of rare text split otherwise"
        return Span("agree", "good"), rest
    return Span("agree", "good"), f" in {plural(found.samples, 'sample')}"


def _window_note(run: RunResult) -> Iterator[str]:
    if run.window:
        yield (
            f"The run is too short to cross the window of {run.window:,} tokens. "
            "A longer --text runs as far as memory allows."
        )


def _largest(run: RunResult) -> float:
    return max((one.error for one in run.layers if math.isfinite(one.error)), default=0) or 1


def _steps(error: float, top: float) -> int:
    return round(_BAR_STEPS * min(error / top, 1))


def _mark(run: RunResult, one: LayerError) -> Mark:
    if run.first_layer is None or one.layer < run.first_layer:
        return _SOUND
    return _FIRST if one.layer == run.first_layer else _LATER


def _layer_table(run: RunResult, full: bool) -> Table:
    """Unless `full`, keep the layers near the first wrong one, and the two ends."""
    top, ends = _largest(run), (run.layers[0].layer, run.layers[-1].layer)
    rows: list[list[Text]] = []
    for one in run.layers:
        near = run.first_layer is None or abs(one.layer - run.first_layer) <= _AROUND_LAYER
        if full or near or one.layer in ends:
            wrong = one.layer == run.first_layer
            figures = [
                number(share(x), x if math.isfinite(x) else None, "bad" if wrong else None)
                for x in (one.error, one.added)
            ]
            rows.append([str(one.layer), *figures, (bar(one.error / top, 30), " ←" * wrong)])
        elif rows[-1][0] != "…":
            rows.append(["…", "", "", ""])
    columns = [Column(title, right=True) for title in ("Layer", "Error", "Added")]
    return Table([*columns, Column("")], rows)


def _split_blocks(found: TokenComparison, full: bool) -> Iterator[Block]:
    ordinary = [one for one in found.shortest if one.category == "ordinary"]
    shown = found.shortest if full else ordinary[:_SHOWN_SPLITS] or found.shortest[:1]
    if shown:
        yield Heading("Shortest texts that split otherwise", 3)
    for one in shown:
        yield Facts(list(_split_rows(one)))


def _split_rows(one: Split) -> Iterator[tuple[Text, Text]]:
    label = "Text" if one.category == "ordinary" else "Rare text"
    added = "the tokens that are added around any text"
    yield label, code(_quoted(shorten(one.text, 200))) if one.text else added
    for side, pieces, ids in (("A", one.pieces_a, one.ids_a), ("B", one.pieces_b, one.ids_b)):
        # Where the pieces are the same, only the ids show the difference.
        numbered = one.pieces_a == one.pieces_b
        texts = [_quoted(p) + f"={n}" * numbered for p, n in zip(pieces, ids, strict=True)]
        more = " …" * (len(texts) > _SHOWN_PIECES)
        yield f"  in {side}", code(" ".join(texts[:_SHOWN_PIECES]) + more) if texts else "none"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
