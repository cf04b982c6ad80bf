"""What a quant records of the importance matrix that it was made with."""

from dataclasses import dataclass

from ggufscope.model.model import Model

LONGEST_PATH = 127
"""In bytes. llama-quantize cuts a longer one."""
_PREFIX = "quantize.imatrix."


@dataclass(frozen=True, slots=True)
class ImatrixRecord:
    file: str | None
    """The path as llama-quantize was given it."""
    dataset: str | None
    entries: int | None
    chunks: int | None


def imatrix_record(model: Model) -> ImatrixRecord | None:
    if not any(key.startswith(_PREFIX) for key in model.fields):
        return None
    return ImatrixRecord(
        model.string(f"{_PREFIX}file"),
        model.string(f"{_PREFIX}dataset"),
        model.integer(f"{_PREFIX}entries_count"),
        model.integer(f"{_PREFIX}chunks_count"),
    )
