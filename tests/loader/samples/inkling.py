"""Samples for the records of families/inkling.py."""

from tests.loader.sample import EXPERTS, WIDE_HEADS, WINDOW, Sample

_INKLING = (
    EXPERTS
    | WIDE_HEADS
    | WINDOW
    | {
        "attention.key_length_swa": 20,
        "attention.value_length_swa": 20,
        "rope.dimension_count": 0,
        "expert_weights_scale": 8.0,
        "final_logit_softcapping": 30.0,
        "vocab_size": 272,
        "vocab_size_unpadded": 259,
        "attn_res.block_size": 2,
        "shortconv.l_cache": 4,
        "attention.relative_length": 10,
        "attention.relative_extent": 36,
    }
)


def _blocks(count):
    slides = [block % 3 < 2 for block in range(count)]
    return {
        "block_count": count,
        "attention.sliding_window_pattern": slides,
        "attention.head_count": [6 if sliding else 3 for sliding in slides],
        "attention.head_count_kv": [2 if sliding else 1 for sliding in slides],
    }


_LOOP = {"loop.start": 2, "loop.end": 4, "loop.count": 3, "loop.gate_rank": 7}

SAMPLES = [
    Sample("inkling2", _INKLING | _blocks(4), tensors="exp_probs_b.bias"),
    Sample("inkling2_loop", _INKLING | _blocks(6) | _LOOP, tensors="exp_probs_b.bias"),
]
