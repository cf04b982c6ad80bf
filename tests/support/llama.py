"""Asks the real llama.cpp, at the prefix in GGUFSCOPE_LLAMA_CPP, whether it can run a file."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

OUTCOMES = {0: "sound", 10: "refused", 11: "no context", 12: "not run", 13: "not finite"}


@dataclass(frozen=True)
class Verdict:
    outcome: str  # one of OUTCOMES, or "crashed"
    log: str

    @property
    def sound(self):
        """The file loaded, took a prompt and a few more tokens, and gave finite output."""
        return self.outcome == "sound"

    @property
    def reason(self):
        """The line of the log that most likely explains a failure."""
        lines = self.log.splitlines() or [""]
        marks = ("error", "GGML_ASSERT", "unsupported", "what():", "failed")
        return next((line for line in lines if any(mark in line for mark in marks)), lines[-1])


def prefix():
    return Path(os.environ["GGUFSCOPE_LLAMA_CPP"]).expanduser().resolve()


@functools.cache
def _start(program, installed, process_id):
    """Compile and start one of the C programs here, once in each process."""
    folder = Path(tempfile.mkdtemp(prefix="llama-driver-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = Path(__file__).with_name(program), installed / "lib"
    compiler = [os.environ.get("CC", "cc"), "-w", source, "-o", folder / "driver"]
    # -idirafter, because a conda prefix also holds its own copies of system headers.
    paths = ["-idirafter", installed / "include", f"-L{library}", f"-Wl,-rpath,{library}"]
    more = ["-lmtmd"] if "<mtmd.h>" in source.read_text() else []
    subprocess.run([*compiler, *paths, *more, "-lllama", "-lggml-base", "-lm"], check=True)
    quiet = {"GGML_NO_BACKTRACE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [folder / "driver"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | quiet,
        text=True,
    )
    atexit.register(process.communicate)
    return process, folder / "log"


def ask(program, path, *fields, installed=None):
    """One request to a program that includes fork_server.h. Gives its status and its log."""
    process, log = _start(program, installed or prefix(), os.getpid())
    print(path, log, *fields, sep="\t", file=process.stdin, flush=True)
    return int(process.stdout.readline()), log.read_text("utf-8", errors="replace")


def run_llama(path, *, context=64, cache_type="f16", sequences=1, lora=None, vocab_only=False):
    """Load `path` on the CPU and run a few tokens. The log also gives the cache sizes."""
    fields = context, cache_type, sequences, lora or "-", int(vocab_only)
    status, log = ask("llama_driver.c", path, *fields)
    return Verdict(OUTCOMES.get(status, "crashed"), log)
