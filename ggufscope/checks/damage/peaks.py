"""Tells a number that damage has made huge from the outliers that sound models have.

docs/values.md gives the measurements behind these limits.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ggufscope.model.names import parse_name
from ggufscope.values.scan import Scan

# A peak is far when it is this many times its tensor's level. The test models reach 24,
FAR = 512
# and this many times the usual peak of its role in other blocks. They reach 5.
FAR_IN_ROLE = 16
# From here on, the model's output is nonsense.
RUINOUS = 2048
# A flip of the top exponent bit gives 2 or more. A dead tensor's noise may span any range below.
_SMALLEST = 1.0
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
        if scan.peak < max(_SMALLEST, FAR_IN_ROLE * (usual or 0)):
            continue
        # Damage to much of a tensor raises its level too, and then its role must speak for it.
        level = min(scan.level, FAR * usual) if usual else scan.level
        if level and scan.peak >= FAR * level:
            yield FarPeak(scan, level, usual)
