"""The margins of the rule `far-value`: `python -m tests.benchmarks.damage MODEL...`.

For each sound model, how near it comes to the limits. Then, for each of its types, the share of all
possible flips of a top exponent bit that would be found, worked out from the rule's limits.
"""

import statistics
import sys
from collections import Counter, defaultdict

import numpy as np

from ggufscope.checks.damage.outliers import FAR, FAR_IN_ROLE
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.progress import no_progress
from ggufscope.values.data import stored
from ggufscope.values.scales import SCALES
from ggufscope.values.scan import scan_model
from tests.benchmarks.measure import show

FLOATS = {2: np.float16, 4: np.float32}


def flipped(model, tensor):
    """The size that each of the tensor's floats would have."""
    data, scales = stored(model, tensor), SCALES[tensor.type]
    raw = np.frombuffer(data.raw(0, data.size), np.uint8)
    bits = scales.magnitudes(raw, data.kind, data.order)
    bits ^= bits.dtype.type(1 << 8 * bits.itemsize - 2)
    if tensor.type == "BF16":
        bits = bits.astype(np.uint32) << 16
    return bits.view(FLOATS[bits.itemsize]).astype(np.float32)


def margins(path):
    model = Model.open(path)
    roles = defaultdict(list)
    for scan in scan_model(model, no_progress).scans:
        if scan.level and SCALES[scan.tensor.type].encoding.width in FLOATS:
            roles[parse_name(scan.tensor.name).pattern, scan.tensor.type].append(scan)
    own, in_role, found, tried = 0, 0, Counter(), Counter()
    for (_, kind), scans in roles.items():
        for scan in scans:
            usual = statistics.median_low([s.peak for s in scans if s is not scan] or [0])
            own = max(own, scan.peak / scan.level)
            in_role = max(in_role, usual and scan.peak / usual)
            with np.errstate(invalid="ignore"):
                missed = flipped(model, scan.tensor) < max(1, FAR * scan.level, FAR_IN_ROLE * usual)
            found[kind] += missed.size - np.count_nonzero(missed)
            tried[kind] += missed.size
    show(model.source.filename, f"{own:.0f}, {in_role:.0f}", f"far under {FAR}, {FAR_IN_ROLE}")
    for kind in tried:
        show(f"  flips found in {kind}", f"{found[kind] / tried[kind]:.2%}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        margins(name)
