"""`check` for CI systems."""

from collections.abc import Sequence

from ggufscope.checks.results import CheckResult
from ggufscope.checks.runner import fails
from ggufscope.render.ci import TestCase, annotation, junit
from ggufscope.views.check.report import ACCEPTED, not_checked, overall, skips_by_reason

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
