"""Differences and transforms, a part at a time, against numpy on the whole."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.compare.tensors import transforms
from ggufscope.compare.tensors.distance import Difference, difference
from ggufscope.values import data
from ggufscope.values.data import InMemory
from tests.support.builder import weights
from tests.support.checkpoints import permute

scales = st.sampled_from([1e-30, 1e-5, 1, 1e25])


@given(scales, scales, st.sampled_from([0, 1e-4, 0.1, 10]), st.integers(0, 1000))
def test_differences_agree_with_float64(scale_a, scale_b, noise, cut):
    a = ((weights(1000) + noise * weights(1000, seed=1)) * scale_a).astype(np.float32)
    b = (weights(1000) * scale_b).astype(np.float32)
    found = Difference() + difference(a[:cut], b[:cut]) + difference(a[cut:], b[cut:])
    a, b, norm = a.astype(float), b.astype(float), np.linalg.norm
    assert found.relative_error == pytest.approx(norm(a - b) / norm(b), rel=1e-5)
    assert found.cosine == pytest.approx(a @ b / norm(a) / norm(b), abs=1e-5)
    assert found.max_error == pytest.approx(abs(a - b).max(), rel=1e-6, abs=0)


def test_non_finite_values_must_match():
    a = np.array([1, np.nan, np.inf], np.float32)
    assert difference(a, a).relative_error == 0
    assert difference(a, np.array([1, np.nan, -np.inf], np.float32)).relative_error == math.inf
    assert difference(a[:1], a[:1] * 0).relative_error == math.inf


def test_large_integers_that_differ_by_one():
    assert difference(np.array([2**62 + 1, -1]), np.array([2**62, -1])).max_error == 1


@given(st.integers(0, 119), st.integers(1, 120), st.sampled_from([3, 16, 200]))
def test_any_range_of_a_transform(monkeypatch, start, length, span):
    monkeypatch.setattr(data, "SPAN", span)
    cube = np.arange(120.0).reshape(2, 12, 5)
    flat, stop = cube.reshape(24, 5), min(120, start + length)

    def held(values):
        return InMemory(values, values.shape)

    halves = (transforms.half_of_each(held(cube), second) for second in (False, True))
    for values, expected in (
        (transforms.Transposed(held(cube)), cube.swapaxes(1, 2)),
        (transforms.RopePermuted(held(flat), 4), permute(flat, 4)),
        (transforms.RopePermuted(held(permute(flat, 4)), 4, undo=True), flat),
        (transforms.stacked([held(part) for part in cube]), cube),
        (transforms.concatenate(*halves), cube),
    ):
        assert values.shape == expected.shape
        assert values.read(start, stop).tolist() == expected.ravel()[start:stop].tolist()
