"""`check` as a page, with the map of findings."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from ggufscope.checks.checked import Checked
from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.run import Run
from ggufscope.render.document import (
    Block,
    Bullets,
    Column,
    Heading,
    Page,
    Span,
    Table,
    code,
    joined,
    number,
)
from ggufscope.render.pictures import MapCell, Mark
from ggufscope.text import dims_text, listing
from ggufscope.views.check.report import TONES, closing_blocks, model_blocks, tally, verdict_word
from ggufscope.views.shared.model_map import GREEN, GREY, RED, VIOLET, YELLOW, map_blocks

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
    page += closing_blocks(run, config)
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
                f" ({tally(result)})",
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
