"""Makes LoRAs of a tiny Llama with real PEFT, one for each option, and records PEFT's logits.

    PYTHON -m tests.support.peft_adapters OUTPUT SEED

PYTHON has peft and llama.cpp's converter. OUTPUT/base/ gets the checkpoint and model.gguf, and
OUTPUT/NAME/ an adapter, logits.npy and lora.gguf. The converter's package has no script for LoRAs,
so `convert_lora` writes what that script would.
"""

import json
import logging
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np

IDS = [1, 70, 300, 41, 259, 5, 333, 280]
HEADS, KV_HEADS = 4, 2
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "up_proj", "gate_proj", "down_proj"]
EVERY = "|".join(("q_proj", "k_proj", "v_proj"))
OPTIONS = {
    "plain": {},
    "every matrix": {"target_modules": LINEAR},
    "all-linear": {"target_modules": "all-linear", "exclude_modules": ["o_proj"]},
    "head": {"target_modules": ["q_proj", "lm_head"]},
    "embedding": {"target_modules": ["v_proj", "embed_tokens"]},
    "one layer": {"layers_to_transform": [1], "layers_pattern": "layers"},
    "dropout": {"lora_dropout": 0.3},
    "no task": {"task_type": None},
    "alpha of 0": {"lora_alpha": 0},
    "rslora": {"use_rslora": True},
    "rslora of rank 1": {"use_rslora": True, "r": 1},
    "ranks": {"rank_pattern": {"q_proj": 2}},
    "rslora and ranks": {"use_rslora": True, "rank_pattern": {"q_proj": 2}},
    "rslora and one other rank": {"use_rslora": True, "rank_pattern": {EVERY: 9}},
    "alphas": {"alpha_pattern": {r"layers\.1\..*v_proj": 40}},
    "one other alpha": {"alpha_pattern": {EVERY: 40}},
    "alphas that match nothing": {"alpha_pattern": {"proj": 40}},
    "trained norms": {"modules_to_save": ["input_layernorm"]},
    "trained head": {"modules_to_save": ["lm_head"]},
    "trained tokens": {"trainable_token_indices": [70, 41]},
    "all biases": {"bias": "all"},
    "own biases": {"bias": "lora_only"},
    "bias of B": {"lora_bias": True},
    "dora": {"use_dora": True},
    "repeated layers": {"layer_replication": [[0, 2], [1, 2]]},
    "weight tying": {"ensure_weight_tying": True},
    "activated": {"alora_invocation_tokens": IDS[3:5]},
    "velora": {"velora_config": {}},
    "kasa": {"kasa_config": {}},
    **{
        str(init): {"init_lora_weights": init}
        for init in (False, "gaussian", "orthogonal", "mica", "nora", "pissa", "olora")
    },
    "fast pissa": {"init_lora_weights": "pissa_niter_2"},
}


def make_base(folder):
    import torch
    import transformers

    from tests.support.convert_tiny import convert, write_tokenizer

    folder.mkdir(parents=True)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    size = write_tokenizer("spm", None, folder)
    config = transformers.LlamaConfig(vocab_size=size, attention_bias=True, **sizes)
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.15 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    convert(folder, "model.gguf", "--outtype", "f32")


def make_adapter(base, folder, options):
    import peft
    import torch
    import transformers

    def load():
        return transformers.LlamaForCausalLM.from_pretrained(base)

    usual = {"r": 4, "lora_alpha": 12, "task_type": "CAUSAL_LM", "target_modules": LINEAR[:3]}
    model = peft.get_peft_model(load(), peft.LoraConfig(**usual | options))
    with torch.no_grad():  # in place of training
        for tensor in model.parameters():
            if tensor.requires_grad:
                tensor += 0.1 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    with torch.no_grad():
        logits = peft.PeftModel.from_pretrained(load(), folder)(torch.tensor([IDS])).logits
    np.save(folder / "logits.npy", logits[0].numpy())


def convert_lora(folder):
    """Write the factors and the norms. What llama.cpp has no place for is left out."""
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((folder / "adapter_config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 4)
    writer = gguf.GGUFWriter(folder / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", config["lora_alpha"])
    for name, values in load_file(folder / "adapter_model.safetensors").items():
        module, _, part = name.removeprefix("base_model.model.").partition(".lora_")
        target = names.get_name(module, (".weight",)) or ""
        if target.endswith("_norm.weight"):
            writer.add_tensor(target, values)
        elif part in ("A.weight", "embedding_A"):
            a = values if part == "A.weight" else values.T
            writer.add_tensor(f"{target}.weight.lora_a", np.ascontiguousarray(a))
        elif part in ("B.weight", "embedding_B"):
            heads = {"attn_q": HEADS, "attn_k": KV_HEADS}.get(target.rpartition(".")[2])
            b = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2) if heads else values
            writer.add_tensor(f"{target}.weight.lora_b", b.reshape(values.shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(output, seed):
    import torch

    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore")
    torch.manual_seed(int(seed))
    shutil.rmtree(base := Path(output, "base"), ignore_errors=True)
    make_base(base)
    for name, options in OPTIONS.items():
        make_adapter(base, Path(output, name), options)
        convert_lora(Path(output, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
