"""Seeded changes to a sound projector: one tensor, one role in all blocks, or one key."""

import random
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tests.loader.mutants import Mutant, with_key, with_tensors

_STRAYS = {"v.class_embd": (32,), "v.patch_embd.bias": (32,), "mm.extra.weight": (32, 32)}
_STRAYS |= {"a.blk.0.attn_k.bias": (32,)}
_STRAY_KEYS = {"clip.use_silu": True, "clip.minicpmv_version": 3, "clip.vision.feature_layer": 1}
_RESIZINGS = {
    "doubled": lambda n: 2 * n,
    "halved": lambda n: n // 2,
    "plus 1": lambda n: n + 1,
    "less 1": lambda n: n - 1,
}


def _resized(dims, axis, change):
    return (*dims[:axis], change(dims[axis]), *dims[axis + 1 :])


def _of_tensors(model, subject, names, rng):
    dims = model.tensors[names[0]]
    yield Mutant("tensor removed", subject, with_tensors(model, dict.fromkeys(names)))
    axis, how = rng.randrange(len(dims)), rng.choice(sorted(_RESIZINGS))
    if 0 not in (resized := _resized(dims, axis, _RESIZINGS[how])):
        changed = with_tensors(model, dict.fromkeys(names, resized))
        yield Mutant("tensor resized", f"{subject}, axis {axis} {how}", changed)
    if len(dims) == 2 and dims[0] != dims[1]:
        changed = with_tensors(model, dict.fromkeys(names, dims[::-1]))
        yield Mutant("tensor transposed", subject, changed)
    kind = rng.choice(["F16", "BF16", "I32", *["Q8_0"] * (dims[0] % 32 == 0)])
    if kind != model.types.get(names[0]):
        changed = replace(model, types=model.types | dict.fromkeys(names, kind))
        yield Mutant("tensor retyped", f"{subject} as {kind}", changed)


def _of_key(model, name, value, rng):
    yield Mutant("key removed", name, with_key(model, name, None))
    retyped = 1 if isinstance(value, str | list | float | bool) else np.int32(value)
    yield Mutant("key retyped", name, with_key(model, name, retyped))
    if type(value) is int:
        for how in rng.sample([*_RESIZINGS, "zero"], 2):
            new = max(_RESIZINGS[how](value), 0) if how in _RESIZINGS else 0
            if new != value:
                yield Mutant("key changed", f"{name} = {new}", with_key(model, name, new))


def mutants(name, model, seed, count=None):
    rng, roles, found = random.Random(f"{name} {seed}"), defaultdict(list), []
    for tensor, dims in model.tensors.items():
        roles[re.sub(r"(?<=^[va]\.blk\.)\d+(?=\.\D)|(?<=sam\.blk\.)\d+", "N", tensor), dims] += [
            tensor
        ]
    for (role, _), names in roles.items():
        if len(names) > 1 and rng.random() < 0.5:
            found += _of_tensors(model, role, names, rng)
        else:
            found += _of_tensors(model, one := rng.choice(names), [one], rng)
    for key, value in model.keys.items():
        found += _of_key(model, key, value, rng) if key.startswith("clip.") else ()
    for stray in sorted(_STRAYS.keys() - model.tensors.keys()):
        found.append(Mutant("tensor added", stray, with_tensors(model, {stray: _STRAYS[stray]})))
    for key in sorted(_STRAY_KEYS.keys() - model.keys.keys()):
        found.append(Mutant("key added", key, with_key(model, key, _STRAY_KEYS[key])))
    rng.shuffle(found)
    return found[:count]
