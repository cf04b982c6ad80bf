"""Mellum."""

from tests.loader.sample import EXPERTS, NEXTN, WIDE_HEADS, WINDOW, Sample

_MELLUM = EXPERTS | WIDE_HEADS | WINDOW | {"expert_gating_func": None}
_FLAGS = {"attention.sliding_window_pattern": [True, True, True, False, False]}

SAMPLES = [
    Sample("mellum", _MELLUM),
    Sample("mellum/mtp", _MELLUM | NEXTN | _FLAGS, "nextn.eh_proj.weight"),
]
