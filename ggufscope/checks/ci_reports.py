"""`check` for CI systems: GitHub annotations, JUnit and SARIF 2.1.0."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from ggufscope.checks.report import ACCEPTED, headline, not_checked, overall, skips_by_reason
from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.runner import all_rules, fails
from ggufscope.render.ci import TestCase, annotation, junit
from ggufscope.render.escape import visible
from ggufscope.render.json import json_text
from ggufscope.sources.names import is_remote
from ggufscope.version import __version__

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def github_report(results: Sequence[CheckResult]) -> str:
    lines = []
    for result in results:
        # The job's log shows only an annotation's message, so that names the file too.
        if not result.complete:
            reasons = [f"{reason} ({rules})" for reason, rules in skips_by_reason(result).items()]
            heading = f"{result.source}: not checked:"
            lines.append(annotation("notice", result.source, "not checked", (heading, *reasons)))
        for f in result.findings:
            message = (f"{result.source}: {f.message}", ACCEPTED if f.accepted else f.hint)
            level = "notice" if f.accepted else _LEVELS[f.severity]
            lines.append(annotation(level, result.source, f.rule, message))
    return "".join(lines) + overall(results) + "\n"


def junit_report(results: Sequence[CheckResult], strict: bool) -> str:
    """A suite for each model, and a test case for each rule that applies to it."""
    left_out = not_checked(results)
    title = f"ggufscope check ({left_out})" if left_out else "ggufscope check"
    return junit(title, ((result.source, _cases(result, strict)) for result in results))


def _cases(result: CheckResult, strict: bool) -> list[TestCase]:
    names = [*(f.rule for f in result.findings), *(s.rule for s in result.skipped), *result.passed]
    cases = {name: TestCase(name, [], [], []) for name in names}
    for finding in result.findings:
        case = cases[finding.rule]
        lines = case.failures if fails(finding, strict) else case.remarks
        lines += (
            f"{finding.severity}: {finding.message}",
            ACCEPTED if finding.accepted else finding.hint,
        )
    for skip in result.skipped:
        cases[skip.rule].skips.append(skip.reason)
    return list(cases.values())


_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
Json = dict[str, object]


def sarif_report(results: Sequence[CheckResult], succeeded: bool) -> str:
    """`succeeded` is false if some source could not be had."""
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
    run = {
        "properties": {"complete": not omissions},
        "invocations": [
            {"executionSuccessful": succeeded, "toolExecutionNotifications": omissions}
        ],
        "results": [_result(one.source, finding) for one in results for finding in one.findings],
        "tool": {"driver": {"name": "ggufscope", "version": __version__, "rules": rules}},
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _omission(result: CheckResult) -> Json:
    reasons = "; ".join(f"{why} ({rules})" for why, rules in skips_by_reason(result).items())
    message = _message(f"{headline(result)}: {reasons}")
    return {"level": "warning", "message": message, "locations": [_location(result.source, None)]}


def _result(source: str, finding: Finding) -> Json:
    # The offset in a set of shards is not in the file that names the set.
    location = _location(source, finding.offset if finding.shard is None else None)
    details = {name: getattr(finding, name) for name in ("keys", "tensors", "shard", "offset")}
    accepted = [{"kind": "external", "justification": "It is in the baseline."}]
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(f"{finding.message}. {finding.hint}"),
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
