"""The parts of the `diff` report that are about keys and config.json."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq

from gguf import Keys

from ggufscope.compare.checkpoint.hyperparameters import SettingDiff
from ggufscope.compare.diff import Diff
from ggufscope.compare.keys import KeyDiff
from ggufscope.compare.verdicts import Aspect
from ggufscope.formats.header import Field
from ggufscope.formats.preview import value_text
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import token_text
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Heading,
    Paragraph,
    Table,
    Text,
    code,
)
from ggufscope.text import plural, shorten
from ggufscope.views.diff.verdicts import verdict_text

_SHOWN_ITEMS = 20
_COMMON_START = 40
_BY_TOKEN = (Keys.Tokenizer.SCORES, Keys.Tokenizer.TOKEN_TYPE)
_CHANGES = {"only-a": "only in A", "only-b": "only in B", "retyped": "type", "changed": "value"}


def key_blocks(result: Diff) -> Iterator[Block]:
    if not result.keys:
        return
    rows = [[code(found.key), _change(found), *_values(found)] for found in result.keys]
    yield Heading("Keys")
    yield Table([Column("Key"), Column("Change", main=True), Column("A"), Column("B")], rows)
    for found in result.keys:
        if found.text_diff:
            yield from (Heading(code(found.key), 3), CodeBlock(found.text_diff, "diff"))
        elif found.items:
            yield from _items(found, result.a)


def setting_blocks(result: Diff, full: bool) -> Iterator[Block]:
    settings = [found for found in result.settings if full or not found.ok]
    if not settings:
        return
    rows: list[list[Text]] = [
        [
            code(found.key),
            _plain(found.value),
            _plain(found.expected),
            found.config_key,
            _verdict(result, found),
        ]
        for found in settings
    ]
    numbers = (Column(title, right=True) for title in ("GGUF", "Config"))
    yield Heading("Hyperparameters against config.json")
    yield Table([Column("Key"), *numbers, Column("From"), Column("Result", main=True)], rows)


def aspect_blocks(title: str, aspects: Sequence[Aspect], full: bool) -> Iterator[Block]:
    shown = [found for found in aspects if full or found.verdict != "matches"]
    if not shown:
        return
    yield Heading(title)
    yield Bullets([(code(a.name), " ", verdict_text(a.verdict), f": {a.message}.") for a in shown])
    for found in shown:
        if found.text_diff:
            yield from (Heading(code(found.name), 3), CodeBlock(found.text_diff, "diff"))


def _verdict(result: Diff, found: SettingDiff) -> Text:
    if found.ok:
        return "ok"
    why = "; ".join(filter(None, (found.note, result.doubted.get(found.key))))
    return (verdict_text(result.setting_verdict(found)), f" ({why})" if why else "")


def _change(found: KeyDiff) -> str:
    retyped = found.a and found.b and found.a.types != found.b.types
    return "type and value" if retyped and found.status == "changed" else _CHANGES[found.status]


def _values(found: KeyDiff) -> list[Text]:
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


def _items(found: KeyDiff, model: Model) -> Iterator[Block]:
    by_token = found.key in _BY_TOKEN
    noun = "token" if by_token or found.key == Keys.Tokenizer.LIST else "item"
    columns = [Column("Id" if noun == "token" else "Index", right=True), Column("A"), Column("B")]
    rows: list[list[Text]] = []
    for item in found.items[:_SHOWN_ITEMS]:
        values = [item.a, item.b, *([token_text(model, item.index)] if by_token else [])]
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
