"""The diff of every model of a release, with what they share stated once."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, Self

from ggufscope.compare.checkpoint.adapters import FACTOR
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.differences import cause_item, tensors_by_cause
from ggufscope.compare.metadata.items import DiffItem, Verdict, overall
from ggufscope.compare.metadata.keys import KeyDiff
from ggufscope.compare.results import DiffResult
from ggufscope.compare.tokenizer.limits import limits_text
from ggufscope.model.edits import fix_arguments
from ggufscope.model.model import Kind, Model
from ggufscope.render.escape import shell_command
from ggufscope.text import plural

_KINDS = {
    Kind.MODEL: "a whole model",
    Kind.VOCABULARY: "a vocabulary",
    Kind.ADAPTER: "a LoRA",
    Kind.PROJECTOR: "a projector",
    Kind.IMATRIX: "an imatrix",
    Kind.CONTROL_VECTOR: "a control vector",
}
_COMPANIONS = {words for kind, words in _KINDS.items() if kind.is_companion}
# How llama.cpp's -hf knows a draft model in a repo.
_DRAFT_PREFIXES = ("mtp-", "eagle3-", "dflash-", "dspark-")
_ENCODER_WORDS = ("vision", "visual", "audio")


def why_passed_over(model: Model, other: Model | Checkpoint | None) -> str | None:
    """Say what a file of a release is, if B cannot be its source. `other` is None without a B."""
    kind = model.kind.reported
    if isinstance(other, Model):
        if _same_file(model, other):
            return "B itself"
        fits = kind is other.kind.reported
    else:
        names = other.tensors if other else ()
        if any(map(FACTOR.search, names)):
            fits = kind is Kind.ADAPTER
        elif kind is Kind.PROJECTOR:
            fits = any(word in name for name in names for word in _ENCODER_WORDS)
        else:
            fits = kind is Kind.MODEL
    if not fits:
        return _KINDS[kind]
    drafts = [
        isinstance(side, Model) and side.source.filename.startswith(_DRAFT_PREFIXES)
        for side in (model, other)
    ]
    return "a draft model" if drafts == [True, False] else None


def _same_file(a: Model, b: Model) -> bool:
    one, other = (model.shards[min(model.shards)].source for model in (a, b))
    if one.path and other.path:
        return one.path.samefile(other.path)
    return one.name == other.name


class Difference(NamedTuple):
    item: DiffItem
    """Tensors with one cause are one item, under their folded names."""
    models: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class DiffResults(DiffResult):
    """The verdict on a folder or repo. It covers all the models, as `items` and `failures` do.

    The keys, settings and tensors of each are in `models`.
    """

    models: tuple[DiffResult, ...] = ()
    passed_over: Mapping[str, str] = field(default_factory=dict)
    """What each file is that B cannot be the source of, such as an imatrix."""
    errors: Mapping[str, str] = field(default_factory=dict)
    """Why each file could not be compared. With any, the whole is at best not verified."""

    @classmethod
    def of(
        cls,
        name: str,
        models: Sequence[DiffResult],
        passed_over: Mapping[str, str],
        errors: Mapping[str, str],
    ) -> Self:
        return cls(
            name,
            ", ".join(dict.fromkeys(one.b for one in models)),
            PurePath(name).name or name,
            models[0].against,
            {},
            values_compared=all(one.values_compared for one in models),
            values_waived=models[0].values_waived,
            upstream=models[0].upstream if len({one.upstream for one in models}) == 1 else None,
            ignored=tuple(dict.fromkeys(name for one in models for name in one.ignored)),
            limits=tuple(dict.fromkeys(limit for one in models for limit in one.limits)),
            inputs=tuple(dict.fromkeys(path for one in models for path in one.inputs)),
            models=tuple(models),
            passed_over=passed_over,
            errors=errors,
        )

    @cached_property
    def verdict(self) -> Verdict:
        verdicts = [one.verdict for one in self.models]
        return overall([*verdicts, "not-verified"] if self.errors else verdicts)

    @cached_property
    def items(self) -> tuple[DiffItem, ...]:
        return (*(item for one in self.models for item in one.items), *self._error_items)

    @property
    def failures(self) -> tuple[DiffItem, ...]:
        return (*(item for one in self.models for item in one.failures), *self._error_items)

    @property
    def _error_items(self) -> list[DiffItem]:
        return [DiffItem("problem", name, "not-verified", why) for name, why in self.errors.items()]

    @property
    def summary(self) -> str:
        runs = [one.run for one in self.models if one.run]
        agreeing = sum(run.verdict == "matches" for run in runs)
        return self._files_summary + f"; when run, {agreeing} of {len(runs)} agree" * bool(runs)

    @property
    def _files_summary(self) -> str:
        total = len(self.models) + len(self.errors)
        other = "B" if self.against == "gguf" else f"the {self.against}"
        if self.ok:
            subject = {1: "the one model matches", 2: "both models match"}.get(total)
            unread = ", but no weights were read" * self.values_waived
            subject = subject or f"all {total:,} models match"
            return f"{subject} {other}{limits_text(self.limits)}{unread}"
        differing = [one for one in self.models if one.verdict == "differs"]
        unverified = total - len(differing) - sum(map(bool, self.models))
        if not differing:
            share = f"{unverified:,} of {plural(total, 'model')}"
            return f"not verified: {share} could not be compared in full"
        verb = "differ" if differing[1:] else "differs"
        line = f"{len(differing):,} of {plural(total, 'model')} {verb} from {other}"
        if all(one.quant == "sound" and not one.unexplained_keys for one in differing):
            line += ", only as sound quants do"
        return line + f"; {unverified:,} not verified" * bool(unverified)

    @property
    def fixable(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for one in self.models for name in one.fixable))

    @property
    def fix_command(self) -> str | None:
        """It names the folder, unless that holds a file which `fix` would refuse or misjudge."""
        mended = [one for one in self.models if one.fixable]
        if len({one.b for one in mended}) != 1:
            return None
        whole = not self.errors and _COMPANIONS.issuperset(self.passed_over.values())
        whole &= not any(one.other_weights or one.b != self.b for one in self.models)
        sources = [self.a] if whole else [one.a for one in mended]
        return shell_command(fix_arguments(sources, mended[0].b))

    def short_name(self, name: str) -> str:
        """Return a file's name without the folder that all have in common."""
        return name[self._folder_length :]

    @cached_property
    def _folder_length(self) -> int:
        names = [*(one.a for one in self.models), *self.passed_over, *self.errors]
        common = os.path.commonprefix(names)  # noqa: RUF071 - commonpath would spoil hf://
        return max(common.rfind("/"), common.rfind(os.sep)) + 1

    @property
    def differences(self) -> tuple[Difference, ...]:
        """Each difference once, with its models. What quantizing explains is left to `quant`."""
        return tuple(
            Difference(item, names)
            for names, part in self.groups
            for item in (
                *(item for item in part.failures if item.kind != "tensor"),
                *(cause_item(part, same) for same in tensors_by_cause(part).values()),
            )
        )

    @cached_property
    def groups(self) -> list[tuple[tuple[str, ...], DiffResult]]:
        """Each set of models that share differences or notes, largest first, with just those."""
        owners: dict[Hashable, list[DiffResult]] = defaultdict(list)
        contents: dict[Hashable, tuple[str, Sequence[Any]]] = {}
        for one in self.models:
            for name, identity, values in _entries(one):
                if one.a not in (other.a for other in owners[name, identity]):
                    owners[name, identity].append(one)
                contents.setdefault((name, identity), (name, values))
        shared: dict[tuple[str, ...], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for key, (name, values) in contents.items():
            shared[tuple(one.a for one in owners[key])][name] += values
        by_name = {one.a: one for one in self.models}
        ordered = sorted(shared.items(), key=lambda group: -len(group[0]))
        return [(names, _with_only(by_name[names[0]], fields)) for names, fields in ordered]


def _entries(result: DiffResult) -> Iterator[tuple[str, Hashable, Sequence[Any]]]:
    """Yield what may be shared: the result's field, what tells it from others, and its values."""
    for key in result.unexplained_keys if result.quant else result.keys:
        yield "keys", _key_identity(key), [key]
    for name in ("settings", "tokenizer"):
        for item in getattr(result, name):
            if not item.ok:
                yield name, (item.name, item.verdict, item.message, item.text_diff), [item]
    for cause, same in tensors_by_cause(result).items():
        if not (result.quant and same[0].status == "retyped"):
            texts = frozenset((t.name, t.diagnosis and t.diagnosis.other) for t in same)
            yield "tensors", (cause, texts), [(found.name, found) for found in same]
    for name in ("problems", "notes", "limits"):
        yield from ((name, value, [value]) for value in getattr(result, name))
    yield from (("dropped", pair, [pair]) for pair in result.dropped.items())


def _key_identity(key: KeyDiff) -> Hashable:
    sides = (f and (f.types, repr(f.value) if f.items is None else "") for f in (key.a, key.b))
    return key.key, key.changed_items, repr(key.items), *sides


def _with_only(result: DiffResult, fields: Mapping[str, list[Any]]) -> DiffResult:
    names = ("keys", "settings", "tokenizer", "problems", "notes", "limits")
    kept: dict[str, Any] = {name: tuple(fields.get(name, ())) for name in names}
    kept |= {name: dict(fields.get(name, ())) for name in ("tensors", "dropped")}
    # The run stays with its model, and so do the tensors that it settled.
    return replace(result, run=None, **kept)
