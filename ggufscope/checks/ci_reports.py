"""`check` for CI systems: GitHub annotations, JUnit and SARIF 2.1.0."""

from pathlib import Path
from urllib.parse import quote

from ggufscope.checks.pipeline import Run
from ggufscope.checks.report import (
    ACCEPTED,
    headline,
    how_to_waive,
    not_checked,
    overall,
    skips_by_reason,
)
from ggufscope.checks.results import CheckResult, Finding, verdict_of
from ggufscope.checks.rule import all_rules
from ggufscope.render.ci import TestCase, annotation, junit
from ggufscope.render.escape import visible
from ggufscope.render.json import json_text
from ggufscope.sources.names import is_remote
from ggufscope.version import __version__

_TITLE = "ggufscope check"
_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def github_report(run: Run) -> str:
    lines = []
    for result in run.results:
        # The job's log shows only an annotation's message, so that names the file too.
        if not result.complete:
            reasons = [f"{reason} ({rules})" for reason, rules in skips_by_reason(result).items()]
            advice = how_to_waive(result)
            level, title = ("error", "not verified") if advice else ("notice", "not checked")
            said = [f"{result.source}: {title}:", *reasons, *filter(None, [advice])]
            lines.append(annotation(level, result.source, title, said))
        for f in result.findings:
            message = (f"{result.source}: {_text(f)}", ACCEPTED if f.accepted else f.hint)
            level = "notice" if f.accepted else _LEVELS[_level(f)]
            lines.append(annotation(level, result.source, f.rule, message))
    lines += [annotation("error", "", _TITLE, [str(error)]) for error in run.usage_errors]
    return "".join(lines) + overall(run.results) + "\n"


def _text(finding: Finding) -> str:
    return f"not verified: {finding.message}" if finding.unverified else finding.message


def _level(finding: Finding) -> str:
    """A finding that ends the run with exit 1 is an error to the CI system."""
    return "error" if finding.unverified else finding.severity


def junit_report(run: Run, strict: bool) -> str:
    """A suite for each model, and a test case for each rule that applies to it."""
    left_out = not_checked(run.results)
    suites = [(result.source, _cases(result, strict)) for result in run.results]
    if run.usage_errors:
        suites.append((_TITLE, [TestCase("usage", [*map(str, run.usage_errors)], [], [])]))
    return junit(f"{_TITLE} ({left_out})" if left_out else _TITLE, suites)


def is_ci_report(start: bytes) -> bool:
    """Whether a file that starts so is a JUnit or SARIF report."""
    return f'<testsuites name="{_TITLE}'.encode() in start or _SCHEMA.encode() in start


def _cases(result: CheckResult, strict: bool) -> list[TestCase]:
    names = [*(f.rule for f in result.findings), *(s.rule for s in result.skipped), *result.passed]
    cases = {name: TestCase(name, [], [], []) for name in names}
    for finding in result.findings:
        case = cases[finding.rule]
        lines = case.remarks if verdict_of(finding, strict) == "passed" else case.failures
        lines += (
            _text(finding) if finding.unverified else f"{finding.severity}: {finding.message}",
            ACCEPTED if finding.accepted else finding.hint,
        )
    for skip in result.skipped:
        if verdict_of(skip, strict) == "passed":
            cases[skip.rule].skips.append(skip.reason)
        else:
            cases[skip.rule].failures.append(f"not verified: {skip.reason}")
    return list(cases.values())


_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
Json = dict[str, object]


def sarif_report(run: Run) -> str:
    results = run.results
    rules = [
        {
            "id": rule.name,
            "shortDescription": _message(rule.description.partition(". ")[0].rstrip(".") + "."),
            "fullDescription": _message(rule.description),
            "help": _message(rule.hint),
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in all_rules().values()
    ]
    omissions = [_omission(result) for result in results if not result.complete]
    errors = [{"level": "error", "message": _message(str(error))} for error in run.usage_errors]
    sarif_run = {
        "properties": {"complete": not (omissions or errors)},
        "invocations": [
            {
                "executionSuccessful": not run.errors,
                "toolExecutionNotifications": omissions + errors,
            }
        ],
        "results": [_result(one.source, finding) for one in results for finding in one.findings],
        "tool": {"driver": {"name": "ggufscope", "version": __version__, "rules": rules}},
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [sarif_run]}, indent=2) + "\n"


def _omission(result: CheckResult) -> Json:
    reasons = "; ".join(f"{why} ({rules})" for why, rules in skips_by_reason(result).items())
    message = _message(f"{headline(result)}: {reasons}")
    level = "error" if how_to_waive(result) else "warning"
    return {"level": level, "message": message, "locations": [_location(result.source, None)]}


def _result(source: str, finding: Finding) -> Json:
    # The offset in a set of shards is not in the file that names the set.
    location = _location(source, finding.offset if finding.shard is None else None)
    details = {name: getattr(finding, name) for name in ("keys", "tensors", "shard", "offset")}
    accepted = [{"kind": "external", "justification": "It is in the baseline."}]
    return {
        "ruleId": finding.rule,
        "level": _level(finding),
        "message": _message(f"{_text(finding)}. {finding.hint}"),
        "locations": [location],
        "partialFingerprints": {"ggufscope/v1": finding.fingerprint},
        "suppressions": accepted if finding.accepted else [],
        "properties": details,
    }


def _location(source: str, offset: int | None) -> Json:
    physical: Json = {"artifactLocation": {"uri": _uri(source)}}
    return {
        "physicalLocation": physical
        | ({} if offset is None else {"region": {"byteOffset": offset}})
    }


def _uri(source: str) -> str:
    """A file below the working folder gets a relative one, as code scanning needs."""
    if is_remote(source):
        return quote(source, safe=":/?&=@%", errors="surrogateescape")
    path = Path(source)
    if path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    path = path.relative_to(Path.cwd()) if path.is_absolute() else path
    return quote(path.as_posix(), errors="surrogateescape")


def _message(text: str) -> Json:
    """In SARIF braces mark a placeholder, and `[text](address)` is a link."""
    plain = visible(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")
    return {"text": plain}
