"""What a rotation does to each pair of channels."""

import math
from typing import NamedTuple

import numpy as np

from ggufscope.analysis.rope.rotation import AXES, Rotation


class Pair(NamedTuple):
    frequency: float
    """Radians per position, after all scaling."""
    wavelength: float
    """Positions per turn."""
    scaling: float
    """What the frequency was multiplied by."""
    unscaled_wavelength: float
    axis: str | None
    """The position that drives it, in M-RoPE."""


def pairs(rotation: Rotation) -> list[Pair]:
    with np.errstate(all="ignore"):  # a pair that stands still has an infinite wavelength
        frequencies = rotation.frequencies()
        unscaled = math.tau / rotation.base_frequencies()
        columns = frequencies, math.tau / np.abs(frequencies), rotation.scalings(), unscaled
    return [
        Pair(frequency, wavelength, scaling, plain, AXES[axis] if rotation.sections else None)
        for (frequency, wavelength, scaling, plain), axis in zip(
            np.transpose(columns).tolist(), rotation.axes(), strict=True
        )
    ]
