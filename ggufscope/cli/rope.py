"""The `rope` command."""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from ggufscope.architectures.builds import MAX_CONTEXT
from ggufscope.cli.arguments import count_option
from ggufscope.cli.output import (
    FormatOption,
    JsonFlag,
    MarkdownFlag,
    Output,
    OutputOption,
    files_of,
)
from ggufscope.cli.streams import tell
from ggufscope.describe.rope.explanation import (
    explain_flags,
    explain_model,
    flag_name,
    rotate_vector,
    sliding_only,
)
from ggufscope.describe.rope.report import (
    rope_json,
    rope_report,
    rotated_json,
    rotated_lines,
    rotated_report,
)
from ggufscope.describe.rope.rotation import Mode
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.text import shorten

T = TypeVar("T")
_INT32 = range(-(2**31), 2**31)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def command(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]",
            help="A GGUF file, named as for dump. Without one, the flags say everything.",
        ),
    ] = None,
    context: Annotated[
        int | None,
        count_option(most=MAX_CONTEXT, help="Tokens for each sequence; picks LongRoPE's factors."),
    ] = None,
    rotate: Annotated[str | None, _option("V,V,...", "Rotate this vector: one head.")] = None,
    positions: Annotated[
        str | None, _option("P,P,...", "To these positions. For M-RoPE, P may be T:H:W[:EXTRA].")
    ] = None,
    sliding: Annotated[
        bool, typer.Option("--sliding", help="Rotate as the sliding-window blocks do.")
    ] = False,
    mode: Annotated[
        Mode | None, typer.Option(case_sensitive=False, help="The pairing of channels.")
    ] = None,
    n_dims: Annotated[int | None, _option("N", "How many leading channels rotate.")] = None,
    n_ctx_orig: Annotated[
        int | None, count_option(least=0, most=_INT32[-1], help="The context before YaRN.")
    ] = None,
    freq_base: Annotated[float | None, _option("X", "The base of the frequencies.")] = None,
    freq_scale: Annotated[float | None, _option("X", "1 / the scaling factor.")] = None,
    ext_factor: Annotated[float | None, _option("X", "1 for YaRN, otherwise 0.")] = None,
    attn_factor: Annotated[float | None, _option("X", "Multiplies rotated channels.")] = None,
    beta_fast: Annotated[float | None, _option("X", "Turns at which YaRN's ramp starts.")] = None,
    beta_slow: Annotated[float | None, _option("X", "Turns at which it ends.")] = None,
    sections: Annotated[str | None, _option("T,H,W[,EXTRA]", "M-RoPE's pairs by axis.")] = None,
    freq_factors: Annotated[
        str | None, _option("X,X,...", "A divisor for each pair's frequency, or none.")
    ] = None,
    xpos_base: Annotated[float | None, _option("N", "Add xPos, with this scale base.")] = None,
    xpos_down: Annotated[bool, typer.Option("--xpos-down", help="The key side of xPos.")] = False,
    full: Annotated[bool, typer.Option("--full", help="List every pair of channels.")] = False,
    format: FormatOption = None,
    markdown: MarkdownFlag = False,
    json: JsonFlag = False,
    output: OutputOption = None,
) -> None:
    """Explain how a model encodes position, or rotate a vector.

    \b
    Examples:
      ggufscope rope model.gguf
      ggufscope rope model.gguf --context 131072 --json
      ggufscope rope --rotate 2,2,2,2 --positions 1,8 --xpos-base 512
      ggufscope rope --rotate 1,2,3,4,5,6 --positions 7:2:3 --mode mrope --sections 1,1,1

    The flags from --mode to --freq-factors are the arguments of ggml_rope_ext and ggml_rope_multi,
    and override the file. With no file, the defaults are normal pairing, base 10000 and the
    vector's length.
    """
    out = Output.choose(format, output, markdown=markdown, json=json)
    if (rotate is None) != (positions is None) or (sliding and rotate is None):
        message = "--rotate and --positions go together, and --sliding needs both"
        raise UsageError(message, remedy="Write them as --rotate 1,0,1,0 --positions 0,7.")
    vector = None if rotate is None else _items(rotate, "--rotate", _real, "a finite number")
    places = [] if positions is None else _items(positions, "--positions", _position, "a position")
    given = {
        "mode": mode,
        "n_dims": n_dims,
        "n_ctx_orig": n_ctx_orig,
        "freq_base": freq_base,
        "freq_scale": freq_scale,
        "ext_factor": ext_factor,
        "attn_factor": attn_factor,
        "beta_fast": beta_fast,
        "beta_slow": beta_slow,
        "xpos_base": xpos_base,
        "xpos_down": xpos_down or None,
    }
    overrides = {name: value for name, value in given.items() if value is not None}
    overrides |= _list_overrides(sections, freq_factors)

    inputs = []
    if source is not None:
        with Model.open(source) as model:
            report, inputs = explain_model(model, context, overrides), files_of(model)
    elif vector is not None or n_dims is not None:
        report = explain_flags(context, overrides, len(vector) if vector else None)
    else:
        raise UsageError(
            "rope needs a SOURCE", remedy="Name a model, or give --rotate or --n-dims."
        )

    if vector is None:
        if overrides and report.full is None:
            unused = ", ".join(map(flag_name, overrides))
            tell("warning", f"{report.source}: there is no RoPE to apply {unused} to.")
        out.report(
            document=lambda: rope_report(report, full=full or out.format == "markdown"),
            data=lambda: rope_json(report),
            inputs=inputs,
        )
        if report.obstacles and not out.is_terminal:
            tell("warning", f"{report.source}: {report.obstacles[0]}.")
        return
    report = sliding_only(report) if sliding else report
    rotated = rotate_vector(report, vector, places)
    if out.format == "table":
        out.write(rotated_lines(rotated), inputs)
    else:
        out.report(
            document=lambda: rotated_report(report, places, rotated),
            data=lambda: rotated_json(report, places, rotated),
            inputs=inputs,
        )


def _list_overrides(sections: str | None, factors: str | None) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    if sections is not None:
        counts = _items(sections, "--sections", _integer, "a number of pairs")
        overrides["sections"] = (*counts, 0) if len(counts) == 3 else tuple(counts)
    if factors == "none":
        overrides["freq_factors"] = None
    elif factors is not None:
        overrides["freq_factors"] = tuple(
            _items(factors, "--freq-factors", _real, "a finite number")
        )
    return overrides


def _items(text: str, flag: str, parse: Callable[[str], T], what: str) -> list[T]:
    items = []
    for item in text.strip().rstrip(",").split(","):
        try:
            items.append(parse(item))
        except ValueError:
            message = f"{flag}: '{shorten(item)}' is not {what}"
            raise UsageError(message, remedy="`ggufscope rope --help` has examples.") from None
    return items


def _real(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _integer(text: str) -> int:
    if (value := int(text)) not in _INT32:
        raise ValueError(text)
    return value


def _position(text: str) -> tuple[int, ...]:
    return tuple(map(_integer, text.split(":")))
