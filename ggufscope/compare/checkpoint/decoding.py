"""A checkpoint's tensors as numbers. FP8, INT8 and MXFP4 weights are decoded with their scales."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from ggufscope.compare.checkpoint.config import Config, mapping
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.formats.safetensors import Entry
from ggufscope.sources.base import Source
from ggufscope.values.data import Stored, Values
from ggufscope.values.decode import Numbers

MXFP4 = "MXFP4"
_MXFP4_BLOCK = 32
_EIGHT_BITS = ("F8_E4M3", "F8_E5M2", "I8")
_SCALE_NAMES = ("{}_scale_inv", "{}_scale")
_ACTIVATION_SCALE = re.compile(r"[._](activation|input|[kv])_scale$|\.qscale_act$")
_PACKED = re.compile(r"\.(qweight|weight_packed|weight_scale_2|weight_zero_point)$")


@dataclass(slots=True)
class SourceTensors:
    refs: dict[str, TensorRef] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    packed: bool = False
    """Some weights are quantized in a way that is not decoded here."""


def source_tensors(checkpoint: Checkpoint, config: Config) -> SourceTensors:
    stored = {name: tensor_ref(*place, name) for name, place in checkpoint.tensors.items()}
    found = SourceTensors(dict(stored))
    quantization = mapping(config.raw.get("quantization_config"))
    eight_bit = any(ref.type in _EIGHT_BITS for ref in stored.values())
    for name, ref in stored.items():
        if ref.type in _EIGHT_BITS:
            names = [form.format(name) for form in _SCALE_NAMES]
            names.append(name.removesuffix("weight") + "qscale_weight")
            if scales := next((found.refs.pop(n) for n in names if n in found.refs), None):
                found.refs[name] = _with_scales(ref, scales, _block_of(quantization))
            elif quantization and name in found.refs:
                found.refs[name], found.packed = ref.unreadable("its scales were not found"), True
        elif name.endswith("_blocks") and name in found.refs:
            stem = name.removesuffix("_blocks")
            if pair := _mxfp4(checkpoint, name, f"{stem}_scales"):
                del found.refs[name]
                found.refs.pop(f"{stem}_scales", None)
                found.refs[stem] = pair
        elif eight_bit and _ACTIVATION_SCALE.search(name) and found.refs.pop(name, None):
            found.dropped[name] = "a scale for activations"
    found.packed |= any(
        _PACKED.search(name) or (quantization and ref.type == "U8")
        for name, ref in found.refs.items()
    )
    return found


def tensor_ref(source: Source, entry: Entry, name: str) -> TensorRef:
    ref = TensorRef(entry.dtype, entry.shape, None, sources=(name,))
    if entry.kind:
        return replace(ref, values=Stored(source, entry.offset, entry.shape, entry.kind))
    if entry.dtype in _tables() and entry.nbytes == math.prod(entry.shape):
        return replace(ref, values=_Coded(source, entry.offset, entry.shape, entry.dtype))
    return ref.unreadable(f"the checkpoint's type {entry.dtype} cannot be decoded")


def _block_of(quantization: dict[str, object]) -> tuple[int, int] | None:
    group = next(iter(mapping(quantization.get("config_groups")).values()), None)
    weights = mapping(mapping(group).get("weights"))
    match quantization.get("weight_block_size") or weights.get("block_structure"):
        case [int(rows), int(columns)] if 0 < rows < 2**31 and 0 < columns < 2**31:
            return rows, columns
    return None


def _with_scales(ref: TensorRef, scales: TensorRef, block: tuple[int, int] | None) -> TensorRef:
    """One scale for the whole, for each matrix, for each row or for each block."""
    ref = replace(ref, sources=ref.sources + scales.sources)
    if not ref.values or not scales.values or not ref.values.size or not scales.values.size:
        return ref.unreadable(ref.reason or scales.reason or "it or its scales are empty")
    if len(ref.shape) >= 2 and len(scales.shape) <= len(ref.shape):
        *stack, rows, columns = ref.shape
        *scale_stack, down, across = (*scales.shape, *[1] * (len(ref.shape) - len(scales.shape)))
        for height, width in filter(None, (block, (rows // down, columns // across))):
            fits = height and width and (-(-rows // height), -(-columns // width)) == (down, across)
            if fits and (scale_stack == stack or scales.values.size == 1):
                return ref.after("scaled", _Scaled(ref.values, scales.values, height, width))
    return ref.unreadable("its scales do not fit it, by the block size in config.json")


def _mxfp4(checkpoint: Checkpoint, blocks_name: str, scales_name: str) -> TensorRef | None:
    if scales_name not in checkpoint.tensors:
        return None
    (source, blocks), (place, scales) = (checkpoint.tensors[n] for n in (blocks_name, scales_name))
    whole = all(e.dtype == "U8" and 0 < e.nbytes == math.prod(e.shape) for e in (blocks, scales))
    if not whole or len(scales.shape) < 2 or blocks.shape != (*scales.shape, _MXFP4_BLOCK // 2):
        return None
    shape = (*scales.shape[:-1], scales.shape[-1] * _MXFP4_BLOCK)
    codes = _Coded(source, blocks.offset, shape, MXFP4)
    values = _Scaled(codes, _Coded(place, scales.offset, scales.shape, "F8_E8M0"), 1, _MXFP4_BLOCK)
    return TensorRef(MXFP4, shape, values, sources=(blocks_name, scales_name), steps=("scaled",))


def _minifloats(exponent_bits: int, mantissa_bits: int) -> Numbers:
    """The value of every code of a small float type, taking none for infinity or NaN."""
    codes, steps = np.arange(2 ** (exponent_bits + mantissa_bits)), 2**mantissa_bits
    exponent, bias = codes // steps, 2 ** (exponent_bits - 1) - 1
    sizes = ((exponent > 0) + codes % steps / steps) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([sizes, -sizes]).astype(np.float32)


@cache
def _tables() -> dict[str, Numbers]:
    """The values in a byte, by type. Those of OCP's 8-bit and microscaling specifications."""
    codes = np.arange(256)
    e4m3, e2m1 = _minifloats(4, 3), _minifloats(2, 1)
    e4m3[codes % 128 == 127] = np.nan
    e5m2 = (codes << 8).astype(np.uint16).view(np.float16)
    e8m0 = np.where(codes == 255, np.nan, 2.0 ** (codes - 127))
    tables = {"F8_E4M3": e4m3, "F8_E5M2": e5m2, "F8_E8M0": e8m0}
    tables[MXFP4] = np.stack([e2m1[codes % 16], e2m1[codes // 16]], axis=1)
    return {name: table.astype(np.float32).reshape(256, -1) for name, table in tables.items()}


@dataclass(frozen=True)
class _Coded(Values):
    """Bytes that each stand for one value, or two."""

    source: Source
    offset: int
    shape: tuple[int, ...]
    type: str

    def read(self, start: int, stop: int) -> Numbers:
        table = _tables()[self.type]
        first, skipped = divmod(start, each := table.shape[1])
        raw = self.source.read_at(self.offset + first, -(-stop // each) - first)
        values: Numbers = table.take(np.frombuffer(raw, np.uint8), axis=0).reshape(-1)
        return values[skipped : skipped + stop - start]


class _Scaled(Values):
    """Each block of `height` rows and `width` columns has a scale."""

    def __init__(self, codes: Values, scales: Values, height: int, width: int) -> None:
        self.shape, self._codes, self._scales = codes.shape, codes, scales
        self._height, self._width = height, width

    def read(self, start: int, stop: int) -> Numbers:
        rows, columns = self.shape[-2:]
        down, across = -(-rows // self._height), -(-columns // self._width)
        top = start // columns
        matrix, row = np.divmod(np.arange(top, -(-stop // columns)), rows)
        bands = (matrix * down + row // self._height) % (self._scales.size // across)
        low, high = int(bands.min()), int(bands.max()) + 1
        scales = self._scales.read(low * across, high * across).reshape(-1, across)[bands - low]
        each = scales.astype(np.float32).repeat(min(self._width, columns), axis=1)[:, :columns]
        with np.errstate(all="ignore"):
            codes = self._codes.read(start, stop).astype(np.float32, copy=False)
            values: Numbers = codes * each.reshape(-1)[start - top * columns :][: stop - start]
        return values
