"""Mixtures of experts in which some blocks slide, and only some have RoPE."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

_SLIDING = EXPERTS | WIDE_HEADS | {"attention.sliding_window_pattern": [True, True, True, False]}

SAMPLES = [
    Sample(
        "flint",
        _SLIDING | {"attention.rope_pattern": [True, False, True, True]},
        "exp_probs_b.bias",
    ),
    Sample("maion-coder", _SLIDING | {"moe_latent_size": 40}),
    Sample("maple", _SLIDING | {"rope.dimension_count": 12, "swiglu_clamp_exp": [7.0] * 4}),
    Sample(
        "maple/sliding-width",
        _SLIDING | {"rope.dimension_count": 0, "rope.dimension_count_swa": 12},
    ),
]
