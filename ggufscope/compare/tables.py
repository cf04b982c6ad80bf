"""The tables of a diff's tensors, and the words and figures that its reports share."""

import math
from collections.abc import Iterable, Iterator, Sequence

from ggufscope.compare.metadata.items import Verdict
from ggufscope.compare.results import DiffResult, ErrorSummary, tensor_verdict
from ggufscope.compare.tensors.order import OrderProof, ProofFault
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.describe.stats import figure
from ggufscope.render.document import (
    Block,
    Column,
    Heading,
    LazyRows,
    Span,
    Table,
    Text,
    Tone,
    code,
    number,
)
from ggufscope.text import dims_text, listing

TONES: dict[Verdict, Tone] = {"matches": "good", "differs": "bad", "not-verified": "warn"}
_SMALLEST_ERROR, _LARGEST_ERROR = 1e-5, 100
_ERROR_COLUMNS = [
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


def verdict_text(verdict: Verdict) -> Span:
    return Span(verdict.replace("-", " "), TONES[verdict])


def labels(result: DiffResult) -> tuple[str, str]:
    return ("A", "B") if result.against == "gguf" else ("GGUF", result.against.title())


def status_words(result: DiffResult) -> dict[str, str]:
    return _BETWEEN_GGUFS if result.against == "gguf" else _AGAINST_CHECKPOINT


def error_text(error: float | None) -> str:
    """`7.50%`, `0.021%`, `<0.001%`"""
    if error is None:
        return "-"
    if not math.isfinite(error):
        return "inf"
    if error >= _LARGEST_ERROR:
        return f">{_LARGEST_ERROR:,.0%}"
    if error < _SMALLEST_ERROR:
        return f"<{_SMALLEST_ERROR:.3%}" if error else "0%"
    return f"{error:.2%}" if error >= 0.001 else f"{error:.3%}"


def failed_test(found: TensorDiff) -> str:
    """Return the test that a tensor failed although its type allows its error, or ""."""
    measured, allowed = found.difference, found.tolerance
    within = measured and allowed and measured.relative_error <= allowed
    tested = found.status == "different" and found.test in ("order", "codebook")
    return f"the {found.test} test" if within and tested else ""


def layout_text(ref: TensorRef | None) -> Text:
    return f"{ref.type} {dims_text(ref.dims)}" if ref else Span("absent", "warn")


def origin_text(ref: TensorRef | None) -> Text:
    if ref is None:
        return "-"
    return (code(listing(ref.sources, 1)), "".join(f", {step}" for step in ref.steps))


def tensor_table(result: DiffResult, listed: Sequence[TensorDiff], layouts: bool) -> Table:
    """A row for each tensor: with `layouts` its type and dims on both sides, else its types."""
    words = status_words(result)
    texts: dict[tuple[str, tuple[int, ...]] | None, Text] = {}

    def layout(ref: TensorRef | None) -> Text:
        key = (ref.type, ref.shape) if ref else None
        return texts.get(key) or texts.setdefault(key, layout_text(ref))

    def row(found: TensorDiff) -> list[Text]:
        if not layouts:
            sides = (found.a, found.b) if result.against == "gguf" else (found.a,)
            types = " / ".join(dict.fromkeys(ref.type for ref in sides if ref))
            return [code(found.name), types, *_error_cells(found)]
        test = failed_test(found)
        status = Span(f"fails {test}" if test else words[found.status], _tone(found))
        return [code(found.name), status, layout(found.a), layout(found.b), *_error_cells(found)]

    measured = result.values_compared
    middle = [Column("Result", main=not measured), *map(Column, labels(result))]
    columns = [Column("Tensor"), *(middle if layouts else [Column("Type")])]
    columns += [column._replace(main=column.main and measured) for column in _ERROR_COLUMNS]
    names = [found.name for found in listed]
    return Table(columns, LazyRows(listed, row), names, order="worst first")


def _tone(found: TensorDiff) -> Tone | None:
    return None if found.ok or found.status == "retyped" else TONES[tensor_verdict(found)]


def _error_cells(found: TensorDiff) -> list[Text]:
    measured = found.difference
    if measured is None:
        return ["-"] * len(_ERROR_COLUMNS)
    error, cosine, largest = measured.relative_error, measured.cosine, measured.max_error
    return [
        number(error_text(error), error, _tone(found)),
        number(error_text(found.tolerance), found.tolerance),
        "-" if cosine is None else number(f"{cosine:.5f}", cosine),
        number(figure(largest, 3), largest),
    ]


def tensor_blocks(result: DiffResult) -> Iterator[Block]:
    """Every tensor, for `--full`: those whose values were compared, and the rest."""
    tensors = result.tensors.values()
    if rest := [found for found in tensors if not found.difference]:
        titles = ("A", "B") if result.against == "gguf" else ("GGUF", "Expected", "From")
        rows = [
            [code(t.name), layout_text(t.a), layout_text(t.b), origin_text(t.b)][: len(titles) + 1]
            for t in rest
        ]
        yield Heading("Tensors by name, dims and type")
        yield Table([*map(Column, ("Tensor", *titles))], rows)
    if measured := [found for found in tensors if found.difference]:
        yield from (Heading("Values, worst first"), tensor_table(result, measured, layouts=False))
    yield from order_test(measured)
    yield from error_summaries(result)


def order_test(tensors: Iterable[TensorDiff]) -> Iterator[Block]:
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
        number(error_text(proof.worst_row_error), proof.worst_row_error, tones.get("row")),
    ]


def error_summaries(result: DiffResult) -> Iterator[Block]:
    yield from _summary("Type", result.by_type())
    yield from _summary("Role", result.by_role())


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
