"""Adapters, projectors, importance matrices and control vectors."""

import numpy as np
import pytest

from tests.support.findings import faults, only_fault
from tests.support.llama import run_llama
from tests.support.projectors import sound_projector
from tests.support.tiny import Tiny, write_tiny


def ones(*shape, dtype=np.float32):
    return np.full(shape, 0.01, dtype)


Q = "blk.0.attn_q.weight"
ADAPTER = Tiny(
    {
        "general.architecture": "llama",
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 8.0,
    },
    {
        f"{Q}.lora_a": ones(4, 128),
        f"{Q}.lora_b": ones(128, 4),
        "token_embd.weight.lora_a": ones(259, 4),
        "token_embd.weight.lora_b": ones(128, 4),
        "blk.0.attn_norm.weight": ones(128),
    },
)
IMATRIX = Tiny(
    {
        "general.type": "imatrix",
        "imatrix.datasets": ["a.txt"],
        "imatrix.chunk_count": 2,
        "imatrix.chunk_size": 64,
    },
    {f"{Q}.in_sum2": ones(2, 128), f"{Q}.counts": ones(2, 1)},
)
CONTROL = Tiny(
    {"general.architecture": "controlvector", "controlvector.model_hint": "llama"},
    {f"direction.{layer}": ones(128) for layer in (1, 2, 3)},
)
PROJECTOR = sound_projector("idefics3")


def changed(model, keys=(), tensors=()):
    merged = model.keys | dict(keys), model.tensors | dict(tensors)
    return Tiny(*({k: v for k, v in part.items() if v is not None} for part in merged))


BROKEN_ADAPTERS = [
    (changed(ADAPTER, {"general.type": None}), "missing-key", "general.type"),
    (changed(ADAPTER, {"adapter.type": "ia3"}), "adapter", "ia3"),
    (changed(ADAPTER, {"adapter.lora.alpha": 8}), "key-type", "u32, not f32"),
    (changed(ADAPTER, tensors={f"{Q}.lora_b": None}), "adapter", f"missing: {Q}.lora_b"),
    (changed(ADAPTER, tensors={f"{Q}.lora_b": ones(128, 8)}), "adapter", "ranks differ"),
    (changed(ADAPTER, tensors={Q: ones(128, 128)}), "adapter", "neither"),
]
BROKEN = [
    *BROKEN_ADAPTERS,
    (changed(IMATRIX, {"imatrix.chunk_size": None}), "missing-key", "chunk_size"),
    (changed(IMATRIX, tensors={f"{Q}.counts": None}), "imatrix", ".counts"),
    (changed(IMATRIX, tensors={f"{Q}.counts": ones(1, 1)}), "imatrix", "fewer counts"),
    (changed(CONTROL, tensors={"direction.0": ones(128)}), "control-vector", "direction.0"),
    (changed(CONTROL, tensors={"direction.1": ones(64)}), "control-vector", "[64], not [128]"),
    (
        changed(CONTROL, tensors={"direction.1": ones(128, dtype=np.float16)}),
        "control-vector",
        "F32",
    ),
    (changed(PROJECTOR, {"clip.vision.image_mean": None}), "missing-key", "image_mean"),
    (changed(PROJECTOR, {"clip.has_vision_encoder": False}), "projector", "neither"),
    (changed(PROJECTOR, {"clip.vision.block_count": 3}), "projector", "3 blocks"),
    (changed(PROJECTOR, tensors={"v.blk.1.ffn_up.weight": None}), "projector", "v.blk.1.ffn_up"),
]


@pytest.mark.parametrize("good", [ADAPTER, IMATRIX, CONTROL, PROJECTOR])
def test_each_passes_as_what_it_is(good, path):
    assert faults(good.write(path)) == []


@pytest.mark.parametrize(("model", "rule", "words"), BROKEN)
def test_one_fault_gives_one_finding(model, rule, words, path):
    only_fault(model.write(path), rule, "error", words)


@pytest.mark.llama
def test_llama_cpp_takes_the_good_adapter_and_no_broken_one(tmp_path, path):
    base = write_tiny("llama", tmp_path / "base.gguf")
    assert run_llama(base, lora=ADAPTER.write(path)).sound
    for model, _, words in BROKEN_ADAPTERS:
        assert not run_llama(base, lora=model.write(path)).sound, words
