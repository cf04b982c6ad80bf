"""A checkpoint and its GGUF side by side, converted here with plain numpy."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from safetensors.numpy import save_file

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.diff import diff
from tests.support.builder import File, Quant, blob, f32, u32, weights
from tests.support.running import cli

HEADS, KV_HEADS = 4, 2
TOKENS = "tokenizer.ggml.tokens"
"""To be ignored where a GGUF needs tokens, and its checkpoint is given no tokenizer."""
UNPREFIXED = ("tokenizer.", "general.", "adapter.", "xielu.")


def permute(values, heads):
    """Row 2i + j of a head comes from its row j · size/2 + i."""
    size = len(values) // heads
    rows = np.arange(len(values))
    return values[rows - rows % size + rows % 2 * (size // 2) + rows % size // 2]


@dataclass
class Pair:
    architecture: str
    config: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    """With the architecture's prefix left off, where they have one."""
    source: dict = field(default_factory=dict)
    converted: dict = field(default_factory=dict)
    type: Quant = Quant.F16
    """Of the GGUF's matrices."""
    files: dict = field(default_factory=dict)
    """The checkpoint's others, by path: JSON, or tensors."""

    def add(self, source, name, shape, transform=np.copy):
        self.source[source] = weights(*shape[::-1], seed=len(self.source))
        if name:
            self.converted[name] = transform(self.source[source])
        return self.source[source]

    def write(self, folder):
        checkpoint = folder / "checkpoint"
        checkpoint.mkdir(exist_ok=True)
        if any(isinstance(tensor, tuple) for tensor in self.source.values()):
            save_raw(checkpoint / "model.safetensors", self.source)
        else:
            save_file(self.source, checkpoint / "model.safetensors")
        for name, content in ({"config.json": self.config} | self.files).items():
            (checkpoint / name).parent.mkdir(exist_ok=True)
            if name.endswith(".safetensors"):
                save_raw(checkpoint / name, content)
            elif content is not None:
                (checkpoint / name).write_text(json.dumps(content))
        keys = {
            key if key.startswith(UNPREFIXED) else f"{self.architecture}.{key}": value
            for key, value in self.keys.items()
        }
        with np.errstate(over="ignore"):
            tensors = {
                name: blob(np.ascontiguousarray(v), self.type if v.ndim > 1 else Quant.F32)
                for name, v in self.converted.items()
            }
        file = File({"general.architecture": self.architecture, **keys}, tensors)
        return file.write(folder / "model.gguf"), checkpoint

    def diff(self, folder, *flags):
        return cli("diff", *self.write(folder), *flags)

    def faults(self, folder, *ignore):
        """The verdict on everything that does not match, by name."""
        with ExitStack() as closing:
            sides = (open_either(str(path), closing) for path in self.write(folder))
            return {item.name: item.verdict for item in diff(*sides, ignore=ignore).failures}

    def said(self, folder, *flags):
        """The report, on one line."""
        return " ".join(self.diff(folder, *flags).out.split())

    def failures(self, folder, *flags):
        """The tensors and keys that fail, by name."""
        result = self.diff(folder, "--json", *flags)
        report = result.json
        entries = [*report["tensors"].items(), *((c["key"], c) for c in report["config"])]
        failed = {n: e for n, e in entries if not e["ok"] and e.get("status") != "unread"}
        assert (result.code, report["ok"]) == (int(bool(failed)), not failed)
        return failed


def decoder(architecture="llama"):
    """Two blocks, 32 wide."""
    settings = {
        "block_count": ("num_hidden_layers", 2),
        "context_length": ("max_position_embeddings", 128),
        "embedding_length": ("hidden_size", 32),
        "feed_forward_length": ("intermediate_size", 64),
        "attention.head_count": ("num_attention_heads", HEADS),
        "attention.head_count_kv": ("num_key_value_heads", KV_HEADS),
        "attention.layer_norm_rms_epsilon": ("rms_norm_eps", 1e-5),
        "rope.freq_base": ("rope_theta", 5e5),
    }
    keys = {k: u32(v) if isinstance(v, int) else f32(v) for k, (_, v) in settings.items()}
    pair = Pair(architecture, dict(settings.values()), keys)

    def rotated(heads):
        return lambda values: permute(values, heads) if architecture == "llama" else values.copy()

    def norm(values):
        return values + 1 if architecture.startswith("gemma") else values.copy()

    pair.add("model.embed_tokens.weight", "token_embd.weight", (40, 32))
    pair.add("model.norm.weight", "output_norm.weight", (32,), norm)
    for n in range(2):
        for source, name, *rest in (
            ("input_layernorm.weight", "attn_norm.weight", (32,), norm),
            ("self_attn.q_proj.weight", "attn_q.weight", (32, 32), rotated(HEADS)),
            ("self_attn.q_proj.bias", "attn_q.bias", (32,), rotated(HEADS)),
            ("self_attn.k_proj.weight", "attn_k.weight", (16, 32), rotated(KV_HEADS)),
            ("self_attn.o_proj.weight", "attn_output.weight", (32, 32)),
            ("mlp.up_proj.weight", "ffn_up.weight", (64, 32)),
        ):
            if "moe" not in architecture or "mlp" not in source:
                pair.add(f"model.layers.{n}.{source}", f"blk.{n}.{name}", *rest)
    return pair


def save_raw(path, tensors):
    """A safetensors file of any types. Each tensor is an array, or a dtype's name and bytes."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        dtype, values = tensor if isinstance(tensor, tuple) else ("F32", tensor.astype("<f4"))
        offsets = [len(data), len(data := data + values.tobytes())]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
