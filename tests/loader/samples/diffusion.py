"""Language models that write by diffusion."""

from tests.loader.sample import EXPERTS, UNGROUPED, WIDE_HEADS, Sample

SAMPLES = [
    Sample("dream", tensors="output.weight attn_?.bias"),
    Sample("rnd1", EXPERTS | WIDE_HEADS, "output.weight"),
    Sample("llada", UNGROUPED, "output.weight"),
    Sample("llada-moe", EXPERTS | UNGROUPED),
]
