"""The caches and position encoding that llama.cpp makes for a model, against ours."""

import json
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ggufscope.architectures import spec_for
from ggufscope.architectures.positions import ROTARY
from ggufscope.text import ranges
from tests.loader.builds import Run, scratch
from tests.loader.layout import full_key, lay_out_again, suited
from tests.loader.mutants import model_keys
from tests.support.running import cli

_YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.attn_factor": 1.5}
_YARN |= {"rope.scaling.original_context_length": 160, "attention.sliding_window": 300}
_YARN |= {"rope.scaling.yarn_beta_fast": 20.0, "rope.scaling.yarn_beta_slow": 2.0}
_YARN |= {"rope.scaling.yarn_ext_factor": 0.5, "rope.scaling.yarn_attn_factor": 1.25}
_YARN |= {"rope.scaling.yarn_log_multiplier": 0.07}
_RARE = {"rope.freq_base": None, "rope.freq_base_swa": 777.0, "rope.scale_linear": 8.0}
_RARE |= {"rope.scaling.alpha": 3.0, "rope.scaling.finetuned": False}
_RARE |= {"attention.max_alibi_bias": 4.0}
PLAIN = Run(2048)
_LONG = Run(9000)  # beyond the largest window that is built in
SETTINGS = {"plain": ({}, PLAIN), "yarn": (_YARN, _LONG), "rare": (_RARE, Run(1000, 3, "f32"))}
"""Keys laid over a sample, whether its architecture reads them or not, and how it is run."""
_DEEP = 12
PAIRINGS = {-1: "none", 0: "normal", 2: "neox", 8: "mrope", 24: "vision", 40: "imrope"}
_INTEGERS = ("n_dims", "mode_id", "n_ctx_orig")
_REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")
_TABLES = {"position_embd": "learned", "attn_rel_b": "buckets"}


def cache_tensors(answer):
    """(bytes, rows, name) of each. Fixed rotation tables share their buffer, but are no cache."""
    return [words for words in answer.marked("cache") if "_rot_" not in words[2]]


def measure(build, model, run=PLAIN):
    """Plain data, or None if the build cannot run the model."""
    answer = build.ask(model, "measure", run)
    if not answer.ok:
        return None
    found = facts_in(answer)
    if f"{model.architecture}.num_loops" in model.keys:
        # The graph numbers the passes, and `rope` the blocks that are stored.
        count = model.keys[f"{model.architecture}.block_count"]
        rope = found["rope"].items()
        found["rope"] = {line: sorted({n % count for n in passes}) for line, passes in rope}
    # This table is computed with before it is looked up, so the graph does not name it.
    found["others"] += ["relative"] * any("attn_rel_bias." in name for name in model.tensors)
    return found


def facts_in(answer):
    # An indexer may pair its channels in another way, and the model's own pairing comes first.
    ((pairing,),) = answer.marked("pairing")
    # Where each position axis has a rotation of its own, the widest is that of the text.
    rotations = sorted(answer.marked("rope"), key=lambda w: (w[3] == pairing, int(w[2])))
    last = {int(block): tuple(arguments) for block, *arguments in rotations}
    blocks = defaultdict(list)
    for block, arguments in sorted(last.items()):
        blocks[" ".join(arguments)].append(block)
    tables = " ".join(" ".join(words) for words in answer.marked("table"))
    others = [encoding for table, encoding in _TABLES.items() if table in tables]
    others += ["alibi"] * any(float(bias) for _, bias in answer.marked("attention"))
    return {
        "cache": sum(int(size) for size, _, name, *_ in cache_tensors(answer)),
        "pairing": int(pairing),
        "rope": dict(blocks),
        "others": others,
        "softmax": sorted({float(scale) for scale, _ in answer.marked("attention")}),
    }


def rope_arguments(line):
    """A key of `measure(...)["rope"]`, under the names that the `rope` command gives them."""
    factors, *numbers = line.split()
    return {
        **dict(zip(_INTEGERS, map(int, numbers[:3]), strict=True)),
        **dict(zip(_REALS, map(float, numbers[3:9]), strict=True)),
        "sections": list(map(int, numbers[9:])) if any(map(int, numbers[9:])) else None,
        "factor_tensor": None if factors == "-" else factors,
    }


def _report(*arguments):
    result = cli(*arguments, "--json")
    return json.loads(result.out) if result.raw else {"declined": result.err.strip()}


def cache_differences(path, facts, run):
    flags = "--context", run.context, "--sequences", run.sequences, "--cache-type", run.cache_type
    report = _report("memory", path, *flags)
    if (ours := report.get("kv_cache_bytes")) != facts["cache"]:
        parts = [
            f"{p['kind']} {ranges(p['layers'])}: {p['bytes']}" for p in report.get("caches", [])
        ]
        why = report["declined"] or "; ".join(parts)
        yield f"cache: llama.cpp {facts['cache']} bytes, ours {ours} ({why})"


def _same(ours, theirs):
    if isinstance(theirs, float) and ours is not None:
        return math.isclose(ours, theirs, rel_tol=1e-5)
    return ours == theirs or (theirs is None and ours == [0, 0, 0, 0])


def _claims_rope(report):
    """No report shows this of a model that has no attention."""
    spec = spec_for(report.get("architecture"))
    return spec and spec.position.scheme in ROTARY


def position_differences(path, facts, run):
    report = _report("rope", path, "--context", run.context)
    encoding = report.get("encoding", "unknown")
    if PAIRINGS[facts["pairing"]] == "none" and not facts["rope"] and _claims_rope(report):
        yield "position: llama.cpp has no RoPE for it, and the record has"
    expected = facts["others"] or ["rope" if facts["rope"] else "none"]
    if encoding not in expected and not (facts["rope"] and encoding == "rope"):
        yield f"position: llama.cpp {expected[0]}, ours {encoding}"
        return
    groups = [group for group in (report, report["sliding"]) if group]
    ours = {block: group for group in groups for block in group["layers"] or ()}
    theirs = sorted(block for blocks in facts["rope"].values() for block in blocks)
    if sorted(ours) != theirs:
        yield f"position: llama.cpp rotates blocks {theirs}, ours {sorted(ours)}"
        return
    for line, blocks in facts["rope"].items():
        arguments = rope_arguments(line)
        for name, value in arguments.items():
            if wrong := [block for block in blocks if not _same(ours[block][name], value)]:
                found = ours[wrong[0]][name]
                yield f"position: {name} in blocks {ranges(wrong)}: llama.cpp {value}, ours {found}"
    if report["rotates_last"] and facts["softmax"]:
        scale = report["softmax_factor"] / report["head_size"] ** 0.5
        if not any(_same(scale, theirs) for theirs in facts["softmax"]):
            yield f"position: softmax scale: llama.cpp {facts['softmax']}, ours {scale:.7g}"


def overlay(model, keys):
    changed = model.keys | {full_key(name, model.architecture): v for name, v in keys.items()}
    return replace(model, keys={name: v for name, v in changed.items() if v is not None})


def _fixes_block_count(sample, model):
    own = [name for name in model_keys(model.keys, model.architecture) if "sections" not in name]
    return "block_count" in sample.keys or any(np.ndim(model.keys[name]) for name in own)


def measure_all(build, sample, layout):
    """The facts under each of the settings that the build can run the sample with."""
    found = {}
    for name, (keys, usual) in SETTINGS.items():
        run = suited(build, sample, usual)
        if name == "yarn" and not _fixes_block_count(sample, layout.model):
            # More blocks show the period of a pattern.
            deep = lay_out_again(build, sample, layout, {"block_count": _DEEP})
            if not deep.failure and (facts := measure(build, overlay(deep.model, keys), run)):
                found[name] = facts | {"blocks": _DEEP}
                continue
        if facts := measure(build, overlay(layout.model, keys), run):
            found[name] = facts
    return found


COMPARISONS = {"cache": cache_differences, "position": position_differences}


def differences(model, measured, topics=tuple(COMPARISONS)):
    """Lines that begin with their topic. `measured` comes from `measure_all`."""
    for name, facts in measured.items():
        keys, run = SETTINGS[name]
        deep = {"block_count": facts["blocks"]} if "blocks" in facts else {}
        path = overlay(model, keys | deep).write(scratch() / "measured.gguf")
        where = f" [{name} settings{f', {_DEEP} blocks' if deep else ''}]"
        for topic in topics:
            yield from (line + where for line in COMPARISONS[topic](path, facts, run))
