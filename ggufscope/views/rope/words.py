"""A rotation in plain words."""

import math
from collections.abc import Iterator

from ggufscope.analysis.rope.explanation import Rope, RotatingBlocks
from ggufscope.analysis.rope.pairs import Pair
from ggufscope.analysis.rope.rotation import AXES, Rotation
from ggufscope.architectures.positions import FACTORS, LONG_FACTORS
from ggufscope.text import plural, ranges

# A factor beyond this is there to stop a pair, and not to stretch it.
_STOPPED = 1e12


def number(value: float) -> str:
    """`1,000,000`, `6.283`, `1.5e+30`"""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def sentences(
    report: Rope, group: RotatingBlocks, rotation: Rotation, pairs: list[Pair]
) -> Iterator[str]:
    yield _pairing(group, rotation)
    yield _extent(report, group, rotation)
    yield (
        f"With base {number(rotation.freq_base)}, wavelengths run from "
        f"{number(min(pair.wavelength for pair in pairs))} to "
        f"{number(max(pair.wavelength for pair in pairs))} tokens."
    )
    if rotation.sections:
        yield from _sections(rotation, pairs)
    if rotation.ext_factor:
        yield _yarn(rotation)
    elif rotation.freq_scale != 1:
        yield f"Linear scaling: every position is divided by {number(1 / rotation.freq_scale)}."
    elif not rotation.freq_factors:
        yield "The frequencies are not scaled."
    if rotation.freq_factors:
        yield _factors(group, rotation.freq_factors)
    if not math.isclose(rotation.magnitude(), 1, rel_tol=1e-6):
        added = ": attn_factor times YaRN's 1 + 0.1 ln(1 / freq_scale)" * bool(rotation.ext_factor)
        yield f"Rotated channels are multiplied by {rotation.magnitude():.5g}{added}."
    if rotation.xpos_base:
        side = "Keys are divided" if rotation.xpos_down else "Queries are multiplied"
        yield f"xPos: {side} by a decay to the power of position / {number(rotation.xpos_base)}."


def _pairing(group: RotatingBlocks, rotation: Rotation) -> str:
    if group.arguments["mode"].value is None:
        return "The pairing of channels is not known; the frequencies are the same for any."
    if rotation.mode == "normal":
        return "Normal pairing: channel 2i turns with its neighbour, 2i + 1."
    return f"NeoX pairing: channel i turns with channel i + {rotation.pairs}."


def _extent(report: Rope, group: RotatingBlocks, rotation: Rotation) -> str:
    dims, head = rotation.n_dims, group.head_size
    if not head:
        return f"{dims:,} channels rotate, as {plural(rotation.pairs, 'pair')}."
    if dims > head:
        return f"{dims:,} channels would rotate, but a head has only {head:,}."
    if dims == head:
        return f"All {dims:,} channels of a head rotate, as {plural(rotation.pairs, 'pair')}."
    end = "last" if report.rotates_last else "first"
    view = ", which ggml is given alone" if report.rotates_last else ""
    return f"Partial rotation: only the {end} {dims:,} of a head's {head:,} channels{view}."


def _sections(rotation: Rotation, pairs: list[Pair]) -> Iterator[str]:
    driven = {axis: [i for i, pair in enumerate(pairs) if pair.axis == axis] for axis in AXES}
    if rotation.mode == "mrope":
        runs = "; ".join(f"{axis} drives pairs {ranges(on)}" for axis, on in driven.items() if on)
        yield f"M-RoPE, chunked: {runs}."
    else:
        counts = ", ".join(f"{len(on)} for {axis}" for axis, on in driven.items() if on)
        yield f"M-RoPE, interleaved: the position axes take turns over the pairs, {counts}."
    if driven["extra"]:
        yield (
            "For text, llama.cpp gives time, height and width the same position, and the extra "
            f"axis 0, so these pairs stand still: {ranges(driven['extra'])}."
        )
    else:
        yield "Text has the same position on each of these axes, which makes this plain NeoX RoPE."


def _yarn(rotation: Rotation) -> str:
    low, high = rotation.correction_dims() or (0, 0)
    ramp = rotation.ramp() / rotation.ext_factor
    factor = number(1 / rotation.freq_scale)
    kept = "keep their frequency"
    if rotation.ext_factor != 1:
        kept = f"take a share of {rotation.ext_factor:g} of their unscaled frequency"
    zones = {
        kept: ramp == 1,
        "ramp": (ramp > 0) & (ramp < 1),
        f"are slowed {factor}-fold": ramp == 0,
    }
    told = [
        f"pairs {ranges(on.nonzero()[0].tolist())} {does}" for does, on in zones.items() if on.any()
    ]
    return (
        f"YaRN stretches a context of {rotation.n_ctx_orig:,} by {factor}, with correction dims "
        f"{low:,} and {high:,}: {'; '.join(told)}."
    )


def _factors(group: RotatingBlocks, factors: tuple[float, ...]) -> str:
    moving = [factor for factor in factors if factor < _STOPPED] or [1.0]
    least, most = number(min(moving)), number(max(moving))
    span = least if least == most else f"{least} to {most}"
    effect = f"divides the frequencies by {span}"
    if stopped := [pair for pair, factor in enumerate(factors) if factor >= _STOPPED]:
        effect += f", and stops pairs {ranges(stopped)}"
    if group.factor_tensor is None:
        return f"--freq-factors {effect}."
    if group.factor_tensor == FACTORS:
        return f"Frequency factors, as in Llama 3: {FACTORS} {effect}."
    other = "short" if group.factor_tensor == LONG_FACTORS else "long"
    return (
        f"LongRoPE: {group.arguments['freq_factors'].source} {effect}. The context that llama.cpp "
        f"is started with decides between these and the {other} factors, for every token."
    )
