"""The reports of `check` and `rules`: for people, as JSON, as CSV and as a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import groupby
from pathlib import PurePath

from ggufscope.checks.pipeline import Checked, Run
from ggufscope.checks.results import CheckResult, Finding, worst
from ggufscope.checks.rule import Rule, Severity
from ggufscope.describe.model_map import GREEN, GREY, RED, VIOLET, YELLOW, map_blocks
from ggufscope.model.names import folded
from ggufscope.render.csv import Field
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Heading,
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
from ggufscope.text import dims_text, listing, plural

TONES: dict[Severity, Tone] = {"error": "bad", "warning": "warn", "note": "dim"}
ACCEPTED = "It is in the baseline, so it is accepted."
_FLAG_RULES = {
    "reference": "--reference",
    "base-model": "--base",
    "llama-cpp": "--llama-cpp",
    "max-size": "--max-size",
}


def check_json(run: Run, config: str | None) -> dict[str, object]:
    results = run.results
    return {
        "ok": run.ok,
        "verdict": "failed" if run.errors else worst(result.verdict for result in results),
        "complete": all(result.complete for result in results),
        "config": config,
        "excluded": run.excluded,
        "siblings": run.siblings,
        "errors": [str(error) for error in run.errors],
        "models": [
            _fields(result) | {"findings": [*map(_finding_json, result.findings)]}
            for result in results
        ],
    }


def _finding_json(finding: Finding) -> dict[str, object]:
    return _fields(finding) | {"edits": [edit.as_json() for edit in finding.edits]}


def _fields(record: CheckResult | Finding) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def model_blocks(result: CheckResult, format: str) -> Iterator[Block]:
    yield Heading((code(result.source), ": ", verdict_word(result), f" ({finding_counts(result)})"))
    if result.findings:
        yield _table(result) if format == "markdown" else _facts(result)
    if not result.complete:
        yield Heading("Not checked", level=3)
        yield Bullets([f"{reason} ({names})" for reason, names in skips_by_reason(result).items()])
    if advice := how_to_waive(result):
        yield Paragraph(advice)


def how_to_waive(result: CheckResult) -> str:
    """Say which skipped rules keep the model from passing, if any do."""
    rules = dict.fromkeys(s.rule for s in result.skipped if s.unverified and not s.accepted)
    if not rules or result.verdict != "not-verified":
        return ""
    own_flag = [name for name in rules if name in _FLAG_RULES]
    ignored = ",".join(name for name in rules if name not in own_flag)
    ways = [f"pass --ignore {ignored}"] if ignored else []
    ways += [f"leave out {_FLAG_RULES[name]}" for name in own_flag]
    return f"What was not checked could hide a fault. To accept that, {' and '.join(ways)}."


def closing_blocks(run: Run, config: str | None) -> list[Block]:
    said: list[Text] = [overall(run.results)] if len(run.checked) > 1 else []
    for group in run.siblings:
        names = [source.replace("\\", "/").rpartition("/")[2] for source in group]
        names = names if len(set(names)) == len(names) else group
        said.append(f"Compared as quants of one model: {listing(names, 30)}")
    said += [f"Excluded: {listing(run.excluded, 8)}"] if run.excluded else []
    said += [("Settings were read from ", code(config))] if config else []
    return [Paragraph(text) for text in said]


def usage_blocks(run: Run) -> list[Block]:
    return [Paragraph((Span("error", "bad"), f": {error}")) for error in run.usage_errors]


def verdict_word(result: CheckResult) -> Span:
    if not result.ok:
        return Span("FAILED" if result.verdict == "failed" else "NOT VERIFIED", "bad")
    return Span("passed", "good") if result.complete else Span("passed in part", "warn")


def headline(result: CheckResult) -> str:
    return f"{verdict_word(result).text} ({finding_counts(result)})"


def finding_counts(result: CheckResult) -> str:
    """`1 error, 2 notes; not checked: non-finite`"""
    counts = Counter(finding.severity for finding in result.findings if not finding.accepted)
    accepted = len(result.findings) - counts.total()
    found = [plural(count, name) for name, count in counts.items()]
    found += [f"{accepted:,} accepted by the baseline"] if accepted else []
    return "; ".join(filter(None, (", ".join(found) or "no findings", not_checked([result]))))


def not_checked(results: Sequence[CheckResult]) -> str:
    skips = sorted((s for r in results for s in r.skipped), key=lambda skip: not skip.unverified)
    names = list(dict.fromkeys(skip.rule for skip in skips))
    if unselected := {name for result in results for name in result.unselected}:
        names.insert(0, plural(len(unselected), "unselected rule"))
    return f"not checked: {listing(names, 3)}" if names else ""


def overall(results: Sequence[CheckResult]) -> str:
    passed = [result for result in results if result.ok]
    verdicts = Counter(result.verdict for result in results)
    partly = sum(not result.complete for result in passed)
    return (
        f"{plural(len(results), 'model')} checked: {len(passed)} passed"
        + (f" ({partly} of them in part)" if partly else "")
        + (f", {verdicts['not-verified']} not verified" if verdicts["not-verified"] else "")
        + f", {verdicts['failed']} failed."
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


COLUMNS = (
    *("source", "row", "ok", "complete", "rule", "severity", "message", "hint"),
    *("keys", "tensors", "shard", "offset", "fingerprint", "accepted", "verdict"),
)


def check_rows(run: Run) -> Iterator[list[Field]]:
    """For each model its result, then its findings, then what was not checked."""
    for result in run.results:
        rows: list[dict[str, Field]] = [{"row": "result", "message": headline(result)}]
        rows += [
            {name: getattr(f, name, None) for name in COLUMNS}
            | {"row": "finding", "keys": " ".join(f.keys), "tensors": folded(f.tensors)}
            | {"accepted": _truth(f.accepted)}
            for f in result.findings
        ]
        rows += [{"row": "skipped", "rule": s.rule, "message": s.reason} for s in result.skipped]
        each = {"source": result.source, "ok": _truth(result.ok), "verdict": result.verdict}
        each["complete"] = _truth(result.complete)
        yield from ([(row | each).get(name) for name in COLUMNS] for row in rows)
    for error in run.usage_errors:
        usage: dict[str, Field] = {"row": "error", "ok": "false", "message": str(error)}
        yield [usage.get(name) for name in COLUMNS]


def _truth(value: bool) -> str:
    return str(value).lower()


_MARKS = {
    "error": Mark("E", "error", RED),
    "missing": Mark("M", "missing", VIOLET),
    "warning": Mark("W", "warning", YELLOW),
    "note": Mark("n", "note", GREEN),
    "clear": Mark("·", "no finding", GREY),
}


def check_page(run: Run, config: str | None) -> Page:
    results = run.results
    names = [PurePath(result.source).name or result.source for result in results]
    page: list[Block] = [Heading(f"Check of {listing(names, 2) or 'no models'}", level=1)]
    page += [*usage_blocks(run), *closing_blocks(run, config)]
    if len(results) > 1:
        page.append(_verdicts(results))
    for position, one in enumerate(run.checked):
        heading, *findings = model_blocks(one.result, "html")
        assert isinstance(heading, Heading)
        page += [heading._replace(anchor=_anchor(position)), *findings]
        page += [*finding_map(one), *_tensors(one)]
    return page


def _anchor(position: int) -> str:
    return f"model_{position + 1}"


def _verdicts(results: Sequence[CheckResult]) -> Bullets:
    """A link to each model, those that failed first."""
    return Bullets(
        [
            (
                Span(result.source, code=True, link=_anchor(position)),
                ": ",
                verdict_word(result),
                f" ({finding_counts(result)})",
            )
            for position, result in sorted(enumerate(results), key=lambda pair: pair[1].ok)
        ]
    )


def _findings_by_tensor(checked: Checked) -> dict[str, list[Finding]]:
    """Worst first, for the model's tensors and those that it lacks."""
    found: dict[str, list[Finding]] = defaultdict(list, {name: [] for name in checked.tensors})
    for finding in checked.result.findings:
        for name in finding.tensors:
            found[name].append(finding)
    return found


def finding_map(checked: Checked) -> list[Block]:
    cells = []
    for name, findings in _findings_by_tensor(checked).items():
        state = findings[0].severity if findings else "clear"
        mark = _MARKS["missing" if state == "error" and name not in checked.tensors else state]
        detail = ", ".join(f"{finding.rule} ({finding.severity})" for finding in findings)
        cells.append(MapCell(name, mark, detail or mark.label))
    return map_blocks("findings", cells, list(_MARKS.values()))


def _tensors(checked: Checked) -> list[Block]:
    found = dict(sorted(_findings_by_tensor(checked).items(), key=lambda entry: not entry[1]))
    rows = [
        (
            code(name),
            tensor.type if (tensor := checked.tensors.get(name)) else "absent",
            number(dims_text(tensor.dims), tensor.elements) if tensor else "",
            joined([Span(finding.rule, TONES[finding.severity]) for finding in findings]),
        )
        for name, findings in found.items()
    ]
    columns = (
        Column("Tensor"),
        Column("Type"),
        Column("Dims", right=True),
        Column("Findings", main=True),
    )
    order = "those with findings first" if any(found.values()) else ""
    table = Table(columns, rows, list(found), order=order)
    return [Heading("Tensors", level=3), table] if rows else []


def rules_json(rules: Sequence[Rule]) -> dict[str, object]:
    names = ("name", "severity", "topic", "description", "hint", "scope")
    return {"rules": [{name: getattr(rule, name) for name in names} for rule in rules]}


def rules_report(rules: Sequence[Rule], *, full: bool) -> Document:
    """A line for each rule, or with `full` its whole description and hint."""
    blocks: list[Block] = []
    for topic, same in groupby(rules, key=lambda rule: rule.topic):
        if len(rules) > 1:
            blocks.append(Heading(topic.replace("_", " ").capitalize()))
        if not full:
            columns = (Column("Rule"), Column("Severity"), Column("Reports that"))
            rows = [
                (code(r.name), _severity(r), _prose(r.description.split(". ")[0])) for r in same
            ]
            blocks.append(Table(columns, rows))
            continue
        for rule in same:
            blocks += [
                Heading(rule.name, level=3),
                Paragraph((_severity(rule), ": ", *_prose(rule.description))),
                Paragraph(("What to do: ", *_prose(rule.hint))),
            ]
    return blocks


def _severity(rule: Rule) -> Span:
    return Span(rule.severity, TONES[rule.severity])


def _prose(text: str) -> tuple[Span, ...]:
    """A docstring's backticks mark code."""
    return tuple(Span(part, code=bool(n % 2)) for n, part in enumerate(text.split("`")))
