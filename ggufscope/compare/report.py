"""The report of `diff`, as a document and as a page with the map of errors."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from operator import eq
from pathlib import PurePath

from gguf import Keys

from ggufscope.compare.keys import BY_TOKEN, KeyDiff
from ggufscope.compare.metadata.items import DiffItem, SettingValues, Verdict
from ggufscope.compare.results import DiffResult, ErrorSummary, tensor_verdict
from ggufscope.compare.run.report import run_blocks, run_page
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.compare.tensors.proof import OrderProof, ProofFault
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.describe.model_map import GREY, RED, VIOLET, YELLOW, Scale, map_blocks
from ggufscope.describe.stats import figure
from ggufscope.formats.header import Field, value_text
from ggufscope.model.names import folded, parse_name
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    LazyRows,
    Page,
    Paragraph,
    Span,
    Table,
    Text,
    Tone,
    code,
    joined,
    number,
)
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.text import dims_text, listing, plural, shorten

TONES: dict[Verdict, Tone] = {"matches": "good", "differs": "bad", "not-verified": "warn"}
_ONE: dict[Verdict, str] = {
    "matches": "matches",
    "differs": "differs",
    "not-verified": "not verified",
}
_SEVERAL: dict[Verdict, str] = _ONE | {"matches": "match", "differs": "differ"}


def verdict_text(verdict: Verdict) -> Span:
    return Span(_ONE[verdict], TONES[verdict])


def _counts(items: Iterable[DiffItem]) -> str:
    """Count the verdicts, as in "9 match, 1 differs"."""
    counts = Counter(item.verdict for item in items)
    return ", ".join(
        f"{count:,} {(_ONE if count == 1 else _SEVERAL)[verdict]}"
        for verdict in TONES
        if (count := counts[verdict])
    )


_SHOWN_ITEMS = 20
_COMMON_START = 40
_CHANGES = {"only-a": "only in A", "only-b": "only in B", "retyped": "type", "changed": "value"}


def _key_blocks(result: DiffResult) -> Iterator[Block]:
    if not result.keys:
        return
    rows = [[code(found.key), _change(found), *_key_values(found)] for found in result.keys]
    yield Heading("Keys")
    yield Table([Column("Key"), Column("Change", main=True), Column("A"), Column("B")], rows)
    for found in result.keys:
        if found.text_diff:
            yield from (Heading(code(found.key), 3), CodeBlock(found.text_diff, "diff"))
        elif found.items:
            yield from _items(found, result.token_texts)


def _setting_blocks(result: DiffResult, full: bool) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [
            code(item.name),
            _plain(values.value),
            _plain(values.expected),
            values.config_key,
            _setting_result(item, values),
        ]
        for item in result.settings
        if (values := item.values) and (full or not item.ok)
    ]
    if not rows:
        return
    numbers = (Column(title, right=True) for title in ("GGUF", "Config"))
    yield Heading("Hyperparameters against config.json")
    yield Table([Column("Key"), *numbers, Column("From"), Column("Result", main=True)], rows)


def _item_blocks(title: str, items: Sequence[DiffItem], full: bool) -> Iterator[Block]:
    shown = [found for found in items if full or not found.ok]
    if not shown:
        return
    yield Heading(title)
    yield Bullets([(code(a.name), " ", verdict_text(a.verdict), f": {a.message}.") for a in shown])
    for found in shown:
        if found.text_diff:
            yield from (Heading(code(found.name), 3), CodeBlock(found.text_diff, "diff"))


def _setting_result(item: DiffItem, values: SettingValues) -> Text:
    if item.ok:
        return "ok"
    why = "; ".join(filter(None, (values.note, values.reason)))
    return (verdict_text(item.verdict), f" ({why})" if why else "")


def _change(found: KeyDiff) -> str:
    retyped = found.a and found.b and found.a.types != found.b.types
    return "type and value" if retyped and found.status == "changed" else _CHANGES[found.status]


def _key_values(found: KeyDiff) -> list[Text]:
    typed = not (found.a and found.b and found.a.types == found.b.types)
    skip = 0
    if found.a and found.b and isinstance(found.a.value, str) and isinstance(found.b.value, str):
        skip = sum(takewhile(bool, map(eq, found.a.value, found.b.value)))
    return [_value(field, typed, skip, bool(found.text_diff)) for field in (found.a, found.b)]


def _value(field: Field | None, typed: bool, common: int, diffed: bool) -> Text:
    if field is None:
        return "-"
    if diffed and isinstance(field.value, str):
        return plural(len(field.value), "character")
    if field.items is not None:
        return field.type_text
    text = value_text(field)
    if isinstance(field.value, str):  # show where two long strings part, not how they both start
        text = f'"{text if common < _COMMON_START else shorten("…" + field.value[common - 10 :])}"'
    return (code(text), f" ({field.type_text})" if typed else "")


def _items(found: KeyDiff, tokens: Mapping[int, str | None]) -> Iterator[Block]:
    by_token = found.key in BY_TOKEN
    noun = "token" if by_token or found.key == Keys.Tokenizer.LIST else "item"
    columns = [Column("Id" if noun == "token" else "Index", right=True), Column("A"), Column("B")]
    rows: list[list[Text]] = []
    for item in found.items[:_SHOWN_ITEMS]:
        values = [item.a, item.b, *([tokens[item.index]] if by_token else [])]
        rows.append([str(item.index), *(code(_plain(value, '"')) for value in values)])
    yield Heading((code(found.key), f": {plural(found.changed_items, noun)} changed"), 3)
    yield Table([*columns, Column("Token")] if by_token else columns, rows)
    if found.changed_items > len(rows):
        yield Paragraph(f"And {found.changed_items - len(rows):,} more.")


def _plain(value: object, quote: str = "") -> str:
    if isinstance(value, str):
        return f"{quote}{shorten(value)}{quote}"
    if isinstance(value, float):
        return f"{value:.7g}"
    return "-" if value is None else shorten(str(value))


WORST_SHOWN = 10
ERROR_COLUMNS = [
    Column(title, right=True, main=title == "Error")
    for title in ("Error", "Allowed", "Cosine", "Largest")
]

_BETWEEN_GGUFS = {
    "equal": "equal",
    "close": "within tolerance",
    "unread": "with values not read",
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


def diff_report(result: DiffResult, full: bool, map: Iterable[Block]) -> Document:
    """Build the report. Without `full`, only the worst few of the sound tensors are listed."""
    return [
        *_opening(result),
        *_metadata(result, full),
        *_layouts(result),
        *_errors(result, full),
        *_error_summaries(result),
        *_dropped(result, full),
        *map,
        *_remarks(result),
        *(run_blocks(result.run, full) if result.run else ()),
        *_verdict(result),
        *([Heading("Fix"), CodeBlock(result.fix_command, "sh")] if result.fix_command else ()),
    ]


def _labels(result: DiffResult) -> tuple[str, str]:
    return ("A", "B") if result.against == "gguf" else ("GGUF", result.against.title())


def _status_words(result: DiffResult) -> dict[str, str]:
    return _BETWEEN_GGUFS if result.against == "gguf" else _AGAINST_CHECKPOINT


def _opening(result: DiffResult) -> list[Block]:
    a, b = _labels(result)
    rows: list[tuple[Text, Text]] = [(a, code(result.a)), (b, code(result.b))]
    if named := result.upstream:
        caution = ". If the model was tuned from it, the two will differ" * named.base_model
        role = "base model" if named.base_model else "source"
        rows.append(("Upstream", (f"the {role} that ", code(named.key), f" names{caution}")))
    return [Heading("Diff", 1), Facts(rows)]


def _metadata(result: DiffResult, full: bool) -> list[Block]:
    return [
        *_key_blocks(result),
        *_setting_blocks(result, full),
        *_item_blocks("Other settings", [s for s in result.settings if not s.values], full),
        *_item_blocks("Tokenizer and chat templates", result.tokenizer, full),
    ]


def _remarks(result: DiffResult) -> list[Block]:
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


def _layouts(result: DiffResult) -> Iterator[Block]:
    """Tensors whose entries differ, unless their types are shown beside their errors."""
    unpaired = [
        t
        for t in result.tensors.values()
        if not (t.a and t.b) or t.status == "reshaped" or (not t.ok and not result.values_compared)
    ]
    if not unpaired:
        return
    titles = ("A", "B") if result.against == "gguf" else ("GGUF", "Expected", "From")
    rows = [
        [code(t.name), _layout_text(t.a), _layout_text(t.b), _origin(t.b)][: len(titles) + 1]
        for t in unpaired
    ]
    yield Heading("Tensors by name, dims and type")
    yield Table([*map(Column, ("Tensor", *titles))], rows, [t.name for t in unpaired])


def _layout_text(ref: TensorRef | None) -> Text:
    return f"{ref.type} {dims_text(ref.dims)}" if ref else Span("absent", "warn")


def _origin(ref: TensorRef | None) -> Text:
    if ref is None:
        return "-"
    return (code(listing(ref.sources, 1)), "".join(f", {step}" for step in ref.steps))


def _errors(result: DiffResult, full: bool) -> Iterator[Block]:
    measured = [t for t in result.tensors.values() if t.difference]
    unequal = [t for t in measured if full or t.status != "equal"]
    if not unequal:
        return
    faulty = sum(not t.ok and t.status != "retyped" for t in unequal)
    shown = unequal if full else unequal[: max(faulty, WORST_SHOWN)]
    columns = [Column("Tensor"), Column("Type"), *ERROR_COLUMNS]
    rows = [_error_row(t, result.against == "gguf") for t in shown]
    yield Heading("Values, worst first")
    yield Table(columns, rows, [t.name for t in shown])
    if rest := len(measured) - len(shown):
        yield Paragraph(Span(f"And {rest:,} more; --full lists them.", "dim"))
    yield from _proofs([found for found in shown if full or found.status == "different"])


def _proofs(tensors: list[TensorDiff]) -> Iterator[Block]:
    """Show the order test, by which a tensor may fail with an error that its type allows."""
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


def _error_summaries(result: DiffResult) -> Iterator[Block]:
    yield from _summary("Type", result.by_type())
    yield from _summary("Role", result.by_role())


def _error_row(found: TensorDiff, both_types: bool) -> list[Text]:
    assert found.a and found.b
    types = dict.fromkeys((found.a.type, found.b.type) if both_types else (found.a.type,))
    return [code(found.name), " / ".join(types), *_error_cells(found)]


def _error_cells(found: TensorDiff) -> list[Text]:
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


def _dropped(result: DiffResult, full: bool) -> list[Block]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in result.dropped.items():
        by_reason.setdefault(reason, []).append(name)
    items: list[Text] = [
        (code(listing(names, len(names) if full else 3)), f": {reason}.")
        for reason, names in by_reason.items()
    ]
    return _listed("Source tensors that a GGUF does not need", items)


def _findings(result: DiffResult) -> list[Block]:
    """List the diagnoses. One cause in many layers is one line, as are many with no cause."""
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


def _verdict(result: DiffResult) -> list[Block]:
    words = _status_words(result)
    counts = Counter(found.status for found in result.tensors.values())
    tensors = ", ".join(f"{count:,} {words[status]}" for status, count in counts.items())
    rows: list[tuple[str, Text]] = [("Tensors", tensors or "none"), *_values(result)]
    if result.against == "recording":
        rows = []
    elif result.against == "gguf":
        keys = plural(len(result.keys), "difference") if result.keys else "the same"
        rows.insert(0, ("Keys", keys))
        if result.tokenizer:
            rows.append(("Prompts", _counts(result.tokenizer)))
    else:
        rows.append(("Settings", _counts(result.settings) or Span("not compared", "warn")))
        if result.tokenizer:
            rows.append(("Tokenizer", _tokenizer(result)))
    if result.settled:
        rows.append(("Settled", f"by the run: {listing(result.settled, 3)}"))
    if result.ignored:
        rows.append(("Ignored", listing(result.ignored)))
    rows.append(("Verdict", Span(result.summary, TONES[result.verdict])))
    return [Heading("Result"), Facts(rows)]


def _values(result: DiffResult) -> Iterator[tuple[str, Text]]:
    if not result.values_compared:
        way = (
            "leave out --no-values"
            if result.values_waived
            else "--values downloads them, and --no-values waives that"
        )
        yield "Values", Span(f"not compared; {way}", "warn")
        return
    tensors = result.tensors.values()
    measured = sum(found.difference is not None for found in tensors)
    yield "Values", f"compared in {measured:,} of {plural(len(tensors), 'tensor')}"
    if (name := result.worst_tensor) and (worst := result.tensors[name].difference):
        whole = f"{error_text(result.relative_error)} over all of them; worst is "
        yield "Error", (whole, code(name), f", at {error_text(worst.relative_error)}")
    # A type's bound does not show where a quant came from, so say how many had a test that does.
    counts = Counter(str(found.test) for found in tensors)
    tests = [f"{counts[t]:,} by the {t} test" for t in ("order", "codebook") if counts[t]]
    for reason, count in Counter(found.fallback for found in tensors if found.fallback).items():
        tests.append(f"{count:,} only by the type's bound, as {reason}")
    if tests:
        yield "Quants", "judged " + "; ".join(tests)


def _tokenizer(result: DiffResult) -> Text:
    counts = _counts(result.tokenizer)
    if result.tokens_compared:
        return counts
    return (Span("tokens not compared", "warn"), f"; of the rest, {counts}" if counts else "")


# With many more rows and cells than this, a browser takes too long to open the page.
MOST_TENSORS = 10_000

_ERROR = Scale("error", (0.001, 0.01, 0.025, 0.05, 0.1, 0.25), lambda share: f"{100 * share:g}%")
_WRONG = Mark("X", "more error than is allowed", RED)
_BY_STATUS = {
    "equal": ("=", GREY),
    "unread": ("·", GREY),
    "retyped": ("T", YELLOW),
    "reshaped": ("D", RED),
    "only-a": ("A", VIOLET),
    "only-b": ("B", VIOLET),
    "unverified": ("?", YELLOW),
}


def diff_page(result: DiffResult, full: bool = False) -> Page:
    listed = list(result.tensors.values())[: None if full else MOST_TENSORS]
    cut = (
        f"Only the worst {len(listed):,} of {len(result.tensors):,} tensors are listed, and the "
        "map is left out. --full gives both, in a page that is slow to open; --match picks tensors."
    )
    whole = len(listed) == len(result.tensors)
    _, *names = _opening(result)
    other = PurePath(result.b).name or result.b
    opening: Page = [
        Heading(f"Diff of {result.title} and {other}", level=1),
        *names,
        *_verdict(result),
        *(run_page(result.run) if result.run else ()),
    ]
    if result.against == "recording":
        return opening
    return [
        *opening,
        *_remarks(result),
        *(error_map(result) if whole else ()),
        *_metadata(result, full=True),
        *_error_summaries(result),
        Heading("Tensors"),
        *(() if whole else [Paragraph(Span(cut, "warn"))]),
        _tensors(result, listed),
        *_dropped(result, full=True),
    ]


def error_map(result: DiffResult) -> list[Block]:
    words = _status_words(result)
    marks = {name: Mark(symbol, words[name], hue) for name, (symbol, hue) in _BY_STATUS.items()}
    cells = []
    for name, found in result.tensors.items():
        details = [
            words[found.status],
            found.reason,
            found.diagnosis.text if found.diagnosis else "",
        ]
        if found.difference:
            details.append(f"error {error_text(found.difference.relative_error)}")
        cells.append(MapCell(name, _mark(found, marks), "; ".join(filter(None, details))))
    return map_blocks("differences", cells, [*_ERROR.marks, _WRONG, *marks.values()])


def _mark(found: TensorDiff, by_status: dict[str, Mark]) -> Mark:
    # Two GGUFs of one type are allowed no error, and how far they have moved says more than X.
    if found.status == "different" and (found.tolerance or not found.difference):
        return _WRONG
    if found.difference and found.status not in ("equal", "unverified"):
        return _ERROR.mark(found.difference.relative_error)
    return by_status[found.status]


def _tensors(result: DiffResult, listed: list[TensorDiff]) -> Table:
    words, (a, b) = _status_words(result), _labels(result)
    layouts: dict[tuple[str, tuple[int, ...]] | None, Text] = {}

    def layout(ref: TensorRef | None) -> Text:
        key = (ref.type, ref.shape) if ref else None
        return layouts.get(key) or layouts.setdefault(key, _layout_text(ref))

    def row(found: TensorDiff) -> list[Text]:
        status = Span(words[found.status], None if found.ok or found.status == "retyped" else "bad")
        return [
            code(found.name),
            status,
            layout(found.a),
            layout(found.b),
            *_error_cells(found),
        ]

    measured = result.values_compared
    columns = [Column("Tensor"), Column("Result", main=not measured), Column(a), Column(b)]
    columns += [column._replace(main=column.main and measured) for column in ERROR_COLUMNS]
    names = [found.name for found in listed]
    return Table(columns, LazyRows(listed, row), names, order="worst first")
