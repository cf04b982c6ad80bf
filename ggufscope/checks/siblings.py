"""Compares the quants of one model by digests of them, and finds the outliers by majority.

Every type but IQ1 to IQ3 rounds 16 neighbours with one scale, so a larger weight never gets a
smaller level. Two quants of one source therefore never order two neighbours in opposite ways,
whatever their types or imatrix, and however often they were requantized.
"""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.checks.rule import Hit
from ggufscope.checks.settings import Settings
from ggufscope.describe.ls import true_dims
from ggufscope.describe.quant_groups import IDENTITY_KEYS, Identity, base_name, identity_of
from ggufscope.formats.ggml_types import BLOCK_SIZES, is_quantizable
from ggufscope.formats.header import Tensor, Value
from ggufscope.formats.strings import StringArray
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.text import encode
from ggufscope.values.data import in_file_order, spans, stored

MAX_MATRICES = 64
MAX_REMOTE_MATRICES = 8
"""Each is a request."""
_VALUES = 8192
"""From the middle of each matrix."""
_GROUP = 16
_LARGEST_BLOCK = 256
_CODEBOOK_TYPES = ("IQ1_", "IQ2_", "IQ3_")
# Honest quants have none. Two converters' arithmetic may differ in a last digit.
_MAX_INVERSIONS = 2
# Unrelated weights have a cosine near 0, and the coarsest honest pairs one above 0.4.
_MIN_COSINE = 0.15


class Sample(NamedTuple):
    elements: int
    """Of the whole matrix."""
    groups: NDArray[np.float32]
    """A row for each 16 neighbours."""
    ordered: bool
    """Whether the values keep the order of their source."""


Samples = Mapping[str, Sample]
"""By tensor name."""


def matrices_to_sample(tensors: Iterable[Tensor], count: int) -> list[Tensor]:
    """Choose by name alone, so that siblings choose alike, and take the roles in turn."""
    by_role = defaultdict(list)
    for tensor in sorted(tensors, key=lambda t: zlib.crc32(t.name.encode(errors="replace"))):
        if is_quantizable(tensor) and tensor.elements >= _LARGEST_BLOCK:
            by_role[parse_name(tensor.name).role].append(tensor)
    return [tensor for tensor in chain(*zip_longest(*by_role.values())) if tensor][:count]


def sample_of(model: Model, tensor: Tensor) -> Sample:
    count = min(_VALUES, tensor.elements // _LARGEST_BLOCK * _LARGEST_BLOCK)
    start = (tensor.elements - count) // 2 // _LARGEST_BLOCK * _LARGEST_BLOCK
    with np.errstate(all="ignore"):
        groups = stored(model, tensor).read(start, start + count).astype(np.float32)
    groups = groups.reshape(-1, _GROUP)
    groups[~np.isfinite(groups).all(axis=1)] = 0  # other rules report these, and ties prove nothing
    return Sample(tensor.elements, groups, not tensor.type.startswith(_CODEBOOK_TYPES))


def comparable(a: Samples, b: Samples) -> list[str]:
    return [name for name in a if name in b and a[name].elements == b[name].elements]


def other_weights(a: Samples, b: Samples) -> list[str]:
    """Return the matrices that the two files cannot have made from the same weights."""
    inverted, unrelated = {}, []
    for name in comparable(a, b):
        if not (a[name].ordered and b[name].ordered):
            unrelated += [name] if _cosine(a[name], b[name]) < _MIN_COSINE else []
        elif count := _inversions(a[name], b[name]):
            inverted[name] = count
    enough = sum(inverted.values()) > _MAX_INVERSIONS
    return sorted([*unrelated, *(inverted if enough else ())])


def allowing_requantized(own: Samples, others: Iterable[Samples]) -> Samples:
    """Mark as unordered the matrices that follow a sibling's codebook type, not the source."""
    marked = dict(own)
    for other in others:
        names = [n for n in comparable(own, other) if own[n].ordered and not other[n].ordered]
        if not any(_inversions(own[name], other[name]) for name in names):
            marked |= {name: own[name]._replace(ordered=False) for name in names}
    return marked


def _inversions(a: Sample, b: Sample) -> int:
    """Count the groups with two values that `a` orders one way and `b` the other."""
    by_a = np.take_along_axis(b.groups, np.lexsort((b.groups, a.groups)), axis=1)
    return int((by_a[:, 1:] < by_a[:, :-1]).any(axis=1).sum())


def _cosine(a: Sample, b: Sample) -> float:
    """The mean over groups, so that no outlier decides it. 1 if too few groups have values."""
    x, y = a.groups.astype(np.float64), b.groups.astype(np.float64)
    norms = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    cosines = (x * y).sum(axis=1)[norms > 0] / norms[norms > 0]
    return float(cosines.mean()) if len(cosines) >= _GROUP else 1.0


class Category(StrEnum):
    """What siblings must share, by the name of its rule."""

    KEYS = "sibling-keys"
    SHAPES = "sibling-shapes"
    VALUES = "sibling-values"


Hashes = Mapping[str, Hashable]
"""By key or tensor, something small that is equal where the two are."""


@dataclass(slots=True)
class Digest:
    """What is kept of a model once it is closed."""

    name: str
    """As `Model.open` takes it."""
    filename: str
    identity: Identity
    bits: float
    """For each weight."""
    hashes: dict[Category, Hashes] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)
    unread: dict[Category, str] = field(default_factory=dict)
    """Why some or all of a category could not be read."""
    fails_reference: bool = False
    """Its tensors are not those of `--reference`."""
    wrong_keys: frozenset[str] = frozenset()
    """The keys that are not those of `--reference`."""


def digest_of(
    model: Model, name: str, settings: Settings, rules: Collection[str], by_reference: Sequence[Hit]
) -> Digest:
    """Read what the named group rules need. `by_reference` has the errors of that rule."""
    bits = 8 * sum(t.nbytes for t in model.tensors) / (sum(t.elements for t in model.tensors) or 1)
    digest = Digest(name, model.source.filename, identity_of(model), bits)
    digest.fails_reference = any(hit.tensors for hit in by_reference)
    digest.wrong_keys = frozenset(key for hit in by_reference for key in hit.keys)
    if Category.KEYS in rules:
        digest.hashes[Category.KEYS] = key_hashes(model)
    if model.partial:
        digest.unread = dict.fromkeys((Category.SHAPES, Category.VALUES), "some shards are missing")
    elif Category.SHAPES in rules:
        digest.hashes[Category.SHAPES] = {n: true_dims(t) for n, t in model.tensors_by_name.items()}
    if Category.VALUES in rules:
        _read_values(digest, model, settings)
    return digest


def _read_values(digest: Digest, model: Model, settings: Settings) -> None:
    def readable(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        for tensor, reason in in_file_order(model, tensors):
            if reason:
                digest.unread.setdefault(Category.VALUES, reason.in_general)
            else:
                yield tensor

    tensors = model.tensors_by_name.values()
    if why_not := settings.why_no_data(model.source):
        digest.unread[Category.VALUES] = why_not
    else:
        digest.hashes[Category.VALUES] = hashes = {}
        for tensor in readable(filter(_is_copied, tensors)):
            values = stored(model, tensor)
            hashes[tensor.name] = _hash(values.raw(*s) for s in spans(values.size, values.span))
    if settings.data is not False:
        chosen = matrices_to_sample(tensors, MAX_REMOTE_MATRICES if why_not else MAX_MATRICES)
        digest.samples = {tensor.name: sample_of(model, tensor) for tensor in readable(chosen)}


def _is_copied(tensor: Tensor) -> bool:
    return BLOCK_SIZES.get(tensor.type) == 1 and not is_quantizable(tensor)


def key_hashes(model: Model) -> Hashes:
    """Hash the tokenizer's keys and the architecture's.

    Converters differ in which defaults they write out, so a default counts as its value.
    """
    own = f"{model.architecture}."
    hparams = Hyperparameters(model)
    defaults = (hparams[key] for key in hparams.spec.keys_by_name.values()) if hparams.spec else ()
    hashes = {d.key: _hashable(d.value) for d in defaults if d.value is not None}
    for key, found in model.fields.items():
        if key.startswith((own, "tokenizer.")):
            hashes[key] = _hashable(found.value)
    hashes.pop(f"{own}vocab_size", None)  # the tokens say it, and many converters leave it out
    return hashes


def _hashable(value: Value) -> Hashable:
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value)) if value % 1 else value  # NaN must equal NaN
    return value if isinstance(value, int) else _hash(_bytes_of(value))


def _bytes_of(value: Value) -> Iterator[bytes]:
    if isinstance(value, StringArray):
        yield value.packed()
    elif isinstance(value, np.ndarray):
        yield from (value[a:b].astype(np.float64).tobytes() for a, b in spans(len(value), 2**16))
    elif isinstance(value, list):
        yield from (_hash(_bytes_of(item)) for item in value)
    else:
        yield encode(str(value))


def _hash(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:16]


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
        if category is Category.KEYS:  # `reference` has reported these, however many they are
            votes = [vote for vote in votes if item not in vote[0].wrong_keys]
        if len({value for _, value in votes}) <= 1:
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
    samples: dict[str, Samples] = {digest.name: digest.samples for digest in digests}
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
