"""Finds values that damage has made huge, and data that does not lie at its offsets.

docs/accuracy.md gives the measurements behind these limits.

Shifted weights look like any others. But a norm is a short F32 vector between matrices of another
type, and after a shift one of its ends holds a neighbour's bytes, which are absurd as F32.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.formats.header import Tensor
from ggufscope.formats.strings import ByteOrder
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.values.scan import Scan

# A peak is far when it is this many times its tensor's level. The test models reach 24,
FAR = 512
# and this many times the usual peak of its role in other blocks. They reach 5.
FAR_IN_ROLE = 16
# From here on, the model's output is nonsense.
FAR_ERROR = 2048
# A flip of the top exponent bit gives 2 or more. A dead tensor's noise may span any range below.
_SMALLEST_PEAK = 1.0
# Other tensors hold limits, masks, counts or frequencies, which have no usual size.
_LEARNED = ("weight", "bias", "weight.lora_a", "weight.lora_b")


class FarPeak(NamedTuple):
    scan: Scan
    level: float
    role_peak: float | None
    """None if no other block has this role in this type."""

    @property
    def ratio(self) -> float:
        return self.scan.peak / self.level


def far_peaks(scans: list[Scan]) -> list[FarPeak]:
    """The farthest first."""
    roles: dict[tuple[str, str, str, int], list[Scan]] = defaultdict(list)
    for scan in scans:
        stack, _, role, suffix = parse_name(scan.tensor.name)
        if scan.peak and suffix in _LEARNED and not role.startswith("rope_"):
            # Scales of different types are not in one unit.
            roles[stack, role, suffix, scan.tensor.type_id].append(scan)
    found = [peak for role in roles.values() for peak in _far_in(role)]
    return sorted(found, key=lambda peak: -peak.ratio)


def _far_in(role: list[Scan]) -> Iterator[FarPeak]:
    peaks = sorted(scan.peak for scan in role)
    # The lower median of the others, for any tensor that is above it.
    usual = peaks[(len(peaks) - 2) // 2] if len(peaks) > 1 else None
    for scan in role:
        if scan.peak < max(_SMALLEST_PEAK, FAR_IN_ROLE * (usual or 0)):
            continue
        # Damage to much of a tensor raises its level too, so the level is capped by its role.
        level = min(scan.level, FAR * usual) if usual else scan.level
        if level and scan.peak >= FAR * level:
            yield FarPeak(scan, level, usual)


MAJORITY = 3
"""A shift needs this many more vectors that show it than vectors that do not."""
# Two F16 weights below 0.3 read as an F32 below the first of these. So does much random data, and
# nearly all the rest as one above the second.
_SMALLEST, _LARGEST = 2.0**-20, 2.0**20
# An F32 that was widened from F16 or BF16 has none of these bits.
_NARROW_MASK = 0x1FFF
_END = 8
_LENGTHS = range(4 * _END, 2**16 + 1)
_MAX_VECTORS = 256


class Vector(NamedTuple):
    """A vector, and whether the tensor before it and the one after it are of another type."""

    tensor: Tensor
    at_start: bool
    at_end: bool


class Shift(NamedTuple):
    tensors: list[Tensor]
    """The vectors that show it, in file order."""
    asked: int
    """Those that could have, from the first of them on."""
    late: bool
    """It shows at their starts, as when the data lies after its offsets."""
    distance: int | None
    """In bytes, if the vectors agree on it."""


class _Marked(NamedTuple):
    tensor: Tensor
    implausible: NDArray[np.bool_]
    """For each value, from the end in question, whether it cannot be the vector's own."""

    @property
    def shows_shift(self) -> bool:
        end, rest = self.implausible[:_END], self.implausible[_END:]
        return bool(2 * end.sum() >= _END or (end[0] and not rest.any()))

    @property
    def reach(self) -> int:
        """How many values from the end are implausible; 0 if that is not a clear run."""
        length = int(np.flatnonzero(self.implausible)[-1]) + 1
        return (
            length
            if 2 * length < len(self.implausible) and 2 * self.implausible.sum() >= length
            else 0
        )


def boundary_vectors(model: Model) -> list[Vector]:
    """The norms and biases that could show a shift, in file order; thinned if there are many."""
    tensors = sorted(model.tensors, key=lambda tensor: (tensor.shard, tensor.data_offset))
    found = []
    for number, tensor in enumerate(tensors):
        if tensor.type == "F32" and len(tensor.dims) == 1 and tensor.dims[0] in _LENGTHS:
            name = parse_name(tensor.name)
            sides = tensors[max(0, number - 1)], tensors[min(len(tensors) - 1, number + 1)]
            before, after = (side.type != "F32" and side.shard == tensor.shard for side in sides)
            if (before or after) and ("norm" in name.role or name.suffix == "bias"):
                found.append(Vector(tensor, before, after))
    return found[:: len(found) // _MAX_VECTORS + 1]


def shifts(model: Model, vectors: list[Vector], kept: Mapping[str, bytes]) -> list[Shift]:
    """At most one for each shard."""
    starts: dict[int, list[_Marked]] = defaultdict(list)
    ends: dict[int, list[_Marked]] = defaultdict(list)
    for vector in vectors:
        tensor = vector.tensor
        data = kept.get(tensor.name, b"")
        if len(data) != tensor.nbytes:
            continue
        implausible = _implausible(data, model.shard_of(tensor).header.byte_order)
        # A bias that has no effect, such as that of K, may be tiny throughout.
        if parse_name(tensor.name).suffix == "bias" and implausible[_END:-_END].mean() > 0.125:
            continue
        if vector.at_start:
            starts[tensor.shard].append(_Marked(tensor, implausible))
        if vector.at_end:
            ends[tensor.shard].append(_Marked(tensor, implausible[::-1]))
    found = (
        _find_shift(starts[n], late=True) or _find_shift(ends[n], late=False) for n in model.shards
    )
    return list(filter(None, found))


def _implausible(data: bytes, order: ByteOrder) -> NDArray[np.bool_]:
    words = np.frombuffer(data, np.dtype(np.uint32).newbyteorder(order)).astype(np.uint32)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(words.view(np.float32))
        absurd: NDArray[np.bool_] = (sizes != 0) & ~((sizes > _SMALLEST) & (sizes < _LARGEST))
    wide: NDArray[np.bool_] = words & _NARROW_MASK != 0
    return absurd | wide if 4 * np.count_nonzero(wide) < len(words) else absurd


def _find_shift(vectors: list[_Marked], late: bool) -> Shift | None:
    """A shift may begin anywhere, so the votes are counted from the file's end backwards."""
    leads = [0, *accumulate(1 if vector.shows_shift else -1 for vector in reversed(vectors))]
    if max(leads) < MAJORITY:
        return None
    asked = leads.index(max(leads))
    showing = [vector for vector in vectors[-asked:] if vector.shows_shift]
    [(reach, count)] = Counter(vector.reach for vector in showing).most_common(1)
    distance = 4 * reach if reach and 2 * count >= len(showing) else None
    return Shift([vector.tensor for vector in showing], asked, late, distance)
