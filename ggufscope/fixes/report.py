"""The report of `fix`, for people and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from ggufscope.checks.report import TONES
from ggufscope.checks.results import Finding
from ggufscope.fixes.results import Change, FixedModel, FixResult
from ggufscope.render.document import (
    Block,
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
from ggufscope.text import listing, plural, shorten

_DIFF_LINES = 24
_ITEMS = 4
_DIFFERENCES = 12
_UNSCANNED = "the tensor data, which is as it was (--data scans it)"


def fix_json(result: FixResult) -> dict[str, Any]:
    return {
        "ok": result.ok,
        "applied": result.applied,
        "summary": summary(result),
        "reference": result.reference,
        "written": result.written,
        "models": [_model_json(model) for model in result.models],
    }


def _model_json(model: FixedModel) -> dict[str, Any]:
    def pick(record: object, *names: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in names}

    def change(found: Change) -> dict[str, Any]:
        items = [{"index": item.index, "old": item.a, "new": item.b} for item in found.items]
        return pick(found, *(field.name for field in fields(found))) | {"items": items}

    check = model.check
    return pick(model, "source", "output", "ok", "notes") | {
        "changes": [change(each) for each in model.changes],
        "differences": [pick(item, "name", "verdict", "message") for item in model.differences],
        "verdict": check.verdict,
        "findings": [
            pick(each, "rule", "severity", "message", "hint", "keys", "accepted")
            | {"fixable": bool(each.edits)}
            for each in check.findings
        ],
        "skipped": [pick(each, "rule", "reason") for each in check.skipped],
    }


def summary(result: FixResult) -> str:
    changed = [model for model in result.models if model.changes]
    keys = plural(len({change.key for model in changed for change in model.changes}), "key")
    models = plural(len(result.models), "model")
    where = models if len(changed) == len(result.models) else f"{len(changed):,} of {models}"
    if not changed:
        line = f"Nothing to change in {models}"
    else:
        line = f"{'Changed' if result.applied else 'Would change'} {keys} in {where}"
    if not (left := sum(not model.ok for model in result.models)):
        return line
    where = f" in {left:,} of them" if len(result.models) > 1 else ""
    return f"{line}, {'and' if changed else 'but'} something is not fixed{where}"


def fix_document(result: FixResult, command: str = "", full: bool = False) -> Document:
    """`command` is the one that applies a plan. Models that fare alike are shown together."""
    alike: dict[str, list[FixedModel]] = defaultdict(list)
    parts: dict[str, list[Block]] = {}
    for model in result.models:
        blocks = list(_model_blocks(model, full))
        parts[repr(blocks)] = blocks
        alike[repr(blocks)].append(model)
    document: list[Block] = [Paragraph(Span(f"{summary(result)}.", "good" if result else "warn"))]
    for shown, models in alike.items():
        names = [code(model.output or model.source) for model in models]
        if len(names) == 1:
            document.append(Heading(names[0]))
        else:
            document += [Heading(plural(len(names), "model")), Paragraph(joined(names))]
        document += parts[shown]
    return [*document, *_closing(result, command)]


def _model_blocks(model: FixedModel, full: bool) -> Iterator[Block]:
    rows = [(Span(change.action, "strong"), _change_text(change)) for change in model.changes]
    yield Facts(rows) if rows else Paragraph("No change.")
    for change in model.changes:
        if change.text_diff:
            yield from _diff_blocks(change, full)
    yield from map(Paragraph, model.notes)
    if left := [*_differences(model, full), *_findings(model.check.findings, full)]:
        yield Heading("Not fixed", level=3)
        yield Facts(left)


def _change_text(change: Change) -> Text:
    old, new = change.old, change.new
    if old and new and change.items and None in (old.value, new.value):
        shown = [
            f"[{i.index}] {shorten(repr(i.a), 30)} → {shorten(repr(i.b), 30)}" for i in change.items
        ]
        more = ", …" * (change.changed_items > _ITEMS)
        text = f"{plural(change.changed_items, 'item')}: {', '.join(shown[:_ITEMS])}{more}"
    else:
        is_retyped = bool(old and new and old.type.split("[")[0] != new.type.split("[")[0])
        sides = (f"{side.type} " * is_retyped + side.text for side in (old, new) if side)
        text = " → ".join(sides)
    return code(change.key), f": {text} ", Span(f"({change.reason})", "dim")


def _diff_blocks(change: Change, full: bool) -> Iterator[Block]:
    lines = (change.text_diff or "").split("\n")
    if lines[0].startswith("---"):
        lines[:2] = f"--- old {change.key}", f"+++ new {change.key}"
    shown = lines if full else lines[:_DIFF_LINES]
    yield CodeBlock("\n".join(shown), "diff")
    if hidden := len(lines) - len(shown):
        yield Paragraph(Span(f"--full shows {plural(hidden, 'more line')}.", "dim"))


def _differences(model: FixedModel, full: bool) -> Iterator[tuple[Text, Text]]:
    shown = model.differences if full else model.differences[:_DIFFERENCES]
    for item in shown:
        label = (
            Span("differs", "bad") if item.verdict == "differs" else Span("not verified", "warn")
        )
        yield label, (Span(item.name, "strong"), f": {item.message}")
    if hidden := len(model.differences) - len(shown):
        yield "", Span(f"--full shows {hidden:,} more.", "dim")
    if any(item.verdict == "differs" for item in model.differences):
        advice = "No one change of a key is right for this. Convert again, or choose with --set."
        yield "", Span(advice, "dim")


def _findings(findings: Sequence[Finding], full: bool) -> Iterator[tuple[Text, Text]]:
    for finding in findings:
        if full or (finding.severity != "note" and not finding.accepted):
            label = Span(finding.severity, TONES[finding.severity])
            yield label, (Span(finding.rule, "strong"), f": {finding.message}")
            advice = "`fix` corrects this when it is given no --from, --set or --remove."
            yield (
                "",
                Span(
                    advice if finding.edits and finding.severity != "note" else finding.hint, "dim"
                ),
            )


def _closing(result: FixResult, command: str) -> Iterator[Block]:
    checks = [model.check for model in result.models]
    failed = sum(not check.ok for check in checks)
    if len(checks) == 1:
        verdict = checks[0].verdict.replace("-", " ")
    else:
        verdict = f"{len(checks) - failed} of {len(checks)} passed"
    if result.applied:
        written = plural(len(result.written), "file") if result.written else "nothing"
        yield Paragraph((f"Wrote {written}. ", code("check"), f" on the result: {verdict}."))
        reasons = dict.fromkeys(skip.reason for check in checks for skip in check.skipped)
        if said := [_UNSCANNED if "(--no-data)" in reason else reason for reason in reasons]:
            yield Paragraph(Span(f"Not checked: {listing(said, 3, '; ')}.", "dim"))
    elif any(model.changes for model in result.models):
        yield Paragraph(f"Nothing was written.{' To apply this:' if command else ''}")
        yield from [CodeBlock(command, "sh")] if command else ()
