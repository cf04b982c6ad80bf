"""What every report of `check` shares: the verdict in words, and findings grouped by model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from ggufscope.checks.pipeline import Run
from ggufscope.checks.results import CheckResult, Finding, Verdict, errors_first
from ggufscope.checks.rule import Severity
from ggufscope.render.document import Span
from ggufscope.text import listing, plural

ACCEPTED = "It is in the baseline, so it is accepted."
_ONLY_IN_FULL = ("tied-output",)
"""Notes that their reader can do nothing about."""
_FLAG_RULES = {
    "reference": "--reference",
    "base-model": "--base",
    "llama-cpp": "--llama-cpp",
    "max-size": "--max-size",
    "checksum": "--checksums",
}


def verdict_word(result: CheckResult) -> Span:
    return _word(result.verdict, result.complete)


def _word(verdict: Verdict, complete: bool) -> Span:
    if verdict != "passed":
        return Span("FAILED" if verdict == "failed" else "NOT VERIFIED", "bad")
    return Span("passed", "good") if complete else Span("passed in part", "warn")


def headline(result: CheckResult) -> str:
    return f"{verdict_word(result).text} ({finding_counts(result)})"


def finding_counts(result: CheckResult) -> str:
    """`1 error, 2 notes; not checked: non-finite`"""
    counts = Counter(finding.severity for finding in result.findings if not finding.accepted)
    accepted = len(result.findings) - counts.total()
    found = [plural(count, name) for name, count in counts.items()]
    found += [f"{accepted:,} accepted by the baseline"] if accepted else []
    return "; ".join(filter(None, (", ".join(found) or "no findings", not_checked([result]))))


def not_checked(results: Sequence[CheckResult]) -> str:
    skips = sorted((s for r in results for s in r.skipped), key=lambda skip: not skip.unverified)
    names = list(dict.fromkeys(skip.rule for skip in skips))
    if unselected := {name for result in results for name in result.unselected}:
        names.insert(0, plural(len(unselected), "unselected rule"))
    return f"not checked: {listing(names, 3)}" if names else ""


def overall(results: Sequence[CheckResult]) -> str:
    passed = [result for result in results if result.ok]
    verdicts = Counter(result.verdict for result in results)
    partly = sum(not result.complete for result in passed)
    return (
        f"{plural(len(results), 'model')} checked: {len(passed)} passed"
        + (f" ({partly} of them in part)" if partly else "")
        + (f", {verdicts['not-verified']} not verified" if verdicts["not-verified"] else "")
        + f", {verdicts['failed']} failed."
    )


def fixable_count(results: Sequence[CheckResult]) -> str:
    """`To fix 2 of the 3 findings`. One that models share counts once."""
    found = [f for section in sections(results) for f in section.findings if not f.accepted]
    if (fixable := sum(finding.is_fixable for finding in found)) < len(found):
        return f"To fix {fixable:,} of the {len(found):,} findings"
    return "To fix it" if fixable == 1 else "To fix them"


def skips_by_reason(result: CheckResult) -> dict[str, str]:
    rules: dict[str, list[str]] = defaultdict(list)
    for skip in result.skipped:
        rules[skip.reason].append(skip.rule)
    if result.unselected:
        rules["not selected"] += result.unselected
    return {reason: listing(names, 8) for reason, names in rules.items()}


def run_verdict(run: Run) -> tuple[Span, str]:
    """The first line of a report on several models: the verdict, and the words after it."""
    results = run.results
    word = _word(run.verdict, all(result.complete for result in results))
    left_out = not_checked(results)
    word = replace(word, text=word.text[0].upper() + word.text[1:])
    return word, f". {overall(results)}" + f" ({left_out})" * bool(left_out)


def how_to_waive(result: CheckResult) -> str:
    """Say which skipped rules keep the model from passing, if any do."""
    rules = dict.fromkeys(s.rule for s in result.skipped if s.unverified and not s.accepted)
    if not rules or result.verdict != "not-verified":
        return ""
    own_flag = [name for name in rules if name in _FLAG_RULES]
    ignored = ",".join(name for name in rules if name not in own_flag)
    ways = [f"pass --ignore {ignored}"] if ignored else []
    ways += [f"leave out {_FLAG_RULES[name]}" for name in own_flag]
    return f"What was not checked could hide a fault. To accept that, {' and '.join(ways)}."


def in_brief(run: Run) -> Run:
    """Return the run without the notes that wait for `--full`."""

    def brief(result: CheckResult) -> CheckResult:
        kept = (f for f in result.findings if f.rule not in _ONLY_IN_FULL or f.severity != "note")
        return replace(result, findings=tuple(kept))

    return replace(run, checked=[one._replace(result=brief(one.result)) for one in run.checked])


@dataclass(slots=True)
class Section:
    """What there is to say of exactly these models."""

    models: list[CheckResult]
    findings: list[Finding] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    """Each reason, with its rules."""
    advice: list[str] = field(default_factory=list)
    """How to waive what keeps these models from being verified."""


def sections(results: Sequence[CheckResult]) -> list[Section]:
    """Say each thing once, for all the models that it is true of. The worst come first."""
    holders: dict[tuple[str, object], list[int]] = defaultdict(list)
    for position, result in enumerate(results):
        reasons = [f"{reason} ({rules})" for reason, rules in skips_by_reason(result).items()]
        said = [
            *(("finding", _as_worded(finding)) for finding in result.findings),
            *(("not checked", reason) for reason in reasons),
            *(("advice", advice) for advice in filter(None, [how_to_waive(result)])),
        ]
        for item in dict.fromkeys(said):
            holders[item].append(position)
    by_models: dict[tuple[int, ...], Section] = {}
    for (kind, value), positions in holders.items():
        section = by_models.setdefault(tuple(positions), Section([results[n] for n in positions]))
        if isinstance(value, Finding):
            section.findings.append(value)
        else:
            (section.advice if kind == "advice" else section.not_checked).append(str(value))
    for section in by_models.values():
        section.findings[:] = errors_first(section.findings)
    return sorted(by_models.values(), key=lambda section: (_rank(section), -len(section.models)))


def _as_worded(finding: Finding) -> Finding:
    """Drop where in its file a fault lies, which differs from quant to quant."""
    return replace(finding, tensors=(), shard=None, offset=None, fingerprint="")


def _rank(section: Section) -> int:
    ranks = [
        0 if finding.unverified else get_args(Severity).index(finding.severity)
        for finding in section.findings
        if not finding.accepted
    ]
    return 0 if section.advice else min(ranks, default=len(get_args(Severity)))


def short_names(sources: Sequence[str]) -> list[str]:
    """Return the files' names without their folders, unless that makes two the same."""
    names = [source.replace("\\", "/").rpartition("/")[2] for source in sources]
    return names if len(set(names)) == len(names) else list(sources)


def which_models(section: Section, results: Sequence[CheckResult]) -> str:
    """`all 5 models`, or `2 of 5 models: a.gguf, b.gguf`"""
    if len(section.models) == len(results):
        return "both models" if len(results) == 2 else f"all {len(results):,} models"
    names = dict(zip(map(id, results), short_names([r.source for r in results]), strict=True))
    own = [names[id(model)] for model in section.models]
    return f"{len(own):,} of {len(results):,} models: {listing(own, 30)}"
