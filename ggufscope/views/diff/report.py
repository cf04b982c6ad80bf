"""The `diff` report as a document. The verdict comes last, where a terminal leaves it in view."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from ggufscope.compare.diff import Diff, ErrorSummary, tensor_verdict
from ggufscope.compare.tensors.comparison import TensorDiff
from ggufscope.compare.tensors.proof import OrderProof, ProofFault
from ggufscope.compare.tensors.sides import TensorRef
from ggufscope.model.model import Model
from ggufscope.model.names import folded, parse_name
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    Tone,
    code,
    joined,
    number,
)
from ggufscope.text import dims_text, listing, plural
from ggufscope.views.diff.keys import aspect_blocks, key_blocks, setting_blocks
from ggufscope.views.diff.verdicts import TONES, tally
from ggufscope.views.stats.report import figure

WORST_SHOWN = 10
ERROR_COLUMNS = [
    Column(title, right=True, main=title == "Error")
    for title in ("Error", "Allowed", "Cosine", "Largest")
]

_BETWEEN_GGUFS = {
    "equal": "equal",
    "close": "within tolerance",
    "unread": "alike in dims and type",
    "retyped": "in another type",
    "different": "with other values",
    "reshaped": "with other dims",
    "only-a": "only in A",
    "only-b": "only in B",
    "unverified": "not verified",
}
_AGAINST_CHECKPOINT = _BETWEEN_GGUFS | {
    "different": "wrong",
    "reshaped": "with wrong dims",
    "only-a": "not in the checkpoint",
    "only-b": "not in the GGUF",
}


def diff_report(result: Diff, full: bool, map: Iterable[Block]) -> Document:
    """Without `full`, of the tensors with nothing wrong, only the worst few are listed."""
    return [
        *opening(result),
        *metadata(result, full),
        *_layouts(result),
        *_errors(result, full),
        *error_summaries(result),
        *dropped(result, full),
        *map,
        *remarks(result),
        *verdict(result),
    ]


def side_labels(result: Diff) -> tuple[str, str]:
    return ("A", "B") if isinstance(result.b, Model) else ("GGUF", "Checkpoint")


def status_words(result: Diff) -> dict[str, str]:
    return _BETWEEN_GGUFS if isinstance(result.b, Model) else _AGAINST_CHECKPOINT


def opening(result: Diff) -> list[Block]:
    a, b = side_labels(result)
    rows: list[tuple[Text, Text]] = [(a, code(result.a.source.name)), (b, code(result.b_name))]
    if named := result.upstream:
        caution = ". If the model was tuned from it, the two will differ" * named.base_model
        role = "base model" if named.base_model else "source"
        rows.append(("Upstream", (f"the {role} that ", code(named.key), f" names{caution}")))
    return [Heading("Diff", 1), Facts(rows)]


def metadata(result: Diff, full: bool) -> list[Block]:
    return [
        *key_blocks(result),
        *setting_blocks(result, full),
        *aspect_blocks("Other settings", result.aspects, full),
        *aspect_blocks("Tokenizer and chat templates", result.tokenizer, full),
    ]


def remarks(result: Diff) -> list[Block]:
    problems, notes = _listed("Problems", [*result.problems]), _listed("Notes", [*result.notes])
    return [*_findings(result), *problems, *notes]


def error_text(error: float | None) -> str:
    if error is None:
        return "-"
    if not math.isfinite(error):
        return "inf"
    return f"{error:.2%}" if 0.001 <= error < 100 else f"{100 * error:.2g}%"


def _listed(title: str, items: list[Text]) -> list[Block]:
    return [Heading(title), Bullets(items)] if items else []


def _layouts(result: Diff) -> Iterator[Block]:
    """Tensors whose entries differ, unless their types are shown beside their errors."""
    unpaired = [
        t
        for t in result.tensors.values()
        if not (t.a and t.b) or t.status == "reshaped" or (not t.ok and not result.values_compared)
    ]
    if not unpaired:
        return
    titles = ("A", "B") if isinstance(result.b, Model) else ("GGUF", "Expected", "From")
    rows = [
        [code(t.name), layout_text(t.a), layout_text(t.b), _origin(t.b)][: len(titles) + 1]
        for t in unpaired
    ]
    yield Heading("Tensors by name, dims and type")
    yield Table([*map(Column, ("Tensor", *titles))], rows, [t.name for t in unpaired])


def layout_text(side: TensorRef | None) -> Text:
    return f"{side.type} {dims_text(side.dims)}" if side else Span("absent", "warn")


def _origin(side: TensorRef | None) -> Text:
    if side is None:
        return "-"
    return (code(listing(side.sources, 1)), "".join(f", {step}" for step in side.steps))


def _errors(result: Diff, full: bool) -> Iterator[Block]:
    measured = [t for t in result.tensors.values() if t.difference]
    unequal = [t for t in measured if full or t.status != "equal"]
    if not unequal:
        return
    faulty = sum(not t.ok and t.status != "retyped" for t in unequal)
    shown = unequal if full else unequal[: max(faulty, WORST_SHOWN)]
    columns = [Column("Tensor"), Column("Type"), *ERROR_COLUMNS]
    rows = [_error_row(t, isinstance(result.b, Model)) for t in shown]
    yield Heading("Values, worst first")
    yield Table(columns, rows, [t.name for t in shown])
    if rest := len(measured) - len(shown):
        yield Paragraph(Span(f"And {rest:,} more; --full lists them.", "dim"))
    yield from _proofs([found for found in shown if full or found.status == "different"])


def _proofs(tensors: list[TensorDiff]) -> Iterator[Block]:
    """Why a tensor may fail with an error that its type allows."""
    rows = [[code(found.name), *_proof_cells(found.proof)] for found in tensors if found.proof]
    titles = ("Inversions", "Slope", "Worst row", "Its error")
    if rows:
        yield Heading("Order test")
        yield Table([Column("Tensor"), *(Column(title, right=True) for title in titles)], rows)


def _proof_cells(proof: OrderProof) -> list[Text]:
    tones: dict[ProofFault | None, Tone] = {proof.fault: "bad"}
    return [
        Span(f"{proof.inversions:,}", tones.get("order")),
        Span("-" if proof.slope is None else f"{proof.slope:.4f}", tones.get("slope")),
        f"{proof.worst_row:,}",
        Span(error_text(proof.worst_row_error), tones.get("row")),
    ]


def error_summaries(result: Diff) -> Iterator[Block]:
    yield from _summary("Type", result.by_type())
    yield from _summary("Role", result.by_role())


def _error_row(found: TensorDiff, both_types: bool) -> list[Text]:
    assert found.a and found.b
    types = dict.fromkeys((found.a.type, found.b.type) if both_types else (found.a.type,))
    return [code(found.name), " / ".join(types), *error_cells(found)]


def error_cells(found: TensorDiff) -> list[Text]:
    measured, faulty = found.difference, not found.ok and found.status != "retyped"
    if measured is None:
        return ["-"] * len(ERROR_COLUMNS)
    error, cosine, largest = measured.relative_error, measured.cosine, measured.max_error
    return [
        number(error_text(error), error, TONES[tensor_verdict(found)] if faulty else None),
        error_text(found.tolerance),
        "-" if cosine is None else number(f"{cosine:.5f}", cosine),
        number(figure(largest, 3), largest),
    ]


def _summary(title: str, groups: dict[str, ErrorSummary]) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [
            code(name),
            f"{found.tensors:,}",
            *(number(error_text(error), error) for error in (found.median, found.worst)),
        ]
        for name, found in groups.items()
        if found.worst
    ]
    numbers = (
        Column(name, right=True, main=name == "Worst") for name in ("Tensors", "Median", "Worst")
    )
    if rows:
        yield from (Heading(f"Error by {title.lower()}"), Table([Column(title), *numbers], rows))


def dropped(result: Diff, full: bool) -> list[Block]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in result.dropped.items():
        by_reason.setdefault(reason, []).append(name)
    items: list[Text] = [
        (code(listing(names, len(names) if full else 3)), f": {reason}.")
        for reason, names in by_reason.items()
    ]
    return _listed("Source tensors that a GGUF does not need", items)


def _findings(result: Diff) -> list[Block]:
    """One mistake in many layers is one line. So is the sea of differences after fine-tuning."""
    unexplained = {
        name
        for name, found in result.tensors.items()
        if found.status == "different" and found.diagnosis and found.diagnosis.cause == "unknown"
    }
    counted = unexplained if len(unexplained) > WORST_SHOWN else set()
    alike: dict[tuple[str, str], list[TensorDiff]] = {}
    for found in result.tensors.values():
        words = filter(None, (found.reason, found.diagnosis.text if found.diagnosis else ""))
        if (text := ": ".join(words)) and found.name not in counted:
            alike.setdefault((parse_name(found.name).pattern, text), []).append(found)
    items: list[Text] = []
    for (_, text), same in alike.items():
        first = same[0]
        tone: Tone = "warn" if first.reason else "bad"
        subject = first.name if same[1:] else "It"
        made = first.b and first.b.sources
        origin = joined((f" {subject} should be ", _origin(first.b), "."), "") if made else ()
        names = code(folded(found.name for found in same))
        items.append((names, ": ", Span(f"{text}.", tone), *origin))
    if counted:
        items.append(f"{len(counted):,} tensors differ with no known cause.")
    return _listed("Diagnosis", items)


def verdict(result: Diff) -> list[Block]:
    words = status_words(result)
    counts = Counter(found.status for found in result.tensors.values())
    tensors = ", ".join(f"{count:,} {words[status]}" for status, count in counts.items())
    rows: list[tuple[str, Text]] = [("Tensors", tensors or "none"), *_values(result)]
    if isinstance(result.b, Model):
        keys = plural(len(result.keys), "difference") if result.keys else "the same"
        rows.insert(0, ("Keys", keys))
        if result.tokenizer:
            rows.append(("Prompts", tally(aspect.verdict for aspect in result.tokenizer)))
    else:
        settings = [*map(result.setting_verdict, result.settings)]
        settings += [aspect.verdict for aspect in result.aspects]
        rows.append(("Settings", tally(settings) or Span("not compared", "warn")))
        if result.a.kind.has_tokenizer:
            rows.append(("Tokenizer", _tokenizer(result)))
    if result.ignored:
        rows.append(("Ignored", listing(result.ignored)))
    rows.append(("Verdict", Span(_conclusion(result), TONES[result.verdict])))
    return [Heading("Result"), Facts(rows)]


def _values(result: Diff) -> Iterator[tuple[str, Text]]:
    if not result.values_compared:
        way = "add --values" if isinstance(result.b, Model) else "leave out --no-values"
        yield "Values", Span(f"not compared; {way}", "warn")
        return
    tensors = result.tensors.values()
    measured = sum(found.difference is not None for found in tensors)
    yield "Values", f"compared in {measured:,} of {plural(len(tensors), 'tensor')}"
    if (name := result.worst_tensor) and (worst := result.tensors[name].difference):
        whole = f"{error_text(result.relative_error)} over all of them; worst is "
        yield "Error", (whole, code(name), f", at {error_text(worst.relative_error)}")
    # Only the order test shows where a quant came from, so say how many had it.
    ordered = sum(found.test == "order" for found in tensors)
    tests = [f"{ordered:,} by the order test"] if ordered else []
    for reason, count in Counter(found.fallback for found in tensors if found.fallback).items():
        tests.append(f"{count:,} only by the type's bound, as {reason}")
    if tests:
        yield "Quants", "judged " + "; ".join(tests)


def _tokenizer(result: Diff) -> Text:
    counts = tally(aspect.verdict for aspect in result.tokenizer)
    if result.tokens_compared:
        return counts
    return (Span("tokens not compared", "warn"), f"; of the rest, {counts}" if counts else "")


def _conclusion(result: Diff) -> str:
    if result.verdict == "not-verified":
        return "not verified: not everything could be compared"
    if isinstance(result.b, Model):
        if not result.ok:
            return "the files differ"
        same = "no difference found" if result.values_compared else "no difference in the headers"
        return same + ", but for the spelling of a template" * bool(result.tokenizer)
    if not result.ok:
        return "the GGUF does not match the checkpoint"
    unread = "" if result.values_compared else ", but its weights were not read"
    return f"the GGUF matches the checkpoint{unread}"
