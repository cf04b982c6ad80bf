"""The `ggufscope` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from ggufscope.cli.overwrite import protecting
from ggufscope.errors import GGUFScopeError
from ggufscope.version import __version__

COMMANDS = (
    *("dump", "get", "ls", "card", "recipe", "check", "rules", "template"),
    *("tensor", "stats", "diff", "rope", "memory"),
)
"""Each is a module of this package, with a function named `command`."""
COULD_NOT = 2
INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000
_SHELL_EXPANDS = sys.platform != "win32"
# Any parameter but these may name an input, so a new one is protected without being declared.
_OUTPUT_PARAMETERS = ("output", "npy", "update", "report", "format")
_TEXT_METAVARS = ("GLOB", "KEY", "NAME", "REGEX", "RULES")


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
      ggufscope dump model.gguf --markdown
      ggufscope check models/ --strict
      ggufscope diff model.gguf path/to/checkpoint

    Exit 0 means fine, 1 a negative answer, and 2 that the job could not be done.
    """


class _Command(TyperCommand):
    """A command whose outputs cannot replace a file that its command line names as an input."""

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
    """What the layers below say in passing, such as that a server has asked them to wait."""

    def emit(self, record: logging.LogRecord) -> None:
        _tell("warning", record.getMessage())


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit code."""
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
        return INTERRUPTED
    except SystemExit as ending:
        # typer ends with 1 when the reader of its help has left, as `head` does.
        if isinstance(ending.__context__, BrokenPipeError):
            return 0
        raise
    finally:
        log.removeHandler(warnings)
    return int(code or 0)


def _expanded(app: typer.Typer, command: str, arguments: Sequence[str]) -> Iterable[str]:
    from ggufscope.cli.wildcards import expand

    parameters = cast(TyperGroup, typer.main.get_command(app)).commands[command].params
    options = [one for one in parameters if isinstance(one, TyperOption) and not one.is_flag]
    return expand(arguments, {name for option in options for name in option.opts})


def _tell(kind: str, message: str) -> None:
    from ggufscope.cli.streams import tell

    tell(kind, message)


def _fail(message: str) -> int:
    _tell("error", message)
    return COULD_NOT


def _run_whatever_happens(arguments: Sequence[str]) -> int:
    """Python would exit with 1 after an exception, and that means that the model has failed."""
    try:
        return run(arguments)
    except Exception as error:
        import traceback

        if sys.flags.dev_mode:
            traceback.print_exc()
        try:
            return _fail(_unexpected(error))
        except Exception:  # a broken install, in which `tell` cannot be imported either
            traceback.print_exception(error)
            return COULD_NOT


def _unexpected(error: Exception) -> str:
    from ggufscope.cli.streams import write_stdout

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
    # Start-up makes many objects and no garbage; searching them for cycles is a tenth of a `dump`.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    code = _run_whatever_happens(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
