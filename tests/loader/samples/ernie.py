"""ERNIE 4.5 and PaddleOCR."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, Sample

SAMPLES = [
    Sample("ernie4_5", WIDE_HEADS),
    Sample(
        "ernie4_5-moe",
        EXPERTS | {"leading_dense_block_count": 1, "interleave_moe_layer_step": 1},
        "exp_probs_b.bias ffn_gate_exps.weight",
    ),
    Sample("paddleocr", WIDE_HEADS | {"rope.dimension_sections": [6, 3, 3, 0]}, "output.weight"),
]
