"""Lets the loader lay a sample out. Nothing here looks at our own records."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from tests.loader.builds import SHORT, Answer
from tests.loader.files import ModelFile
from tests.loader.sample import ON_DEMAND, USUAL
from tests.support.vocabularies import sentencepiece

FLAGS = {1: "optional", 4: "skipped", 16: "any-shape-of-this-size"}
"""The flags of llama_model_loader::create_tensor that say something about a file."""
_UNPREFIXED = ("general.", "tokenizer.", "xielu.")
_COUNTS = ("count", "interval", "layers", "type", "step", "func")
_ROUNDS = 60


class Request(NamedTuple):
    dims: tuple
    flags: int

    @property
    def required(self):
        return not self.flags & 1


class Reading(NamedTuple):
    type: str
    required: bool


@dataclass(frozen=True)
class Layout:
    """A model, and all that the loader asks for when it is given that model."""

    model: ModelFile
    keys: dict  # full name: Reading
    tensors: dict  # name: Request
    sought: tuple = ()  # tensors whose presence or shape the loader looks at first
    failure: str = ""
    needed: tuple = ()  # optional roles that were added because the graph fails without them


@cache
def split_name(name):
    """(role, block) of a tensor: `blk.3.attn_q.weight` is (`attn_q.weight`, 3)."""
    if found := re.fullmatch(r"(.*?)\.(\d+)\.(.*)", name):
        stack = "" if found[1] == "blk" else f"{found[1]}.#."
        return stack + found[3], int(found[2])
    return name, None


def full_key(name, architecture):
    return name if name.startswith(_UNPREFIXED) else f"{architecture}.{name}"


def short_key(name, architecture):
    return name.removeprefix(f"{architecture}.")


@cache
def _vocabulary():
    return sentencepiece()


def file_keys(architecture, keys):
    """Short keys as a file has them, with a name and a vocabulary."""
    general = {"general.architecture": architecture, "general.name": "sample"}
    named = {full_key(name, architecture): value for name, value in keys.items()}
    return {k: v for k, v in (general | _vocabulary() | named).items() if v is not None}


def survey(build, model):
    answer: Answer = build.ask(model, "survey")
    keys, tensors = {}, {}
    for name, kind, required in answer.marked("key"):
        before = keys.get(name, Reading("raw", False))
        kinds = dict.fromkeys(k for k in (*before.type.split(","), kind) if k != "raw")
        keys[name] = Reading(",".join(kinds) or "raw", before.required or required == "1")
    for name, flags, *dims in answer.marked("tensor"):
        request = Request(tuple(map(int, dims)), int(flags) & sum(FLAGS))
        if name not in tensors or (request.required and not tensors[name].required):
            tensors[name] = request
    sought = tuple(dict.fromkeys(name for (name,) in answer.marked("sought")))
    return Layout(model, keys, tensors, sought, "" if answer.ok else answer.reason)


def _matches(name, patterns):
    return any(fnmatchcase(n, p) for p in patterns.split() for n in (name, split_name(name)[0]))


def _wanted(sample, layout):
    def included(name, request):
        kept = name in layout.sought or name in layout.model.tensors
        chosen = kept or _matches(name, sample.tensors)
        usable = min(request.dims, default=0) > 0 and not _matches(name, sample.without)
        return (request.required and min(request.dims, default=0) >= 0) or (chosen and usable)

    return sample.shapes | {n: r.dims for n, r in layout.tensors.items() if included(n, r)}


def plausible(name, reading, keys):
    """A value for a key that the sample does not give: from the table, or else by its type."""
    kind, blocks = re.split("[|,]", reading.type)[0], keys.get("block_count") or 1
    if name.endswith("_pattern") and "[" in reading.type.replace("ignored[]", ""):
        return [block % 2 == 0 for block in range(blocks)]
    by_type = {"u32": 2 if name.endswith(_COUNTS) else 32, "bool": True}
    by_type["f32"] = 1e-5 if "eps" in name else 0.5
    return ON_DEMAND.get(name, by_type.get(kind))


def lay_out(build, sample, start=None):
    """Ask, give the loader what it asked for, and ask again, until it wants nothing new.

    `start` is a model to begin from, which saves rounds.
    """
    architecture = sample.architecture
    keys = USUAL | sample.keys
    tensors = start.tensors if start else sample.shapes
    for _ in range(_ROUNDS):
        types = {n: kind for n in tensors for p, kind in sample.types.items() if _matches(n, p)}
        layout = survey(build, ModelFile(file_keys(architecture, keys), tensors, types))
        read = {short_key(name, architecture): r for name, r in layout.keys.items()}
        wanted = _wanted(sample, layout)
        required = [name for name, r in read.items() if r.required and name not in keys]
        lacking = [n for n in required if full_key(n, architecture) not in layout.model.keys]
        if layout.failure and lacking:
            if (value := plausible(lacking[-1], read[lacking[-1]], keys)) is None:
                return layout
            keys = keys | {lacking[-1]: value}
        elif layout.tensors and [*wanted.items()] != [*tensors.items()]:
            tensors = wanted
        else:
            used = {name: v for name, v in keys.items() if name in read or name in sample.keys}
            return replace(layout, model=replace(layout.model, keys=file_keys(architecture, used)))
    return replace(layout, failure="the loader's requests do not settle")


def lay_out_again(build, sample, layout, keys=None, tensors=""):
    """The same model with other keys or more optional tensors, consistent in the loader's eyes."""
    architecture = sample.architecture
    present = {short_key(name, architecture): v for name, v in layout.model.keys.items()}
    changed = replace(sample, keys=sample.keys | present | (keys or {}))
    return lay_out(build, replace(changed, tensors=f"{sample.tensors} {tensors}"), layout.model)


def is_scale(name):
    """One of the quantization scales that the loader offers beside nearly every matrix."""
    return name.endswith((".scale", ".input_scale", ".k_scale", ".v_scale"))


def lay_out_to_run(build, sample):
    """Also adds the fewest optional tensors without which the graph fails, if any will do."""
    layout = lay_out(build, sample)
    if layout.failure or verdict(build, sample, layout.model).ok:
        return layout

    def running(roles):
        again = lay_out_again(build, sample, layout, tensors=" ".join(roles))
        return not again.failure and verdict(build, sample, again.model).ok and again

    absent = [n for n in layout.tensors if n not in layout.model.tensors and not is_scale(n)]
    everywhere = list(dict.fromkeys(split_name(name)[0] for name in absent))
    in_blocks = [role for role in everywhere if role not in absent]
    unfused = [role for role in in_blocks if not re.search("qkv|gate_up|beta_alpha", role)]
    roles = next((roles for roles in (in_blocks, unfused, everywhere) if running(roles)), None)
    if roles is None:
        return layout
    for role in list(roles):
        if running(fewer := [other for other in roles if other != role]):
            roles = fewer
    return replace(running(roles), needed=tuple(roles))


def suited(build, sample, run):
    """`run`, with what this sample needs in order to run."""
    target = sample.target and lay_out(build, sample.target).model
    return run._replace(flash_attention=sample.flash_attention, target=target)


def verdict(build, sample, model):
    return build.ask(model, "run", suited(build, sample, SHORT))
