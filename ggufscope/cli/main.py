"""The `ggufscope` command."""

import gc
import io
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from ggufscope.cli.commands import COMMANDS
from ggufscope.errors import GGUFScopeError
from ggufscope.version import __version__

COULD_NOT = 2
INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ggufscope {__version__}")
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


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        # Normalizing lets a choice be typed in any case, as in `--format JSON`.
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
    )
    app.callback()(_root)
    for name in names:
        app.command(name)(import_module(f"ggufscope.cli.commands.{name}").command)
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit code."""
    # Importing every command would slow each of them down.
    named = [name for name in arguments[:1] if name in COMMANDS]
    try:
        app = build_app(named or COMMANDS)
        code = app(list(arguments) or ["--help"], prog_name="ggufscope", standalone_mode=False)
    except typer.TyperException as error:
        hint = " ".join(["ggufscope", *named, "--help"])
        cause = " ".join(error.format_message().split())
        return _fail(f"{cause if cause.endswith(('.', '?')) else cause + '.'} See `{hint}`.")
    except GGUFScopeError as error:
        return _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    return int(code or 0)


def _fail(message: str) -> int:
    from ggufscope.cli.streams import tell

    tell("error", message)
    return COULD_NOT


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a narrow console lacks some characters
    # Data is already spread over threads, and a pool for linear algebra would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up makes many objects and no garbage; searching them for cycles is a tenth of a `dump`.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
