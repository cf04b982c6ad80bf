"""The whole of a diff: what was compared, what differs, and what could not be told."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from ggufscope.compare.checkpoint.comparison import compare_with_checkpoint
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.checkpoint.hyperparameters import SettingDiff
from ggufscope.compare.keys import KeyDiff, compare_keys
from ggufscope.compare.tensors.distance import Difference
from ggufscope.compare.tensors.pairs import MAX_DIAGNOSES, Options, TensorDiff, compare_tensors
from ggufscope.compare.tensors.refs import Heads, tensor_refs
from ggufscope.compare.tokenizer.comparison import compare_tokenizer
from ggufscope.compare.tokenizer.templates import judge_template_keys
from ggufscope.compare.upstream import Upstream
from ggufscope.compare.verdicts import Aspect, Verdict, overall
from ggufscope.describe.grouping import compile_pattern
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.progress import Progress, no_progress
from ggufscope.text import listing, plural
from ggufscope.values.statistics import measure_all

# With these, part of a file goes unseen, so that it cannot be called the same as another.
_HIDING_PROBLEMS = ("missing-shard", "truncated", "duplicate-key", "duplicate-tensor")


@dataclass(frozen=True, slots=True)
class ErrorSummary:
    tensors: int
    median: float
    worst: float
    worst_tensor: str


@dataclass(frozen=True, slots=True)
class Diff:
    a: Model
    b: Model | Checkpoint
    values_compared: bool
    tensors: dict[str, TensorDiff]
    """Worst first."""
    keys: Sequence[KeyDiff] = ()
    settings: Sequence[SettingDiff] = ()
    doubted: dict[str, str] = field(default_factory=dict)
    """Why a setting that is not ok may yet be right, by its key."""
    aspects: Sequence[Aspect] = ()
    tokenizer: Sequence[Aspect] = ()
    """With the chat templates. Between two GGUFs, only the templates that were run."""
    tokens_compared: bool = False
    relative_error: float | None = None
    """‖A−B‖/‖B‖ over all the tensors whose values were compared."""
    upstream: Upstream | None = None
    """If B was taken from A's keys."""
    ignored: Sequence[str] = ()
    """Keys that differ, and were left out on request."""
    dropped: dict[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def verdict(self) -> Verdict:
        found = [
            *map(tensor_verdict, self.tensors.values()),
            *map(self.setting_verdict, self.settings),
            *(aspect.verdict for aspect in (*self.aspects, *self.tokenizer)),
        ]
        if self.keys:
            found.append("differs")
        if self.problems:
            found.append("not-verified")
        return overall(found)

    @property
    def ok(self) -> bool:
        return self.verdict == "matches"

    @property
    def worst_tensor(self) -> str | None:
        """The one with the largest relative error, if any has an error."""
        errors = {n: t.difference.relative_error for n, t in self.tensors.items() if t.difference}
        worst = max(errors, key=errors.__getitem__, default=None)
        return worst if worst and errors[worst] else None

    def setting_verdict(self, found: SettingDiff) -> Verdict:
        return "matches" if found.ok else "not-verified" if found.key in self.doubted else "differs"

    @property
    def b_name(self) -> str:
        return self.b.source.name if isinstance(self.b, Model) else self.b.name

    def by_type(self) -> dict[str, ErrorSummary]:
        """By A's type, and B's too between two GGUFs."""
        both = isinstance(self.b, Model)
        return self._summary(lambda _, a, b: f"{a} / {b}" if both and a != b else a)

    def by_role(self) -> dict[str, ErrorSummary]:
        return self._summary(lambda name, *_: parse_name(name).pattern)

    def _summary(self, label: Callable[[str, str, str], str]) -> dict[str, ErrorSummary]:
        groups: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for name, diff in self.tensors.items():
            if diff.a and diff.b and diff.difference:
                error = diff.difference.relative_error
                groups[label(name, diff.a.type, diff.b.type)].append((error, name))
        return {
            title: ErrorSummary(len(errors), median(e for e, _ in errors), *max(errors))
            for title, errors in sorted(groups.items(), key=lambda group: -max(group[1])[0])
        }


def diff(
    a: Model,
    b: Model | Checkpoint,
    *,
    values: bool | None = None,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    render: bool = False,
    progress: Progress = no_progress,
) -> Diff:
    """Unless `values` says, a tolerance or a checkpoint has the weights read."""
    if values is None:
        values = tolerance is not None or not isinstance(b, Model)
    elif tolerance is not None and not values:
        remedy = "Leave out --tolerance or --no-values."
        raise UsageError("a tolerance is for values, and none are to be read", remedy=remedy)
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise UsageError(f"a tolerance of {tolerance} is out of range", remedy="Give 5% or 0.05.")
    patterns = [compile_pattern(pattern, "--ignore") for pattern in ignore]
    chosen = compile_pattern(match or "", "--match")
    if isinstance(b, Model):
        rules = Options(values, False, tolerance, Heads.of(b))
        tensors = compare_tensors(tensor_refs(a), tensor_refs(b), chosen.search, rules, progress)
        found = Diff(a, b, rules.values, tensors, keys=compare_keys(a.fields, b.fields))
        found = _by_prompts(found, b) if render else found
    else:
        found = _against_checkpoint(a, b, values, chosen, tolerance, render, progress)
    if match and not found.tensors:
        raise UsageError(f"no tensor matches {match}", remedy="`ggufscope dump --full` lists them.")

    differing = [*(k.key for k in found.keys), *(s.key for s in found.settings if not s.ok)]
    differing += [x.name for x in (*found.aspects, *found.tokenizer) if x.verdict != "matches"]
    ignored = dict.fromkeys(key for key in differing if any(p.search(key) for p in patterns))
    return replace(
        found,
        keys=[key for key in found.keys if key.key not in ignored],
        settings=[setting for setting in found.settings if setting.key not in ignored],
        aspects=[aspect for aspect in found.aspects if aspect.name not in ignored],
        tokenizer=[aspect for aspect in found.tokenizer if aspect.name not in ignored],
        relative_error=_whole_error(found.tensors.values()),
        ignored=list(ignored),
        problems=[*found.problems, *_problems(a), *(_problems(b) if isinstance(b, Model) else ())],
        notes=[*found.notes, *_notes(found, match)],
    )


def _by_prompts(found: Diff, b: Model) -> Diff:
    """A chat template that gives the same prompts is no longer a difference."""
    judged = judge_template_keys(found.a, b, (key.key for key in found.keys))
    alike = {aspect.name for aspect in judged if aspect.verdict == "matches"}
    return replace(found, keys=[k for k in found.keys if k.key not in alike], tokenizer=judged)


def _against_checkpoint(
    model: Model,
    checkpoint: Checkpoint,
    values: bool,
    chosen: re.Pattern[str],
    tolerance: float | None,
    render: bool,
    progress: Progress,
) -> Diff:
    made = compare_with_checkpoint(
        model, checkpoint, values=values, chosen=chosen, tolerance=tolerance, progress=progress
    )
    tokenizer = compare_tokenizer(model, checkpoint, render)
    return Diff(
        model,
        checkpoint,
        values,
        made.tensors,
        settings=made.settings,
        doubted=made.doubted,
        aspects=made.aspects,
        tokenizer=tokenizer.aspects,
        tokens_compared=tokenizer.compared,
        dropped=made.dropped,
        problems=made.problems,
        notes=[*made.notes, *tokenizer.notes],
    )


def _whole_error(tensors: Iterable[TensorDiff]) -> float | None:
    measured = [(found.difference, found.a) for found in tensors if found.difference]
    if not measured:
        return None
    whole = Difference(
        norm_b=math.hypot(*(part.norm_b for part, _ in measured)),
        distance=math.hypot(*(part.distance for part, _ in measured)),
        non_finite=sum(part.non_finite for part, _ in measured),
    )
    if not whole.distance:
        return whole.relative_error
    # Tensors with the same bytes on both sides were not decoded, and their size counts too.
    alike = [a.values for d, a in measured if a and a.values and not (d.norm_b or d.max_error)]
    norms = ((found.rms or 0) * math.sqrt(found.finite) for found in measure_all(alike))
    return replace(whole, norm_b=math.hypot(whole.norm_b, *norms)).relative_error


def tensor_verdict(found: TensorDiff) -> Verdict:
    return "matches" if found.ok else "not-verified" if found.status == "unverified" else "differs"


def _problems(model: Model) -> Iterator[str]:
    for problem in model.problems:
        if problem.code in _HIDING_PROBLEMS:
            yield f"{model.source.name}: {problem.message}. {problem.remedy}"


def _notes(found: Diff, match: str | None) -> Iterator[str]:
    failed = sum(t.status in ("different", "reshaped") for t in found.tensors.values())
    if found.values_compared and failed > MAX_DIAGNOSES:
        yield f"Only the worst {MAX_DIAGNOSES:,} tensors were diagnosed."
    if match:
        yield f"Only the tensors that match {match} were compared."
    shared = [
        n for n, t in found.tensors.items() if t.difference and t.difference.shared_non_finite
    ]
    if shared:
        count = plural(len(shared), "tensor")
        yield f"Both sides have the same NaN or infinite values in {count}: {listing(shared)}."
