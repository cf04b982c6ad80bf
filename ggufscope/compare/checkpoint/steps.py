"""Carries out one step of a conversion on a checkpoint's tensor."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from ggufscope.architectures.converting import record
from ggufscope.compare.checkpoint.config_json import ConfigScope
from ggufscope.compare.tensors import transforms
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.values.data import Values

PERMUTED = "rope-permuted"
# The converter computes in F16 if that is the source's type.
_F16_ARITHMETIC = 1e-3
_F32_ARITHMETIC = 1e-6
# An index of the axis is kept. The longest real one has 131,072 entries.
_MAX_GATHERED = 2**22


class _Unfit(Exception):
    """The text says what the step needed, and did not get."""


def after_step(
    side: TensorRef, step: record.Step, scope: ConfigScope, head_size: int = 0
) -> TensorRef:
    """`head_size` serves where nothing gives the number of heads."""
    if side.values is None or not side.values.size or not side.values.shape:
        return side
    try:
        return _after(side, side.values, step, scope, head_size)
    except _Unfit as unfit:
        return side.unreadable(str(unfit))


def _after(
    side: TensorRef, values: Values, step: record.Step, scope: ConfigScope, head_size: int
) -> TensorRef:
    rows = values.shape[0]
    match step:
        case record.Transpose() if transforms.can_transpose(values):
            return side.after("transposed", transforms.Transposed(values))
        case record.PermuteForRope():
            heads = scope.count(step.heads) or (rows // head_size if head_size else 0)
            if not heads or not transforms.can_permute(values, heads):
                raise _Unfit(f"the source's rows do not divide into {heads} heads")
            return side.after(PERMUTED, transforms.RopePermuted(values, heads))
        case record.SplitPairs():
            index = _pairs_split(rows, scope.count(step.head_size), scope.count(step.rotated))
            return side.after("RoPE pairs split", transforms.Gathered(values, 0, index))
        case record.AddOne():
            return _computed(side).after("plus one", transforms.Mapped(values, lambda x: x + 1))
        case record.NegateExp():
            negated = transforms.Mapped(values, lambda part: -np.exp(part))
            return _computed(side, _F32_ARITHMETIC).after("as -exp(x)", negated)
        case record.Multiply():
            return _multiplied(side, values, step, scope)
        case record.Gather():
            index = _gathering(values, step, scope)
            return side.after(step.text, transforms.Gathered(values, step.axis, index))
        case record.KeepRows():
            start = scope.count(step.start)
            stop = rows if step.stop is None else min(rows, scope.count(step.stop))
            if 0 < stop - start < rows:
                text = f"from row {start}" if start else f"first {stop} rows"
                return side.after(text, transforms.rows_of(values, start, stop))
        case record.PadRows() if rows < (wanted := scope.count(step.rows)):
            return side.after(f"padded to {wanted} rows", transforms.padded(values, wanted))
        case record.Reshape():
            if not (parts := scope.count(step.parts)) or rows % parts:
                raise _Unfit(f"the source's rows do not divide into {parts} groups")
            shape = (parts, rows // parts, *values.shape[1:])
            return side.after(f"as {parts} groups", transforms.reshaped(values, shape))
    return side


def _computed(side: TensorRef, error: float = 0.0) -> TensorRef:
    return replace(
        side, rounding=side.rounding + (_F16_ARITHMETIC if side.type == "F16" else error)
    )


def _multiplied(
    side: TensorRef, values: Values, step: record.Multiply, scope: ConfigScope
) -> TensorRef:
    factor, start, rows = scope.value(step.factor), scope.count(step.first_row), values.shape[0]
    stop = rows if step.rows is None else start + scope.count(step.rows)
    if factor is None or not start < stop <= rows:
        raise _Unfit("config.json does not give the multipliers that are folded into it")
    where = f"rows {start}-{stop - 1} " if stop - start < rows else ""
    scaled = transforms.multiplied(values, factor, start, stop)
    return _computed(side).after(f"{where}times {factor:g}", scaled)


def _pairs_split(rows: int, head: int, rotated: int) -> np.ndarray:
    if not 0 < rotated <= head or rows % head or rows > _MAX_GATHERED:
        raise _Unfit(f"the source's rows do not divide into heads of {head}")
    heads = np.arange(rows).reshape(-1, head)
    return np.hstack([heads[:, :rotated:2], heads[:, 1:rotated:2], heads[:, rotated:]]).reshape(-1)


def _gathering(values: Values, step: record.Gather, scope: ConfigScope) -> np.ndarray:
    shares = [scope.count(share) for share in step.shares]
    skip, repeat = scope.count(step.skip), scope.count(step.repeat)
    has_axis = -len(values.shape) <= step.axis < len(values.shape)
    length = (values.shape[step.axis] if has_axis else 0) - skip
    run = sum(shares) * repeat
    groups = length // max(run, 1) if step.groups is None else scope.count(step.groups)
    if not all((*shares, repeat, groups)):
        raise _Unfit(f"config.json does not give the sizes for this step: {step.text}")
    if not 0 < length <= _MAX_GATHERED - skip or length % (groups * run):
        raise _Unfit(f"its shape and config.json's sizes do not fit this step: {step.text}")
    runs = np.arange(skip, skip + length).reshape(groups, repeat, -1).swapaxes(0, 1)
    unit = length // (groups * run)
    parts = np.split(runs, [unit * end for end in accumulate(shares[:-1])], axis=2)
    kept = [parts[n].reshape(-1) for n in step.take or range(len(parts))]
    return np.concatenate([np.arange(skip), *kept])
