"""Samples for the records of families/m_to_n.py."""

from tests.loader.sample import EXPERTS, NEXTN, UNGROUPED, WIDE_HEADS, WINDOW, Sample

_SLIDING = EXPERTS | WIDE_HEADS | {"attention.sliding_window_pattern": [True, True, True, False]}
_MELLUM = EXPERTS | WIDE_HEADS | WINDOW | {"expert_gating_func": None}
_FLAGS = {"attention.sliding_window_pattern": [True, True, True, False, False]}
_BIAS = {"attention.max_alibi_bias": 8.0}
_CAPPED = WIDE_HEADS | {"final_logit_softcapping": 20.0}
_SPARK = {"attention.sliding_window_pattern": [True, True, True, False], "moe_latent_size": 40}

SAMPLES = [
    Sample("maincoder", WIDE_HEADS),
    Sample("maion-coder", _SLIDING | {"moe_latent_size": 40}),
    Sample("maple", _SLIDING | {"rope.dimension_count": 12, "swiglu_clamp_exp": [7.0] * 4}),
    Sample(
        "maple/sliding-width",
        _SLIDING | {"rope.dimension_count": 0, "rope.dimension_count_swa": 12},
    ),
    Sample("mellum", _MELLUM),
    Sample("mellum/mtp", _MELLUM | NEXTN | _FLAGS, "nextn.eh_proj.weight"),
    Sample("moshi", shapes={"output.weight": (96, 259)}),
    Sample("mpt", _BIAS),
    Sample(
        "mpt/positions",
        UNGROUPED,
        tensors="position_embd.weight *.bias",
        without="attn_?_norm.bias",
    ),
    Sample("muse-glimmer", _CAPPED),
    Sample("muse-spark", _CAPPED | EXPERTS | _SPARK | {"rope.freq_base_swa": 7000.0}),
    Sample("nanbeige", WIDE_HEADS | {"num_loops": 2}, "output.weight"),
]
