"""Rotary position embedding as ggml computes it, in float64, and the parameters that it accepts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggufscope.errors import UsageError

MAX_ROTARY_DIMS = 4096
"""A report has a row for each pair. Real heads have at most 512 channels."""
SECTIONS_DEMAND = "none may be negative, nor the first three all 0"


def positive_finite(value: float) -> bool:
    """As a base, a scale and YaRN's betas must be."""
    return 0 < value < math.inf


def usable_dims(n_dims: int, channels: int = MAX_ROTARY_DIMS) -> bool:
    return 0 < n_dims <= channels and n_dims % 2 == 0


def usable_sections(sections: Sequence[int]) -> bool:
    return min(sections) >= 0 and any(sections[:3])


def unevenness(sections: Sequence[int], n_dims: int) -> str:
    """ggml repeats or cuts sections that miss the number of pairs, which no model intends."""
    if (total := sum(sections)) == n_dims // 2:
        return ""
    return f"totals {total:,}, not {n_dims // 2:,} (half of the {n_dims:,} rotary dims)"


def unusable_factors(factors: Sequence[float]) -> list[int]:
    """The pairs whose frequency cannot be divided by its factor."""
    return [pair for pair, factor in enumerate(factors) if not factor > 0]


Mode = Literal["normal", "neox", "mrope", "imrope"]
Floats = NDArray[np.float64]

MODE_IDS: dict[str, int] = {"normal": 0, "neox": 2, "mrope": 8, "imrope": 40}
"""The values of GGML_ROPE_TYPE_*."""
SECTIONED = ("mrope", "imrope")
AXES = ("time", "height", "width", "extra")


class BadParameter(NamedTuple):
    """A parameter that nothing can be rotated with, and why."""

    name: str
    clause: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Rotation:
    """The arguments of ggml_rope_ext or ggml_rope_multi, and xPos. `rotate` describes each."""

    n_dims: int
    mode: str = "normal"
    n_ctx_orig: int = 0
    freq_base: float = 10000.0
    freq_scale: float = 1.0
    ext_factor: float = 0.0
    attn_factor: float = 1.0
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    sections: tuple[int, ...] | None = None
    freq_factors: tuple[float, ...] | None = None
    xpos_base: float | None = None
    xpos_down: bool = False

    @property
    def pairs(self) -> int:
        return self.n_dims // 2

    def faults(self) -> Iterator[BadParameter]:
        """Everything below is defined only where there are none."""
        if self.mode not in MODE_IDS:
            yield BadParameter("mode", f"is {self.mode}, not one of {', '.join(MODE_IDS)}")
        if not usable_dims(self.n_dims):
            limit = f"{MAX_ROTARY_DIMS:,}"
            yield BadParameter(
                "n_dims", f"is {self.n_dims:,}, not an even number from 2 to {limit}"
            )
        for name in ("ext_factor", "attn_factor"):
            if not math.isfinite(value := getattr(self, name)):
                yield BadParameter(name, f"is {value:g}, not a finite number")
        yarn = ("n_ctx_orig", "beta_fast", "beta_slow") if self.ext_factor else ()
        for name in ("freq_base", "freq_scale", "xpos_base", *yarn):
            if (value := getattr(self, name)) is not None and not positive_finite(value):
                needed = ", which YaRN needs" if name in yarn else ""
                yield BadParameter(name, f"is {value:g}, not a positive finite number{needed}")
        if self.ext_factor and self.freq_base == 1:
            yield BadParameter("freq_base", "is 1, and YaRN divides by its logarithm")
        if self.xpos_down and self.xpos_base is None:
            yield BadParameter("xpos_down", "needs an xPos base")
        yield from self._section_faults()
        yield from self._factor_faults()

    def _section_faults(self) -> Iterator[BadParameter]:
        if self.mode not in SECTIONED:
            if self.sections is not None:
                yield BadParameter("sections", f"needs mode mrope or imrope, not {self.mode}")
        elif self.sections is None:
            yield BadParameter("sections", f"is needed for mode {self.mode}")
        elif len(self.sections) not in (3, 4):
            yield BadParameter("sections", f"has {len(self.sections):,} entries, not 3 or 4")
        elif not usable_sections(self.sections):
            yield BadParameter("sections", f"is {list(self.sections)}: {SECTIONS_DEMAND}")

    def _factor_faults(self) -> Iterator[BadParameter]:
        if self.freq_factors is None:
            return
        if len(self.freq_factors) != self.pairs:
            count = len(self.freq_factors)
            yield BadParameter(
                "freq_factors", f"has {count:,} values, not one for each of {self.pairs:,} pairs"
            )
        elif bad := unusable_factors(self.freq_factors):
            found = self.freq_factors[bad[0]]
            yield BadParameter("freq_factors", f"holds {found:g}, which is not a positive number")

    def uneven_sections(self) -> BadParameter | None:
        clause = self.sections and unevenness(self.sections, self.n_dims)
        return BadParameter("sections", clause) if clause else None

    def correction_dims(self) -> tuple[int, int] | None:
        """The pairs at which YaRN's ramp starts and ends."""
        if not self.ext_factor:
            return None

        def pair(turns: float) -> float:
            ratio = math.log(self.n_ctx_orig) - math.log(2 * math.pi) - math.log(turns)
            return self.pairs * ratio / math.log(self.freq_base)

        low, high = math.floor(pair(self.beta_fast)), math.ceil(pair(self.beta_slow))
        return max(0, low), min(self.n_dims - 1, high)

    def ramp(self) -> Floats:
        """For each pair, the share of its frequency that YaRN leaves unscaled."""
        low, high = self.correction_dims() or (0, 0)
        along = (np.arange(self.pairs) - float(low)) / max(0.001, float(high - low))
        return np.asarray(self.ext_factor * (1 - np.clip(along, 0, 1)))

    def base_frequencies(self) -> Floats:
        return np.power(float(self.freq_base), -np.arange(self.pairs) / self.pairs)

    def scalings(self) -> Floats:
        """What each pair's frequency is multiplied by."""
        ramp = self.ramp()
        return np.asarray((self.freq_scale * (1 - ramp) + ramp) / (self.freq_factors or 1.0))

    def frequencies(self) -> Floats:
        """Radians per position, for each pair."""
        return self.base_frequencies() * self.scalings()

    def magnitude(self) -> float:
        """What rotated channels are multiplied by."""
        return self.attn_factor * (1 - 0.1 * math.log(self.freq_scale) if self.ext_factor else 1)

    def axes(self) -> NDArray[np.intp]:
        """For each pair, the index in AXES of the position that drives it."""
        if self.sections is None:
            return np.zeros(self.pairs, np.intp)
        sections = np.array(self.sections, np.int64)
        place = np.arange(self.pairs) % sections.sum()
        if self.mode == "mrope":
            return np.asarray(np.searchsorted(sections.cumsum(), place, side="right"))
        turn = place % 3
        return np.where(place < 3 * sections[turn], turn, 3)

    def channels(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first and the second channel of each pair."""
        pair = np.arange(self.pairs)
        return (2 * pair, 2 * pair + 1) if self.mode == "normal" else (pair, pair + self.pairs)

    def refusal(self, channels: int, positions: Sequence[Sequence[float]]) -> BadParameter | None:
        """The first reason why a vector of that length cannot be rotated to these positions."""
        if fault := next(self.faults(), None) or self.uneven_sections():
            return fault
        if channels < self.n_dims:
            return BadParameter("vector", f"has {channels:,} values, but n_dims is {self.n_dims:,}")
        allowed = (1, 3, 4) if self.sections else (1,)
        if wrong := [len(position) for position in positions if len(position) not in allowed]:
            takes = "1, 3 or 4" if self.sections else "1"
            return BadParameter(
                "positions", f"has one of {wrong[0]} axes; mode {self.mode} takes {takes}"
            )
        return None

    def apply(self, vector: Floats, positions: Sequence[Sequence[float]]) -> Floats:
        """One row for each position."""
        grid = np.array([on_all_axes(p) for p in positions], np.float64).reshape(-1, len(AXES))
        place = grid[:, self.axes()]
        first, second = self.channels()
        with np.errstate(all="ignore"):  # an overflow shows in the result
            turn = np.exp(1j * place * self.frequencies()) * self.magnitude()
            if self.xpos_base is not None:
                decay = (2 * np.arange(self.pairs) + 0.4 * len(vector)) / (1.4 * len(vector))
                turn *= decay ** ((-place if self.xpos_down else place) / self.xpos_base)
            turned = (vector[first] + 1j * vector[second]) * turn
        result = np.tile(vector, (len(grid), 1))
        result[:, first], result[:, second] = turned.real, turned.imag
        return result


def on_all_axes(position: Sequence[float]) -> tuple[float, ...]:
    """An axis that is left out takes the position in time."""
    return (*position, *[position[0]] * (len(AXES) - len(position)))


def rotate(
    vector: ArrayLike,
    positions: Iterable[float | Sequence[float]],
    *,
    mode: Mode = "normal",
    n_dims: int | None = None,
    n_ctx_orig: int = 0,
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
    ext_factor: float = 0.0,
    attn_factor: float = 1.0,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    sections: Sequence[int] | None = None,
    freq_factors: ArrayLike | None = None,
    xpos_base: float | None = None,
    xpos_down: bool = False,
) -> NDArray[np.float64]:
    """Rotate one head's vector as ggml_rope_ext and ggml_rope_multi do, once for each position.

    Args:
        vector: The channels of one head.
        positions: Numbers. For M-RoPE each may be (time, height, width) or (time, height, width,
            extra); an axis that is left out takes the position in time.
        mode: "normal" pairs channel 2i with 2i + 1, and "neox" pairs i with i + n_dims / 2.
            "mrope" (chunked) and "imrope" (interleaved) pair as "neox" does, and need `sections`.
        n_dims: How many leading channels rotate. By default, all.
        n_ctx_orig: The context length before YaRN extended it.
        freq_base: Pair i turns by freq_base ** (-2i / n_dims) radians per position.
        freq_scale: Multiplies the frequencies: 1 / the scaling factor.
        ext_factor: 1 for YaRN, which spares the fast pairs from `freq_scale`; otherwise 0.
        attn_factor: Multiplies the rotated channels. YaRN adds 1 + 0.1 ln(1 / freq_scale).
        beta_fast: YaRN leaves alone the pairs that turn more often than this in `n_ctx_orig`.
        beta_slow: YaRN scales in full the pairs that turn less often than this.
        sections: The number of pairs for each position axis, n_dims / 2 in all.
        freq_factors: One divisor for each pair's frequency, as in Llama 3 and LongRoPE.
        xpos_base: Adds xPos with this scale base, on the query side.
        xpos_down: Gives the key side of xPos.

    Returns:
        An array of shape (len(positions), len(vector)).

    Raises:
        UsageError: A parameter is out of range. The message names it.
    """
    values = np.asarray(vector, np.float64)
    places = [np.ravel(position).tolist() for position in positions]
    rotation = Rotation(
        mode=mode,
        n_dims=values.size if n_dims is None else n_dims,
        n_ctx_orig=n_ctx_orig,
        freq_base=freq_base,
        freq_scale=freq_scale,
        ext_factor=ext_factor,
        attn_factor=attn_factor,
        beta_fast=beta_fast,
        beta_slow=beta_slow,
        sections=None if sections is None else tuple(map(int, sections)),
        freq_factors=None if freq_factors is None else tuple(np.ravel(freq_factors).tolist()),
        xpos_base=xpos_base,
        xpos_down=xpos_down,
    )
    if values.ndim != 1:
        raise UsageError(f"vector has {values.ndim} axes, not 1", remedy="Pass one head's values.")
    if fault := rotation.refusal(values.size, places):
        raise UsageError(" ".join(fault), remedy="See help(ggufscope.rotate).")
    return rotation.apply(values, places)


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
