"""Asks the user's own llama.cpp whether it loads a model and builds its graph."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ggufscope.checks.subject import Subject
from ggufscope.errors import UsageError
from ggufscope.model.model import Kind
from ggufscope.text import decode, shorten

PROGRAM = "llama-fit-params"
TIME_LIMIT = 60
"""Seconds. The program reads no weights, and takes a second or so on any model."""

# LLAMA_ARG_* stand for flags, which could name another model or start a download.
_NOT_PASSED_ON = ("LLAMA_", "GGML_NO_BACKTRACE")
_LOG_TAIL = 2**16
_LOG_PREFIX = r"[\d.]+ [DIWE] "
_ERROR_LINE = r"(?m)^[\d.]+ E (.+)"
# The most telling first.
_CAUSES = (
    r"error loading model[^:\n]*: (.+)",
    r"(GGML_ASSERT\(.+)",
    r"\.(?:c|cpp|h):\d+: (.+)",
    _ERROR_LINE,
    r"what\(\): +(.+)",
)


@dataclass(frozen=True, slots=True)
class Answer:
    loads: bool | None
    """None if there was no answer."""
    reason: str = ""


def find_program(path: str) -> Path:
    """From the program itself, or a folder that has it. Raises UsageError if it does not start."""
    place = Path(path).expanduser()
    folders = os.pathsep.join(str(place / inner) for inner in (".", "bin", "build/bin"))
    found = shutil.which(PROGRAM, path=folders) if place.is_dir() else shutil.which(path)
    if found is None:
        remedy = f"Give the path of llama.cpp's {PROGRAM}, or of the folder that has it."
        raise UsageError(f"--llama-cpp: {path} is no program, and holds none", remedy=remedy)
    program = Path(found).absolute()
    code, log = _run(program, "--help")
    if code != 0:
        cause = f"--llama-cpp: {path} does not start: {_cause(code, log)}"
        raise UsageError(cause, remedy="Try it by itself.")
    if "--fit-print" not in log:
        cause = f"--llama-cpp: {path} has no --fit-print option"
        raise UsageError(cause, remedy=f"Give the {PROGRAM} of a recent llama.cpp.")
    return program


def loader_answer(subject: Subject) -> Answer | None:
    """None if it was not asked for, or if the file is no model."""
    return subject.shared(_ask)


def loader_accepts(subject: Subject) -> bool:
    answer = loader_answer(subject)
    return bool(answer and answer.loads)


def _ask(subject: Subject) -> Answer | None:
    program, model = subject.settings.llama_cpp, subject.model
    if program is None or model.kind is not Kind.MODEL:
        return None
    if (path := model.shards[0].source.path) is None or not path.is_file():
        return Answer(None, "llama.cpp can be asked only about a local file")
    arguments = "-m", str(path.absolute()), "-c", "256", "--fit-print", "on", "-v"
    code, log = _run(program, *arguments)
    if code is not None and "what():" in log and not re.search(_ERROR_LINE, log):
        # It logs from a thread, so an abort can lose the cause. A backtrace gives the thread time.
        again, fuller = _run(program, *arguments, backtrace=True)
        log = log if again is None else fuller
    if code == 0:
        return Answer(True)
    return Answer(None if code is None else False, _cause(code, log))


def _run(program: Path, *arguments: str, backtrace: bool = False) -> tuple[int | None, str]:
    """The exit code, or None past the time limit, and the end of the output."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
    environment |= {} if backtrace else {"GGML_NO_BACKTRACE": "1"}
    with tempfile.TemporaryFile() as log:
        try:
            code: int | None = subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                timeout=TIME_LIMIT,
            ).returncode
        except subprocess.TimeoutExpired:
            code = None
        except OSError as error:
            cause = f"--llama-cpp: cannot run {program}: {error.strerror}"
            raise UsageError(cause, remedy="Try it by itself.") from None
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
        return code, decode(log.read())


def _cause(code: int | None, log: str) -> str:
    if code is None:
        return f"llama.cpp gave no answer in {TIME_LIMIT} s"
    if said := next(filter(None, (re.search(pattern, log) for pattern in _CAUSES)), None):
        return shorten(" ".join(said[1].split()), 300)
    if code < 0:
        return f"it crashed ({signal.strsignal(-code)})"
    last = re.sub(_LOG_PREFIX, "", log.strip().rpartition("\n")[2])
    return f"exit code {code}" + (f", after: {shorten(last, 200)}" if last else "")
