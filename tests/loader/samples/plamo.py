"""PLaMo 1, 2 and 3."""

from tests.loader.sample import WIDE_HEADS, WINDOW, Sample
from tests.loader.samples.mamba import SOME_ATTEND

_PLAMO2 = SOME_ATTEND | WIDE_HEADS | {"ssm.group_count": 0}
_SLIDING = WINDOW | {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 9000.0}

SAMPLES = [
    Sample("plamo"),
    Sample("plamo2", _PLAMO2),
    Sample("plamo3", WIDE_HEADS | _SLIDING),
]
