"""The result of a diff. The library returns it, and every report is made from it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Literal

from ggufscope.compare.metadata.items import DiffItem as DiffItem
from ggufscope.compare.metadata.items import Verdict, overall
from ggufscope.compare.metadata.keys import KeyDiff
from ggufscope.compare.run.result import RunResult
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.compare.tokenizer.limits import Limit, limits_text
from ggufscope.model.edits import fix_arguments
from ggufscope.model.names import parse_name
from ggufscope.render.escape import shell_command
from ggufscope.text import dims_text, listing, plural, shorten

QuantVerdict = Literal["sound", "other-weights", "not-verified"]

_KEY_CHANGES = {
    "only-a": "only in A",
    "only-b": "only in B",
    "changed": "another value",
    "retyped": "the same value in another type",
}
_QUANT_TEXTS: dict[QuantVerdict, str] = {
    "sound": "one is a sound quant of the other's weights",
    "other-weights": "the quant was made from other weights, or is damaged",
    "not-verified": "that one is a quant of the other's weights is not verified",
}
# A run renders no template of B's, samples nothing and never stops.
_NOT_RUN = re.compile(r"chat_template|stop-tokens|eo[stm]_token_id|general\.sampling")
_NAMED = 3
_OTHER_WEIGHTS = ("different", "reshaped", "only-a", "only-b")
# The keys that llama-quantize writes.
_QUANTIZER_KEYS = ("general.file_type", "general.quantization_version", "quantize.")


@dataclass(frozen=True, slots=True)
class Upstream:
    """The Hub repo that a file says it comes from."""

    repo: str
    """As hf://owner/repo."""
    key: str
    base_model: bool
    """A base model may be what the file's checkpoint was tuned from, and not that checkpoint."""


@dataclass(frozen=True, slots=True)
class ErrorSummary:
    tensors: int
    median: float
    worst: float
    worst_tensor: str


@dataclass(frozen=True)
class DiffResult:
    """What was compared, what differs, and what could not be told. True if it is `ok`.

    The verdict and `items` are worked out from the fields, so `replace` keeps them right.
    """

    a: str
    b: str
    title: str
    """What a heading calls A."""
    against: Literal["gguf", "checkpoint", "recording"]
    tensors: dict[str, TensorDiff]
    """Worst first."""
    keys: tuple[KeyDiff, ...] = ()
    """Those that differ between two GGUFs."""
    token_texts: Mapping[int, str | None] = field(default_factory=dict)
    """A's text for each id whose score or type is listed as changed."""
    settings: tuple[DiffItem, ...] = ()
    tokenizer: tuple[DiffItem, ...] = ()
    """With the chat templates. Between two GGUFs, only the templates that were rendered."""
    problems: tuple[str, ...] = ()
    """What hid part of either side. With any, the whole is at best not verified."""
    values_compared: bool = False
    """If not, the verdict says nothing of the weights."""
    values_waived: bool = False
    """Whether the user asked for no values, so that unread tensors do not count."""
    tokens_compared: bool = False
    relative_error: float | None = None
    """‖A−B‖/‖B‖ over all the tensors whose values were compared."""
    quant: QuantVerdict | None = None
    """Whether one GGUF is a quant of the other's weights. None unless their types suggest it."""
    upstream: Upstream | None = None
    """If B was taken from A's keys."""
    ignored: tuple[str, ...] = ()
    """The names of what does not match, and was left out on request."""
    dropped: Mapping[str, str] = field(default_factory=dict)
    """Source tensors that a GGUF does not need, with the reason."""
    notes: tuple[str, ...] = ()
    inputs: tuple[Path | None, ...] = ()
    """The local files that were read."""
    run: RunResult | None = None
    """What running both models showed, if that was asked for."""
    settled: tuple[str, ...] = ()
    """The names of what the files left unverified, and the run vouches for."""
    limits: tuple[Limit, ...] = ()
    """Kinds of text that llama.cpp splits otherwise, though the GGUF is right."""
    copied_keys: frozenset[str] = frozenset()
    """Those of `keys` that `fix --from B` takes from B."""

    def with_run(self, run: RunResult) -> "DiffResult":
        """Add a run. If it agrees closely, it settles what was not verified and bears on it."""
        settled: list[str] = []

        def settle(item: DiffItem, agrees: bool) -> DiffItem:
            if item.verdict != "not-verified" or not agrees or _NOT_RUN.search(item.name):
                return item
            settled.append(item.name)
            return replace(item, verdict="matches", message=f"{item.message}; but a run agrees")

        outputs = run.settles_outputs
        settings = tuple(settle(item, outputs) for item in self.settings)
        tokenizer = tuple(settle(item, run.settles_tokens) for item in self.tokenizer)
        if outputs:
            settled += [n for n, found in self.tensors.items() if found.status == "unverified"]
        return replace(
            self,
            run=run,
            settings=settings,
            tokenizer=tokenizer,
            settled=tuple(settled),
            problems=() if outputs else self.problems,
            notes=(*self.notes, *(self.problems if outputs else ())),
        )

    @cached_property
    def verdict(self) -> Verdict:
        tensors = (tensor_verdict(found) for found in self.tensors.values() if self._counts(found))
        return overall((*tensors, *(item.verdict for item in self._other_items())))

    @property
    def ok(self) -> bool:
        return self.verdict == "matches"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        names = list(dict.fromkeys(item.name for item in self.failures))
        named = f": {', '.join(names[:5])}{', …' if names[5:] else ''}" if names else ""
        return f"<{type(self).__name__} of {self.a!r} and {self.b!r}, {self.verdict}{named}>"

    @cached_property
    def items(self) -> tuple[DiffItem, ...]:
        """Everything that was compared. Of two GGUFs' keys, only those that differ."""
        others = list(self._other_items())
        split = len(others) - len(self.problems)
        return (*others[:split], *map(_tensor_item, self.tensors.values()), *others[split:])

    @property
    def failures(self) -> tuple[DiffItem, ...]:
        """The items that keep the verdict from being "matches"."""
        return tuple(
            item
            for item in self.items
            if not item.ok and (item.kind != "tensor" or self._counts(self.tensors[item.name]))
        )

    @property
    def failed_tensors(self) -> list[TensorDiff]:
        """The tensors among `failures`, worst first."""
        tensors = self.tensors.values()
        return [t for t in tensors if tensor_verdict(t) != "matches" and self._counts(t)]

    @property
    def other_weights(self) -> bool:
        """Whether a tensor is missing, or is wrong by more than a change of type."""
        return any(found.status in _OTHER_WEIGHTS for found in self.tensors.values())

    @property
    def unexplained_keys(self) -> list[KeyDiff]:
        """Those of `keys` that llama-quantize does not write."""
        return [found for found in self.keys if not found.key.startswith(_QUANTIZER_KEYS)]

    @property
    def fixable(self) -> tuple[str, ...]:
        """The names of the differences that `fix_command` mends."""
        if self.other_weights:
            return ()
        names = [found.key for found in self.keys if found.key in self.copied_keys]
        names += [item.name for item in (*self.settings, *self.tokenizer) if item.edits]
        return tuple(dict.fromkeys(names))

    @property
    def fix_command(self) -> str | None:
        """The `ggufscope fix` line that gives A the values of B, if that mends anything."""
        return shell_command(fix_arguments([self.a], self.b)) if self.fixable else None

    @property
    def summary(self) -> str:
        """The verdict, as one line for a person."""
        if self.run is None:
            return self._files_summary
        return f"{self._files_summary}; when run, {self.run.summary}"

    @property
    def _files_summary(self) -> str:
        if self.verdict == "not-verified":
            if not (self.values_compared or self.values_waived or self.run):
                return "not verified: the weights of a remote file are compared only with --values"
            return "not verified: not everything could be compared"
        if self.against == "recording":
            return f"the GGUF {'matches' if self.ok else 'does not match'} the recording"
        if self.against == "checkpoint":
            if not self.ok:
                return f"the GGUF does not match the checkpoint{self._where}"
            unread = "" if self.values_compared else ", but its weights were not read"
            return f"the GGUF matches the checkpoint{limits_text(self.limits)}{unread}"
        if self.ok:
            same = "no difference " + ("found" if self.values_compared else "in the headers")
            return same + ", but for the spelling of a template" * bool(self.tokenizer)
        if not self.quant:
            return f"the files differ{self._where}"
        line = f"the files differ: {_QUANT_TEXTS[self.quant]}"
        if keys := [found.key for found in self.unexplained_keys]:
            line += f"; quantizing does not explain {plural(len(keys), 'key')}: {listing(keys, 2)}"
        return line

    @property
    def _where(self) -> str:
        """What differs, as in " in stop-tokens and 60 tensors"."""
        others = (item for item in self._other_items() if item.kind != "run")
        names = list(dict.fromkeys(item.name for item in others if item.verdict == "differs"))
        if names[_NAMED:]:
            names[_NAMED - 1 :] = [f"{len(names) - _NAMED + 1:,} more"]
        if count := sum(tensor_verdict(found) == "differs" for found in self.tensors.values()):
            names.append(plural(count, "tensor"))
        parts = filter(None, (", ".join(map(shorten, names[:-1])), *map(shorten, names[-1:])))
        return f" in {' and '.join(parts)}" if names else ""

    @property
    def worst_tensor(self) -> str | None:
        """The one with the largest relative error, if any has an error."""
        errors = {n: t.difference.relative_error for n, t in self.tensors.items() if t.difference}
        worst = max(errors, key=errors.__getitem__, default=None)
        return worst if worst and errors[worst] else None

    def by_type(self) -> dict[str, ErrorSummary]:
        """Summarize the errors by A's type, and by B's too between two GGUFs."""
        both = self.against == "gguf"
        return self._errors_by(lambda _, a, b: f"{a} / {b}" if both and a != b else a)

    def by_role(self) -> dict[str, ErrorSummary]:
        return self._errors_by(lambda name, *_: parse_name(name).pattern)

    def _errors_by(self, label: Callable[[str, str, str], str]) -> dict[str, ErrorSummary]:
        groups: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for name, diff in self.tensors.items():
            if diff.a and diff.b and diff.difference:
                error = diff.difference.relative_error
                groups[label(name, diff.a.type, diff.b.type)].append((error, name))
        return {
            title: ErrorSummary(len(errors), median(e for e, _ in errors), *max(errors))
            for title, errors in sorted(groups.items(), key=lambda group: -max(group[1])[0])
        }

    def _counts(self, tensor: TensorDiff) -> bool:
        if tensor.status == "unverified" and self.run and self.run.settles_outputs:
            return False
        return not (self.values_waived and tensor.status == "unread")

    def _other_items(self) -> Iterator[DiffItem]:
        for key in self.keys:
            message = _KEY_CHANGES[key.status]
            yield DiffItem("key", key.key, "differs", message, text_diff=key.text_diff)
        yield from (*self.settings, *self.tokenizer)
        # A run that shows nothing takes nothing from what the files show.
        if self.run and (self.run.verdict != "not-verified" or self.against == "recording"):
            yield DiffItem("run", "run", self.run.verdict, self.run.summary, self.run.error)
        yield from (DiffItem("problem", "problem", "not-verified", text) for text in self.problems)


def tensor_verdict(found: TensorDiff) -> Verdict:
    if found.status in ("unread", "unverified"):
        return "not-verified"
    return "matches" if found.ok else "differs"


def tensor_reason(found: TensorDiff) -> str:
    """Return why a tensor is not verified, or ""."""
    return "its values were not read" if found.status == "unread" else found.reason


def _tensor_item(found: TensorDiff) -> DiffItem:
    a, b = (f"{ref.type} {dims_text(ref.dims)}" if ref else "absent" for ref in (found.a, found.b))
    cause = found.diagnosis.text if found.diagnosis else ""
    message = "; ".join(filter(None, (f"{a} in A, {b} in B", tensor_reason(found), cause)))
    error = found.difference.relative_error if found.difference else None
    return DiffItem("tensor", found.name, tensor_verdict(found), message, error)
