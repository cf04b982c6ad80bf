"""Seeded mutants of the tiny models, judged by both ggufscope and the real llama.cpp.

GGUFSCOPE_LLAMA_CPP=PREFIX python -m tests.support.mutants --seed 1 --count 5000
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Storage

from tests.support.findings import check
from tests.support.llama import Verdict, run_llama
from tests.support.tiny import RECIPES, Stored, Tiny, build_tiny, quantized, slots

AGREEMENT_NEEDED = 0.99
SCALARS = (np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64)
BLOCK_TYPES = (Storage.Q8_0, Storage.Q4_0, Storage.Q5_1)
STRINGS = {
    "general.architecture": sorted({recipe.architecture for recipe in RECIPES.values()}),
    "general.name": ["", "Other", "Tiny Phi-3"],
    "tokenizer.ggml.model": ["llama", "gpt2", "bert", "t5", "none"],
    "tokenizer.ggml.pre": ["", "default", "llama-bpe", "qwen2", "smollm"],
}


def noise(shape, rng):
    values = np.random.default_rng(rng.getrandbits(32)).random(shape, np.float32)
    return values / 8 + np.float32(0.01)


def drop_tensor(model, rng):
    name = rng.choice(list(model.tensors))
    del model.tensors[name]
    return name


def add_tensor(model, rng):
    """Half are tensors that the spec allows, and half take any name that gguf has for a model."""
    allowed = [(name, shape) for name, shape, _ in slots(model.keys) if name not in model.tensors]
    name, shape = rng.choice(allowed)
    if rng.random() < 0.5:
        architecture = rng.choice([model.keys["general.architecture"], "llama", "bert", "mamba"])
        member = next(m for m, known in gguf.MODEL_ARCH_NAMES.items() if known == architecture)
        role = gguf.TENSOR_NAMES[rng.choice(gguf.MODEL_TENSORS[member])]
        name = role.format(bid=rng.randrange(3), xid=0) + rng.choice([".weight", ".bias"])
        shape = rng.choice(list(model.tensors.values())).shape
    if name in model.tensors:
        return add_tensor(model, rng)
    model.tensors[name] = noise(shape, rng)
    return f"{name} {shape[::-1]}"


def reshape_tensor(model, rng):
    name = rng.choice(list(model.tensors))
    old = model.tensors[name].shape
    axis = rng.randrange(len(old))
    lengths = old[axis] * 2, old[axis] // 2 or 3, old[axis] + 1
    shapes = [(*old[:axis], length, *old[axis + 1 :]) for length in lengths]
    shapes += [old[::-1], (1, *old), (*old, 1), (int(np.prod(old)),)]
    shape = rng.choice([shape for shape in shapes if shape != old])
    model.tensors[name] = np.resize(model.tensors[name], shape)
    return f"{name} {old[::-1]} to {shape[::-1]}"


def retype_tensor(model, rng):
    name = rng.choice(list(model.tensors))
    values = model.tensors[name]
    kinds = [Storage.F16, Storage.BF16, np.float64, np.int8, np.int32]
    kind = rng.choice(kinds + ([*BLOCK_TYPES] if values.shape[-1] % 32 == 0 else []))
    if kind is Storage.F16:
        model.tensors[name] = values.astype(np.float16)
    elif isinstance(kind, Storage):
        model.tensors[name] = quantized(values, kind)
    else:
        model.tensors[name] = (values * (1 if kind is np.float64 else 50)).astype(kind)
    stored = model.tensors[name]
    return f"{name} to {stored.type.name if isinstance(stored, Stored) else stored.dtype}"


def drop_key(model, rng):
    key = rng.choice(list(model.keys))
    del model.keys[key]
    return key


def retype_key(model, rng):
    key = rng.choice(list(model.keys))
    old = model.keys[key]
    first = old[0] if isinstance(old, list) else old
    if isinstance(first, str):
        options = [first if isinstance(old, list) else [old], 1, [1, 2]]
    else:
        own = (
            np.float32 if isinstance(first, float) else np.int32 if old is not first else np.uint32
        )
        options = [np.array(old).astype(kind)[()] for kind in SCALARS if kind is not own]
        blocks = next(v for k, v in model.keys.items() if k.endswith(".block_count"))
        options += [str(first), first if isinstance(old, list) else [old] * blocks]
    model.keys[key] = new = rng.choice(options)
    return f"{key} to {getattr(new, 'dtype', type(new).__name__)}"


def change_key(model, rng):
    key = rng.choice(list(model.keys))
    old = model.keys[key]
    if isinstance(old, bool):
        options = [not old]
    elif isinstance(old, int):
        options = [0, 1, old + 1, abs(old - 1), old * 2, old // 2, old + 1000, 2**32 - 1]
    elif isinstance(old, float):
        options = [0.0, -old, old * 10, old / 10, float("nan"), float("inf")]
    elif isinstance(old, str):
        options = [*STRINGS[key], f"{old}-next"]
    else:
        index = rng.randrange(len(old))
        item = rng.choice([old[index - 1], old[index] * 2])
        options = [old[:-1], [*old, item], [*old[:index], item, *old[index + 1 :]], old[::-1]]
    options = [option for option in options if option != old and option != []]
    model.keys[key] = new = rng.choice(options)
    long = isinstance(new, list) and len(new) > 8
    return f"{key} to {f'{len(new)} items, from {len(old)}' if long else repr(new)}"


MUTATIONS = (
    drop_tensor,
    add_tensor,
    reshape_tensor,
    retype_tensor,
    drop_key,
    retype_key,
    change_key,
)
_original = cache(build_tiny)


@dataclass(frozen=True)
class Trial:
    mutation: str
    description: str
    verdict: Verdict
    errors: tuple
    warnings: tuple

    @property
    def false_alarm(self):
        return self.verdict.sound and bool(self.errors)

    @property
    def missed(self):
        return not self.verdict.sound and not self.errors

    def __str__(self):
        ours = "; ".join(f"{f.rule}: {f.message}" for f in self.errors or self.warnings)
        theirs = "" if self.verdict.sound else re.sub(r"^\S*/", "", self.verdict.reason)
        return (
            f"{self.description}\n    llama.cpp: {self.verdict.outcome} {theirs[:160]}\n"
            f"    ggufscope: {'error' if self.errors else 'no error'} {ours[:300]}"
        )


def mutant(seed, number):
    """The mutation's name, what it did, and the model. Models and mutations take turns."""
    name = list(RECIPES)[number // len(MUTATIONS) % len(RECIPES)]
    mutation = MUTATIONS[number % len(MUTATIONS)]
    model = Tiny(dict(_original(name).keys), dict(_original(name).tensors))
    change = mutation(model, random.Random(f"{seed}/{number}"))
    return mutation.__name__, f"#{number} {name}: {mutation.__name__} {change}", model


def trials(seed, count, folder):
    for number in range(count):
        mutation, description, model = mutant(seed, number)
        path = model.write(Path(folder, "mutant.gguf"))
        findings = check(path).findings
        errors = tuple(f for f in findings if f.severity == "error")
        warnings = tuple(f for f in findings if f.severity == "warning")
        yield Trial(mutation, description, run_llama(path), errors, warnings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5000)
    options = parser.parse_args()
    tally = {mutation.__name__: Counter() for mutation in MUTATIONS}
    with tempfile.TemporaryDirectory() as folder:
        for trial in trials(options.seed, options.count, folder):
            tally[trial.mutation].update(
                mutants=1,
                sound=int(trial.verdict.sound),
                missed=int(trial.missed),
                false_alarms=int(trial.false_alarm),
                several_errors=int(len(trial.errors) > 1),
            )
            if trial.missed or trial.false_alarm:
                print("MISSED" if trial.missed else "FALSE ALARM", trial, flush=True)
    total = tally["all"] = sum(tally.values(), Counter())
    for mutation, counts in tally.items():
        print(f"{mutation:15}", *(f"{name} {count}" for name, count in counts.items()), sep="  ")
    agreement = 1 - (total["missed"] + total["false_alarms"]) / total["mutants"]
    print(f"agreement {agreement:.2%}")
    return agreement < AGREEMENT_NEEDED or total["false_alarms"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
