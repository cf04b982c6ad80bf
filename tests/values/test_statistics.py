import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.values.statistics import MOST_BINS, Histogram, Statistics, histogram, measure, merge

pieces = st.lists(st.lists(st.floats(width=32), max_size=20), min_size=1, max_size=4)


@given(pieces)
def test_merged_pieces_agree_with_exact_arithmetic(parts):
    found = merge(measure(np.array(part, np.float32)) for part in parts)
    values = [value for part in parts for value in part]
    finite = [value for value in values if math.isfinite(value)]
    counts = (sum(map(math.isnan, values)), sum(map(math.isinf, values)), values.count(0))
    assert (found.count, found.nan, found.inf, found.zeros) == (len(values), *counts)
    assert (found.min, found.max) == (min(finite, default=None), max(finite, default=None))
    if finite:
        noise = 1e-13 * max(map(abs, finite))
        assert found.mean == pytest.approx(statistics.mean(finite), abs=noise)
        assert found.std == pytest.approx(statistics.pstdev(finite), 1e-9, noise)
        assert found.rms == pytest.approx(math.hypot(*finite) / len(finite) ** 0.5, 1e-9, 0)
    else:
        assert (found.mean, found.std, found.rms, found.sum) == (None, None, None, 0)


def test_ten_billion_values_far_from_zero_keep_their_spread():
    piece = measure(np.tile(np.array([1e6 - 0.125, 1e6 + 0.125], np.float32), 2**17))
    found = merge([piece] * 40_000)
    assert found.count > 10**10
    assert (found.mean, found.std) == pytest.approx((1e6, 0.125), rel=1e-10)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_f64_values_whose_squares_do_not_fit(scale):
    assert measure(np.array([-3.0, 3.0]) * scale).std == pytest.approx(3 * scale, abs=0)


def test_equal_values_have_no_spread():
    assert measure(np.full(1000, 0.1, np.float32)).std == 0
    assert merge([]) == Statistics()


@given(pieces)
def test_histogram_counts_each_finite_value_in_its_bin(parts):
    bins = sum((histogram(np.array(part, np.float32)) for part in parts), Histogram()).bins()
    finite = [value for part in parts for value in part if math.isfinite(value)]
    assert len(bins) <= MOST_BINS
    assert sum(item.count for item in bins) == len(finite)
    assert [b.count for b in bins] == [sum(b.low <= v < b.high for v in finite) for b in bins]


def test_histogram_resolves_a_narrow_range():
    bins = histogram(np.linspace(1, 1.01, 1000, dtype=np.float32)).bins()
    assert len(bins) >= MOST_BINS // 2
