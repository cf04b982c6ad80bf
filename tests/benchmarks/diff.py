"""What a large tokenizer adds to `diff`, and what 60,000 tensors that all differ cost.

With the folder of another checkout as an argument, the second is measured for that one too.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.inputs import vocabulary
from tests.benchmarks.measure import compare, run_once, show
from tests.support.builder import Blob, File, Quant
from tests.support.running import command_line
from tests.support.tokenized import NORMAL, byte_pairs, piece_model, sentencepiece

TOKENS = 262_144
MERGES = 514_906
"""As many as Gemma 3 has."""
TENSORS = 60_000


def enlarged(pair):
    """With both tokenizer.json and, for SentencePiece, tokenizer.model, laid out as published."""
    keys, model = pair.keys, pair.tokenizer["model"]
    mark = "▁" if "scores" in keys else "Ġ"
    more = [mark + text for text in vocabulary(TOKENS - len(keys["tokens"]))]
    merges = [[text[:cut], text[cut:]] for cut in (1, 2) for text in more][:MERGES]
    model["vocab"] |= {text: number for number, text in enumerate(more, len(keys["tokens"]))}
    model["merges"] = merges
    keys["tokens"] += more
    keys["token_type"] += [NORMAL] * len(more)
    pair.files["config.json"]["vocab_size"] = TOKENS
    pair.files["tokenizer.json"] = json.dumps(pair.tokenizer, indent=2, ensure_ascii=False)
    if "scores" in keys:
        keys["scores"] = [-float(number) for number in range(TOKENS)]
        parts = (keys[name] for name in ("tokens", "scores", "token_type"))
        pair.files["tokenizer.model"] = piece_model(*parts, unigram=False)
    else:
        keys["merges"] = [*map(" ".join, merges)]
    return pair


def tokenizers(folder):
    for make in byte_pairs, sentencepiece:
        commands = {}
        for name, pair in ("small", make()), ("large", enlarged(make())):
            (folder / make.__name__ / name).mkdir(parents=True)
            commands[name] = command_line("diff", *pair.write(folder / make.__name__ / name))
        small, large = compare(commands, 3).values()
        label = f"{make.__name__}, {TOKENS:,} tokens:"
        show(f"{label} CPU time added", f"{large.cpu_seconds - small.cpu_seconds:.2f} s", "under 3")
        show(f"{label} against 300 tokens", f"{large.cpu_seconds / small.cpu_seconds:.1f}")
        show(f"{label} memory added", f"{large.mebibytes - small.mebibytes:.0f} MiB", "under 400")


def many_tensors(path, seed):
    values = np.random.default_rng(seed).normal(0, 0.05, (TENSORS, 256)).astype(np.float32)
    names = (f"blk.{n // 10}.ffn_{n % 10}.weight" for n in range(TENSORS))
    blobs = (Blob([32, 8], Quant.F32, row.tobytes()) for row in values)
    return File({"general.architecture": "llama"}, dict(zip(names, blobs, strict=True))).write(path)


def tensors(folder, other=None):
    arguments = ["diff", *(many_tensors(folder / f"{n}.gguf", n) for n in (0, 1)), "--html"]
    costs = {
        "headers alone": run_once(command_line(*arguments)),
        "--values": run_once(command_line(*arguments, "--values"), status=1),
    }
    if other:
        start = f"import runpy, sys; sys.path.insert(0, {other!r}); runpy.run_module('ggufscope', "
        command = [sys.executable, "-c", f"{start}run_name='__main__')", *arguments, "--values"]
        costs["--values, the other"] = run_once(command, status=1)
    for name, cost in costs.items():
        show(f"{TENSORS:,} tensors, {name}: CPU time", f"{cost.cpu_seconds:.1f} s")
        show(f"{TENSORS:,} tensors, {name}: peak memory", f"{cost.mebibytes:.0f} MiB")
    ratio = costs["--values"].cpu_seconds / costs["headers alone"].cpu_seconds
    show("--values against headers alone", f"{ratio:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        tokenizers(Path(temporary))
        tensors(Path(temporary), *sys.argv[1:])
