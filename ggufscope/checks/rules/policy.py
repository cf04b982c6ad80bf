"""Rules that hold a file to what its publisher asked for."""

import json
from collections.abc import Iterator

import numpy as np
from gguf import GGUFValueType, Keys

from ggufscope.analysis.description.summary import file_bytes
from ggufscope.checks.review.wording import NO_SIZE
from ggufscope.checks.rule import Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.formats.ggml_types import file_type_label
from ggufscope.formats.header import Field, plain
from ggufscope.formats.preview import value_text
from ggufscope.text import byte_size, nearest, shorten


def _equals(field: Field, expected: str) -> bool:
    if isinstance(field.value, str):
        return field.value == expected
    if expected.strip().upper() == _label(field):
        return True
    try:
        wanted = json.loads(expected.lower() if field.type is GGUFValueType.BOOL else expected)
        if field.types[-1] is GGUFValueType.FLOAT32:
            with np.errstate(over="ignore"):
                wanted = np.asarray(wanted, np.float32).tolist()
    except (ValueError, TypeError, OverflowError):
        return False
    return bool(plain(field.value) == wanted)


def _label(field: Field) -> str | None:
    labelled = field.key == Keys.General.FILE_TYPE and isinstance(field.value, int)
    return file_type_label(plain(field.value)) if labelled else None


@rule("expect", "error", hint="Convert again with the right settings, or correct the expectation.")
def expect(subject: Subject) -> Iterator[Hit]:
    """A key given with `--expect KEY=VALUE` is absent or has another value. Numbers compare as
    numbers, arrays are written as JSON, and `general.file_type` also takes a label such as
    Q4_K_M."""
    fields = subject.model.fields
    for key, expected in subject.settings.expect.items():
        if (field := fields.get(key)) is None:
            yield Hit(f"{key} is absent, expected {shorten(expected)}", nearest(key, fields))
        elif not _equals(field, expected):
            label = f" ({_label(field)})" if _label(field) else ""
            yield Hit(f"{key} is {value_text(field)}{label}, expected {shorten(expected)}")


@rule("max-size", "error", hint="Quantize to a smaller type, or raise the limit.")
def max_size(subject: Subject) -> Iterator[Outcome]:
    """The model's files, all shards together, are larger than `--max-size`."""
    if (limit := subject.settings.max_size) is None:
        return
    size = file_bytes(subject.model)
    if size is None:
        yield Skipped(NO_SIZE)
    elif size > limit:
        yield Hit(
            f"the model takes {byte_size(size)} ({size:,} bytes), "
            f"over the limit of {byte_size(limit)} ({limit:,} bytes)"
        )
    elif subject.model.partial:
        yield Skipped("the sizes of the missing shards are not known")
