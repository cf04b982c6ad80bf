"""Reads a tensor's dims as formulas, by doubling each key in turn and seeing what moves."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from tests.loader.layout import short_key, split_name, survey
from tests.loader.mutants import model_keys

VOCABULARY = "vocabulary"


def _with_head_sizes(layout):
    """The keys, with the head sizes that the loader would derive written out."""
    keys, prefix = dict(layout.model.keys), f"{layout.model.architecture}."
    heads = np.ravel(keys.get(f"{prefix}attention.head_count", 0))[0]
    for name in ("key_length", "value_length") if heads else ():
        keys.setdefault(
            f"{prefix}attention.{name}", keys[f"{prefix}embedding_length"] // int(heads)
        )
    return keys


def _is_size(value):
    return np.asarray(value).dtype.kind in "iu" and np.any(value)


def dim_formulas(build, layout):
    """For each tensor, its dims as text. What cannot be read off stays a number."""
    model, keys = layout.model, _with_head_sizes(layout)
    sizes = [name for name in model_keys(keys, model.architecture) if _is_size(keys[name])]
    doubled = {}
    for name in sizes:
        twice = [n * 2 for n in keys[name]] if isinstance(keys[name], list) else keys[name] * 2
        doubled[name] = survey(build, replace(model, keys=keys | {name: twice})).tensors

    def describe(tensor, axis, length):
        moves = []
        for name, tensors in doubled.items():
            dims = tensors[tensor].dims if tensor in tensors else ()
            if len(dims) > axis and dims[axis] != length:
                values = np.ravel(keys[name])
                value = values[min(split_name(tensor)[1] or 0, len(values) - 1)]
                short = short_key(name, model.architecture).removeprefix("attention.")
                moves.append((short, int(value), dims[axis]))
        if not moves:
            return (
                VOCABULARY if length == len(keys.get("tokenizer.ggml.tokens", ())) else str(length)
            )
        return _fit(length, tuple(moves)) or f"{length}<{','.join(name for name, *_ in moves)}>"

    return {
        tensor: [describe(tensor, axis, length) for axis, length in enumerate(request.dims)]
        for tensor, request in layout.tensors.items()
    }


@cache
def _fit(length, moves):
    """The shortest sum of products that gives `length`, and each length after a doubling."""
    names, values, lengths = zip(*moves, strict=True)
    count = len(names)
    if not all(values) or count > 6:
        return None
    points = np.array(values) * (1 + np.vstack([np.zeros(count), np.eye(count)]))
    target = np.array([length, *lengths], float)
    powers = np.log2(np.maximum(target[1:], 1e-9) / max(length, 1e-9))
    if np.allclose(powers, powers.round()):
        factor = length / np.prod(points[0] ** powers.round())
        return _term(factor, zip(names, powers.round().astype(int), strict=True))
    products = [c for size in (1, 2, 3, 0) for c in combinations(range(count), size)]
    columns = np.array([points[:, list(product)].prod(axis=1) for product in products])
    for terms in range(2, min(count + 1, 4 if count < 6 else 3) + 1):
        choices = np.array(list(combinations(range(len(products)), terms)))
        matrices = columns[choices].transpose(0, 2, 1)
        factors = (np.linalg.pinv(matrices) @ target).round()
        exact = np.abs(np.einsum("cpt,ct->cp", matrices, factors) - target).max(axis=1) < 1e-6
        if exact.any():
            best = np.where(exact, np.abs(factors).sum(axis=1), np.inf).argmin()
            parts = zip(factors[best], choices[best], strict=True)
            text = " + ".join(_term(f, [(names[i], 1) for i in products[c]]) for f, c in parts)
            return text.replace("+ -1*", "- ").replace("+ -", "- ")
    return None


def _term(factor, powers):
    powers = list(powers)
    above = [name for name, power in powers for _ in range(power)]
    below = [name for name, power in powers for _ in range(-power)]
    if 0 < factor < 1 and np.isclose(1 / factor, round(1 / factor)):
        below.append(str(round(1 / factor)))
    elif not np.isclose(factor, 1) or not above:
        above.insert(0, f"{factor:g}")
    return "/".join(["*".join(above), *below])
