"""Checks a quant's values against the GGUF or checkpoint that it should have been made from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped
from ggufscope.checks.subject import Subject
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.diff import diff
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.model.model import Model
from ggufscope.model.names import folded
from ggufscope.sources.local import identity
from ggufscope.text import listing, plural, shorten

# diff's own words for this name a flag that check does not have.
_OTHER_WEIGHTS = "made from other weights, or by a quantizer that tunes its rounding"
_FAULTS = {
    "different": "other values than in",
    "reshaped": "other shapes than in",
    "only-a": "no counterpart in",
    "only-b": "missing, though present in",
}


def check_against(reference: Model | Checkpoint, subject: Subject) -> Iterator[Outcome]:
    model = subject.model
    if isinstance(reference, Model) and _place(reference) == _place(model):
        yield NOT_APPLICABLE
        return
    made = diff(
        model, reference, values=True, render=False, as_source=True, progress=subject.progress
    )
    name = reference.source.filename if isinstance(reference, Model) else reference.name
    tensors, problems = made.tensors, [problem.rstrip(".") for problem in made.problems]
    if model.partial:
        tensors = {tensor: found for tensor, found in tensors.items() if found.a}
    yield from _outcomes(tensors, name, problems)


def _place(model: Model) -> object:
    source = model.shards[min(model.shards)].source
    return identity(source.path) if source.path else source.name


def _outcomes(
    tensors: Mapping[str, TensorDiff], name: str, problems: list[str]
) -> Iterator[Outcome]:
    by_status: dict[str, list[TensorDiff]] = defaultdict(list)
    for found in tensors.values():
        by_status[found.status].append(found)
    for status, words in _FAULTS.items():
        if names := tuple(found.name for found in by_status[status]):
            message = f"{words} {name}, for {len(names):,} of {plural(len(tensors), 'tensor')}: "
            message += folded(names, 5) + _cause(by_status[status])
            yield Hit(message, tensors=names, about=status)
    unverified = tuple(found.name for found in by_status["unverified"])
    if problems := [
        *problems,
        *dict.fromkeys(found.reason for found in by_status["unverified"]),
    ]:
        reasons = listing(problems, 3, "; ")
        yield Skipped(
            f"some tensors could not be compared with the reference: {reasons}", unverified=True
        )
        which = f" ({folded(unverified, 5)})" if unverified else ""
        message = f"not everything could be compared with {name}{which}: {reasons}"
        hint = "`ggufscope diff` shows each tensor."
        yield Hit(message, hint, "warning", unverified, about="unverified")


def _cause(failed: Sequence[TensorDiff]) -> str:
    """The commonest, in its worst tensor."""
    known = [(f.name, f.diagnosis) for f in failed if f.diagnosis]
    counts = Counter(found.cause for _, found in known if found.cause != "unknown")
    for cause, _ in counts.most_common(1):
        name, first = next(pair for pair in known if pair[1].cause == cause)
        text = _OTHER_WEIGHTS if cause == "other-weights" else first.text
        return f"; {shorten(name, 80)}: {text}"
    return ""
