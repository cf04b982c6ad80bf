"""Samples for the records of families/clef.py."""

from tests.loader.sample import DELTA_NET, WIDE_HEADS, Sample

_CLEF = {"rope.dimension_count": 8, "rope.dimension_sections": [2, 1, 1, 0]}
_CLEF |= {"decision.routing_block_count": 1, "decision.block_count": 2, "decision.head_count": 5}

SAMPLES = [
    Sample(
        "clef",
        DELTA_NET | WIDE_HEADS | _CLEF,
        "output.weight",
        shapes={"decision.proj_memory.weight": (96, 40), "dec.blk.0.ffn_up.weight": (40, 56)},
    ),
]
