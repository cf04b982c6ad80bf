"""A saved `check --json` report, whose findings are accepted."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ggufscope.checks.results import CheckResult, Finding
from ggufscope.errors import UsageError

MAX_BASELINE_BYTES = 2**28
_NEVER_ACCEPTED = ("unreadable", "incomplete")
_SAVE = "Save one with `ggufscope check SOURCE --json -o FILE`."


@dataclass(frozen=True, slots=True)
class _Saved:
    """A finding in the report. The first release wrote no fingerprints."""

    rule: str
    severity: str
    message: str
    tensors: frozenset[str]
    fingerprint: str | None

    def covers(self, finding: Finding) -> bool:
        if (self.rule, self.severity) != (finding.rule, finding.severity):
            return False
        if self.fingerprint:
            return self.fingerprint == finding.fingerprint
        named = (key for key in finding.keys if key in finding.message)
        return self.tensors == set(finding.tensors) and all(key in self.message for key in named)


class Baseline:
    """Models are matched by file name, and among namesakes by the folders above them."""

    def __init__(self, path: Path) -> None:
        self._by_name: dict[str, list[tuple[list[str], list[_Saved]]]] = defaultdict(list)
        try:
            for model in _read(path)["models"]:
                parts = _parts(model["source"])
                self._by_name[parts[0]].append((parts, list(map(_saved, model["findings"]))))
        except (KeyError, TypeError, AttributeError):
            cause = "the baseline is not a report of `ggufscope check`"
            raise UsageError(cause, source=str(path), remedy=_SAVE) from None

    def applied(self, result: CheckResult) -> CheckResult:
        """With the known findings marked. Each saved finding accepts one at most."""
        parts = _parts(result.source)

        def likeness(entry: tuple[list[str], list[_Saved]]) -> int:
            return sum(takewhile(bool, map(str.__eq__, parts, entry[0])))

        unused = list(max(self._by_name.get(parts[0], ()), key=likeness, default=([], []))[1])
        findings = []
        for finding in result.findings:
            saved = next((saved for saved in unused if saved.covers(finding)), None)
            if saved and finding.rule not in _NEVER_ACCEPTED:
                unused.remove(saved)
                finding = replace(finding, accepted=True)
            findings.append(finding)
        return replace(result, findings=tuple(findings))


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BASELINE_BYTES + 1)
        if len(data) <= MAX_BASELINE_BYTES:
            return json.loads(data)
        cause = f"the baseline is larger than {MAX_BASELINE_BYTES:,} bytes"
    except OSError as error:
        cause = f"cannot read the baseline: {error.strerror}"
    except (ValueError, RecursionError) as error:
        cause = f"the baseline is not JSON: {error}"
    raise UsageError(cause, source=str(path), remedy=_SAVE)


def _saved(found: dict[str, Any]) -> _Saved:
    tensors, fingerprint = frozenset(found["tensors"]), found.get("fingerprint")
    return _Saved(found["rule"], found["severity"], str(found["message"]), tensors, fingerprint)


def _parts(source: str) -> list[str]:
    """The file's name, then each folder above it."""
    return source.replace("\\", "/").split("/")[::-1]
