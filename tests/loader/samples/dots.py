"""Samples for the records of families/dots.py."""

from tests.loader.sample import LATENT_EXPERTS, SHARED_EXPERTS, SOME_INDEX, UNGROUPED, Sample

_SLIDING_MLA = {
    "attention.sliding_window_pattern": [False, True, False, True],
    "attention.head_count": [6, 3, 6, 3],
    "attention.kv_lora_rank_swa": 52,
    "attention.key_length_swa": 60,
    "attention.value_length_swa": 52,
    "attention.key_length_mla_swa": 36,
    "attention.value_length_mla_swa": 20,
    "rope.freq_base_swa": 20000.0,
}

SAMPLES = [
    Sample("dots1", SHARED_EXPERTS | UNGROUPED, "exp_probs_b.bias"),
    Sample("dots3note", LATENT_EXPERTS | SOME_INDEX | _SLIDING_MLA),
]
