"""Seeded changes that no converter makes: odd values, types and ranks, and faulty vocabularies."""

import math
from dataclasses import replace

import numpy as np

from tests.loader.mutants import Mutant, shown, with_key, with_tensors

_SCALARS = (np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64)
_STRINGS = {
    "general.architecture": ["llama", "qwen3", "gemma3", "bert", "mamba", "t5"],
    "general.name": ["", "Other", "Tiny Phi-3"],
    "tokenizer.ggml.model": ["llama", "gpt2", "bert", "t5", "none"],
    "tokenizer.ggml.pre": ["", "default", "llama-bpe", "qwen2", "smollm"],
}


def _other_rank(model, rng):
    name, dims = rng.choice(list(model.tensors.items()))
    new = rng.choice([(1, *dims), (*dims, 1), (math.prod(dims), 1)])
    return f"{name} as {list(new)}", with_tensors(model, {name: new})


def _other_storage(model, rng):
    name, dims = rng.choice(list(model.tensors.items()))
    blocked = ["Q8_0", "Q4_0", "Q5_1"] if dims[0] % 32 == 0 else []
    kind = rng.choice(["BF16", "F64", "I8", "I32", *blocked])
    return f"{name} as {kind}", replace(model, types=model.types | {name: kind})


def _changing_a_key(options):
    def change(model, rng):
        name = rng.choice(list(model.keys))
        value = rng.choice(options(name, model.keys[name], rng))
        return f"{name} = {shown(value)[:60]}", with_key(model, name, value)

    return change


@_changing_a_key
def _other_type(name, old, rng):
    first = old[0] if isinstance(old, list) else old
    others = [None, first if isinstance(old, list) else [old]]
    if isinstance(first, str):
        return [*others, 1, [1, 2]]
    return [*others, str(first), np.array(old).astype(rng.choice(_SCALARS))[()]]


@_changing_a_key
def _other_value(name, old, rng):
    if isinstance(old, bool):
        return [not old]
    if isinstance(old, int):
        return [0, 1, old + 1, abs(old - 1), old // 2, old + 1000, 2**32 - 1]
    if isinstance(old, float):
        return [0.0, -old, old * 10, old / 10, math.nan, math.inf]
    if isinstance(old, str):
        return _STRINGS[name]
    at = rng.randrange(len(old))
    item = rng.choice([old[at - 1], old[at] * 2])
    return [old[:-1] or old, [*old, item], [*old[:at], item, *old[at + 1 :]], old[::-1]]


def oddities(model, rng, rounds):
    for change in [_other_rank, _other_storage, _other_type, _other_value] * rounds:
        yield Mutant("odd", *change(model, rng))
