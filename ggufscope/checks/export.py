"""`check` for programs: JSON and CSV. These have every finding, whatever `--full` says."""

from collections.abc import Iterator
from dataclasses import fields

from ggufscope.checks.pipeline import Run
from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.summary import headline
from ggufscope.model.names import folded
from ggufscope.render.csv import Field


def check_json(run: Run, config: str | None) -> dict[str, object]:
    results = run.results
    return {
        "ok": run.ok,
        "verdict": run.verdict,
        "complete": all(result.complete for result in results),
        "config": config,
        "excluded": run.excluded,
        "siblings": run.siblings,
        "errors": [str(error) for error in run.errors],
        "fix_command": run.fix_command,
        "not_in_run": run.not_in_run,
        "models": [
            _fields(result) | {"findings": [*map(_finding_json, result.findings)]}
            for result in results
        ],
    }


def _finding_json(finding: Finding) -> dict[str, object]:
    return _fields(finding) | {"edits": [edit.as_json() for edit in finding.edits]}


def _fields(record: CheckResult | Finding) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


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
