"""Among files of one title: which are quants of one model, and which is the odd one out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ggufscope.checks.release.naming import title_of
from ggufscope.checks.release.portrait import IDENTITY_KEYS, Portrait, Trait

# So many files that agree on who they are make their title a claim about a lone other.
_ESTABLISHED = 3


class Example(NamedTuple):
    """A sibling that has it right."""

    name: str
    filename: str
    others: int
    """How many more agree with it. None do where it counts only for its wide type."""


@dataclass(slots=True)
class Standing:
    """One file among those of its title."""

    odd: dict[Trait, dict[Example, list[str]]] = field(default_factory=dict)
    """For each trait that was compared, the keys or tensors in which it differs."""
    gaps: dict[Trait, str] = field(default_factory=dict)


def kin_groups(portraits: Sequence[Portrait], titled: bool = True) -> list[list[Portrait]]:
    """Each with its widest type first. Unless `titled`, the files' names claim nothing."""
    by_identity = defaultdict(list)
    for portrait in portraits:
        by_identity[portrait.identity].append(portrait)
    first, *rest = sorted(by_identity.values(), key=len, reverse=True)
    if titled and len(first) >= _ESTABLISHED and 2 * len(first) > len(portraits):
        # The converter names a model after its folder, so a stale quant may be "Checkpoint 500".
        first += [group[0] for group in rest if len(group) == 1]
        rest = [group for group in rest if len(group) > 1]
    return [sorted(group, key=lambda portrait: -portrait.bits) for group in (first, *rest)]


def standings(groups: Sequence[Sequence[Portrait]]) -> Iterator[tuple[Portrait, Standing]]:
    for group in groups:
        if len(group) > 1:
            yield from zip(group, _voted(group), strict=True)
        elif other := _namesake(group[0], groups):
            pairs = zip(IDENTITY_KEYS, group[0].identity, other.identity, strict=True)
            key = next(key for key, own, theirs in pairs if own != theirs)
            reason = f"it is named like {other.filename}, but has another {key}"
            yield group[0], Standing(gaps=dict.fromkeys(Trait, reason))


def _namesake(lone: Portrait, groups: Sequence[Sequence[Portrait]]) -> Portrait | None:
    title = title_of(lone.name)
    others = (other for group in groups for other in group if other is not lone)
    return next((other for other in others if title_of(other.name) == title), None)


def _voted(group: Sequence[Portrait]) -> list[Standing]:
    found = [Standing(gaps=dict(portrait.gaps)) for portrait in group]
    for trait in Trait:
        voters = [(p, own) for p, own in zip(group, found, strict=True) if trait in p.marks]
        for _, standing in voters:
            if len(voters) > 1:
                standing.odd[trait] = {}
            else:
                standing.gaps.setdefault(trait, "this could not be read of any sibling")
        for item in dict.fromkeys(item for p, _ in voters for item in p.marks[trait]):
            _vote(trait, item, voters)
    return found


def _vote(trait: Trait, item: str, voters: list[tuple[Portrait, Standing]]) -> None:
    if trait is Trait.VALUES:  # a tensor that is absent or unreadable has no values to be wrong
        voters = [voter for voter in voters if item in voter[0].marks[trait]]
    ballots = [(portrait, portrait.marks[trait].get(item)) for portrait, _ in voters]
    if len({mark for _, mark in ballots}) == 1:
        return
    valid = [ballot for ballot in ballots if trait is Trait.KEYS or not ballot[0].disproved]
    valid = valid or ballots
    counts = Counter(mark for _, mark in valid)
    right, count = counts.most_common(1)[0]
    right = right if 2 * count > len(valid) else valid[0][1]
    widest = next(portrait for portrait, mark in valid if mark == right)
    example = Example(widest.name, widest.filename, counts[right] - 1)
    for (_, mark), (_, standing) in zip(ballots, voters, strict=True):
        if mark != right:
            standing.odd[trait].setdefault(example, []).append(item)
