"""Samples for the records of families/dflash.py."""

from tests.loader.sample import EXPERTS, MLA, WIDE_HEADS, WINDOW, Sample

_TARGET = {"target_layers": [2, 9, 17]}
_SELECTOR = {"block_size": 8, "conv_kernel_size": 3, "conv_group_size": 16}
_SELECTOR |= {"selector_rank": 11, "selector_top_k": 5}
_LLAMA = Sample("llama", tensors="output.weight")
_STREAMS = {"hyper_connection.count": 4, "expert_gating_func": 4, "attention.head_count_kv": 1}
_STREAMS |= {"attention.output_group_count": 2, "attention.output_lora_rank": 22}

SAMPLES = [
    Sample(
        "dflash",
        _TARGET | WIDE_HEADS | WINDOW | _SELECTOR,
        "attn_v.weight",
        shapes={"selector_hidden.weight": (96, 11)},
        target=_LLAMA,
    ),
    Sample(
        "dflash/streams",
        _TARGET | EXPERTS | _STREAMS | {"block_size": 8},
        shapes={"markov_w1.weight": (13, 259)},
        target=_LLAMA,
    ),
    Sample("dflash/latent", _TARGET | MLA | {"block_size": 8}, target=_LLAMA),
]
