"""Runs mutated files through the commands: `python -m tests.fuzz.run [COUNT [FIRST_SEED]]`.

Each seed makes one input and gives it to one command line, so a seed repeats its case. A
traceback, a Python warning, an undocumented exit code or a failure with no message is reported,
and so is a `fix` that changes a tensor. A process that passes the cap on time or memory is
stopped, which fails the run.
"""

import faulthandler
import functools
import hashlib
import json
import os
import shutil
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
import safetensors.numpy
import typer

from fixtures.build import broken_llama, quantized_llama, tiny_llama, tiny_t5
from ggufscope.cli import main as cli_main
from ggufscope.errors import GGUFScopeError
from ggufscope.model.model import Model
from tests.fuzz.mutate import mutate_gguf, mutate_json, mutate_safetensors, scramble
from tests.support.builder import llama
from tests.support.running import cli
from tests.support.tiny import RECIPES, write_tiny
from tests.support.tokenized import byte_pairs, sentencepiece, unigrams, word_pieces

SECONDS_PER_CASE = 20
MEMORY_CAP = 2**30
KINDS = {"header": 14, "checkpoint": 2, "tokenizer": 2, "manifest": 1, "baseline": 1}
MUTATORS = {".json": mutate_json, ".safetensors": mutate_safetensors}
PAGES = ["table", "markdown", "json", "html"]
# `@` is the mutated model, `=` a sound one, and `+` an empty folder.
COMMAND_LINES = {
    "dump @ --full --map": [*PAGES, "csv"],
    "dump @ --compact": ["markdown"],
    "check @ --no-config --map": [*PAGES, "csv", "github", "junit", "sarif"],
    "check @ = --no-config --render": PAGES,
    "check @ --no-config --reference =": PAGES,
    "check @ --no-config --base =": PAGES,
    "check @ --no-config --strict --max-size 1MB --expect general.file_type=F16": ["json"],
    "get @ tokenizer.ggml.tokens --index 0": [],
    "ls @": [*PAGES[:3], "csv"],
    "card @ = --context 4096": PAGES[:3],
    "card @ --reference =": PAGES[:3],
    "recipe @": PAGES[:3],
    "template @": PAGES[:3],
    "tensor @ token_embd.weight --rows 1,3": PAGES[:3],
    "tensor @ blk.0.attn_norm.weight": PAGES[:3],
    "stats @ --map": [*PAGES, "csv"],
    "diff @ = --values --map": [*PAGES, "csv"],
    "diff = @": PAGES,
    "overview @": PAGES[:3],
    "fix @ --no-config -o +": PAGES[:3],
    "fix @ --no-config --from = --in-place": PAGES[:3],
    "fix = --no-config --from @ -o +": PAGES[:3],
    "fix @ --no-config --set general.tags=a,b --remove general.name -o +": PAGES[:3],
    "rope @": PAGES[:3],
    "memory @ --fit 1GiB": PAGES[:3],
    "memory @ --context 4096 --cache-type q8_0": PAGES[:3],
    "memory @ --vram 1GiB --context 4096": PAGES[:3],
    "memory @ -ngl 1 --n-cpu-moe 1 --mmproj =": PAGES[:3],
}
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "vocab_size": 259,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0},
}
SOURCE_NAMES = {
    "token_embd.weight": "model.embed_tokens.weight",
    "output_norm.weight": "model.norm.weight",
    "blk.0.attn_q.weight": "model.layers.0.self_attn.q_proj.weight",
    "blk.0.attn_k.weight": "model.layers.0.self_attn.k_proj.weight",
    "blk.0.ffn_up.weight": "model.layers.0.mlp.up_proj.weight",
}


class Corpus:
    """Sound inputs of every kind, in a folder where their mutants go too."""

    def __init__(self, folder):
        self.folder = folder
        self.llama = llama().write(folder / "llama.gguf")
        small = [self.llama, tiny_t5().write(folder / "t5.gguf")]
        small.append(quantized_llama().write(folder / "q.gguf"))
        small.append(tiny_llama().write(folder / "chat.gguf"))
        for name in RECIPES:
            write_tiny(name, folder / f"tiny-{name}.gguf")
        paths = small * 8 + sorted(folder.glob("tiny-*.gguf"))
        self.models = [(path, path.read_bytes(), Model.open(path).header) for path in paths]

        stored = llama().tensors
        weights = {
            source: np.frombuffer(stored[name].data, np.float32).reshape(stored[name].dims[::-1])
            for name, source in SOURCE_NAMES.items()
        }
        index = {"weight_map": dict.fromkeys(weights, "part.safetensors")}
        weight_files = {
            "part.safetensors": safetensors.numpy.save(weights, {"format": "pt"}),
            "config.json": json.dumps(CONFIG).encode(),
            "model.safetensors.index.json": json.dumps(index).encode(),
        }
        # For each kind: a sound model, a folder for the mutant, and the checkpoint's files.
        self.checkpoints = {"checkpoint": [(self.llama, "hf", weight_files)], "tokenizer": []}
        digest = hashlib.sha256(self.llama.read_bytes()).hexdigest()
        llama().write(folder / "ollama/blobs" / f"sha256-{digest}")
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
        self.manifest = json.dumps({"schemaVersion": 2, "layers": [layer, layer]}).encode()

        for make in (byte_pairs, sentencepiece, unigrams, word_pieces):
            (folder / make.__name__).mkdir()
            model, checkpoint = make().write(folder / make.__name__)
            files = {path.name: path.read_bytes() for path in sorted(checkpoint.iterdir())}
            self.checkpoints["tokenizer"].append((model, f"hf-{make.__name__}", files))
        self.broken = broken_llama().write(folder / "broken.gguf")
        self.baseline = cli("check", self.broken, "--no-config", "--json").raw

    def case(self, seed):
        """Writes the seed's input. Gives its kind and the command line."""
        random = Random(seed)
        line = random.choice(list(COMMAND_LINES))
        sound, content, header = random.choice(self.models)
        kind = random.choices(list(KINDS), list(KINDS.values()))[0]
        if kind == "header":
            target = self._write("mutant.gguf", mutate_gguf(random, content, header))
        elif kind == "manifest":
            place = "ollama/manifests/registry.ollama.ai/library/m/latest"
            self._write(place, mutate_json(random, self.manifest))
            target, sound = "ollama://" if line == "ls @" else "ollama://m", self.llama
        elif kind == "baseline":
            target = self._write("baseline.json", mutate_json(random, self.baseline))
            line, sound = "check = --no-config --baseline @", self.broken
        else:
            sound, folder, files = random.choice(self.checkpoints[kind])
            line = line if line.startswith("fix =") else "diff = @"
            target = self._damaged_folder(random, folder, files)
        shutil.rmtree(fixed := self.folder / "fixed", ignore_errors=True)
        arguments = [{"@": target, "=": sound, "+": fixed}.get(word, word) for word in line.split()]
        formats = COMMAND_LINES.get(line, PAGES)
        return kind, arguments + (["--format", random.choice(formats)] if formats else [])

    def _damaged_folder(self, random, folder, files):
        victim = random.choice(list(files))
        mutate = MUTATORS.get(Path(victim).suffix, lambda r, data: scramble(r, data, len(data)))
        for name, data in files.items():
            self._write(f"{folder}/{name}", mutate(random, data) if name == victim else data)
        return self.folder / folder

    def _write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path


def tensor_bytes(name):
    """The tensor table and all that follows the header's padding, or None if it is unreadable."""
    try:
        with Model.open(name) as model:
            header, data = model.header, model.source.read_up_to(0, model.source.size)
    except GGUFScopeError:
        return None
    table = header.tensors[0].info_offset if header.tensors else header.end
    return data[table : header.end], data[header.data_offset :]


def try_case(arguments):
    before = tensor_bytes(arguments[1]) if arguments[0] == "fix" else None
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        result = cli(*arguments)
    assert result.code in (0, 1, 2)
    assert result.raw or result.err or result.code == 0
    assert "\x1b" not in result.err
    if arguments[0] != "get":
        assert "\x1b" not in result.out
    if "json" in arguments and result.raw:
        assert json.loads(result.raw)["schema_version"] == 1
    if before and "--in-place" in arguments:
        assert tensor_bytes(arguments[1]) == before
    elif before and result.code < 2:
        [written] = arguments[arguments.index("-o") + 1].iterdir()
        assert tensor_bytes(written) == before
    return result.code


def run_seeds(seeds):
    """Counts of (kind of input, exit code), and the failures."""
    counts, failures = Counter(), []
    # Building the same command again for every case would be most of the run.
    build = functools.cache(lambda names, build=cli_main.build_app: build(names))
    with (
        tempfile.TemporaryDirectory() as temporary,
        patch.dict(os.environ, OLLAMA_MODELS=str(Path(temporary, "ollama"))),
        patch.object(cli_main, "build_app", lambda names: build(tuple(names))),
        patch.object(typer.main, "get_command", functools.cache(typer.main.get_command)),
    ):
        corpus = Corpus(Path(temporary))
        for seed in seeds:
            kind, arguments = corpus.case(seed)
            faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True, file=sys.__stderr__)
            try:
                counts[kind, try_case(arguments)] += 1
            except Exception:
                failures.append(f"seed {seed}: {arguments}\n{traceback.format_exc(limit=-3)}")
            finally:
                faulthandler.cancel_dump_traceback_later()
    return counts, failures


def cap_memory():
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def fuzz(count, first=0, processes=None):
    batches = [range(n, min(n + 2500, first + count)) for n in range(first, first + count, 2500)]
    counts, failures = Counter(), []
    with ProcessPoolExecutor(processes, initializer=cap_memory) as pool:
        for batch_counts, batch_failures in pool.map(run_seeds, batches):
            counts += batch_counts
            failures += batch_failures
    return counts, failures


if __name__ == "__main__":
    outcomes, failed = fuzz(*map(int, sys.argv[1:] or [100_000]))
    print(*failed, sep="\n")
    for (input_kind, exit_code), total in sorted(outcomes.items()):
        print(f"{input_kind:<12}exit {exit_code}{total:>9,}")
    print(f"{outcomes.total()} passed, {len(failed)} failed")
    sys.exit(bool(failed))
