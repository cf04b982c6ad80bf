"""Muse Glimmer and Muse Spark."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_CAPPED = WIDE_HEADS | {"final_logit_softcapping": 20.0}
_SPARK = {"attention.sliding_window_pattern": [True, True, True, False], "moe_latent_size": 40}

SAMPLES = [
    Sample("muse-glimmer", _CAPPED),
    Sample("muse-spark", _CAPPED | EXPERTS | _SPARK | {"rope.freq_base_swa": 7000.0}),
]
