"""Ordinary faults planted in the real SmolLM2: each gives its own finding, and no other."""

import numpy as np
import pytest

from ggufscope.formats.header import plain
from ggufscope.model.model import Model
from tests.support.builder import Blob, File, Quant, Typed, blob, f32, i32, u32
from tests.support.findings import faults

pytestmark = pytest.mark.models

T = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
QUERY, DOWN = "blk.7.attn_q.weight", "blk.7.ffn_down.weight"


def key(name, value):
    return lambda file: file.keys.pop(name) if value is None else file.keys.update({name: value})


def item(name, index, value):
    return lambda file: file.keys[T + name].value.__setitem__(index, value)


def tensor(name, value):
    return lambda f: f.tensors.pop(name) if value is None else f.tensors.update({name: value})


def data(name, start, replacement):
    def plant(file):
        stored = bytearray(file.tensors[name].data)
        stored[start : start + len(replacement)] = replacement
        file.tensors[name].data = stored

    return plant


PLANTED = {
    "one block more": (key("llama.block_count", u32(31)), "block-count"),
    "one block fewer": (key("llama.block_count", u32(29)), "block-count"),
    "heads": (key("llama.attention.head_count", u32(8)), "head-count"),
    "KV heads": (key("llama.attention.head_count_kv", u32(9)), "size-mismatch"),
    "width": (key("llama.embedding_length", u32(512)), "size-mismatch"),
    "rotary dims": (key("llama.rope.dimension_count", u32(32)), "rope-dimension"),
    "base of 0": (key("llama.rope.freq_base", f32(0)), "rope-base"),
    "no epsilon": (key("llama.attention.layer_norm_rms_epsilon", None), "missing-key"),
    "signed count": (key("llama.context_length", i32(8192)), "key-type"),
    "other architecture": (key("general.architecture", "qwen2"), "architecture"),
    "experts": (key("llama.expert_count", u32(8)), "expert-count"),
    "no merges": (key(T + "merges", None), "merges"),
    "no pre-tokenizer": (key(T + "pre", None), "pre-tokenizer"),
    "unknown pre-tokenizer": (key(T + "pre", "llama"), "pre-tokenizer"),
    "EOS out of range": (key(T + "eos_token_id", u32(99999)), "special-token"),
    "wrong EOS": (key(T + "eos_token_id", u32(500)), "end-of-turn"),
    "repeated token": (item("tokens", 500, "!"), "duplicate-token"),
    "marker as text": (item("token_type", 2, 1), "turn-marker"),
    "token lost": (lambda file: file.keys[T + "tokens"].value.pop(), "vocabulary-size"),
    "type lost": (lambda file: file.keys[T + "token_type"].value.pop(), "token-arrays"),
    "unclosed template": (key(TEMPLATE, "{% for m in messages %}"), "chat-template"),
    "no template": (key(TEMPLATE, None), "chat-template"),
    "tensor lost": (tensor(DOWN, None), "missing-tensor"),
    "tensor added": (tensor("blk.0.attn_rot_embd.weight", blob(np.ones(4))), "surplus-tensor"),
    "transposed": (lambda file: file.tensors[DOWN].dims.reverse(), "tensor-shape"),
    "F16 norm": (tensor("output_norm.weight", blob(np.ones(576), Quant.F16)), "tensor-type"),
    "NaN scale": (data(QUERY, 34 * 1000, b"\x00\x7e"), "non-finite"),
    "infinite norm": (data("output_norm.weight", 8, b"\x00\x00\x80\x7f"), "non-finite"),
    "zero matrix": (tensor(QUERY, blob(np.zeros((576, 576)), Quant.Q8_0)), "zero-weights"),
    "lost megabyte": (data("token_embd.weight", 5_000_000, bytes(2**20)), "zero-filled"),
}


@pytest.mark.parametrize(("plant", "rule"), PLANTED.values(), ids=PLANTED)
def test_each_is_named_alone(models, path, plant, rule):
    model = Model.open(models / "gguf/SmolLM2-135M-Instruct-Q8_0.gguf")
    file = File(
        {name: Typed(f.type, plain(f.value), f.types[-1]) for name, f in model.fields.items()},
        {
            t.name: Blob(list(t.dims), t.type_id, model.source.read_at(t.data_offset, t.nbytes))
            for t in model.tensors
        },
    )
    plant(file)
    found = faults(file.write(path))
    path.unlink()
    assert [finding.rule for finding in found] == [rule]
