"""Kolibri, Beam, Ricursive and Domyn Edge."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_FLAGS = [True, True, False, True]
_SLIDING = WIDE_HEADS | {"attention.sliding_window_pattern": _FLAGS}
_ROPE = {"attention.rope_pattern": _FLAGS}
_NARROW = {"attention.key_length_swa": 12, "attention.value_length_swa": 12}

SAMPLES = [
    Sample("kolibri1", _SLIDING | EXPERTS | {"rope.dimension_count": 8}),
    Sample("beam", _SLIDING | EXPERTS, "output.weight"),
    Sample(
        "ricursive",
        _SLIDING | _ROPE | {"swiglu_clamp": 7.0},
        "attn_gate.weight attn_vres_lambda.weight",
    ),
    Sample("ricursive/periodic", {"block_count": 6}),
    Sample("domynedge", _SLIDING | _ROPE | _NARROW),
]
