"""Samples for the records of families/deepseek.py."""

from tests.loader.sample import (
    LATENT_EXPERTS,
    NEXTN,
    SHARED_EXPERTS,
    UNABSORBED,
    UNGROUPED,
    UNTIED,
    Sample,
)

SAMPLES = [
    Sample("deepseek", SHARED_EXPERTS, "output.weight"),
    Sample("deepseek2", LATENT_EXPERTS, f"{UNTIED} ffn_gate_up_exps.weight"),
    Sample("deepseek2/unabsorbed", UNABSORBED | SHARED_EXPERTS),
    Sample("deepseek2/mtp", LATENT_EXPERTS | NEXTN, "ffn_gate_exps.weight ffn_up_exps.weight"),
    Sample("deepseek2-ocr", SHARED_EXPERTS | UNGROUPED | {"rope.freq_base": 10000.0}),
    Sample("deepseek32", LATENT_EXPERTS | NEXTN, UNTIED),
]
