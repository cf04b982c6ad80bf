"""Draft models, which read the hidden states of the model that they draft for."""

from tests.loader.sample import WIDE_HEADS, Sample

_BESIDE = "it needs the model that it drafts for"
_TARGET = {"target_layers": [2, 9, 17]}

SAMPLES = [
    Sample("eagle3", _TARGET | {"block_count": 1, "target_hidden_size": 112}, loads_only=_BESIDE),
    Sample("dflash", _TARGET | WIDE_HEADS, loads_only=_BESIDE),
]
