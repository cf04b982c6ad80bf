"""Works out the one right value for a key that the loader refuses, where the file shows it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gguf import GGUFValueType

from ggufscope.architectures import keys
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.keys import Key
from ggufscope.checks.loader.validation import Validation
from ggufscope.formats.header import Field
from ggufscope.formats.writer import number_type
from ggufscope.model.edits import Edit
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import lay_out
from ggufscope.model.names import parse_name

# Each costs a layout of the whole model. OpenELM, where every block has its own sizes, has 36.
_MOST_BLOCK_KINDS = 64


def retyped(field: Field, wanted: GGUFValueType) -> tuple[Edit, ...]:
    """Store the same numbers in that type, if it holds them. A float may be rounded."""
    if wanted is GGUFValueType.STRING or not isinstance(field.value, int | float | np.ndarray):
        return ()
    stored = np.asarray(field.value)
    with np.errstate(all="ignore"):
        converted = stored.astype(number_type(wanted))
        rounds = stored.dtype.kind == converted.dtype.kind == "f"
        same = np.allclose(converted, stored, 1e-7, 0) if rounds else (converted == stored).all()
    return (Edit.set(field.key, wanted, converted.tolist()),) if same else ()


def without_pruned_entries(validation: Validation, too_long: Sequence[Key]) -> tuple[Edit, ...]:
    """Drop the entries of blocks that are gone, as `llama-quantize --prune-layers` leaves them.

    What stays must fit the tensors block by block, in its old order, and in only one way.
    """
    hparams = validation.hparams
    fields = [hparams.model.fields[hparams[key].key] for key in too_long]
    arrays = [field.value for field in fields if isinstance(field.value, np.ndarray)]
    lengths = {len(array) for array in arrays}
    if not validation.known or hparams.model.partial or len(lengths) != 1 or not hparams.layers:
        return ()
    if len(arrays) < len(fields) or not len(hparams.layers) < min(lengths) <= MAX_LAYERS:
        return ()
    entries = list(zip(*(array.tolist() for array in arrays), strict=True))
    if len(set(entries)) > _MOST_BLOCK_KINDS:
        return ()
    names = [key.name for key in too_long]
    fits = {
        entry: _fitting_blocks(hparams.assuming(dict(zip(names, entry, strict=True))))
        for entry in set(entries)
    }
    if (kept := _only_match([fits[entry] for entry in entries], entries, hparams.layers)) is None:
        return ()
    columns = zip(*kept, strict=True)
    return tuple(
        Edit.set(f.key, f.types[1], items) for f, items in zip(fields, columns, strict=True)
    )


def _fitting_blocks(hparams: Hyperparameters) -> set[int | None]:
    layout = lay_out(hparams)
    wrong = {expected.name for expected in layout.faults}
    wrong |= hparams.model.tensors_by_name.keys() - layout.accounted
    return {*range(hparams.integer(keys.BLOCK_COUNT) or 0)} - {parse_name(n).layer for n in wrong}


def _only_match(
    fits: Sequence[set[int | None]], entries: Sequence[Any], blocks: range
) -> list[Any] | None:
    """Return an entry for each block, in order, if all the ways to pick them give the same."""

    def earliest(places: range, order: range) -> list[int]:
        rest = iter(places)
        return [next((at for at in rest if block in fits[at]), -1) for block in order]

    places = range(len(entries))
    first, last = earliest(places, blocks), earliest(places[::-1], blocks[::-1])[::-1]
    if -1 in first:
        return None
    for block, low, high in zip(blocks, first, last, strict=True):
        if len({entries[at] for at in range(low, high + 1) if block in fits[at]}) > 1:
            return None
    return [entries[at] for at in first]
