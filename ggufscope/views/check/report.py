"""`check` for people, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.rule import Severity
from ggufscope.checks.run import Run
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
ACCEPTED = "It is in the baseline, so it is accepted."


def check_json(run: Run, config: str | None) -> dict[str, object]:
    results = run.results
    return {
        "ok": all(result.ok for result in results),
        "complete": all(result.complete for result in results),
        "config": config,
        "excluded": run.excluded,
        "siblings": run.siblings,
        "models": results,
    }


def model_blocks(result: CheckResult, format: str) -> Iterator[Block]:
    yield Heading((code(result.source), ": ", verdict_word(result), f" ({tally(result)})"))
    if result.findings:
        yield _table(result) if format == "markdown" else _facts(result)
    if not result.complete:
        yield Heading("Not checked", level=3)
        yield Bullets([f"{reason} ({names})" for reason, names in skips_by_reason(result).items()])


def closing_blocks(run: Run, config: str | None) -> list[Block]:
    said: list[Text] = [overall(run.results)] if len(run.checked) > 1 else []
    for group in run.siblings:
        names = [source.replace("\\", "/").rpartition("/")[2] for source in group]
        names = names if len(set(names)) == len(names) else group
        said.append(f"Compared as quants of one model: {listing(names, 30)}")
    said += [f"Excluded: {listing(run.excluded, 8)}"] if run.excluded else []
    said += [("Settings were read from ", code(config))] if config else []
    return [Paragraph(text) for text in said]


def verdict_word(result: CheckResult) -> Span:
    if not result.ok:
        return Span("FAILED", "bad")
    return Span("passed", "good") if result.complete else Span("passed in part", "warn")


def headline(result: CheckResult) -> str:
    return f"{verdict_word(result).text} ({tally(result)})"


def tally(result: CheckResult) -> str:
    """`1 error, 2 notes; not checked: non-finite`"""
    counts = Counter(finding.severity for finding in result.findings if not finding.accepted)
    accepted = len(result.findings) - counts.total()
    found = [plural(count, name) for name, count in counts.items()]
    found += [f"{accepted:,} accepted by the baseline"] if accepted else []
    return "; ".join(filter(None, (", ".join(found) or "no findings", not_checked([result]))))


def not_checked(results: Sequence[CheckResult]) -> str:
    names = list(dict.fromkeys(skip.rule for result in results for skip in result.skipped))
    if unselected := {name for result in results for name in result.unselected}:
        names.insert(0, plural(len(unselected), "unselected rule"))
    return f"not checked: {listing(names, 3)}" if names else ""


def overall(results: Sequence[CheckResult]) -> str:
    passed = [result for result in results if result.ok]
    partly = sum(not result.complete for result in passed)
    return (
        f"{plural(len(results), 'model')} checked: {len(passed)} passed"
        + (f" ({partly} of them in part)" if partly else "")
        + f", {len(results) - len(passed)} failed."
    )


def skips_by_reason(result: CheckResult) -> dict[str, str]:
    rules: dict[str, list[str]] = defaultdict(list)
    for skip in result.skipped:
        rules[skip.reason].append(skip.rule)
    if result.unselected:
        rules["not selected"] += result.unselected
    return {reason: listing(names, 8) for reason, names in rules.items()}


def _label(finding: Finding) -> Span:
    return Span(finding.severity, "dim" if finding.accepted else TONES[finding.severity])


def _advice(finding: Finding) -> str:
    return ACCEPTED if finding.accepted else finding.hint


def _facts(result: CheckResult) -> Facts:
    rows: list[tuple[Text, Text]] = []
    for finding in result.findings:
        rows.append((_label(finding), (Span(finding.rule, "strong"), f": {finding.message}")))
        rows.append(("", Span(_advice(finding), "dim")))
    return Facts(rows)


def _table(result: CheckResult) -> Table:
    rows = [(_label(f), code(f.rule), f.message, _advice(f)) for f in result.findings]
    return Table([Column(title) for title in ("Severity", "Rule", "Finding", "What to do")], rows)
