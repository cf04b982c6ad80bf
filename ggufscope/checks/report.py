"""The reports of `check` and `rules` for people: as text, and as a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ggufscope.checks.pipeline import Checked, Run
from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.rule import Rule, Severity
from ggufscope.checks.summary import (
    ACCEPTED,
    Section,
    finding_counts,
    fixable_count,
    run_verdict,
    sections,
    short_names,
    verdict_word,
    which_models,
)
from ggufscope.describe.model_map import GREEN, GREY, RED, VIOLET, YELLOW, map_blocks
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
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
from ggufscope.text import dims_text, listing

TONES: dict[Severity, Tone] = {"error": "bad", "warning": "warn", "note": "dim"}
_FIXABLE = "The command at the end fixes it."


def check_document(run: Run, format: str, config: str | None, with_map: bool) -> list[Block]:
    """The verdict, then what is wrong, and last the command that fixes it."""
    blocks = list(_answer(run, format))
    for one in run.checked if with_map else ():
        maps = finding_map(one)
        blocks += [Heading(code(one.result.source)), *maps] if maps and run.checked[1:] else maps
    return [*blocks, *_closing(run, config), *_fix_blocks(run.results, run.fix_command)]


def model_blocks(result: CheckResult, format: str) -> Iterator[Block]:
    """One model's verdict and findings."""
    yield Heading(_verdict_line(result))
    for section in sections([result]):
        yield from _section_blocks(section, format, marks_fixable=False)


def _answer(run: Run, format: str) -> Iterator[Block]:
    """The verdict and the findings. What several models share is said once."""
    results, several = run.results, len(run.checked) > 1
    found = sections(results)
    if several:
        yield Paragraph(run_verdict(run)) if format == "table" else Heading(run_verdict(run))
    elif results and not found:
        yield Heading(_verdict_line(results[0]))
    has_parts = several and format == "html"
    anchors = {id(result): _anchor(n) for n, result in enumerate(results) if has_parts}
    for section in found:
        first, shared = section.models[0], section.models[1:]
        title = f"In {which_models(section, results)}" if shared else _verdict_line(first)
        yield Heading(title, about=anchors.get(id(first)))
        yield from _section_blocks(section, format, marks_fixable=True)
    headed = {id(section.models[0]) for section in found if not section.models[1:]}
    if several and format != "html" and (rest := [r for r in results if id(r) not in headed]):
        # What they left out has been said above.
        brief = (replace(result, skipped=(), unselected=()) for result in sorted(rest, key=bool))
        yield Bullets([_verdict_line(result) for result in brief])


def _verdict_line(result: CheckResult, link: str | None = None) -> Text:
    name = Span(result.source, code=True, link=link)
    return name, ": ", verdict_word(result), f" ({finding_counts(result)})"


def _section_blocks(section: Section, format: str, marks_fixable: bool) -> Iterator[Block]:
    rows = [(_label(f), f.rule, f.message, _advice(f, marks_fixable)) for f in section.findings]
    if rows and format == "markdown":
        columns = [Column(title) for title in ("Severity", "Rule", "Finding", "What to do")]
        yield Table(columns, [(label, code(rule), *texts) for label, rule, *texts in rows])
    elif rows:
        facts: list[tuple[Text, Text]] = []
        for label, rule, message, advice in rows:
            facts += (label, (Span(rule, "strong"), f": {message}")), ("", Span(advice, "dim"))
        yield Facts(facts)
    if section.not_checked:
        yield Heading("Not checked", level=3)
        yield Bullets(section.not_checked)
    yield from map(Paragraph, section.advice)


def _label(finding: Finding) -> Span:
    return Span(finding.severity, _tone(finding))


def _tone(finding: Finding) -> Tone:
    return "dim" if finding.accepted else TONES[finding.severity]


def _advice(finding: Finding, marks_fixable: bool) -> str:
    if finding.accepted:
        return ACCEPTED
    return f"{_FIXABLE} {finding.hint}" if finding.edits and marks_fixable else finding.hint


def _closing(run: Run, config: str | None) -> list[Block]:
    said: list[Text] = [
        f"Compared as quants of one model: {listing(short_names(group), 30)}"
        for group in run.siblings
    ]
    said += [f"Excluded: {listing(run.excluded, 8)}"] if run.excluded else []
    if run.not_in_run:
        said.append(
            f"The checksums also list files that were not checked: {listing(run.not_in_run)}"
        )
    said += [("Settings were read from ", code(config))] if config else []
    return [Paragraph(text) for text in said]


def _fix_blocks(results: Sequence[CheckResult], command: str | None) -> list[Block]:
    return [Heading(fixable_count(results)), CodeBlock(command, "sh")] if command else []


def usage_blocks(run: Run) -> list[Block]:
    return [Paragraph((Span("error", "bad"), f": {error}")) for error in run.usage_errors]


_MARKS = {
    "error": Mark("E", "error", RED),
    "missing": Mark("M", "missing", VIOLET),
    "warning": Mark("W", "warning", YELLOW),
    "note": Mark("n", "note", GREEN),
    "accepted": Mark("a", "accepted by the baseline", GREY),
    "clear": Mark("·", "no finding", GREY),
}


def check_page(run: Run, config: str | None) -> Page:
    """The answer for all the models, and then each one's map and tensors."""
    results = run.results
    names = [short_names([result.source])[0] or result.source for result in results]
    page: list[Block] = [Heading(f"Check of {listing(names, 2) or 'no models'}", level=1)]
    page += [*usage_blocks(run), *_answer(run, "html"), *_fix_blocks(results, run.fix_command)]
    if results[1:]:
        failed_first = sorted(enumerate(results), key=lambda pair: pair[1].ok)
        links = [_verdict_line(result, _anchor(position)) for position, result in failed_first]
        page += [Heading("Models"), Bullets(links)]
    page += _closing(run, config)
    for position, one in enumerate(run.checked):
        if results[1:]:
            page.append(Heading(_verdict_line(one.result), anchor=_anchor(position)))
        page += [*finding_map(one), *_tensors(one)]
    return page


def _anchor(position: int) -> str:
    return f"model_{position + 1}"


def _findings_by_tensor(checked: Checked) -> dict[str, list[Finding]]:
    """Worst first, for the model's tensors and those that it lacks."""
    found: dict[str, list[Finding]] = defaultdict(list, {name: [] for name in checked.tensors})
    for finding in sorted(checked.result.findings, key=lambda finding: finding.accepted):
        for name in finding.tensors:
            found[name].append(finding)
    return found


def finding_map(checked: Checked) -> list[Block]:
    cells = []
    for name, findings in _findings_by_tensor(checked).items():
        state = (
            "clear"
            if not findings
            else "accepted"
            if findings[0].accepted
            else findings[0].severity
        )
        mark = _MARKS["missing" if state == "error" and name not in checked.tensors else state]
        detail = ", ".join(
            f"{f.rule} ({'accepted' if f.accepted else f.severity})" for f in findings
        )
        cells.append(MapCell(name, mark, detail or mark.label))
    return map_blocks("findings", cells, list(_MARKS.values()), blocks=checked.blocks)


def _tensors(checked: Checked) -> list[Block]:
    found = dict(sorted(_findings_by_tensor(checked).items(), key=lambda entry: not entry[1]))
    rows = [
        (
            code(name),
            tensor.type if (tensor := checked.tensors.get(name)) else "absent",
            number(dims_text(tensor.dims), tensor.elements) if tensor else "",
            joined([Span(finding.rule, _tone(finding)) for finding in findings]),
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
