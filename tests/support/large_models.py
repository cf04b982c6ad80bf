"""Files in the shapes of published models, laid out by llama.cpp. Their data is a hole."""

import re
from dataclasses import replace

from tests.loader.builds import OLDER, builds
from tests.loader.layout import lay_out
from tests.loader.sample import Sample


def _model(architecture, blocks, width, heads, kv_heads, ffn, tokens, *more, tensors=""):
    keys = {
        "context_length": 131072,
        "block_count": blocks,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "feed_forward_length": ffn,
        "vocab_size": tokens,
        "tokenizer.ggml.model": "no_vocab",
    }
    unused = ("tokens", "scores", "token_type", "bos_token_id", "eos_token_id")
    keys |= dict.fromkeys(f"tokenizer.ggml.{name}" for name in unused)
    return Sample(architecture, keys | {k: v for part in more for k, v in part.items()}, tensors)


def _head(size):
    return {"attention.key_length": size, "attention.value_length": size}


def _experts(count, used, width, shared_width=None, shared=None, dense=None):
    keys = {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": width}
    keys |= {"expert_shared_feed_forward_length": shared_width, "expert_shared_count": shared}
    return {k: v for k, v in (keys | {"leading_dense_block_count": dense}).items() if v}


def _window(size):
    return {"attention.sliding_window": size}


def _ssm(inner, state, rank, groups):
    keys = {"ssm.inner_size": inner, "ssm.state_size": state, "ssm.time_step_rank": rank}
    return keys | {"ssm.group_count": groups, "ssm.conv_kernel": 4}


def _mla(query_rank):
    keys = {"attention.key_length": 576, "attention.value_length": 512, "rope.dimension_count": 64}
    keys |= {"attention.key_length_mla": 192, "attention.value_length_mla": 128}
    return keys | {"attention.kv_lora_rank": 512, "attention.q_lora_rank": query_rank}


def _attending(blocks, heads, chosen):
    return [heads * (block in chosen) for block in range(blocks)]


_UNTIED = "output.weight"
_SECTIONS = {"rope.dimension_sections": [11, 11, 10, 0], "rope.dimension_count": 64}
_EVERY_FOURTH = {"full_attention_interval": 4}
_DELTA_NET = " ".join(f"blk.{block}.attn_qkv.weight" for block in range(40) if block % 4 < 3)
_DELTA_NET += f" {_UNTIED} attn_gate.weight"

# fmt: off
LARGE_MODELS = {
    "dense-135M": _model("llama", 30, 576, 9, 3, 1536, 49152),
    "dense-8B": _model("llama", 32, 4096, 32, 8, 14336, 128256, tensors=_UNTIED),
    "dense-70B": _model("llama", 80, 8192, 64, 8, 28672, 128256, tensors=_UNTIED),
    "dense-7B-few-tokens": _model("llama", 32, 4096, 32, 32, 11008, 32000, tensors=_UNTIED),
    "dense-4B-tied": _model("qwen3", 36, 2560, 32, 8, 9728, 151936, _head(128)),
    "dense-14B-fused": _model("phi3", 40, 5120, 40, 10, 17920, 100352, tensors="*qkv.weight"),
    "sliding-12B": _model("gemma3", 48, 3840, 16, 8, 15360, 262208, _head(256), _window(1024)),
    "sliding-9B": _model("gemma2", 42, 3584, 16, 8, 14336, 256000, _head(256), _window(4096)),
    "sliding-experts-20B": _model(
        "gpt-oss", 24, 2880, 64, 8, 2880, 201088, _head(64), _window(128), _experts(32, 4, 2880)
    ),
    "experts-30B-A3B": _model(
        "qwen3moe", 48, 2048, 32, 4, 6144, 151936, _head(128), _experts(128, 8, 768),
        tensors=_UNTIED,
    ),
    "experts-8x7B": _model(
        "llama", 32, 4096, 32, 8, 14336, 32000, _experts(8, 2, None),
        tensors=f"{_UNTIED} ffn_gate_exps.weight",
    ),
    "experts-106B-A12B": _model(
        "glm4moe", 47, 4096, 96, 8, 10944, 151552, _head(128), _experts(128, 8, 1408, None, 1, 1),
        {"nextn_predict_layers": 1, "rope.dimension_count": 64}, tensors=_UNTIED,
    ),
    "mla-16B": _model(
        "deepseek2", 27, 2048, 16, 1, 10944, 102400, _mla(0), _experts(64, 6, 1408, None, 2, 1),
        tensors=_UNTIED,
    ),
    "mla-671B": _model(
        "deepseek2", 61, 7168, 128, 1, 18432, 129280, _mla(1536),
        _experts(256, 8, 2048, None, 1, 3), tensors=_UNTIED,
    ),
    "hybrid-9B": _model(
        "qwen35", 32, 4096, 16, 4, 12288, 248320, _head(256), _ssm(4096, 128, 32, 16), _SECTIONS,
        _EVERY_FOURTH, tensors=_DELTA_NET,
    ),
    "hybrid-35B-A3B": _model(
        "qwen35moe", 40, 2048, 16, 2, 512, 248320, _head(256), _ssm(4096, 128, 32, 16), _SECTIONS,
        _EVERY_FOURTH, _experts(256, 8, 512, 512),
        tensors=_DELTA_NET,
    ),
    "hybrid-3B-mamba": _model(
        "granitehybrid", 40, 2048, 32, _attending(40, 8, (5, 15, 25, 35)), 8192, 100352,
        _ssm(4096, 128, 64, 1), tensors="ssm_conv1d.bias",
    ),
    "hybrid-1B-convolution": _model(
        "lfm2", 16, 2048, 32, _attending(16, 8, (2, 5, 8, 10, 12, 14)), 8192, 65536,
        {"shortconv.l_cache": 3},
    ),
}
# fmt: on


def _storage(name, dims):
    """About as in a Q4_K_M file."""
    if len(dims) < 2 or dims[0] % 32 or re.search(r"bias|gate_inp|conv|norm|ssm_[ad]$", name):
        return "F32"
    if dims[0] % 256:
        return "Q8_0"
    return "Q6_K" if re.search(r"^output|ffn_down", name) else "Q4_K"


def write_large(name, path):
    [build] = (build for build in builds() if build.name == OLDER)
    layout = lay_out(build, LARGE_MODELS[name])
    assert not layout.failure, layout.failure
    types = {tensor: _storage(tensor, dims) for tensor, dims in layout.model.tensors.items()}
    return replace(layout.model, types=types).write(path)
