"""Works out what to change in one model. Nothing here writes.

Edits are applied in memory, and the model is checked or compared again until nothing more
changes, since one fault can hide another. A key that the user set is never changed again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gguf import GGUFValueType, Keys

from ggufscope.checks.pipeline import check_model
from ggufscope.checks.results import CheckResult, Finding
from ggufscope.checks.settings import Settings
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.metadata.keys import KeyDiff, compare_keys
from ggufscope.errors import UsageError
from ggufscope.fixes.assignments import Assignment, edit_for
from ggufscope.fixes.draft import Draft
from ggufscope.fixes.results import Change, FixedModel, StoredValue
from ggufscope.formats.header import SHORT_ARRAY, Field, plain, value_text
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind, Model
from ggufscope.model.tokenizer import token_text
from ggufscope.progress import Progress, no_progress
from ggufscope.text import nearest, shorten

if TYPE_CHECKING:
    from ggufscope.fixes.reference import Reference

# Real files settle in two or three.
_MAX_ROUNDS = 8
_Answer = tuple[str, Sequence[Edit]]
"""Where some edits come from, and those edits."""


@dataclass(frozen=True, slots=True)
class Request:
    assignments: tuple[Assignment, ...] = ()
    removals: tuple[str, ...] = ()
    reference: "Reference | None" = None
    findings: bool = True
    """Whether to apply the findings of `check`."""


@dataclass(slots=True)
class Planner:
    draft: Draft
    request: Request
    settings: Settings
    progress: Progress = no_progress
    notes: list[str] = field(default_factory=list)
    _checked: dict[Model, CheckResult] = field(default_factory=dict)

    def plan(self) -> FixedModel:
        """Bring `draft` to its final state. Raises GGUFScopeError if the request cannot be met."""
        original = self.draft.original
        _require_fixable(original)
        self._follow_flags()
        differences: Sequence[DiffItem] = ()
        if self.request.reference:
            differences = self._follow_reference(self.request.reference)
        elif self.request.findings:
            self._follow_findings()
        self._require_no_harm()
        return FixedModel(
            original.source.name,
            None,
            tuple(_changes(self.draft)),
            tuple(differences),
            self._check(self.draft.model),
            tuple(self.notes),
        )

    def _follow_flags(self) -> None:
        for key in self.request.removals:
            before, self.draft = self.draft, self.draft.apply([Edit.remove(key)], "--remove")
            if self.draft is before:
                near = nearest(key, before.model.fields)
                self.notes.append(f"There is no {shorten(key)} to remove. {near}".strip())
        for assignment in self.request.assignments:
            edit = edit_for(assignment, self.draft.model)
            self.draft = self.draft.apply([edit], "--set-file" if assignment.file else "--set")

    def _follow_findings(self) -> None:
        for _ in range(_MAX_ROUNDS):
            findings = self._check(self.draft.model).findings
            if not self._apply((finding.rule, finding.edits) for finding in findings):
                return

    def _follow_reference(self, reference: "Reference") -> Sequence[DiffItem]:
        """Return what is left. Values are read last, since keys say how tensors are laid out."""

        def compare(progress: Progress | None = None) -> list[DiffItem]:
            items = reference.compare(self.draft.model, progress)
            return [item for item in items if item.kind == "tensor" or not self._is_waived(item)]

        def take(items: list[DiffItem]) -> bool:
            return self._apply(("--from", item.edits) for item in items)

        def differing(draft: Draft) -> set[str]:
            return {item.name for item in reference.compare(draft.model)}

        take(compare())
        before = self.draft
        self._follow_findings()
        if self.draft is not before and differing(self.draft) - differing(before):
            self.draft = before  # what `check` asks for gives way to the reference
        for _ in range(_MAX_ROUNDS):
            if not take(found := compare(self.progress)):
                break
        self._apply([("--from", reference.source_edits(self.draft.model))])
        return found

    def _is_waived(self, item: DiffItem) -> bool:
        """Whether the user has set the key, or lets it differ with `--ignore reference:NAME`."""
        names = item.name, *(edit.key for edit in item.edits)
        return item.name in self._users_keys() or any(map(self.settings.ignores_item, names))

    def _users_keys(self) -> set[str]:
        return {*self.request.removals, *(each.key for each in self.request.assignments)}

    def _apply(self, answers: Iterable[_Answer]) -> bool:
        """Apply each answer whole, unless it disagrees with another. Return whether any did."""
        listed, before = list(answers), self.draft
        by_key = defaultdict(set)
        for edit in (edit for _, edits in listed for edit in edits):
            by_key[edit.key].add(edit)
        barred = self._users_keys() | {key for key, edits in by_key.items() if _disagree(edits)}
        by_reason = defaultdict(list)
        for reason, edits in listed:
            if not any(edit.key in barred for edit in edits):
                by_reason[reason].append(edits)
        for reason, groups in by_reason.items():
            # All at once if they fit, since each step reads the header again.
            if self._refusal([edit for edits in groups for edit in edits], reason):
                notes = filter(None, [self._refusal(edits, reason) for edits in groups])
                self.notes = list(dict.fromkeys([*self.notes, *notes]))
        return self.draft is not before

    def _refusal(self, edits: Sequence[Edit], reason: str) -> str:
        """Apply the edits, or say why not, as when config.json has a value that no key holds."""
        try:
            self.draft = self.draft.apply(dict.fromkeys(edits), reason)
        except UsageError as error:
            return f"Not applied: {error.message}."
        return ""

    def _check(self, model: Model) -> CheckResult:
        if model not in self._checked:
            settings = replace(self.settings, data=False, require_complete=False)
            self._checked[model] = check_model(model, settings)
        return self._checked[model]

    def _require_no_harm(self) -> None:
        """Refuse a new error. In a model that had errors, it must concern a key that was set."""
        draft = self.draft
        if not (after := _errors(self._check(draft.model))):
            return
        before = {finding.fingerprint for finding in _errors(self._check(draft.original))}
        for finding in after:
            is_users = not self._users_keys().isdisjoint(finding.keys)
            if finding.fingerprint not in before and (is_users or not before):
                raise UsageError(
                    f"the change would break the model: {finding.message}",
                    source=draft.original.source.name,
                    remedy=f"Nothing was written. To make it anyway, add --ignore {finding.rule}.",
                )


def _errors(result: CheckResult) -> list[Finding]:
    return [each for each in result.findings if each.severity == "error" or each.unverified]


def _disagree(edits: set[Edit]) -> bool:
    """Whether edits of one key conflict. Those of different items of an array do not."""
    if any(edit.action != "set-items" for edit in edits):
        return len(edits) > 1
    values = ((e.indexes, e.value) for e in edits if isinstance(e.value, tuple))
    items = {pair for indexes, items in values for pair in zip(indexes, items, strict=True)}
    return len(items) > len(dict(items))


def _require_fixable(model: Model) -> None:
    name = model.source.name
    if model.kind is Kind.HEADLESS:
        cause = "the first shard, which holds the metadata, is missing"
        raise UsageError(cause, source=name, remedy="Put every shard in the same folder.")
    if any(shard.source.size is None for shard in model.shards.values()):
        raise UsageError("its length is not known", source=name, remedy="Download it first.")
    for problem in model.problems:
        if problem.code == "truncated":
            raise UsageError(problem.message, source=name, remedy=problem.remedy)


def _changes(draft: Draft) -> Iterator[Change]:
    before, after = _copies(draft.original), _copies(draft.model)
    for key, reason in draft.reasons.items():
        olds, news = before[key], after[key]
        old, new = next(iter(olds), None), next(iter(news), None)
        sides = ({key: each} if each else {} for each in (old, new))
        found = next(iter(compare_keys(*sides)), KeyDiff(key, "changed", old, new))
        if old or new:
            yield Change(
                key,
                "change" if old and new else "add" if new else "remove",
                reason,
                _stored(old, draft.original, len(olds)),
                _stored(new, draft.model, len(news)),
                found.changed_items,
                found.items,
                found.text_diff,
            )


def _copies(model: Model) -> dict[str, list[Field]]:
    """Return every stored key by name, with repeats and those of later shards."""
    by_key = defaultdict(list)
    for shard in model.shards.values():
        for stored in shard.header.fields:
            by_key[stored.key].append(stored)
    return by_key


def _stored(stored: Field | None, model: Model, copies: int) -> StoredValue | None:
    if stored is None:
        return None
    items, value, text = stored.items, stored.value, value_text(stored)
    is_long = items is not None and len(items) > SHORT_ARRAY
    if isinstance(value, str):
        is_template = stored.key.startswith(Keys.Tokenizer.CHAT_TEMPLATE) and len(value) > 60
        text = f"{len(value):,} characters" if is_template else f'"{text}"'
    elif is_long:
        text = stored.type_text
    elif stored.type is GGUFValueType.FLOAT32:
        value = float(text)
    elif stored.key.endswith("_token_id") and type(value) is int:
        token = token_text(model, value)
        text += "" if token is None else f' "{shorten(token)}"'
    if copies > len(model.shards):
        text += f", stored {copies} times"
    return StoredValue(stored.type_text, None if is_long else plain(value), text)
