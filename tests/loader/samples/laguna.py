"""Laguna and Spark 2.5."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, WINDOW, Sample

_SLIDING = WIDE_HEADS | WINDOW | {"rope.freq_base_swa": 7000.0}
_SLIDING |= {"rope.dimension_count": 12, "rope.dimension_count_swa": 24}

SAMPLES = [
    Sample(
        "laguna",
        EXPERTS | _SLIDING | {"attention.head_count": [6, 10, 10, 10]},
        "output.weight",
    ),
    Sample(
        "laguna/channel-gates",
        EXPERTS | WIDE_HEADS,
        shapes={f"blk.{block}.attn_gate.weight": (96, 144) for block in range(4)},
    ),
    Sample("spark2_5", _SLIDING | {"attention.sliding_window_pattern": [True, True, True, False]}),
]
