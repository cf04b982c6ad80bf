"""The options that choose a report's format and place, and the writing of it."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from ggufscope.cli.overwrite import require_replaceable
from ggufscope.cli.streams import replacing, stdout_errors, write_stdout
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.render.document import Document, Page

if TYPE_CHECKING:
    from ggufscope.render.csv import Field

Sheet = tuple[Sequence[str], Iterable[Sequence["Field"]]]
"""For CSV: the names of the columns, and the rows."""


def file_to_write(text: str) -> Path:
    """The `parser` of an option that names an output. `Path` alone would drop a final slash."""
    if os.path.basename(text) in ("", ".", "..") or os.path.isdir(text):  # noqa: PTH112, PTH119
        raise typer.BadParameter(f"'{text}' names a folder, and a file's name is needed")
    return Path(text)


_FORMAT = typer.Option("--format", help="The output format.  [default: table]")
FormatOption = Annotated[Literal["table", "markdown", "json"] | None, _FORMAT]
CsvFormatOption = Annotated[Literal["table", "markdown", "json", "csv"] | None, _FORMAT]
PageCsvFormatOption = Annotated[Literal["table", "markdown", "json", "html", "csv"] | None, _FORMAT]
MarkdownFlag = Annotated[bool, typer.Option("--markdown", help="Short for --format markdown.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Short for --format json.")]
HtmlFlag = Annotated[bool, typer.Option("--html", help="Short for --format html.")]
MapFlag = Annotated[bool, typer.Option("--map", help="Draw the model map: layers against roles.")]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        parser=file_to_write,
        help="Write to FILE, not standard output.",
    ),
]


class Output(NamedTuple):
    format: str
    path: Path | None

    @classmethod
    def choose(cls, named: str | None, path: Path | None, **short_forms: bool) -> "Output":
        """Read `--format`, `-o` and the format flags, and refuse a file that must be kept."""
        asked = {name for name, given in short_forms.items() if given} | {named or ""} - {""}
        if len(asked) > 1:
            message = f"more than one format was asked for: {' and '.join(sorted(asked))}"
            raise UsageError(message, remedy="Choose one.")
        path = None if path == Path("-") else path
        if path:
            require_replaceable(path)
        return cls(asked.pop() if asked else "table", path)

    def report(
        self,
        *,
        document: Callable[[], Document],
        data: Callable[[], object],
        page: Callable[[], Page] | None = None,
        sheet: Callable[[], Sheet] | None = None,
        inputs: Iterable[Path | None] = (),
    ) -> None:
        """Build and import only what the format needs, since start-up is most of a `dump`.

        That is `data` for JSON, `page` for HTML, `sheet` for CSV, and otherwise `document`.
        """
        if self.format == "json":
            from ggufscope.render.json import report_pieces

            self.write(report_pieces(data()), inputs)
        elif self.format == "markdown":
            from ggufscope.render.markdown import markdown

            self.write(markdown(document()), inputs)
        elif self.format == "html":
            from ggufscope.render.html import html_bytes

            self.write(html_bytes((page or document)()), inputs)
        elif self.format == "csv":
            from ggufscope.render.csv import csv_text

            if sheet is None:
                raise UsageError("this report has no CSV form", remedy="Use --json.")
            self.write(csv_text(*sheet()), inputs)
        else:
            self._table(document(), inputs)

    @property
    def is_terminal(self) -> bool:
        return self.path is None and sys.stdout.isatty()

    def write(self, text: str | bytes | Iterator[str], inputs: Iterable[Path | None] = ()) -> None:
        """Files and pipes get UTF-8, whatever the console's encoding."""
        how = (sys.stdout.encoding, "backslashreplace") if self.is_terminal else ()
        pieces = [text] if isinstance(text, str | bytes) else text
        data = (piece.encode(*how) if isinstance(piece, str) else piece for piece in pieces)
        if self.path is None:
            for piece in data:
                write_stdout(piece)
        else:
            with replacing(self.path, inputs) as file:
                file.writelines(data)

    def _table(self, document: Document, inputs: Iterable[Path | None]) -> None:
        # Importing rich takes longer than reading a header, and only this format needs it.
        from rich.console import Console

        from ggufscope.render.terminal import print_document

        if self.is_terminal:
            with stdout_errors():
                print_document(document, Console())
            return
        text = io.StringIO()
        print_document(document, Console(file=text, force_terminal=False if self.path else None))
        self.write(text.getvalue(), inputs)


def files_of(*models: Model) -> list[Path | None]:
    """Return the paths of the models' shards, which `-o` must not replace."""
    return [shard.source.path for model in models for shard in model.shards.values()]
