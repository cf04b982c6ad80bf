"""The part of a diff's report that says what differs, with one entry for each cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from operator import eq

from gguf import Keys

from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.metadata.keys import BY_TOKEN, KeyDiff
from ggufscope.compare.results import DiffResult, tensor_reason, tensor_verdict
from ggufscope.compare.tables import (
    TONES,
    error_text,
    failed_test,
    layout_text,
    origin_text,
    status_words,
    verdict_text,
)
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.formats.header import Field, value_text
from ggufscope.model.names import MOST_LISTED, folded, parse_name
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
    joined,
    spans,
)
from ggufscope.text import dims_text, listing, plural, shorten

# Without --full:
_SHOWN_CAUSES = 12
_SHOWN_NAMES = 3
_SHOWN_LINES = 24

_NO_CAUSE = "other values, with no known cause"
_SHOWN_ITEMS = 20
_COMMON_START = 40
_CHANGES = {"only-a": "only in A", "only-b": "only in B", "retyped": "type", "changed": "value"}


def difference_blocks(result: DiffResult, full: bool) -> Iterator[Block]:
    """A list of all that fails, and after it the changed lines and items."""
    items = [item for item in (*result.settings, *result.tokenizer) if not item.ok]
    items.sort(key=lambda item: item.verdict != "differs")
    causes = list(tensors_by_cause(result).values())
    shown = causes if full else causes[:_SHOWN_CAUSES]
    lines: list[Text] = [*result.problems, *map(item_text, items)]
    lines += [_cause_text(result, same, full) for same in shown]
    if rest := sum(map(len, causes[len(shown) :])):
        lines.append(f"And {plural(rest, 'more tensor')}; --full lists them.")
    if result.keys:
        rows = [[code(found.key), _change(found), *_key_values(found)] for found in result.keys]
        yield Table([Column("Key"), Column("Change", main=True), Column("A"), Column("B")], rows)
    if lines:
        yield Bullets(lines)
    for found in result.keys:
        if found.items and not found.text_diff:
            yield from _items(found, result.token_texts)
    # Between two GGUFs, a template is both a key and a part of the tokenizer.
    texts = [*((key.key, key.text_diff) for key in result.keys)]
    texts += [(item.name, item.text_diff) for item in items]
    for name, text in dict.fromkeys(texts):
        if text:
            yield from _changed_lines(name, text, full)


def item_text(item: DiffItem) -> Text:
    message = item.message
    if values := item.values:
        both = f"{_plain(values.value)} in the GGUF, {_plain(values.expected)} from "
        message = "; ".join(filter(None, (both + values.config_key, values.note, values.reason)))
    return (code(item.name), " ", verdict_text(item.verdict), f": {message}.")


def _changed_lines(name: str, text: str, full: bool) -> Iterator[Block]:
    lines = text.split("\n")
    shown = lines if full else lines[:_SHOWN_LINES]
    while len(shown) < len(lines) and shown[-1] in ("-", "+"):  # it would read as the text's end
        shown.pop()
    yield from (Heading(code(name), 3), CodeBlock("\n".join(shown), "diff"))
    if rest := len(lines) - len(shown):
        yield Paragraph(Span(f"And {plural(rest, 'more line')}; --full shows them.", "dim"))


# Tensors


def tensors_by_cause(result: DiffResult) -> dict[Hashable, list[TensorDiff]]:
    """Group the tensors that fail. The worst comes first, among the groups and in each."""
    groups: dict[Hashable, list[TensorDiff]] = defaultdict(list)
    for found in result.failed_tensors:
        groups[found.status, found.diagnosis and found.diagnosis.cause, found.reason].append(found)
    return groups


def cause_item(result: DiffResult, same: Sequence[TensorDiff]) -> DiffItem:
    """Return tensors that fail for one cause as one item, with the words of the worst."""
    names = folded(found.name for found in same)
    return DiffItem("tensor", names, tensor_verdict(same[0]), _fault(result, same[0]))


def _cause_text(result: DiffResult, same: Sequence[TensorDiff], full: bool) -> Text:
    worst, most = same[0], MOST_LISTED if full else _SHOWN_NAMES
    if worst.status == "retyped":
        return _retyped(same, most)
    by_text: dict[str, list[str]] = defaultdict(list)
    for found in same:
        by_text[_fault(result, found)].append(found.name)
    tone = TONES[tensor_verdict(worst)]
    count, names = plural(len(same), "tensor"), [found.name for found in same]
    sentences: list[Text]
    if len(by_text) > 1:  # such as a scale or a row, which each tensor has its own of
        shown = list(islice(by_text.items(), most))
        parts = [(code(folded(some, most)), ": ", Span(text, tone)) for text, some in shown]
        rest = len(same) - sum(len(some) for _, some in shown)
        sentences = [(*joined(parts, "; "), f"; and {rest:,} more alike." if rest else ".")]
    elif len({parse_name(name).pattern for name in names}) == 1:
        sentences = [(code(folded(names)), ": ", Span(f"{_fault(result, worst)}.", tone))]
    else:
        unknown = worst.status == "different" and _fault(result, worst) == _NO_CAUSE
        text = " differ with no known cause." if unknown else f": {_fault(result, worst)}."
        sentences = [Span(count + text, tone), ("They are ", code(folded(names, most)), ".")]
    unread = worst.status == "unread" or (worst.a and worst.a.reason)
    if worst.b and worst.b.sources not in ((), (worst.name,)) and not unread:
        subject = code(worst.name) if same[1:] else "It"
        sentences.append((subject, " should be ", *spans(origin_text(worst.b)), "."))
    if worst.difference:
        sentences.append(_error_sentence(worst, several=bool(same[1:])))
    return joined(sentences, " ")


def _fault(result: DiffResult, found: TensorDiff) -> str:
    cause = found.diagnosis.text if found.diagnosis else ""
    if found.status == "reshaped" and found.a and found.b:
        a, b = ("A", "B") if result.against == "gguf" else ("the GGUF", "a right conversion")
        dims = f"{dims_text(found.a.dims)} in {a}, {dims_text(found.b.dims)} in {b}"
        return f"{dims}: {cause.removeprefix('shapes differ; ')}" if cause else dims
    if found.status == "different" and cause == "no known cause":
        return _NO_CAUSE
    words = ": ".join(filter(None, (tensor_reason(found), cause)))
    return words or status_words(result)[found.status]


def _error_sentence(worst: TensorDiff, several: bool) -> str:
    error = error_text(worst.difference.relative_error if worst.difference else None)
    text = f"The {'worst ' * several}error is {'infinite' if error == 'inf' else error}"
    if test := failed_test(worst):
        return f"{text}, within the {error_text(worst.tolerance)} allowed, but it fails {test}."
    return text + f", and {error_text(worst.tolerance)} is allowed" * bool(worst.tolerance) + "."


def _retyped(same: Sequence[TensorDiff], most: int) -> Text:
    if not same[1:]:
        a, b = (spans(layout_text(ref)) for ref in (same[0].a, same[0].b))
        return (code(same[0].name), ": ", *a, " in A, ", *b, " in B.")
    pairs = Counter(f"{t.a.type} / {t.b.type}" for t in same if t.a and t.b).most_common()
    types = listing([f"{count:,} {pair}" for pair, count in pairs], most + 1)
    return f"{len(same):,} tensors have another type in A than in B: {types}."


# Keys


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
