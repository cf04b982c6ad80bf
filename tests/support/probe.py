"""Asks the real llama.cpp which RoPE arguments it uses, and how large a cache it makes."""

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.llama import prefix

_INTEGERS = ("n_dims", "mode", "n_ctx_orig")
_REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")


@dataclass(frozen=True)
class Seen:
    ok: bool
    log: str

    def marked(self, mark):
        return [line.split()[1:] for line in self.log.splitlines() if line.startswith(f"@{mark} ")]

    @property
    def ropes(self):
        """By layer: the arguments of its last ROPE node."""
        return {
            int(layer): dict(zip(_INTEGERS, map(int, numbers[:3]), strict=True))
            | dict(zip(_REALS, map(float, numbers[3:9]), strict=True))
            | {"sections": [*map(int, numbers[9:])], "factors": None if name == "-" else name}
            for layer, name, *numbers in self.marked("rope")
        }

    @property
    def caches(self):
        """(MiB as logged, cells, layers) of each cache that holds something, smallest first."""
        found = re.findall(r"size = *([0-9.]+) MiB \( *(\d+) cells, *(\d+) layers", self.log)
        return sorted((float(size), int(cells), int(n)) for size, cells, n in found if int(n))


@functools.cache
def _probe(process_id):
    folder = Path(tempfile.mkdtemp(prefix="llama-probe-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = Path(__file__).with_name("llama_probe.c"), prefix() / "lib"
    compiler = [os.environ.get("CC", "cc"), source, "-o", folder / "probe"]
    paths = ["-idirafter", prefix() / "include", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run([*compiler, *paths, "-lllama", "-lggml-base"], check=True)
    quiet = {"GGML_NO_BACKTRACE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [folder / "probe"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | quiet,
        text=True,
    )
    atexit.register(process.communicate)
    return process, folder / "log"


def probe(path, *, context=0, cache_type="f16", sequences=1, run=True):
    """`context` is llama.cpp's -c: for all sequences together, and 0 for the model's own."""
    process, log = _probe(os.getpid())
    request = path, log, context, cache_type, sequences, int(run)
    print(*request, sep="\t", file=process.stdin, flush=True)
    return Seen(int(process.stdout.readline()) == 0, log.read_text("utf-8", errors="replace"))
