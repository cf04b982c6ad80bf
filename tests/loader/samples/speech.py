"""The parts of speech models that llama.cpp loads as a model."""

from tests.loader.sample import DELTA_NET, EXPERTS, UNGROUPED, Sample

_ENCODER = UNGROUPED | {"attention.causal": False}
_VOCODER = {"attention.causal": False, "attention.head_count": 1, "attention.head_count_kv": None}
_VOCODER |= {"block_count": 7, "features_length": 40, "embedding_length_out": 66}
_VOCODER |= {"posnet.embedding_length": 96, "posnet.block_count": 6}
_VOCODER |= {"convnext.embedding_length": 96, "convnext.block_count": 7}
_KERNELS = "conv1d.weight *.conv?.weight *.attn_[qkv].weight *.attn_output.weight *.dw.weight"

SAMPLES = [
    Sample("wavtokenizer-dec", _VOCODER, types={_KERNELS: "F16"}),
    Sample("pockettts", UNGROUPED, tensors="attn_[qkv].weight"),
    Sample("moshi", shapes={"output.weight": (96, 259)}),
    Sample("zonos3", EXPERTS | DELTA_NET | {"ssm.group_count": 9, "moe_latent_size": 40}),
    Sample("kokoro", _ENCODER, shapes={"position_embd.weight": (20, 640)}),
    Sample("tiny-voca", _ENCODER),
]
