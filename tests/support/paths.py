"""Chooses between the compiled kernels and numpy, whatever the size of the job."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

from ggufscope.values import fast

_COMPILED = {}


def _fail(message):
    raise AssertionError(message)


@contextmanager
def with_kernels(wanted=True):
    """Skips the test if they are wanted and numba is not installed."""
    if wanted:
        pytest.importorskip("numba")
    state = fast.KernelState(_fail, tried=True, active=wanted, compiled=_COMPILED)
    with mock.patch.object(fast, "state", state), mock.patch.dict(os.environ):
        os.environ.pop(fast.SWITCH, None)
        yield


def both_ways(function):
    """What it gives with numpy, and with the kernels."""
    with with_kernels(False):
        plain = function()
    with with_kernels():
        return plain, function()
