"""The builds of llama.cpp that judge us. Their answers are kept on disk, by the file's content."""

import atexit
import hashlib
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from tests.loader.files import ModelFile

CURRENT, OLDER = "current", "b9222"
VARIABLES = {CURRENT: "GGUFSCOPE_LLAMA_CPP_CURRENT", OLDER: "GGUFSCOPE_LLAMA_CPP"}
OUTCOMES = {0: "runs", 10: "refused", 11: "no context", 12: "not run", 13: "not finite"}

_SOURCE = Path(__file__).with_name("driver.cpp")
_LARGEST_DATA = 2**28
_ENVIRONMENT = {"GGML_NO_BACKTRACE": "1", "LD_BIND_NOW": "1", "GGML_DISABLE_VULKAN": "1"}
_ENVIRONMENT |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
_TYPE_NAMES = {"basic_string": "string", "unsigned long": "u64", "unsigned int": "u32"}
_TYPE_NAMES |= {"float": "f32", "bool": "bool", "int": "i32", "llama_": "u32"}


class Run(NamedTuple):
    context: int  # for each sequence
    sequences: int = 1
    cache_type: str = "f16"
    flash_attention: bool = True
    target: ModelFile | None = None  # the model that a draft model runs beside


SHORT = Run(256)


@dataclass(frozen=True)
class Answer:
    status: int
    log: str

    @property
    def ok(self):
        return self.status == 0

    @property
    def steady(self):
        """Whether another machine would say the same: no rounding, time or memory is involved."""
        limits = -signal.SIGXCPU, -signal.SIGKILL
        wanting = re.search("failed to allocate|bad_alloc", self.log)
        return not (OUTCOMES.get(self.status) == "not finite" or self.status in limits or wanting)

    @property
    def reason(self):
        """The outcome, with the line of the log that explains it."""
        outcome = OUTCOMES.get(self.status) or signal.Signals(abs(self.status)).name
        lines = [line for line in self.log.splitlines() if line and not line.startswith("@")]
        if self.ok or not lines:
            return outcome
        line = re.sub(r"^\S*/|^\w+: (error loading model: )?", "", lines[0])
        return f"{outcome}: {re.sub(' +', ' ', line)}"

    def marked(self, mark):
        return [line.split()[1:] for line in self.log.splitlines() if line.startswith(f"@{mark} ")]


@cache
def scratch():
    """A folder for this process, in memory if the system has such a place."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    folder = Path(tempfile.mkdtemp(prefix="ggufscope-loader-", dir=memory))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def cache_folder():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ggufscope-loader")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _answers():
    database = sqlite3.connect(cache_folder() / "answers.db", timeout=120, isolation_level=None)
    database.execute("pragma journal_mode = wal")
    database.execute("pragma synchronous = off")
    database.execute("create table if not exists answers (key blob primary key, status, log)")
    return database


class Build:
    """A shared libllama with its headers: an installed prefix, or a built source tree."""

    def __init__(self, name, prefix):
        self.name, self.prefix = name, Path(prefix).expanduser().resolve()
        found = [self.prefix / folder / "libllama.so" for folder in ("lib", "lib64", "build/bin")]
        self.library = next(filter(Path.exists, found), None)
        if self.library is None:
            raise SystemExit(f"{self.prefix} has no libllama.so in lib/, lib64/ or build/bin/")

    @cached_property
    def _identity(self):
        status = self.library.stat()
        library = f"{self.library} {status.st_size} {status.st_mtime_ns}"
        return hashlib.sha1(library.encode() + _SOURCE.read_bytes()).hexdigest()[:16]

    def _compile(self, program):
        (scratch() / "hooks.inc").write_text("\n".join(_hooks(self.library)))
        folder, partial = self.library.parent, program.with_suffix(f".{os.getpid()}")
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-rdynamic", _SOURCE]
        command.append("-Wno-deprecated-declarations")  # of the calls that both builds have
        if "llama_batch_ext_set_embd_state" in (self.prefix / "include/llama.h").read_text():
            command.append("-DRUNS_DRAFTS")
        # -idirafter, because a conda prefix also holds its own copies of system headers.
        command += [f"-idirafter{self.prefix / name}" for name in ("include", "ggml/include")]
        command += [f"-I{scratch()}", f"-L{folder}", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
        subprocess.run([*command, "-lllama", "-lggml-base", "-ldl", "-o", partial], check=True)
        partial.replace(program)

    @cached_property
    def _server(self):
        program = cache_folder() / f"driver-{self._identity}"
        if not program.exists():
            self._compile(program)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        server = subprocess.Popen([program], env=os.environ | _ENVIRONMENT, **pipes)
        atexit.register(server.communicate)
        return server

    def ask_about(self, path, question, run=SHORT):
        """One of the questions in driver.cpp, about any file. The answer is not kept."""
        log, server = scratch() / "log", self._server
        log.unlink(missing_ok=True)
        storage = int(GGMLQuantizationType[run.cache_type.upper()])
        target = run.target.write(scratch() / "target.gguf", weights=True) if run.target else "-"
        fields = run.context, run.sequences, storage, int(run.flash_attention), target
        print(question, log, path, *fields, sep="\t", file=server.stdin, flush=True)
        return Answer(int(server.stdout.readline()), log.read_text("utf-8", errors="replace"))

    def ask(self, model, question, run=SHORT):
        request = f"{self._identity} {question} {run}".encode()
        key = hashlib.sha1(request + model.header).digest()
        query = _answers().execute("select status, log from answers where key = ?", [key])
        if row := query.fetchone():
            return Answer(row[0], zlib.decompress(row[1]).decode())
        weights = question in ("run", "measure") and model.data_bytes < _LARGEST_DATA
        path = model.write(scratch() / "asked.gguf", weights=weights)
        answer = self.ask_about(path, question, run)
        row = key, answer.status, zlib.compress(answer.log.encode(), 1)
        _answers().execute("insert or replace into answers values (?, ?, ?)", row)
        return answer

    @cached_property
    def names(self):
        return self.ask_about("-", "names")

    @cached_property
    def architectures(self):
        return [name for (name,) in self.names.marked("architecture")]


def _hooks(library):
    """The lines of hooks.inc: one for each of the loader's methods that the driver watches."""

    def listed(*flags):
        command = ["nm", "--dynamic", "--defined-only", "--no-sort", *flags, library]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [line.split(maxsplit=2)[2] for line in lines.splitlines()]

    for number, (symbol, signature) in enumerate(zip(listed(), listed("-C"), strict=True)):
        if not re.match(r"_ZNK?18llama_model_loader\d", symbol):
            continue
        method, rest = re.search(r"llama_model_loader::(\w+)(.*)", signature).groups()
        flat = rest
        while "<" in flat and (shorter := re.sub(r"<[^<>]*>", "", flat)) != flat:
            flat = shorter
        last = flat.count(",") + 1  # the place of the last argument; `this` comes first
        if method in ("get_key", "get_key_or_arr", "get_arr", "get_arr_n"):
            yield f'READS_KEY({number}, "{symbol}", "{_key_type(method, rest)}", {last})'
        elif method == "create_tensor":
            yield f'MAKES_TENSOR({number}, "{symbol}", {last})'
        elif method in ("get_weight", "get_tensor_meta"):
            yield f'SEEKS_TENSOR({number}, "{symbol}")'
        elif method == "done_getting_tensors":
            yield f'HAS_ALL_TENSORS({number}, "{symbol}")'


def _key_type(method, signature):
    if method == "get_arr_n":
        return "[]"
    first = re.search("|".join(_TYPE_NAMES), signature)
    name = _TYPE_NAMES[first[0]]
    if method == "get_key_or_arr":
        return f"{name}|[{name}]" if signature.startswith("<") else f"{name}|ignored[]"
    return f"[{name}]" if method == "get_arr" else name


@cache
def builds():
    """Those whose variable is set, the current one first."""
    prefixes = {name: os.environ.get(variable) for name, variable in VARIABLES.items()}
    found = [Build(name, prefix) for name, prefix in prefixes.items() if prefix]
    if not found:
        raise SystemExit(f"Set {' and '.join(VARIABLES.values())}: see docs/architecture.md.")
    return found


def build_named(name):
    return next(build for build in builds() if build.name == name)


def knowing(architecture):
    return [build for build in builds() if architecture in build.architectures]
