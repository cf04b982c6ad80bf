"""Nanbeige and HRM-Text."""

from tests.loader.sample import UNGROUPED, WIDE_HEADS, Sample

_CYCLES = {"block_count": 16, "hrm.layers_per_stack": 2, "hrm.h_cycles": 2, "hrm.l_cycles": 3}

SAMPLES = [
    Sample("nanbeige", WIDE_HEADS | {"num_loops": 2}, "output.weight"),
    Sample("hrm_text", UNGROUPED | _CYCLES | {"embedding_scale": 12.0}, "output.weight"),
]
