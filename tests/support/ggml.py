"""Runs the real ggml's RoPE on the CPU, from the libraries in GGUFSCOPE_LLAMA_CPP."""

import ctypes
import functools
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from tests.support.llama import prefix

_F32, _I32 = 0, 26
_MODES = {"normal": 0, "neox": 2, "mrope": 8, "imrope": 40}
_REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")


class _InitParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


_SIGNATURES = {
    "ggml_init": (_InitParams,),
    "ggml_free": (c_void_p,),
    "ggml_new_tensor_3d": (c_void_p, c_int, *[c_int64] * 3),
    "ggml_get_data": (c_void_p,),
    "ggml_rope_ext": (*[c_void_p] * 4, *[c_int] * 3, *[c_float] * 6),
    "ggml_rope_multi": (*[c_void_p] * 4, c_int, c_void_p, c_int, c_int, *[c_float] * 6),
    "ggml_new_graph": (c_void_p,),
    "ggml_build_forward_expand": (c_void_p, c_void_p),
    "ggml_graph_compute_with_ctx": (c_void_p, c_void_p, c_int),
}


@functools.cache
def _library():
    library = ctypes.CDLL(str(next((prefix() / "lib").glob("libggml-cpu.*"))))
    for name, arguments in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.restype = arguments, c_void_p
    return library


def ggml_rope(vector, positions, *, mode, n_dims, n_ctx_orig, sections, freq_factors, **reals):
    """One row for each position. With sections, each position has four axes."""
    ggml = _library()
    context = ggml.ggml_init(_InitParams(2**22, None, False))

    def tensor(values, kind, *dims):
        made = ggml.ggml_new_tensor_3d(context, kind, *dims)
        data = np.ascontiguousarray(values, np.float32 if kind == _F32 else np.int32)
        ctypes.memmove(ggml.ggml_get_data(made), data.ctypes.data, data.nbytes)
        return made

    rows = np.tile(vector, (len(positions), 1))
    operands = (
        tensor(rows, _F32, len(vector), 1, len(positions)),
        tensor(np.transpose(positions), _I32, np.size(positions), 1, 1),
        None if freq_factors is None else tensor(freq_factors, _F32, len(freq_factors), 1, 1),
    )
    rest = (_MODES[mode], n_ctx_orig, *(reals[name] for name in _REALS))
    if sections:
        node = ggml.ggml_rope_multi(context, *operands, n_dims, (c_int * 4)(*sections), *rest)
    else:
        node = ggml.ggml_rope_ext(context, *operands, n_dims, *rest)
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, node)
    ggml.ggml_graph_compute_with_ctx(context, graph, 1)
    result = ctypes.string_at(ggml.ggml_get_data(node), 4 * rows.size)
    ggml.ggml_free(context)
    return np.frombuffer(result, np.float32).reshape(rows.shape)
