"""Tells from samples of their matrices whether two quants were made from the same weights.

Every type but IQ1 to IQ3 rounds 16 neighbours with one scale, so a larger weight never gets a
smaller level. Two quants of one source therefore never order two neighbours in opposite ways,
whatever their types or imatrix, and however often they were requantized.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.ggml_types import is_quantizable
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.values.data import stored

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
