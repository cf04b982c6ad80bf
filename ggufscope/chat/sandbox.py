"""Runs a template on some contexts, within limits, through worker.py."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from ggufscope.chat.program import Program
from ggufscope.errors import GGUFScopeError

FUEL = 2_000_000
"""For one prompt. An instruction takes a unit, and in minijinja 3 a large value takes more."""
MAX_PROMPT_CHARACTERS = 2**20
MAX_BYTES = 2**28
MAX_SECONDS = 10
"""Of processor time, for all of a job's prompts. The clock allows three times as long."""
_TOO_MUCH = f"it takes over {MAX_BYTES >> 20} MiB or {MAX_SECONDS} seconds"

FailureKind = Literal["refused", "error", "limit", "unsupported"]
"""The template calls `raise_exception`, goes wrong, passes a limit, or needs what we lack."""


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    message: str


@dataclass(frozen=True, slots=True)
class Rendering:
    text: str = ""
    failure: Failure | None = None
    reached: frozenset[str] = frozenset()
    """The branches that were taken."""
    read_first: bool = False
    """Whether the template looked at the text of the first message."""


@cache
def now() -> datetime:
    """One moment for all prompts, so that a template that prints the time can be compared."""
    return datetime.now()


def run_program(program: Program, contexts: Sequence[Mapping[str, object]]) -> Sequence[Rendering]:
    return _run(program, json.dumps(contexts))


@lru_cache(maxsize=8)  # the quants of one model share a template
def _run(program: Program, contexts: str) -> Sequence[Rendering]:
    job = {
        "source": program.source,
        "branches": sorted(program.branches),
        "contexts": (given := json.loads(contexts)),
        "now": now().isoformat(),
        "fuel": FUEL,
        "characters": MAX_PROMPT_CHARACTERS,
        "too_much": _TOO_MUCH,
        "bytes": MAX_BYTES,
        "seconds": MAX_SECONDS,
    }
    # The first line says that the worker is ready, and a last one with no end was cut short.
    done = [_rendering(json.loads(line), program) for line in _ask(job).split(b"\n")[1:-1]]
    stopped = done[-1].failure if done else None
    if not stopped or stopped.kind != "limit":
        stopped = Failure("limit", _TOO_MUCH)
    return (*done, *[Rendering(failure=stopped)] * (len(given) - len(done)))


def _ask(job: Mapping[str, object]) -> bytes:
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    data, seconds = json.dumps(job).encode(), 3 * MAX_SECONDS
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=seconds)
        output, log = done.stdout, done.stderr.decode(errors="replace")
    except subprocess.TimeoutExpired as late:
        output, log = late.stdout or b"", "it did not start in time"
    except OSError as error:
        output, log = b"", str(error)
    if not output:
        cause = log.strip().rpartition("\n")[2] or "it gave no answer"
        remedy = "Check that this Python can start itself, and can import minijinja."
        raise GGUFScopeError(f"the process that runs templates failed: {cause}", remedy=remedy)
    return output


def _rendering(result: dict[str, Any], program: Program) -> Rendering:
    failure, reached = None, frozenset(result["reached"])
    if "kind" in result:
        lines = program.lines[(result.get("line") or len(program.lines) + 1) - 1 :]
        failure = Failure(
            result["kind"], result["message"] + (f" (line {lines[0]})" if lines else "")
        )
    branches = reached & program.branches
    return Rendering(result.get("text", ""), failure, branches, "first-content" in reached)
