"""What a projector takes from its checkpoint, besides the tower's tensors and config.json."""

import re
from collections.abc import Mapping
from typing import Any

from ggufscope.architectures.converting.record import TokenRow
from ggufscope.compare.checkpoint.config_json import mapping
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.compare.tensors.transforms import rows_of


def image_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """transformers 5 keeps them in the processor's file."""
    newer = mapping(checkpoint.json("processor_config.json")).get("image_processor")
    return mapping(checkpoint.json("preprocessor_config.json")) | mapping(newer)


def token_row(
    row: TokenRow, checkpoint: Checkpoint, sides: Mapping[str, TensorRef]
) -> dict[str, TensorRef]:
    matrix = next((side for name, side in sides.items() if re.search(row.pattern, name)), None)
    if not matrix or len(matrix.shape) != 2:
        return {}
    added = mapping(checkpoint.json("tokenizer.json")).get("added_tokens")
    tokens = map(mapping, added if isinstance(added, list) else ())
    number = next((token.get("id") for token in tokens if token.get("content") == row.token), None)
    if matrix.values and isinstance(number, int) and 0 <= number < matrix.shape[0]:
        values = rows_of(matrix.values, number, number + 1)
        return {row.name: matrix.after(f"the row for {row.token}", values)}
    reason = matrix.reason or f"tokenizer.json does not say which row is {row.token}'s"
    return {row.name: TensorRef(matrix.type, matrix.shape[1:], None, reason, matrix.sources)}
