"""Any part of a lazy transform is that part of numpy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.compare.tensors import transforms
from ggufscope.values.data import InMemory


class SmallSpans(InMemory):
    span = 7


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.data())
def test_gathering_padding_and_multiplying(shape, data):
    whole = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1
    inner = SmallSpans(whole, tuple(shape))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    index = np.array(data.draw(st.lists(st.integers(0, shape[axis] - 1), min_size=1, max_size=8)))
    first = data.draw(st.integers(0, shape[0] - 1))
    for lazy, expected in (
        (transforms.Gathered(inner, axis, index), whole.take(index, axis)),
        (transforms.padded(inner, shape[0] + 1), np.concatenate([whole, 0 * whole[:1]])),
        (transforms.multiplied(inner, 2, first, shape[0]), np.r_[whole[:first], 2 * whole[first:]]),
    ):
        start = data.draw(st.integers(0, expected.size - 1))
        stop = data.draw(st.integers(start + 1, expected.size))
        assert lazy.shape == expected.shape
        assert lazy.read(start, stop).tolist() == expected.reshape(-1)[start:stop].tolist()
