"""Runs `check`: collect files, run file rules, run group rules, filter, and give the verdict.

The quants of one model are finished together and then forgotten, so memory stays flat. Companions
come last, when their models are known.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from ggufscope.checks.baseline import Accepted, Baseline
from ggufscope.checks.llama_cpp import loader_accepts
from ggufscope.checks.results import (
    CheckResult,
    Finding,
    Skip,
    Verdict,
    errors_first,
    finding_of,
    verdict_of,
    worst,
)
from ggufscope.checks.rule import (
    ALONE,
    NOT_APPLICABLE,
    Context,
    Hit,
    Outcome,
    Rule,
    Scope,
    Severity,
    Skipped,
    Subject,
    all_rules,
    chosen_rules,
    located,
)
from ggufscope.checks.settings import Settings, matches
from ggufscope.checks.siblings import Digest, Sibling, digest_of, siblings_of
from ggufscope.describe.quant_groups import base_name, quant_groups
from ggufscope.errors import FormatError, GGUFScopeError, MissingSourceError, UsageError
from ggufscope.formats.header import Tensor
from ggufscope.formats.identify import OldImatrixError
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.edits import fix_arguments
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.render.escape import shell_command
from ggufscope.sources.base import no_stale_copies
from ggufscope.sources.names import display_name, has_gguf_suffix, scheme
from ggufscope.sources.resolve import is_local_folder

if TYPE_CHECKING:
    from ggufscope.compare.checkpoint.files import Checkpoint

ProgressBars = Callable[[], AbstractContextManager[Progress]]

_IMATRIX_RULES = ("imatrix", "base-model", "unused-experts", "non-finite")
_ONLY_SAMPLED = Skipped(
    "--strict does not accept a sample of a remote file: pass --data or --no-data", unverified=True
)


class Checked(NamedTuple):
    result: CheckResult
    kind: Kind | None
    """None if the file could not be read."""
    tensors: Mapping[str, Tensor]
    """By name, for the model map. Empty unless they were asked for."""
    blocks: int | None = None
    """The block count of a model that lacks a shard, so that its map shows the gap."""


@dataclass(slots=True)
class Run:
    names: list[str] = field(default_factory=list)
    """The models that were found and not excluded."""
    excluded: list[str] = field(default_factory=list)
    checked: list[Checked] = field(default_factory=list)
    """In the order of `names`, with the sources that could not be opened last."""
    siblings: list[list[str]] = field(default_factory=list)
    """The sources that were compared as quants of one model, widest type first."""
    source_errors: list[GGUFScopeError] = field(default_factory=list)
    """Why sources could not be opened. Each is in `checked` too."""
    usage_errors: list[GGUFScopeError] = field(default_factory=list)
    """What is wrong with the request. These belong to no model."""
    fix_command: str | None = None
    """The command that applies the edits of every model's findings."""
    not_in_run: list[str] = field(default_factory=list)
    """The GGUF files that `--checksums` lists, and the run has no file of that name."""

    @property
    def results(self) -> list[CheckResult]:
        return [one.result for one in self.checked]

    @property
    def errors(self) -> list[GGUFScopeError]:
        return self.source_errors + self.usage_errors

    @property
    def ok(self) -> bool:
        return not self.errors and all(self.results)

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.errors else worst(result.verdict for result in self.results)


@dataclass(slots=True)
class _File:
    """A file that awaits its verdict."""

    source: str
    settings: Settings
    """With the overrides for this file."""
    outcomes: dict[str, list[Outcome]]
    """By rule."""
    kind: Kind | None = None
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    blocks: int | None = None


@no_stale_copies()
def run_check(
    sources: Sequence[str],
    settings: Settings,
    progress_bars: ProgressBars = lambda: nullcontext(no_progress),
    keep_tensors: bool = False,
) -> Run:
    """Check every model in the sources. One that cannot be opened stops no other.

    Raises GGUFScopeError if the settings, baseline, base or reference cannot be used.
    """
    chosen_rules(settings)
    baseline = Baseline(settings.baseline, settings.update_baseline)
    with ExitStack() as closing:
        context = _open_context(settings, closing)
        run = _collect(sources, settings)
        _Pipeline(
            run, set(sources), settings, context, baseline, progress_bars, keep_tensors, closing
        ).check_all()
    run.usage_errors += _unused_flags(run, settings)
    for error in run.source_errors:
        run.checked.append(Checked(_verdict(_unreadable(error, settings), Accepted()), None, {}))
    run.fix_command = _release_fix_command(run, sources, settings)
    return run


def check_model(model: Model, settings: Settings) -> CheckResult:
    """Check one open model, with no other file beside it."""
    return _verdict(_run_file_rules(Subject(model, settings)), Accepted())


def _collect(sources: Iterable[str], settings: Settings) -> Run:
    run, names = Run(), []
    for source in sources:
        try:
            if not (found := list(find_models(source))):
                remedy = "Check the name, and that the step that makes the models has run."
                raise MissingSourceError("it holds no GGUF file", source=source, remedy=remedy)
            names += found
        except GGUFScopeError as error:
            run.source_errors.append(error)
    for name in distinct_models(names):
        (run.excluded if matches(name, settings.exclude) else run.names).append(name)
    if run.excluded and not run.names:
        cause = "every model is excluded, so nothing was checked"
        run.usage_errors.append(UsageError(cause, remedy="Narrow --exclude, or that setting."))
    return run


@dataclass(slots=True)
class _Pipeline:
    run: Run
    typed: set[str]
    """The names as given, before folders were searched."""
    settings: Settings
    context: Context
    baseline: Baseline
    progress_bars: ProgressBars
    keep_tensors: bool
    closing: ExitStack
    done: dict[str, Checked] = field(default_factory=dict)
    awaiting_group: dict[str, _File] = field(default_factory=dict)
    companions: dict[str, Model | None] = field(default_factory=dict)
    """Those put off until the end. One from a pipe stays open."""
    filenames: set[str] = field(default_factory=set)
    """Of every shard that was opened."""

    _context_for_models: Context = ALONE

    def check_all(self) -> None:
        # If the run has a companion, `--base` is for that, and no model is taken for a draft model.
        names = self.run.names if self.context.base and self.run.names[1:] else ()
        for_companion = any(map(_is_companion, filter(_can_reopen, names)))
        self._context_for_models = (
            replace(self.context, base=None) if for_companion else self.context
        )
        bases = []
        for groups in quant_groups(self.run.names, self._check_file):
            for siblings in siblings_of(groups):
                bases.append(self._check_group(siblings))
        self._check_companions(bases)
        self.run.checked = [self.done[name] for name in self.run.names if name in self.done]
        if listed := self.settings.checksums:
            seen = {*self.filenames, *map(_filename, (*self.run.names, *self.run.excluded))}
            paths = (entry.path for entry in listed.entries if has_gguf_suffix(entry.path))
            self.run.not_in_run = [path for path in paths if _filename(path) not in seen]

    def _check_file(self, name: str) -> Digest | None:
        """Run the file rules. Return a digest if the file is a model that can have siblings."""
        settings, several = self.settings.for_file(name), len(self.run.names) > 1
        digest = None
        with ExitStack() as closing:
            try:
                if (model := self._open(name, settings, closing)) is None:
                    return None
                if several and model.kind.is_companion:
                    self.companions[name] = None if _can_reopen(name) else model
                    if self.companions[name]:
                        self.closing.push(closing.pop_all())
                    return None
                file = self._run_rules(model, settings, self._context_for_models)
                if several and model.kind is Kind.MODEL and _can_reopen(name):
                    # A file that ignores a group rule still has a vote in it.
                    rules = [rule.name for rule in _rules(self.settings, "group")]
                    digest = digest_of(model, name, settings, rules, _reference_errors(file))
            except GGUFScopeError as error:
                self.run.source_errors.append(error)
                return None
        if digest:
            self.awaiting_group[name] = file
        else:
            self._finish(name, file)
        return digest

    def _check_group(self, siblings: Sequence[Sibling]) -> str:
        """Run the group rules. Return the name of the quant with the fewest faults."""
        names = [sibling.digest.name for sibling in siblings]
        for name, sibling in zip(names, siblings, strict=True):
            file = self.awaiting_group.pop(name)
            for rule in _rules(file.settings, "group"):
                file.outcomes[rule.name] = list(rule.test(sibling))
            self._finish(name, file)
        results = {name: self.done[name].result for name in names}
        if len(names) > 1 and _rules(self.settings, "group"):
            self.run.siblings.append([result.source for result in results.values()])
        return min(names, key=lambda n: sum(f.severity != "note" for f in results[n].findings))

    def _check_companions(self, bases: Sequence[str]) -> None:
        """Check each against `--base`, the one model in its folder, or the one typed beside it."""
        by_folder = defaultdict(list)
        for name in bases if self.companions else ():
            by_folder[base_name(name).folder].append(name)
        typed_bases = [name for name in bases if name in self.typed]
        by_candidates = defaultdict(list)
        for name in self.companions:
            elsewhere = typed_bases if name in self.typed else []
            beside = by_folder[base_name(name).folder] or elsewhere
            by_candidates[tuple(beside)].append(name)
        has_models = any(one.kind is Kind.MODEL for one in self.done.values())
        for candidates, names in by_candidates.items():
            with ExitStack() as closing:
                context = _with_base(self.context, candidates, closing)
                for name in names:
                    self._check_companion(name, self.settings.for_file(name, has_models), context)

    def _check_companion(self, name: str, settings: Settings, context: Context) -> None:
        with ExitStack() as closing:
            try:
                if model := self.companions[name] or self._open(name, settings, closing):
                    self._finish(name, self._run_rules(model, settings, context))
            except GGUFScopeError as error:
                self.run.source_errors.append(error)

    def _open(self, name: str, settings: Settings, closing: ExitStack) -> Model | None:
        """Open a model. A file that is no GGUF gets its verdict at once, and gives None."""
        try:
            # Rules read data in their own order, and need the length, so a pipe is spooled.
            rereadable = settings.data is not False or settings.checksums is not None
            model = closing.enter_context(Model.open(name, rereadable))
        except FormatError as error:
            self._finish(name, _unreadable(error, settings, name in self.typed))
            return None
        self.filenames.update(shard.source.filename for shard in model.shards.values())
        return model

    def _run_rules(self, model: Model, settings: Settings, context: Context) -> _File:
        with self.progress_bars() as progress:
            file = _run_file_rules(Subject(model, settings, progress, context))
        file.tensors = model.tensors_by_name if self.keep_tensors else {}
        file.blocks = model.integer(f"{model.architecture}.block_count") if model.partial else None
        return file

    def _finish(self, name: str, file: _File) -> None:
        result = _verdict(file, self.baseline.for_model(file.source))
        self.done[name] = Checked(result, file.kind, file.tensors, file.blocks)


def _rules(settings: Settings, scope: Scope) -> list[Rule]:
    return [rule for rule in chosen_rules(settings) if rule.scope == scope]


def _run_file_rules(subject: Subject) -> _File:
    model, settings = subject.model, subject.settings
    outcomes: dict[str, list[Outcome]] = {}
    for rule in chosen_rules(settings):
        applies = rule.scope == "file" and model.kind in rule.kinds
        found = rule.test(subject) if applies else [NOT_APPLICABLE]
        outcomes[rule.name] = list(dict.fromkeys(_resolved(one, subject) for one in found))
    sampled = settings.data is None and model.source.remote and model.tensors
    if settings.strict and sampled and "non-finite" in outcomes:
        outcomes["non-finite"].append(_ONLY_SAMPLED)
    return _File(model.source.name, settings, outcomes, model.kind)


def _resolved(outcome: Outcome, subject: Subject) -> Outcome:
    """Locate a hit, and let the user's llama.cpp answer for a name that our tables lack."""
    if isinstance(outcome, Hit | Skipped) and outcome.unknown and loader_accepts(subject):
        if isinstance(outcome, Skipped):
            return NOT_APPLICABLE
        message = f"{outcome.message}; your llama.cpp loads the file"
        hint = "Say on the model card which build it needs."
        outcome = replace(outcome, message=message, hint=hint, severity="note")
    return located(outcome, subject.model) if isinstance(outcome, Hit) else outcome


def _unreadable(error: GGUFScopeError, settings: Settings, typed: bool = False) -> _File:
    """A file that no rule can run on.

    An importance matrix in the older format is sound for all we know. It is not verified if it was
    `typed` or has a `--base`, and otherwise only a note.
    """
    is_imatrix = isinstance(error, OldImatrixError)
    reason = "the older format is not read" if is_imatrix else "the file could not be read"
    settings = settings if is_imatrix else replace(settings, require_complete=False)
    requested = settings.requested_rules
    needed = {"imatrix": typed, "base-model": settings.base is not None, "checksum": True}
    needed = needed if is_imatrix else {}
    outcomes: dict[str, list[Outcome]] = {
        rule.name: [Skipped(reason, unverified=needed.get(rule.name, False))]
        for rule in chosen_rules(settings)
        if rule.name in requested
        or (rule.name in _IMATRIX_RULES if is_imatrix else not rule.on_request)
    }
    severity: Severity | None = "note" if is_imatrix else None
    outcomes["unreadable"] = [Hit(error.cause, error.remedy, severity, offset=error.offset)]
    return _File(error.source or "ggufscope check", settings, outcomes)


def _reference_errors(file: _File) -> list[Hit]:
    hits = (one for one in file.outcomes.get("reference", ()) if isinstance(one, Hit))
    return [hit for hit in hits if hit.severity is None]


def _verdict(file: _File, accepted: Accepted) -> CheckResult:
    """Filter a file's outcomes through the baseline, and work out its verdict."""
    settings, outcomes, rules = file.settings, file.outcomes, all_rules()
    named = {*(rule.name for rule in chosen_rules(settings)), *settings.waived}
    unselected = tuple(n for n, rule in rules.items() if n not in named and not rule.on_request)
    for rule in _rules(settings, "result") if settings.require_complete else ():
        outcomes.pop(rule.name, None)
        partial = [n for n, found in outcomes.items() if any(isinstance(o, Skipped) for o in found)]
        outcomes[rule.name] = list(rule.test([*partial, *unselected]))

    findings = []
    skips = [Skip(name, reason) for name, reason in settings.waived.items() if name not in outcomes]
    for name, found in outcomes.items():
        for one in found:
            if isinstance(one, Hit):
                findings.append(finding_of(rules[name], one, accepted.take(rules[name], one)))
            elif isinstance(one, Skipped):
                is_accepted = one.unverified and accepted.may_skip(rules[name])
                skips.append(Skip(name, one.reason, is_accepted, one.unverified))
    reported: list[Finding | Skip] = [*findings, *skips]
    verdict = worst(verdict_of(item, settings.strict) for item in reported)
    return CheckResult(
        source=file.source,
        ok=verdict == "passed",
        findings=errors_first(findings),
        skipped=tuple(skips),
        passed=tuple(name for name, found in outcomes.items() if not found),
        not_applicable=tuple(n for n, found in outcomes.items() if found == [NOT_APPLICABLE]),
        complete=not (skips or unselected),
        unselected=unselected,
        verdict=verdict,
        fix_command=_fix_command([file.source], findings, settings),
    )


def _fix_command(
    sources: Sequence[str], findings: Iterable[Finding], settings: Settings
) -> str | None:
    """Return the command that applies the findings' edits, and leaves alone what was ignored."""
    if not (rules := {finding.rule for finding in findings if finding.is_fixable}):
        return None
    reference = settings.reference if "reference" in rules else None
    words = fix_arguments([*map(display_name, sources)], reference and display_name(reference))
    if ignored := ",".join((*settings.ignore, *(settings.ignore_items if reference else ()))):
        words += ["--ignore", ignored]
    if settings.config:
        words += ["--config", str(settings.config)]
    return shell_command(words)


def _release_fix_command(run: Run, sources: Sequence[str], settings: Settings) -> str | None:
    """Name the sources as typed, unless they hold a model that `fix` must not get or refuses."""
    findings = [finding for result in run.results for finding in result.findings]
    refused = any(
        f.rule in ("unreadable", "truncated") or (f.rule == "reference" and f.tensors)
        for f in findings
    )
    if run.excluded or refused:
        sources = [result.source for result in run.results if result.fix_command]
    return _fix_command(sources, findings, settings)


def _unused_flags(run: Run, settings: Settings) -> Iterator[GGUFScopeError]:
    """Yield an error if `--base` or `--reference` applied to no file."""
    if run.errors or any(one.kind is None and not one.result.ok for one in run.checked):
        return
    for rule, flag, name, wanted in (
        (
            "base-model",
            "--base",
            settings.base,
            "a draft model, projector, LoRA, control vector or imatrix",
        ),
        ("reference", "--reference", settings.reference, "a quant of it"),
    ):
        used = any(one.kind and rule not in one.result.not_applicable for one in run.checked)
        if name is not None and not used:
            cause = f"{flag}: no file was checked against {display_name(name)}"
            yield UsageError(cause, remedy=f"Name {wanted} too, or leave out {flag}.")


def _open_context(settings: Settings, closing: ExitStack) -> Context:
    """Open the files that `--base` and `--reference` name."""
    context = ALONE
    if settings.base is not None:
        if is_local_folder(settings.base):
            remedy = "Name the model's GGUF file; any quant of it will do."
            raise UsageError("--base cannot be a folder", source=settings.base, remedy=remedy)
        context = Context(_a_model(closing.enter_context(Model.open(settings.base)), "--base"))
    if settings.reference is not None:
        if settings.data is False:
            remedy = "Leave out --reference, or pass --data."
            raise UsageError("--reference compares values, and none are to be read", remedy=remedy)
        context = replace(context, reference=_open_reference(settings.reference, closing))
    return context


def _open_reference(name: str, closing: ExitStack) -> "Model | Checkpoint":
    from ggufscope.compare.checkpoint.files import open_either

    found = open_either(name, closing)
    if isinstance(found, Model) and found.partial:
        remedy = "Put all the shards in one folder."
        raise UsageError("--reference lacks some shards", source=found.source.name, remedy=remedy)
    return _a_model(found, "--reference") if isinstance(found, Model) else found


def _a_model(model: Model, flag: str) -> Model:
    if model.kind not in (Kind.MODEL, Kind.FOREIGN):
        cause = f"{flag} needs a model, but this file's kind is {model.kind}"
        raise UsageError(cause, source=model.source.name, remedy="Name the model itself.")
    return model


def _with_base(context: Context, candidates: Sequence[str], closing: ExitStack) -> Context:
    """Add the one candidate as the base model, unless `--base` has named one."""
    if context.base or not candidates:
        return context
    if len(candidates) > 1:
        return Context(why_no_base=f"the run has {len(candidates):,} different models beside it")
    try:
        return Context(closing.enter_context(Model.open(candidates[0])))
    except GGUFScopeError as error:
        return Context(why_no_base=f"the model beside it could not be read again: {error.cause}")


def _is_companion(name: str) -> bool:
    try:
        with Model.open(name) as model:
            return model.kind.is_companion
    except GGUFScopeError as error:
        return isinstance(error, OldImatrixError)


def _filename(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _can_reopen(name: str) -> bool:
    """False for a pipe, which gives its bytes only once."""
    return bool(scheme(name)) or os.path.isfile(name)  # noqa: PTH113 - Path.is_file can raise
