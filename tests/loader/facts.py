"""The caches and position encoding that llama.cpp makes for a model, against ours."""

import json
import math
from collections import defaultdict

from ggufscope.text import ranges
from tests.loader.builds import scratch
from tests.support.running import cli

CONTEXT = 2048
PAIRINGS = {-1: "none", 0: "normal", 2: "neox", 8: "mrope", 24: "vision", 40: "imrope"}
_INTEGERS = ("n_dims", "mode_id", "n_ctx_orig")
_REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")
_TABLES = {"position_embd": "learned", "attn_rel_b": "buckets"}


def cache_tensors(answer):
    """(bytes, rows, name) of each. Fixed rotation tables share their buffer, but are no cache."""
    return [words for words in answer.marked("cache") if "_rot_" not in words[2]]


def measure(build, model):
    """Plain data, or None if the build cannot run the model."""
    answer = build.ask(model, "measure", CONTEXT)
    if not answer.ok:
        return None
    last = {int(block): tuple(arguments) for block, *arguments in answer.marked("rope")}
    blocks = defaultdict(list)
    for block, arguments in sorted(last.items()):
        blocks[" ".join(arguments)].append(block)
    tables = " ".join(" ".join(words) for words in answer.marked("table"))
    others = [encoding for table, encoding in _TABLES.items() if table in tables]
    others += ["alibi"] * any(float(bias) for _, bias in answer.marked("attention"))
    return {
        "cache": sum(int(size) for size, _, name, *_ in cache_tensors(answer)),
        "pairing": int(answer.marked("pairing")[0][0]),
        "rope": dict(blocks),
        "others": others,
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


def _report(command, path):
    result = cli(command, path, "--context", CONTEXT, "--json")
    return json.loads(result.out) if result.raw else {"declined": result.err.strip()}


def cache_differences(path, facts):
    report = _report("memory", path)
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


def position_differences(path, facts):
    report = _report("rope", path)
    encoding = report.get("encoding", "unknown")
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
        for name, value in rope_arguments(line).items():
            if wrong := [block for block in blocks if not _same(ours[block][name], value)]:
                found = ours[wrong[0]][name]
                yield f"position: {name} in blocks {ranges(wrong)}: llama.cpp {value}, ours {found}"


def differences(model, facts):
    path = model.write(scratch() / "measured.gguf")
    return [*cache_differences(path, facts), *position_differences(path, facts)]
