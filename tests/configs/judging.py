"""Judges a case twice: by llama.cpp's output against transformers', and by `diff` with no run."""

import json
import os
import re
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ggufscope.compare.checkpoint.conversion import ConversionComparison
from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.results import tensor_verdict
from ggufscope.compare.run import outputs
from ggufscope.progress import no_progress
from tests.support.llama import ask

BUILDS = ("GGUFSCOPE_LLAMA_CPP", "GGUFSCOPE_LLAMA_CPP_CURRENT")
UNCHANGING = r"general\.|tokenizer\.|.*output_labels"


def cases(folder):
    """Return a model's cases, the unchanged one first."""
    found = (path.parent for path in folder.glob("*/case.json"))
    return sorted(found, key=lambda case: int(case.name))


def outcome(case):
    """Return case.json, with what the run showed: "agrees", "disagrees" or "does not run"."""
    path = case / "case.json"
    found = json.loads(path.read_text())
    if "outcome" not in found:
        found |= _run(case, found["kind"])
        path.write_text(json.dumps(found))
    return found


def _run(case, kind):
    """The older build is three times as fast. Where it does not agree, the current one decides."""
    expected = np.load(case / "expected.npy")
    with ExitStack() as closing:
        model = open_either(str(case / "model.gguf"), closing)
        size = {key.partition(".")[2]: field.value for key, field in model.fields.items()}
        allowed = outputs.limits([model], size["block_count"], "F32").outputs
    # Many cases have the same file, but for the name, which the converter takes from the folder.
    content, start = (case / "model.gguf").read_bytes(), model.tensors[0].data_offset
    own = {key: f.value for key, f in model.fields.items() if not re.match(UNCHANGING, key)}
    digest = zlib.crc32(content[start:], zlib.crc32(repr(own).encode()))
    for build in BUILDS:
        output = case.parent / f"{build}-{digest}"
        if not output.exists():
            fields, installed = (kind, case.parent / "ids", output), Path(os.environ[build])
            status, log = ask("logits_driver.c", case / "model.gguf", *fields, installed=installed)
            if status:
                reason = re.search(r".*(error|GGML_ASSERT|failed).*", log)
                found = {"outcome": "does not run", "reason": reason[0][-200:] if reason else ""}
                continue
        pair = np.fromfile(output, np.float32).reshape(len(expected), -1), expected, allowed
        if kind == "generation":  # `--run` compares its choices, which no common factor changes
            pair[0][:] *= expected.std() / pair[0].std()
        if kind in ("logits", "generation"):
            compared = outputs.compare_logits(*pair, experts=size.get("expert_count", 0) > 0)
        else:
            compared = outputs.compare_vectors(kind, *pair, pooled=kind == "scores")
        if compared.first_position is None:
            return {"outcome": "agrees", "error": compared.error}
        found = {"outcome": "disagrees", "error": compared.error}
    return found


def faults(case):
    """Return the verdict of each setting and tensor that does not match."""
    with ExitStack() as closing:
        sides = (open_either(str(name), closing) for name in (case / "model.gguf", case))
        comparison = ConversionComparison(*sides, values=True)
        tensors = comparison.tensors(re.compile(""), None, no_progress)
    found = {item.name: item.verdict for item in comparison.settings}
    found |= {n: tensor_verdict(t) for n, t in tensors.items() if t.status != "unread"}
    found |= dict.fromkeys(comparison.problems, "not-verified")
    return {name: verdict for name, verdict in found.items() if verdict != "matches"}
