"""A stack's declared block count, set against the blocks that the file holds."""

from dataclasses import dataclass

from ggufscope.architectures import keys
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import Scalar
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import SCALE_ENDINGS
from ggufscope.checks.review.slots import blocks_present
from ggufscope.model.hyperparameters import Hyperparameters


@dataclass(frozen=True, slots=True)
class Miscount:
    """The file holds blocks 0 to `present` - 1, and `key` says otherwise."""

    key: str
    prefix: str
    declared: int
    present: int
    prediction_absent: bool
    """The blocks that are absent are exactly the multi-token prediction blocks."""


def stacks_of(hparams: Hyperparameters) -> list[tuple[str, Key]]:
    if hparams.spec is None:
        return [("blk", keys.BLOCK_COUNT)]
    return [(stack.prefix, stack.count) for stack in hparams.spec.stacks]


def count_blocks(hparams: Hyperparameters) -> tuple[list[Miscount], Hyperparameters]:
    """The stacks that are miscounted, and the sizes with the counts put right."""
    model, miscounts = hparams.model, []
    for prefix, key in stacks_of(hparams):
        present = _whole_run(hparams, prefix)
        name = key.full_name(model.architecture or "")
        declared = model.integer(name) if hparams[key].fault == "range" else hparams.integer(key)
        if not present or present == declared or model.partial:
            continue
        corrections: dict[str, Scalar] = {key.name: present}
        if declared is not None:
            hollow = (_is_hollow(hparams, n, prefix) for n in range(present, declared))
            if present < declared <= MAX_LAYERS and all(hollow):
                continue
            predicts = any(".nextn." in name for name in model.tensors_by_name)
            absent = not predicts and declared - present == hparams.integer(
                keys.NEXTN_PREDICT_LAYERS
            )
            corrections |= {keys.NEXTN_PREDICT_LAYERS.name: 0} if absent else {}
            miscounts.append(Miscount(name, prefix, declared, present, absent))
        hparams = hparams.assuming(corrections)
    return miscounts, hparams


def _is_hollow(hparams: Hyperparameters, layer: int, prefix: str) -> bool:
    """Whether a block needs no tensors."""
    for stack in hparams.spec.stacks if hparams.spec else ():
        if stack.prefix == prefix:
            needed = (stack.loads & entry.when for entry in stack.tensors if entry.required)
            return all(hparams.evaluate(when, layer, prefix) is False for when in needed)
    arrays = hparams[keys.HEAD_COUNT].items, hparams[keys.FEED_FORWARD_LENGTH].items
    return all(layer < len(items) and items[layer] == 0 for items in arrays)


def _whole_run(hparams: Hyperparameters, prefix: str) -> int:
    """How many blocks there are, if they run from 0 without a gap; otherwise 0."""
    counts = {
        layer: len(block)
        for layer, block in blocks_present(hparams.model, prefix).items()
        if not all(part.endswith(SCALE_ENDINGS) for part in block)  # scales alone make no block
    }
    if list(counts) != list(range(len(counts))) or len(counts) > MAX_LAYERS:
        return 0
    *others, last = [*counts.values()] or [0]
    # A stray tensor or two after the last block is a surplus, not a block.
    return len(counts) if not others or 2 * last >= min(others) else 0
