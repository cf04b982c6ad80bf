"""Compiles a kernel for its one signature, or takes it from numba's cache on disk.

numba renews a cached kernel when the kernel's own file changes. After a change to `lanes.py` or
`groups.py` alone, delete the `__pycache__` beside it.
"""

from typing import Any

from numba import cfunc, njit, types

from ggufscope.values.kernels import decoders, pairs, peaks, reductions

_BYTES = types.Array(types.uint8, 1, "C", readonly=True)
_FEED = (types.intp, _BYTES, types.intp)
_ORDER_TEST = (types.float64[:, ::1], types.boolean, types.float32, types.float32)
_DECODER = types.void(types.CPointer(types.uint8), types.CPointer(types.float32), types.intp)

LOOPS = {
    "decode": (reductions.decode, (types.intp, _BYTES, types.float32[::1])),
    "measure": (reductions.measure, (*_FEED, types.intp)),
    "compare": (pairs.compare, (*_FEED, *_FEED, types.intp, *_ORDER_TEST)),
    "peaks": (peaks.find, (_BYTES, types.intp[:, ::1], types.uint64[:, ::1], types.intp[::1])),
}


def decoder(type_name: str) -> Any:
    """None for a type that has no kernel."""
    function = decoders.BY_TYPE.get(type_name)
    return function and cfunc(_DECODER, cache=True)(function)


def loop(name: str) -> Any:
    function, signature = LOOPS[name]
    return njit([signature], cache=True, nogil=True, no_cfunc_wrapper=True)(function)
