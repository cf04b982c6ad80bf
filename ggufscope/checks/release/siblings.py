"""Compares the quants of one model by their digests, and finds the outliers by majority."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ggufscope.checks.release.digests import Category, Digest
from ggufscope.checks.release.matrices import Samples, allowing_requantized, other_weights
from ggufscope.describe.quant_groups import IDENTITY_KEYS, base_name


class Example(NamedTuple):
    """The sibling that counts as right."""

    name: str
    filename: str
    others: int
    """How many more agree with it. None do where it counts only for its wide type."""


Differences = dict[Example, list[str]]
"""The keys or tensors in which a file is an outlier, by the sibling that shows it."""


class Sibling(NamedTuple):
    """What a group rule looks at: one file among the quants of its model."""

    digest: Digest
    group: "QuantGroup"


class QuantGroup:
    """The quants of one model. Each vote is taken once, when a rule first asks for it."""

    def __init__(self, digests: Sequence[Digest], why_alone: str = "") -> None:
        self.digests = sorted(digests, key=lambda digest: -digest.bits)
        """Widest type first."""
        self.why_alone = why_alone
        """For a lone file that is named like a quant of another model, how it differs."""
        self._outliers: dict[Category, dict[str, Differences]] = {}
        self._other_weights: dict[str, Differences] | None = None

    def voters(self, category: Category) -> list[Digest]:
        return [digest for digest in self.digests if category in digest.hashes]

    def differences(self, digest: Digest, category: Category) -> Differences:
        if category not in self._outliers:
            self._outliers[category] = _vote_on_hashes(self.voters(category), category)
        return self._outliers[category].get(digest.name, {})

    def other_weights(self, digest: Digest) -> Differences:
        if self._other_weights is None:
            self._other_weights = _vote_on_matrices([d for d in self.digests if d.samples])
        return self._other_weights.get(digest.name, {})


def siblings_of(groups: Sequence[Sequence[Digest]]) -> Iterator[list[Sibling]]:
    """Yield the files of each group of one base name, widest type first."""
    for digests in groups:
        group = QuantGroup(digests, "" if digests[1:] else _why_alone(digests[0], groups))
        yield [Sibling(digest, group) for digest in group.digests]


def _why_alone(lone: Digest, groups: Sequence[Sequence[Digest]]) -> str:
    others = (d for group in groups for d in sorted(group, key=lambda d: -d.bits) if d is not lone)
    for other in others:
        if base_name(other.name) == base_name(lone.name):
            pairs = zip(IDENTITY_KEYS, lone.identity, other.identity, strict=True)
            key = next(key for key, own, theirs in pairs if own != theirs)
            return f"it is named like {other.filename}, but has another {key}"
    return ""


def _vote_on_hashes(digests: Sequence[Digest], category: Category) -> dict[str, Differences]:
    """Vote key by key, or tensor by tensor. With no majority, the widest type is right."""
    outliers: dict[str, Differences] = defaultdict(dict)
    for item in dict.fromkeys(item for digest in digests for item in digest.hashes[category]):
        votes = [(digest, digest.hashes[category].get(item)) for digest in digests]
        if category is Category.VALUES:  # an absent or unreadable tensor has no values to be wrong
            votes = [vote for vote in votes if vote[1] is not None]
        if len({value for _, value in votes}) == 1:
            continue
        valid = [v for v in votes if category is Category.KEYS or not v[0].fails_reference] or votes
        counts = Counter(value for _, value in valid)
        right, count = counts.most_common(1)[0]
        right = right if 2 * count > len(valid) else valid[0][1]
        widest = next(digest for digest, value in valid if value == right)
        example = Example(widest.name, widest.filename, counts[right] - 1)
        for digest, value in votes:
            if value != right:
                outliers[digest.name].setdefault(example, []).append(item)
    return outliers


def _vote_on_matrices(digests: Sequence[Digest]) -> dict[str, Differences]:
    """Vote on which set of weights is right. A quant too coarse to tell them apart abstains."""
    samples = {digest.name: digest.samples for digest in digests}
    if len(_distinct_weights(digests, samples)) < 2:
        return {}
    samples = {d.name: allowing_requantized(d.samples, samples.values()) for d in digests}
    valid = [digest for digest in digests if not digest.fails_reference] or digests
    candidates = _distinct_weights(valid, samples)
    found = {
        digest.name: [other_weights(samples[digest.name], samples[c.name]) for c in candidates]
        for digest in digests
    }
    counts = Counter(found[d.name].index([]) for d in valid if found[d.name].count([]) == 1)
    right, count = counts.most_common(1)[0]
    right = right if 2 * count > counts.total() else 0
    example = Example(candidates[right].name, candidates[right].filename, counts[right] - 1)
    return {name: {example: each[right]} for name, each in found.items() if each[right]}


def _distinct_weights(digests: Sequence[Digest], samples: Mapping[str, Samples]) -> list[Digest]:
    """Return the widest file of each set of weights."""
    widest: list[Digest] = []
    for digest in digests:
        if all(other_weights(samples[digest.name], samples[other.name]) for other in widest):
            widest.append(digest)
    return widest
