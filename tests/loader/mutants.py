"""Seeded changes to a model that the loader laid out: the faults that converters make."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from tests.loader.files import ModelFile
from tests.loader.layout import is_scale, lay_out_again, plausible, short_key, split_name
from tests.loader.sample import WIDE_HEADS

RELATIVE = "laid out with"
REACHES = ONE_BLOCK, ALL_BLOCKS, OUTSIDE, KEYS, LAID_OUT = (
    "a tensor in one block",
    "a tensor in all blocks",
    "a tensor outside the blocks",
    "a key",
    "laid out again",
)
_STRAYS = """
    attn_q.bias attn_k.bias attn_qkv.weight attn_qkv.bias attn_output.bias attn_q_norm.weight
    attn_k_norm.weight attn_norm.bias attn_sinks.weight attn_gate.weight attn_rot_embd.weight
    post_attention_norm.weight post_ffw_norm.weight ffn_norm.weight ffn_gate.weight ffn_gate.bias
    ffn_up.bias ffn_down.bias ffn_gate_inp.weight ffn_gate_inp_shexp.weight exp_probs_b.bias
    ffn_up_shexp.weight ffn_down.scale ssm_norm.weight nextn.enorm.weight
"""
_GLOBAL_STRAYS = """
    output.weight output.bias output_norm.bias rope_freqs.weight position_embd.weight
    token_types.weight token_embd_norm.weight cls.output.weight
"""


@dataclass(frozen=True)
class Mutant:
    kind: str
    subject: str
    model: ModelFile

    def __str__(self):
        return f"{self.kind}: {self.subject}"


def by_role(names):
    roles = defaultdict(list)
    for name in sorted(names, key=lambda name: (split_name(name)[0], split_name(name)[1] or 0)):
        roles[split_name(name)[0]].append(name)
    return roles


def model_keys(names, architecture):
    return sorted(name for name in names if name.startswith((f"{architecture}.", "xielu.")))


def _scopes(role, names, rng):
    """The role in every block, and in one."""
    if len(names) == 1:
        return [(names[0], names)]
    one = rng.choice(names)
    return [(f"{role} in all blocks", names), (one, [one])]


def with_tensors(model, changed):
    tensors = {name: dims for name, dims in (model.tensors | changed).items() if dims is not None}
    return replace(model, tensors=tensors)


def with_key(model, name, value):
    keys = {key: v for key, v in (model.keys | {name: value}).items() if v is not None}
    return replace(model, keys=keys)


def _misshaping(dims, rng):
    axis = rng.randrange(len(dims))

    def along(change):
        return lambda old: tuple(change(n) if i == axis else n for i, n in enumerate(old))

    ways = [along(lambda n: n * 2), along(lambda n: n // 2 or 3), along(lambda n: n + 1)]
    return rng.choice([*ways, lambda old: old[::-1]] if dims[::-1] != dims else ways)


def _present_tensors(layout, rng):
    model = layout.model
    for role, names in by_role(model.tensors).items():
        for subject, chosen in _scopes(role, names, rng):
            yield Mutant("tensor missing", subject, with_tensors(model, dict.fromkeys(chosen)))
            misshape = _misshaping(model.tensors[chosen[0]], rng)
            wrong = {name: misshape(model.tensors[name]) for name in chosen}
            described = f"{subject} as {list(wrong[chosen[0]])}"
            yield Mutant("tensor misshapen", described, with_tensors(model, wrong))
        subject, chosen = rng.choice(_scopes(role, names, rng))
        types = model.types | dict.fromkeys(chosen, "F16")
        yield Mutant("tensor as F16", subject, replace(model, types=types))


def _offered(layout, rng):
    """The absent optional tensors by role, with only two of the many scales."""
    usable = [name for name, request in layout.tensors.items() if min(request.dims, default=0) > 0]
    roles = by_role(name for name in usable if name not in layout.model.tensors)
    scales = [role for role in roles if is_scale(role)]
    kept = rng.sample(scales, min(2, len(scales)))
    return {role: names for role, names in roles.items() if not is_scale(role) or role in kept}


def _optional_tensors(layout, rng):
    for role, names in _offered(layout, rng).items():
        subject, chosen = rng.choice(_scopes(role, names, rng))
        right = {name: layout.tensors[name].dims for name in chosen}
        yield Mutant("optional tensor", subject, with_tensors(layout.model, right))
        misshape = _misshaping(right[chosen[0]], rng)
        wrong = {name: misshape(dims) for name, dims in right.items()}
        described = f"{subject} as {list(wrong[chosen[0]])}"
        yield Mutant("optional tensor misshapen", described, with_tensors(layout.model, wrong))


def _extra_tensors(layout, rng):
    model = layout.model
    blocks = sorted({split_name(name)[1] for name in model.tensors if name.startswith("blk.")})
    width = model.keys.get(f"{model.architecture}.embedding_length", 1)
    groups = [(name, [name], (width,)) for name in rng.sample(_GLOBAL_STRAYS.split(), 2)]
    for role in rng.sample(_STRAYS.split(), 4) if blocks else ():
        names = [f"blk.{block}.{role}" for block in blocks]
        groups.append((*rng.choice(_scopes(role, names, rng)), (width,)))
    # What some blocks have, in a block of another kind; and something in a block too many.
    roles = {r: n for r, n in by_role(model.tensors).items() if n[0].startswith("blk.")}
    partial = [role for role, names in roles.items() if len(names) < len(blocks)]
    for role in rng.sample(partial, min(4, len(partial))):
        name = rng.choice([n for b in blocks if (n := f"blk.{b}.{role}") not in roles[role]])
        groups.append((name, [name], model.tensors[roles[role][0]]))
    for role in rng.sample(list(roles), min(1, len(roles))):
        name = f"blk.{blocks[-1] + 1}.{role}"
        groups.append((name, [name], model.tensors[roles[role][0]]))
    for subject, names, dims in groups:
        if not any(name in layout.tensors for name in names):
            yield Mutant("extra tensor", subject, with_tensors(model, dict.fromkeys(names, dims)))


def _plain(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _like(original, value):
    """`value`, with the stored type of `original`."""
    if isinstance(original, np.ndarray | np.generic):
        return np.array(value, original.dtype)[()]
    return value


def _retyped(value, rng):
    plain = _plain(value)
    first = plain[0] if isinstance(plain, list) else plain
    if isinstance(first, str):
        return 1
    others = {bool: (np.uint8, np.uint32), float: (np.float64, np.int32)}
    kinds = others.get(type(first), (np.int64, np.uint64, np.float32, np.uint16, np.int32))
    return np.array(plain).astype(rng.choice(kinds))[()]


def shown(value):
    return f"{value.dtype} {value.tolist()}" if hasattr(value, "dtype") else repr(value)


def _new_values(stored, blocks, rng):
    """(kind, new value) for one key."""
    value = _plain(stored)
    yield "key dropped", None
    yield "key retyped", _retyped(stored, rng)
    if isinstance(value, bool):
        yield "key flipped", not value
    elif isinstance(value, int | float):
        yield "key doubled", _like(stored, value * 2 or value + 1)
        if value:
            yield "key zeroed", _like(stored, value * 0)
        if isinstance(value, int) and rng.random() < 0.5:
            yield "key as array", [value] * blocks
    elif isinstance(value, list):
        if len(value) > 1:
            yield "array shortened", _like(stored, value[:-1])
        if not isinstance(value[0], str):
            at = rng.randrange(len(value))
            item = type(value[at])(not value[at])
            yield "item switched", _like(stored, [*value[:at], item, *value[at + 1 :]])
        if not isinstance(value[0], str | bool):
            at = rng.choice([at for at, item in enumerate(value) if item] or [0])
            yield "item doubled", _like(stored, [*value[:at], value[at] * 2, *value[at + 1 :]])


def _present_keys(layout, rng):
    model = layout.model
    blocks = model.keys.get(f"{model.architecture}.block_count", 1)
    for name in model_keys(model.keys, model.architecture):
        for kind, value in _new_values(model.keys[name], blocks, rng):
            short = short_key(name, model.architecture)
            subject = short if value is None else f"{short} = {shown(value)}"
            yield Mutant(kind, subject, with_key(model, name, value))


def _optional_keys(layout, rng):
    model = layout.model
    given = {short_key(name, model.architecture): value for name, value in model.keys.items()}
    for name in model_keys(set(layout.keys) - set(model.keys), model.architecture):
        short = short_key(name, model.architecture)
        value = plausible(short, layout.keys[name], given)
        if value is not None:
            kind, value = rng.choice([("key added", value), ("key retyped", _retyped(value, rng))])
            yield Mutant(kind, f"new {short} = {shown(value)}", with_key(model, name, value))


def faults(layout, seed):
    """Mutants that follow from the layout alone."""
    makers = _present_tensors, _optional_tensors, _extra_tensors, _present_keys, _optional_keys
    for make in makers:
        yield from make(layout, random.Random(f"{seed} {layout.model.architecture}"))


def _relatives(build, sample, layout, seed):
    """Other sizes and other optional tensors, with the rest laid out again to suit them.

    That takes time, so each is a function. It gives None if nothing new comes of the change.
    """
    model, rng = layout.model, random.Random(f"{seed} {sample.name}")

    def resized(keys):
        again = lay_out_again(build, sample, layout, keys)
        subject = ", ".join(f"{name} = {value}" for name, value in keys.items())
        differs = not again.failure and again.model.tensors != model.tensors
        return Mutant(RELATIVE, subject, again.model) if differs else None

    def extended(role, names):
        again = lay_out_again(build, sample, layout, tensors=role)
        differs = not again.failure and set(again.model.tensors) != {*model.tensors, *names}
        return Mutant(RELATIVE, role, again.model) if differs else None

    sizes = [WIDE_HEADS, {"attention.key_length": 24}, {"attention.value_length": 24}]
    for name in model_keys(model.keys, model.architecture):
        if type(value := model.keys[name]) is int and value:
            other = rng.choice([value * 2, value // 2 or 3])
            sizes.append({short_key(name, model.architecture): other})
    if sample.target:  # which would have to change too
        sizes = [keys for keys in sizes if not any("embedding_length" in name for name in keys)]
    yield from (partial(resized, keys) for keys in sizes)
    yield from (partial(extended, *offer) for offer in _offered(layout, rng).items())


def mutants(build, sample, layout, seed, count=None):
    """All of a sample's mutants, or `count` of them, each as likely as any other."""
    pool = [*faults(layout, seed), *_relatives(build, sample, layout, seed)]
    if count:
        random.Random(f"{seed} {sample.name} selection").shuffle(pool)
    made = (entry if isinstance(entry, Mutant) else entry() for entry in pool)
    return islice(filter(None, made), count or None)


def changes(before, after):
    """The entries of one mapping that differ from another's. None stands for a removed one."""
    changed = {n: v for n, v in after.items() if v is not before.get(n) and _differs(before, n, v)}
    return changed | dict.fromkeys(name for name in before if name not in after)


def _differs(mapping, name, value):
    return name not in mapping or shown(mapping[name]) != shown(value)


def reach(model, mutant):
    """One of REACHES: where a mutant differs from its model."""
    if mutant.kind == RELATIVE:
        return LAID_OUT
    changed = changes(model.tensors, mutant.model.tensors)
    changed |= changes(model.types, mutant.model.types)
    blocks = {split_name(name)[1] for name in changed}
    if not blocks:
        return KEYS
    return OUTSIDE if blocks == {None} else ONE_BLOCK if len(blocks) == 1 else ALL_BLOCKS
