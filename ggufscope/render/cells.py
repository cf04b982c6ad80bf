"""Values and numbers as every report shows them."""

from collections.abc import Iterable

from ggufscope.formats.header import Tensor
from ggufscope.model.problems import Problem
from ggufscope.render.document import Block, Bullets, Heading, Span
from ggufscope.text import byte_size

DIMS_NOTE = "Dims are in GGUF order, row length first: [10, 4] is 4 rows of 10."


def percent(part: float, whole: float) -> str:
    return f"{100 * (part / whole):.2f}%" if whole else "-"


def bits(bits_per_weight: float | None, places: int = 2) -> str:
    return "-" if bits_per_weight is None else f"{bits_per_weight:.{places}f}"


def size_text(tensor: Tensor) -> str:
    return byte_size(tensor.nbytes) + " (estimate)" * tensor.size_estimated


def problem_list(problems: Iterable[Problem]) -> list[Block]:
    """Each problem with its remedy, to stand right under a report's title."""
    items = [(Span(p.code, "bad"), f": {p.message}. {p.remedy}") for p in problems]
    return [Bullets(items)] if items else []


def problem_blocks(problems: Iterable[Problem]) -> list[Block]:
    """The same under a heading."""
    listed = problem_list(problems)
    return [Heading("Problems"), *listed] if listed else []
