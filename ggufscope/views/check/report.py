"""`check` for people, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ggufscope.checks.results import CheckResult
from ggufscope.checks.rule import Severity
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    Tone,
    code,
)
from ggufscope.text import listing, plural

TONES: dict[Severity, Tone] = {"error": "bad", "warning": "warn", "note": "dim"}


def check_json(results: Sequence[CheckResult], config: str | None) -> dict[str, object]:
    return {"ok": all(result.ok for result in results), "config": config, "models": results}


def model_blocks(result: CheckResult, format: str) -> Iterator[Block]:
    word = Span("passed", "good") if result.ok else Span("FAILED", "bad")
    yield Heading((code(result.source), ": ", word, f" ({tally(result)})"))
    if result.findings:
        yield _table(result) if format == "markdown" else _facts(result)
    if result.skipped:
        yield Heading("Not checked", level=3)
        yield Bullets([f"{reason} ({names})" for reason, names in skips_by_reason(result).items()])


def closing_blocks(results: Sequence[CheckResult], config: str | None) -> list[Block]:
    blocks: list[Block] = [Paragraph(overall(results))] if len(results) > 1 else []
    return [*blocks, Paragraph(("Settings were read from ", code(config)))] if config else blocks


def tally(result: CheckResult) -> str:
    counts = Counter(finding.severity for finding in result.findings)
    return ", ".join(plural(count, name) for name, count in counts.items()) or "no findings"


def overall(results: Sequence[CheckResult]) -> str:
    failed = sum(not result.ok for result in results)
    return (
        f"{plural(len(results), 'model')} checked: {len(results) - failed} passed, {failed} failed."
    )


def skips_by_reason(result: CheckResult) -> dict[str, str]:
    rules: dict[str, list[str]] = defaultdict(list)
    for skip in result.skipped:
        rules[skip.reason].append(skip.rule)
    return {reason: listing(names, 8) for reason, names in rules.items()}


def _facts(result: CheckResult) -> Facts:
    rows: list[tuple[Text, Text]] = []
    for finding in result.findings:
        label = Span(finding.severity, TONES[finding.severity])
        rows.append((label, (Span(finding.rule, "strong"), f": {finding.message}")))
        rows.append(("", Span(finding.hint, "dim")))
    return Facts(rows)


def _table(result: CheckResult) -> Table:
    rows = [
        (Span(f.severity, TONES[f.severity]), code(f.rule), f.message, f.hint)
        for f in result.findings
    ]
    return Table([Column(title) for title in ("Severity", "Rule", "Finding", "What to do")], rows)
