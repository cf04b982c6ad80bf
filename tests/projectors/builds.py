"""Asks each build of libmtmd whether it runs a projector."""

import atexit
import os
import signal
import subprocess
from functools import cache
from pathlib import Path

from tests.loader.builds import VARIABLES, scratch
from tests.support.llama import OUTCOMES, Verdict

_LARGEST_FILE = 2**26
_ENVIRONMENT = {"GGML_NO_BACKTRACE": "1", "LD_BIND_NOW": "1", "GGML_DISABLE_VULKAN": "1"}
_ENVIRONMENT |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def available():
    return [name for name, variable in VARIABLES.items() if os.environ.get(variable)]


@cache
def _program(build):
    prefix, program = Path(os.environ[VARIABLES[build]]).expanduser(), scratch() / f"mtmd-{build}"
    command = [os.environ.get("CC", "cc"), Path(__file__).with_name("driver.c"), "-o", program]
    command += ["-idirafter", prefix / "include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    if "size_t text_len;" in (prefix / "include/mtmd.h").read_text():
        command.append("-DHAS_TEXT_LEN")
    subprocess.run([*command, "-lmtmd", "-lllama", "-lggml-base"], check=True)
    return program


@cache
def _server(build, base):
    environment = os.environ | _ENVIRONMENT | {"TEXT_MODEL": str(base)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen([_program(build)], env=environment, text=True, **pipes)
    atexit.register(server.communicate)
    return server


def run_projector(build, path, base):
    """Load it beside the model `base`, and encode with it. The driver limits time and memory."""
    assert path.stat().st_size <= _LARGEST_FILE
    server, log = _server(build, base), scratch() / "mtmd.log"
    print(path, log, sep="\t", file=server.stdin, flush=True)
    status = int(server.stdout.readline())
    outcome = "too slow" if status == -signal.SIGALRM else OUTCOMES.get(status, "crashed")
    return Verdict(outcome, log.read_text("utf-8", errors="replace"))
