"""Samples for the records of families/eagle.py."""

from tests.loader.sample import Sample

_TARGET = {"target_layers": [2, 9, 17]}
_LLAMA = Sample("llama", tensors="output.weight")

SAMPLES = [
    Sample(
        "eagle3",
        _TARGET | {"block_count": 1, "target_hidden_size": 112},
        "output.weight",
        shapes={"d2t": (100,)},
        types={"d2t": "I64"},
        target=_LLAMA,
    ),
]
