"""Samples for the records of families/plamo.py."""

from tests.loader.sample import SOME_ATTEND, WIDE_HEADS, WINDOW, Sample

_PLAMO2 = SOME_ATTEND | WIDE_HEADS | {"ssm.group_count": 0}
_SLIDING = WINDOW | {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 9000.0}

SAMPLES = [
    Sample("plamo"),
    Sample("plamo2", _PLAMO2),
    Sample("plamo3", WIDE_HEADS | _SLIDING),
]
