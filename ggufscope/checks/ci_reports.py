"""`check` for CI systems: GitHub annotations, JUnit and SARIF 2.1.0."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ggufscope.checks.pipeline import Run
from ggufscope.checks.results import CheckResult, Finding, verdict_of
from ggufscope.checks.rule import all_rules
from ggufscope.checks.summary import (
    ACCEPTED,
    fixable_count,
    headline,
    how_to_waive,
    not_checked,
    run_verdict,
    sections,
    skips_by_reason,
    which_models,
)
from ggufscope.render.ci import TestCase, annotation, junit
from ggufscope.render.escape import no_ci_commands, visible
from ggufscope.render.json import json_text
from ggufscope.sources.names import scheme
from ggufscope.text import plural
from ggufscope.version import __version__

_TITLE = "ggufscope check"
_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
# For each level, GitHub's runner keeps this many annotations of a step, and only logs the rest.
MAX_ANNOTATIONS = 10


class _Annotation(NamedTuple):
    level: str
    file: str
    title: str
    lines: list[str]


def github_report(run: Run) -> str:
    """The verdict, the annotations, and the command that fixes what it can."""
    word, rest = run_verdict(run)
    lines = [f"{word.text}{rest}\n"]
    found = list(_annotations(run))
    totals, written = Counter(one.level for one in found), Counter[str]()
    for one in found:
        written[one.level] += 1
        if written[one.level] == MAX_ANNOTATIONS < totals[one.level]:
            more = plural(totals[one.level] - MAX_ANNOTATIONS + 1, f"more {one.level}")
            said = f"{more}, past GitHub's limit of {MAX_ANNOTATIONS}. The step's log has them all."
            lines.append(annotation(one.level, "", _TITLE, [said]))
        lines.append(annotation(*one))
    if run.fix_command:
        lines.append(
            no_ci_commands(visible(f"{fixable_count(run.results)}: {run.fix_command}")) + "\n"
        )
    return "".join(lines)


def _annotations(run: Run) -> Iterator[_Annotation]:
    """One for each thing to say, on the first of the models that it is true of."""
    results = run.results
    yield from (_Annotation("error", "", _TITLE, [str(error)]) for error in run.usage_errors)
    for section in sections(results):
        file = section.models[0].source
        # The job's log shows only an annotation's message, so that names the files too.
        where = f"In {which_models(section, results)}" if section.models[1:] else file
        for f in section.findings:
            level = "notice" if f.accepted else _LEVELS[_level(f)]
            said = [f"{where}: {_text(f)}", ACCEPTED if f.accepted else f.hint]
            yield _Annotation(level, file, f.rule, said)
        if said := [*section.not_checked, *section.advice]:
            level, title = (
                ("error", "not verified") if section.advice else ("notice", "not checked")
            )
            yield _Annotation(level, file, title, [f"{where}: {title}:", *said])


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
        "properties": {
            "verdict": run.verdict,
            "complete": not (omissions or errors),
            "accepted": sum(finding.accepted for one in results for finding in one.findings),
            "fix_command": run.fix_command,
        },
        "invocations": [
            {
                "executionSuccessful": not run.errors,
                "toolExecutionNotifications": omissions + errors,
            }
        ],
        "results": [found for result in results for found in _results(result)],
        "tool": {"driver": {"name": "ggufscope", "version": __version__, "rules": rules}},
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [sarif_run]}, indent=2) + "\n"


def _omission(result: CheckResult) -> Json:
    reasons = "; ".join(f"{why} ({rules})" for why, rules in skips_by_reason(result).items())
    message = _message(f"{headline(result)}: {reasons}")
    level = "error" if how_to_waive(result) else "warning"
    return {"level": level, "message": message, "locations": [_location(result.source, None)]}


def _results(result: CheckResult) -> Iterator[Json]:
    """Accepted findings are left out: GitHub ignores `suppressions`, and would open alerts."""
    repeats = Counter[str]()
    # A remote file's location is no longer its address, so the message has that.
    where = f"{result.source}: " if scheme(result.source) else ""
    for finding in (finding for finding in result.findings if not finding.accepted):
        repeats[finding.fingerprint] += 1
        # The offset in a set of shards is not in the file that names the set.
        location = _location(result.source, finding.offset if finding.shard is None else None)
        details = {name: getattr(finding, name) for name in ("keys", "tensors", "shard", "offset")}
        yield {
            "ruleId": finding.rule,
            "level": _level(finding),
            "message": _message(f"{where}{_text(finding)}. {finding.hint}"),
            "locations": [location],
            "partialFingerprints": {
                "ggufscope/v1": finding.fingerprint,
                # GitHub follows an alert from run to run by this one alone.
                "primaryLocationLineHash": f"{finding.fingerprint}:{repeats[finding.fingerprint]}",
            },
            "suppressions": [],
            "properties": {"source": result.source, **details},
        }


def _location(source: str, offset: int | None) -> Json:
    """There is no `startLine`. Given one, GitHub's upload action hashes the whole file as text,
    even if the result has a fingerprint."""
    physical: Json = {"artifactLocation": {"uri": _uri(source)}}
    return {
        "physicalLocation": physical
        | ({} if offset is None else {"region": {"byteOffset": offset}})
    }


def _uri(source: str) -> str:
    """Return a relative URI for a file below the working folder, and for one that is not local.

    GitHub rejects a whole upload for one scheme other than `file`, so hf://a/b becomes hf/a/b.
    """
    if kind := scheme(source):
        return quote(f"{kind}/{source.split('://', 1)[-1]}", errors="surrogateescape")
    path = Path(source)
    if path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    path = path.relative_to(Path.cwd()) if path.is_absolute() else path
    return quote(path.as_posix(), errors="surrogateescape")


def _message(text: str) -> Json:
    """In SARIF braces mark a placeholder, and `[text](address)` is a link."""
    plain = visible(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")
    return {"text": plain}
