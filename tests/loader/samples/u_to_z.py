"""Samples for the records of families/u_to_z.py."""

from tests.loader.sample import (
    DELTA_NET,
    EXPERTS,
    LATENT_EXPERTS,
    NEXTN,
    STREAMS,
    UNTIED,
    WIDE_HEADS,
    Sample,
)

_VOCODER = {"attention.causal": False, "attention.head_count": 1, "attention.head_count_kv": None}
_VOCODER |= {"block_count": 7, "features_length": 40, "embedding_length_out": 66}
_VOCODER |= {"posnet.embedding_length": 96, "posnet.block_count": 6}
_VOCODER |= {"convnext.embedding_length": 96, "convnext.block_count": 7}
_KERNELS = "conv1d.weight *.conv?.weight *.attn_[qkv].weight *.attn_output.weight *.dw.weight"
_ZAYA = {"expert_count": 5, "expert_used_count": 1, "ssm.conv_kernel": 2, "router_hidden_size": 20}

SAMPLES = [
    Sample("vllm-decision2", WIDE_HEADS, shapes={"decision.key.weight": (96, 40)}),
    Sample("wavtokenizer-dec", _VOCODER, types={_KERNELS: "F16"}),
    Sample(
        "xing4_0",
        LATENT_EXPERTS | STREAMS | NEXTN,
        f"{UNTIED} ffn_gate_exps.weight ffn_up_exps.weight",
    ),
    Sample("xverse"),
    Sample("zaya1", _ZAYA | WIDE_HEADS | {"rope.dimension_count": 12}),
    Sample("zonos3", EXPERTS | DELTA_NET | {"ssm.group_count": 9, "moe_latent_size": 40}),
]
