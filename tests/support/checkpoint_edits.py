"""Turns a checkpoint that transformers saved into a form that authors publish. Needs torch."""

import json
from contextlib import contextmanager

import torch
from safetensors.torch import load_file, save_file

FP8_MAX = 448.0
# Not a divisor of every size, so that the last block of a row or column is a short one.
FP8_BLOCK = [40, 24]


@contextmanager
def config_of(folder):
    config = json.loads((folder / "config.json").read_text())
    yield config
    (folder / "config.json").write_text(json.dumps(config, indent=2))


@contextmanager
def tensors_of(folder):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    yield tensors
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def yarn_by_hand(folder):
    """As Qwen's model cards say to do it, beside the `rope_parameters` that transformers wrote."""
    with config_of(folder) as config:
        config["rope_scaling"] = {"rope_type": "yarn", "factor": 4.0}
        config["rope_scaling"]["original_max_position_embeddings"] = 64


def under_llm_config(folder):
    """As InternVL is laid out."""
    with config_of(folder) as config:
        inner = dict(config)
        config.clear()
        config |= {"architectures": ["InternVLChatModel"], "llm_config": inner}
    with tensors_of(folder) as tensors:
        for name in list(tensors):
            tensors[f"language_model.{name}"] = tensors.pop(name)
        tensors["mlp1.1.weight"] = torch.randn(64, 32)
        tensors["vision_model.encoder.layers.0.attn.qkv.weight"] = torch.randn(96, 32)


def under_vision_model(folder):
    """SigLIP's tensors, as transformers 4 named them."""
    with tensors_of(folder) as tensors:
        for name in list(tensors):
            tensors[name.replace("vision_tower.", "vision_tower.vision_model.")] = tensors.pop(name)


def experts_by_input(folder):
    """Qwen3-VL's experts are published as (expert, input, output)."""
    with tensors_of(folder) as tensors:
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            tensors[name] = tensors[name].transpose(1, 2).contiguous()


def with_mtp(folder):
    """Qwen's block for multi-token prediction, which transformers does not build."""
    with tensors_of(folder) as tensors:
        last, norm = "model.layers.3.", tensors["model.norm.weight"]
        for name in [name for name in tensors if name.startswith(last)]:
            noise = 0.02 * torch.randn_like(tensors[name])
            tensors[name.replace(last, "mtp.layers.0.")] = tensors[name] + noise
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            tensors[f"mtp.{name}.weight"] = 0.02 * torch.randn_like(norm)
        tensors["mtp.fc.weight"] = 0.02 * torch.randn(len(norm), 2 * len(norm))


def with_spare_block(folder):
    """DeepSeek's and GLM's block for multi-token prediction, which follows the last."""
    with tensors_of(folder) as tensors:
        last, spare = "model.layers.1.", "model.layers.2."
        copies = {name.replace(last, spare): t for name, t in tensors.items() if last in name}
        for name in ("enorm", "hnorm", "shared_head.norm"):
            copies[f"{spare}{name}.weight"] = norm = tensors["model.norm.weight"]
        copies[f"{spare}eh_proj.weight"] = norm.new_zeros(len(norm), 2 * len(norm))
        tensors |= {name: t + 0.02 * torch.randn_like(t) for name, t in copies.items()}


def one_norm_for_all_heads(folder):
    """As Chameleon 7B has. The converter keeps only the first head's."""
    with tensors_of(folder) as tensors:
        for name in [name for name in tensors if "q_norm" in name or "k_norm" in name]:
            tensors[name][1:] = tensors[name][0]


def dense_as_mlp(folder):
    """transformers saves Kimi-Linear's dense block under the name of the others' experts."""
    with tensors_of(folder) as tensors:
        for name in [name for name in tensors if name.startswith("model.layers.0.")]:
            tensors[name.replace("block_sparse_moe", "mlp")] = tensors.pop(name)


def _projections(tensors):
    return [name for name in tensors if name.endswith("_proj.weight")]


def fp8_by_block(folder):
    with config_of(folder) as config:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": FP8_BLOCK}
    with tensors_of(folder) as tensors:
        for name in _projections(tensors):
            weight, (rows, columns) = tensors[name].float(), FP8_BLOCK
            peaks = torch.nn.functional.max_pool2d(weight.abs()[None], FP8_BLOCK, ceil_mode=True)
            scales = tensors[f"{name}_scale_inv"] = peaks[0] / FP8_MAX
            spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
            scaled = weight / spread[: weight.shape[0], : weight.shape[1]]
            tensors[name] = scaled.to(torch.float8_e4m3fn)


def fp8_by_channel(folder):
    weights = {"strategy": "channel", "type": "float", "num_bits": 8}
    with config_of(folder) as config:
        config["quantization_config"] = {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "config_groups": {"group_0": {"weights": weights}},
        }
    with tensors_of(folder) as tensors:
        for name in _projections(tensors):
            scales = tensors[name].abs().amax(1, keepdim=True) / FP8_MAX
            tensors[name] = (tensors[name] / scales).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale"] = scales


def mxfp4(folder):
    """gpt-oss's experts: 32 four-bit codes to a block, and a power of two for each block."""
    with config_of(folder) as config:
        config["quantization_config"] = {"quant_method": "mxfp4"}
    with tensors_of(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, columns, rows = tensors.pop(name).shape
            blocks = (experts, rows, columns // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(119, 122, blocks, dtype=torch.uint8)


def _sentence_transformer(folder, pooling, *dense):
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    for number, (inputs, outputs) in enumerate(dense, 2):
        modules.append((path := f"{number}_Dense", "Dense"))
        (folder / path).mkdir()
        config = {"in_features": inputs, "out_features": outputs, "bias": False}
        config["activation_function"] = "torch.nn.modules.linear.Identity"
        (folder / path / "config.json").write_text(json.dumps(config))
        weight = 0.02 * torch.randn(outputs, inputs)
        save_file({"linear.weight": weight}, folder / path / "model.safetensors")
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))


def mean_pooling(folder):
    _sentence_transformer(folder, "mean_tokens")


def last_token_pooling(folder):
    _sentence_transformer(folder, "lasttoken")


def dense_modules(folder):
    _sentence_transformer(folder, "mean_tokens", (64, 128), (128, 64))
