"""A saved `check --json` report, whose findings are accepted."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from ggufscope.checks.results import fingerprint
from ggufscope.checks.rule import Hit, Rule
from ggufscope.errors import UsageError

MAX_BASELINE_BYTES = 2**28
_NEVER_ACCEPTED = ("unreadable", "incomplete")
_SAVE = "Save one with `ggufscope check SOURCE --baseline FILE --update-baseline`."


class _SavedFinding(NamedTuple):
    rule: str
    severity: str
    message: str
    tensors: frozenset[str]
    fingerprint: str | None
    """The first release wrote none."""

    def matches(self, hit: Hit) -> bool:
        if self.fingerprint:
            return self.fingerprint == fingerprint(self.rule, self.severity, hit)
        named = (key for key in hit.keys if key in hit.message)
        return self.tensors == set(hit.tensors) and all(key in self.message for key in named)


@dataclass(slots=True)
class Accepted:
    """What a baseline accepts of one model."""

    findings: list[_SavedFinding] = field(default_factory=list)
    skipped: frozenset[str] = frozenset()
    """The rules that could not verify the model."""
    any_severity: bool = False
    """The report is from before version 0.2, which raised some severities."""
    everything: bool = False

    def take(self, rule: Rule, hit: Hit) -> bool:
        """Return whether the hit is accepted. Each saved finding accepts one hit at most."""
        if rule.name in _NEVER_ACCEPTED:
            return False
        for saved in self.findings:
            same_severity = self.any_severity or saved.severity == (hit.severity or rule.severity)
            if saved.rule == rule.name and same_severity and saved.matches(hit):
                self.findings.remove(saved)
                return True
        return self.everything

    def may_skip(self, rule: Rule) -> bool:
        return self.everything or rule.name in self.skipped


class Baseline:
    """Matches models by file name, and those of one name by the folders above them."""

    def __init__(self, path: Path | None = None, renewing: bool = False) -> None:
        """Without a path it accepts nothing. While `renewing` it accepts all that it may."""
        self._renewing = renewing
        self._by_name: dict[str, list[tuple[list[str], Accepted]]] = defaultdict(list)
        # An old file is read even when renewing, so that only a baseline is ever replaced.
        if path is None or (renewing and not (path.is_file() and path.stat().st_size)):
            return
        try:
            for model in _read(path)["models"]:
                parts = _parts(model["source"])
                self._by_name[parts[0]].append((parts, _accepted(model)))
        except (KeyError, TypeError, AttributeError):
            cause = "the baseline is not a report of `ggufscope check`"
            raise UsageError(cause, source=str(path), remedy=_SAVE) from None

    def for_model(self, source: str) -> Accepted:
        parts = _parts(source)

        def shared_folders(entry: tuple[list[str], Accepted]) -> int:
            return sum(takewhile(bool, map(str.__eq__, parts, entry[0])))

        entries = self._by_name.get(parts[0], ())
        saved = max(entries, key=shared_folders)[1] if entries else Accepted()
        return replace(saved, findings=list(saved.findings), everything=self._renewing)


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


def _saved_finding(found: dict[str, Any]) -> _SavedFinding:
    rule, severity, message = found["rule"], found["severity"], str(found["message"])
    tensors = frozenset(found["tensors"])
    return _SavedFinding(rule, severity, message, tensors, found.get("fingerprint"))


def _accepted(model: dict[str, Any]) -> Accepted:
    findings = list(map(_saved_finding, model["findings"]))
    skipped = (skip["rule"] for skip in model.get("skipped", ()) if skip.get("unverified", True))
    return Accepted(findings, frozenset(skipped), any_severity="verdict" not in model)


def _parts(source: str) -> list[str]:
    """The file's name, then each folder above it."""
    return source.replace("\\", "/").split("/")[::-1]
