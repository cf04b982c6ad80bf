"""The `ggufscope` command."""

import gc
import io
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from ggufscope.cli.arguments import expand
from ggufscope.cli.overwrite import protecting
from ggufscope.cli.streams import discard, reader_left, tell, write_stdout
from ggufscope.errors import GGUFScopeError
from ggufscope.version import __version__

COMMANDS = (
    "overview",
    *("dump", "get", "ls", "card", "recipe", "check", "rules", "template"),
    *("tensor", "stats", "diff", "fix", "rope", "memory"),
)
"""Each is a module of this package, with a function named `command`."""
COULD_NOT = 2
INTERRUPTED = 130
_SHELL_EXPANDS = sys.platform != "win32"
# Any parameter but these may name an input, so a new one is protected without being declared.
_OUTPUT_PARAMETERS = ("output", "npy", "update", "report", "format")
_TEXT_METAVARS = ("GLOB", "KEY", "NAME", "REGEX", "REGEX=TEXT", "RULES")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ggufscope {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """See what is in a GGUF model file, and whether it is sound.

    \b
    Examples:
      ggufscope model.gguf
      ggufscope dump model.gguf --markdown
      ggufscope check models/ --strict
      ggufscope diff model.gguf path/to/checkpoint
      ggufscope fix models/ --from path/to/checkpoint --in-place

    Exit 0 means fine, 1 a negative answer, and 2 that the job could not be done.
    """


@contextmanager
def _printing_help() -> Iterator[None]:
    """Exit with 0 if help or the version goes to a closed pipe, as after `| head`."""
    try:
        yield
    except OSError as error:
        if not reader_left(error):
            raise
        discard(sys.stdout)
        raise typer.Exit from None


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _printing_help():
            return super().parse_args(ctx, args)


class _Command(TyperCommand):
    """A command whose outputs cannot replace a file that its command line names as an input."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _printing_help():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with protecting(self._input_names(ctx.params)):
            return super().invoke(ctx)

    def _input_names(self, values: dict[str, Any]) -> Iterator[str | Path]:
        for parameter in self.params:
            if parameter.name in _OUTPUT_PARAMETERS or parameter.metavar in _TEXT_METAVARS:
                continue
            value = values.get(parameter.name or "")
            items = value if isinstance(value, list | tuple) else [value]
            yield from (item for item in items if isinstance(item, str | Path))


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        # Normalizing lets a choice be typed in any case, as in `--format JSON`.
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
    )
    app.callback()(_root)
    for name in names:
        command = import_module(f"ggufscope.cli.{name}").command
        # Left to itself, typer cuts a summary off at the end of its line.
        summary = " ".join(command.__doc__.partition("\n\n")[0].split()) if command.__doc__ else ""
        app.command(name, cls=_Command, short_help=summary)(command)
    return app


class _Warnings(logging.Handler):
    """Prints the library's log warnings, such as that a server asks for a wait."""

    def emit(self, record: logging.LogRecord) -> None:
        tell("warning", record.getMessage())


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit code."""
    if _starts_with_a_source(arguments):
        arguments = ["overview", *arguments]
    # Importing every command would slow each of them down.
    named = [name for name in arguments[:1] if name in COMMANDS]
    log, warnings = logging.getLogger("ggufscope"), _Warnings(logging.WARNING)
    log.addHandler(warnings)
    try:
        app = build_app(named or COMMANDS)
        if named and not _SHELL_EXPANDS:
            arguments = [*named, *_expanded(app, named[0], arguments[1:])]
        code = app(list(arguments) or ["--help"], prog_name="ggufscope", standalone_mode=False)
    except typer.TyperException as error:
        hint = " ".join(["ggufscope", *named, "--help"])
        cause = " ".join(error.format_message().split())
        return _fail(f"{cause if cause.endswith(('.', '?')) else cause + '.'} See `{hint}`.")
    except GGUFScopeError as error:
        return _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        code = INTERRUPTED
    finally:
        log.removeHandler(warnings)
    if code == INTERRUPTED:  # typer returns this code for Ctrl-C within a command
        tell("error", "interrupted before the job was done.")
    return int(code or 0)


def _starts_with_a_source(arguments: Sequence[str]) -> bool:
    """Whether a model stands where a command would. Any other word is a mistyped command."""
    first = next((word for word in arguments if word not in ("--json", "--markdown")), "")
    if first in COMMANDS or first.startswith("-"):
        return first == "-"
    return any(sign in first for sign in "./\\:*") or os.path.lexists(first)


def _expanded(app: typer.Typer, command: str, arguments: Sequence[str]) -> Iterable[str]:
    parameters = cast(TyperGroup, typer.main.get_command(app)).commands[command].params
    options = [one for one in parameters if isinstance(one, TyperOption) and not one.is_flag]
    return expand(arguments, {name for option in options for name in option.opts})


def _fail(message: str) -> int:
    tell("error", message)
    return COULD_NOT


def _run_catching_all(arguments: Sequence[str]) -> int:
    """Turn any exception into exit 2. Python's own 1 would mean that the model has failed."""
    try:
        return run(arguments)
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        return _fail(_unexpected(error))


def _unexpected(error: Exception) -> str:
    try:
        write_stdout(b"")  # fails again if it was standard output that failed
    except GGUFScopeError as cause:
        return str(cause)
    if isinstance(error, MemoryError):
        return "out of memory. Free some, or raise this process's limit."
    if isinstance(error, FileNotFoundError) and not _has_working_folder():
        return "the working folder has been deleted. Change to one that exists."
    if isinstance(error, OSError):
        return f"the system reports: {error}. Check the files named, and where the output is sent."
    return (
        f"unexpected {type(error).__name__}: {error}. "
        "Run it again with PYTHONDEVMODE=1 for a traceback, and report that."
    )


def _has_working_folder() -> bool:
    try:
        return bool(Path.cwd())
    except OSError:
        return False


def _prepare_streams() -> None:
    """Python makes a closed stream None. Writing to a closed output must fail like any other."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="replace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A narrow console lacks some characters.
        sys.stdout.reconfigure(errors="replace")


def main() -> None:
    _prepare_streams()
    # Data is already spread over threads, and a pool for linear algebra would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    code = _run_catching_all(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
