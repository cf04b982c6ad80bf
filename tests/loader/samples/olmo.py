"""Samples for the records of families/olmo.py."""

from tests.loader.sample import EXPERTS, UNGROUPED, WINDOW, Sample

_FLAGS = {"attention.sliding_window_pattern": [True, True, True, False]}

SAMPLES = [
    Sample("olmo", {"attention.clamp_kqv": 8.0}),
    Sample("olmo2"),
    Sample("olmo2/sliding", WINDOW | _FLAGS),
    Sample("olmoe", EXPERTS | UNGROUPED),
]
