"""What the loader wants of a sample, in a few lines."""

import re
import textwrap
from collections import defaultdict
from functools import cache

from ggufscope.text import ranges
from tests.loader import facts
from tests.loader.builds import builds, knowing
from tests.loader.formulas import dim_formulas
from tests.loader.layout import (
    FLAGS,
    is_scale,
    lay_out,
    lay_out_to_run,
    short_key,
    split_name,
    suited,
    survey,
    verdict,
)
from tests.loader.mutants import model_keys
from tests.loader.sample import Sample

LEGEND = """\
Keys: ! is required, and :TYPE is how the loader reads it (u32 if nothing is said).
Tensors: ? is optional and absent, + optional and in the sample; dims are in GGUF order.
Dims name keys without `attention.`; 12<a,b> is a length that depends on a and b.
--all adds the optional .scale, .input_scale, .k_scale and .v_scale, and the keys read for all."""


def _wrapped(title, items):
    text = f"{title}: {' '.join(items)}"
    return (
        textwrap.wrap(text, 160, subsequent_indent="    ", break_on_hyphens=False) if items else []
    )


@cache
def read_for_all(build):
    """The keys that the loader reads for architectures as unlike as these."""
    layouts = [lay_out(build, Sample(name)) for name in ("gpt2", "gemma")]
    return set.intersection(
        *({short_key(k, x.model.architecture) for k in x.keys} for x in layouts)
    )


def _key(name, layout):
    reading, value = layout.keys.get(name), layout.model.keys.get(name)
    text = "!" * bool(reading and reading.required) + short_key(name, layout.model.architecture)
    text += f":{reading.type}" if reading and reading.type != "u32" else ""
    shown = value.tolist() if hasattr(value, "tolist") else value
    return text if value is None else f"{text}={shown}".replace(" ", "")


def _keys(build, layout, everything):
    architecture, given = layout.model.architecture, layout.model.keys
    read = [name for name in layout.keys if name in model_keys(layout.keys, architecture)]
    hidden = set() if everything else read_for_all(build)
    absent = [n for n in read if n not in given and short_key(n, architecture) not in hidden]
    unread = [name for name in model_keys(given, architecture) if name not in read]
    yield from _wrapped("keys given", [_key(name, layout) for name in read if name in given])
    yield from _wrapped("also read", [_key(name, layout) for name in absent])
    yield from _wrapped("given, never read", [_key(name, layout) for name in unread])


def folded(layout, dims):
    """{blocks: {(mark, dims, notes): roles}}, in the loader's order."""
    places = defaultdict(list)
    for name, request in layout.tensors.items():
        role, block = split_name(name)
        mark = "" if request.required else "+" if name in layout.model.tensors else "?"
        notes = " ".join(word for flag, word in FLAGS.items() if request.flags & flag & ~1)
        places[role, mark, ", ".join(map(str, dims[name])), notes].append(block)
    groups = defaultdict(lambda: defaultdict(list))
    for (role, *rest), blocks in places.items():
        groups[() if blocks == [None] else tuple(sorted(blocks))][tuple(rest)].append(role)
    return groups


def _tensors(layout, dims, everything):
    for blocks, rows in folded(layout, dims).items():
        lines = []
        for (mark, shape, notes), roles in rows.items():
            names = [mark + r for r in roles if everything or mark != "?" or not is_scale(r)]
            lines += [f"  {' '.join(names)} [{shape}] {notes}".rstrip()] if names else []
        if lines:
            yield f"blocks {ranges(blocks)}:" if blocks else "outside the blocks:"
            yield from lines
    yield from _wrapped("optional to the loader, but the graph fails without", layout.needed)
    sought = [name for name in layout.sought if not is_scale(name)]
    sought = [name + "(absent)" * (name not in layout.model.tensors) for name in sought]
    yield from _wrapped("looked for first", sought)


def _facts(build, sample, model):
    run = suited(build, sample, facts.PLAIN)
    found = facts.measure(build, model, run)
    if found is None:
        yield f"cannot be measured: {build.ask(model, 'measure', run).reason}"
        return
    yield f"RoPE type: {' and '.join([facts.PAIRINGS[found['pairing']], *found['others']])}"
    usual = {"freq_scale": 1, "attn_factor": 1, "beta_fast": 32, "beta_slow": 1}
    for line, blocks in found["rope"].items():
        arguments = facts.rope_arguments(line)
        mode = facts.PAIRINGS[arguments.pop("mode_id")]
        shown = [f"{name}={v}" for name, v in arguments.items() if v and v != usual.get(name)]
        yield f"  blocks {ranges(blocks)} rotate: {mode} {' '.join(shown)}"
    yield f"cache for {facts.PLAIN.context} tokens, f16: {found['cache']} bytes"
    parts = defaultdict(list)
    for size, rows, *name in facts.cache_tensors(build.ask(model, "measure", run)):
        stem = " ".join(name).rstrip("0123456789")
        block = " ".join(name).removeprefix(stem)
        parts[stem, int(rows), int(size) // max(int(rows), 1)].append(int(block or 0))
    for (stem, rows, row_bytes), blocks in parts.items():
        yield f"  {stem}{{{ranges(blocks)}}}: {rows} x {row_bytes} bytes"


def _differences(build, sample, layout):
    """How another build takes the same file."""
    other, architecture = survey(build, layout.model), sample.architecture
    yield f"{build.name}: {verdict(build, sample, layout.model).reason}"
    if other.failure:
        return
    ours, theirs = ({_key(k, x) for k in model_keys(x.keys, architecture)} for x in (layout, other))
    common = read_for_all(builds()[0]) ^ read_for_all(build) | {"expert_used_count"}
    for title, keys in (("does not read", ours - theirs), ("reads", theirs - ours)):
        own = [key for key in sorted(keys) if re.split("[:=]", key)[0] not in common]
        yield from _wrapped(f"  {title}", own)

    def requests(x):
        kept = {name: r for name, r in x.tensors.items() if not is_scale(name)}
        return {(n, "?" * (not r.required), str(list(r.dims))) for n, r in kept.items()}

    ours, theirs = requests(layout), requests(other)
    for title, rows in (("does not ask for", ours - theirs), ("asks for", theirs - ours)):
        roles = {f"{mark}{split_name(name)[0]}{dims.replace(' ', '')}" for name, mark, dims in rows}
        yield from _wrapped(f"  {title}", sorted(roles))
    run = suited(build, sample, facts.PLAIN)
    if found := facts.measure(build, layout.model, run):
        current = facts.measure(builds()[0], layout.model, run) or {}
        yield from (f"  {name}: {v}" for name, v in found.items() if v != current.get(name))


def show(sample, everything=False):
    build, *others = knowing(sample.architecture)
    layout = lay_out_to_run(build, sample)
    outcome = layout.failure or verdict(build, sample, layout.model).reason
    only = "" if others or len(builds()) == 1 else " only"
    yield f"== {sample.name} ({build.name}{only}): {outcome}"
    yield from _keys(build, layout, everything)
    yield from _tensors(layout, dim_formulas(build, layout), everything)
    if not layout.failure:
        yield from _facts(build, sample, layout.model)
    for other in others if not layout.failure else ():
        yield from _differences(other, sample, layout)
