"""`check` as a spreadsheet."""

from collections.abc import Iterator, Sequence

from ggufscope.checks.results import CheckResult
from ggufscope.model.names import folded
from ggufscope.render.csv import Field
from ggufscope.views.check.report import headline

COLUMNS = (
    *("source", "row", "ok", "complete", "rule", "severity", "message", "hint"),
    *("keys", "tensors", "shard", "offset", "fingerprint", "accepted"),
)


def check_rows(results: Sequence[CheckResult]) -> Iterator[list[Field]]:
    """For each model its result, then its findings, then what was not checked."""
    for result in results:
        rows: list[dict[str, Field]] = [{"row": "result", "message": headline(result)}]
        rows += [
            {name: getattr(f, name, None) for name in COLUMNS}
            | {"row": "finding", "keys": " ".join(f.keys), "tensors": folded(f.tensors)}
            | {"accepted": _truth(f.accepted)}
            for f in result.findings
        ]
        rows += [{"row": "skipped", "rule": s.rule, "message": s.reason} for s in result.skipped]
        each = {"source": result.source, "ok": _truth(result.ok)}
        each["complete"] = _truth(result.complete)
        yield from ([(row | each).get(name) for name in COLUMNS] for row in rows)


def _truth(value: bool) -> str:
    return str(value).lower()
