"""The whole of a diff: what was compared, what differs, and what could not be told."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from ggufscope.analysis.description.grouping import compile_pattern
from ggufscope.architectures.conversions import CONVERSIONS
from ggufscope.compare.checkpoint.config_json import Config
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.checkpoint.hyperparameters import SettingDiff, compare_settings
from ggufscope.compare.checkpoint.pairing import heads_of, pair_tensors
from ggufscope.compare.keys import KeyDiff, compare_keys
from ggufscope.compare.tensors.comparison import MAX_DIAGNOSES, Rules, TensorDiff, compare_tensors
from ggufscope.compare.tensors.sides import Heads, sides_of
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.progress import Progress, no_progress
from ggufscope.text import listing, plural, shorten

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
    ignored: Sequence[str] = ()
    """Keys that differ, and were left out on request."""
    dropped: dict[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        results = [*(t.ok for t in self.tensors.values()), *(s.ok for s in self.settings)]
        return all(results) and not self.keys and not self.problems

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
    values: bool = False,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    progress: Progress = no_progress,
) -> Diff:
    """A tolerance or a checkpoint implies `values`."""
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise UsageError(f"a tolerance of {tolerance} is out of range", remedy="Give 5% or 0.05.")
    patterns = [compile_pattern(pattern, "--ignore") for pattern in ignore]
    chosen = compile_pattern(match or "", "--match")
    if isinstance(b, Model):
        rules = Rules(values or tolerance is not None, False, tolerance, Heads.of(b))
        tensors = compare_tensors(sides_of(a), sides_of(b), chosen.search, rules, progress)
        found = Diff(a, b, rules.values, tensors, keys=compare_keys(a.fields, b.fields))
    else:
        found = _against_checkpoint(a, b, chosen, tolerance, progress)
    if match and not found.tensors:
        raise UsageError(f"no tensor matches {match}", remedy="`ggufscope dump --full` lists them.")

    differing = [*(k.key for k in found.keys), *(s.key for s in found.settings if not s.ok)]
    ignored = dict.fromkeys(key for key in differing if any(p.search(key) for p in patterns))
    return replace(
        found,
        keys=[key for key in found.keys if key.key not in ignored],
        settings=[setting for setting in found.settings if setting.key not in ignored],
        ignored=list(ignored),
        problems=[*found.problems, *_problems(a), *(_problems(b) if isinstance(b, Model) else ())],
        notes=[*found.notes, *_notes(found, match)],
    )


def _against_checkpoint(
    model: Model,
    checkpoint: Checkpoint,
    chosen: re.Pattern[str],
    tolerance: float | None,
    progress: Progress,
) -> Diff:
    config = Config(checkpoint.config or {})
    pairing = pair_tensors(model, checkpoint, config)
    rules = Rules(True, True, tolerance, heads_of(model, config))
    tensors = compare_tensors(sides_of(model), pairing.expected, chosen.search, rules, progress)
    notes = []
    if checkpoint.config is None:
        notes.append("No config.json was found, so hyperparameters were not compared.")
    if config.raw.get("quantization_config"):
        notes.append("The checkpoint is itself quantized, and its scales are not applied.")
    if model.architecture not in CONVERSIONS:
        tensors = {name: _in_doubt(found) for name, found in tensors.items()}
        notes.append(
            f"The converter's transforms for {model.architecture} are not known here. Tensors "
            "were compared as they are: one that matches may have needed a transform, and a "
            "tensor or setting that does not may be right."
        )
    settings = compare_settings(model, config)
    problems = [
        f'config.json: {name} is the text "{shorten(text)}", not a number, and was not used.'
        for name, text in config.unusable.items()
    ]
    return Diff(
        model,
        checkpoint,
        True,
        tensors,
        settings=settings,
        dropped=pairing.dropped,
        problems=problems,
        notes=notes,
    )


def _in_doubt(found: TensorDiff) -> TensorDiff:
    if found.status not in ("different", "reshaped"):
        return found
    return replace(found, status="unverified", reason="differs, perhaps by design")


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
