"""The scan against `gguf.dequantize`, which decodes what the scan only glances at."""

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.formats.ggml_types import tensor_type
from ggufscope.model.model import Model
from ggufscope.progress import no_progress
from ggufscope.values import scan
from ggufscope.values.scales import SCALES
from tests.support.builder import Blob, File, Quant, blob

UNDECODED = {"Q8_1", "Q8_K", "Q1_0", "I8", "I16", "I32", "I64", "F64", "MXFP4"}


def scanned(path, tensor, order="<"):
    File(tensors={"t": tensor}, order=order).write(path)
    [result] = scan.scan_model(Model.open(path), no_progress).scans
    return result


def test_every_type_has_a_layout():
    assert set(SCALES) == {kind.name for kind in Quant} | {"Q2_0"}


@pytest.mark.parametrize(
    "kind", [k for k in Quant if k.name not in UNDECODED], ids=lambda k: k.name
)
def test_finds_exactly_the_blocks_that_decode_badly(path, kind):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        bad = ~np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    sound = scanned(path, Blob([values, int((~bad).sum())], kind, blocks[~bad].tobytes()))
    assert (sound.first_bad_block, sound.all_zero) == (None, False)
    found = scanned(path, Blob([values, 4000], kind, blocks.tobytes()))
    assert found.first_bad_block == (int(bad.argmax()) if bad.any() else None)
    assert bad.sum() <= found.nan + found.inf <= bad.sum() * 1.1  # a block may have two scales


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("kind", "code"), [(Quant.F16, "f2"), (Quant.F32, "f4"), (Quant.F64, "f8")]
)
def test_floats_in_either_byte_order(path, order, kind, code):
    largest = np.finfo(code).max
    values = np.array([largest, -largest, -np.inf, np.nan, -np.nan, np.inf, 0], order + code)
    found = scanned(path, Blob([7], kind, values.tobytes()), order)
    assert (found.nan, found.inf, found.first_bad_block) == (2, 2, 2)


@pytest.mark.parametrize(
    ("kind", "block", "bad"),
    [
        (Quant.MXFP4, b"\xff" + bytes(16), True),
        (Quant.MXFP4, b"\xfe" + b"\xff" * 16, False),
        (Quant.Q8_K, b"\x00\x00\x80\x7f" + bytes(288), True),
        (Quant.Q1_0, b"\x00\x7e" + bytes(16), True),
        (Quant.I32, b"\xff\xff\xff\x7f", False),
    ],
    ids=range(5),
)
def test_types_that_only_ggml_judges(path, kind, block, bad):
    found = scanned(path, Blob([gguf.GGML_QUANT_SIZES[kind][0]], kind, block))
    assert (found.first_bad_block is not None) == bad


def test_quantized_zeros_are_zeros_though_their_bytes_are_not(path):
    zeros = blob(np.zeros((4, 32)), Quant.Q4_0)
    assert any(zeros.data)
    assert scanned(path, zeros).all_zero


@given(st.integers(0, 9000), st.integers(1024, 9000), st.integers(0, 20000))
def test_chunks_make_no_difference(path, monkeypatch, start, length, poisoned):
    monkeypatch.setattr(scan, "_PART_BYTES", 4096)
    monkeypatch.setattr(scan, "_BATCH_BYTES", 8192)
    values = np.full(20001, 1.1, np.float32)
    values[start : start + length] = 0
    [run] = [r for r in scanned(path, blob(values)).zero_runs if len(r) > 8]
    assert abs(run.start - 4 * start) < 8
    assert abs(run.stop - 4 * (start + length)) < 8
    values[poisoned] = np.nan
    found = scanned(path, blob(values))
    assert (found.nan, found.first_bad_block) == (1, poisoned)


@pytest.mark.parametrize("kind", [k for k in Quant if SCALES[k.name]], ids=lambda k: k.name)
@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from([1, 60, 256]))
def test_batches_change_nothing(path, monkeypatch, kind, seed, below):
    random, layout = np.random.default_rng(seed), tensor_type(kind)
    counts = [*random.choice([1, 3, 16, 37], 8).tolist(), 20_000 // layout.block_bytes]
    data = (random.integers(0, below, n * layout.block_bytes, np.uint8) for n in counts)
    tensors = {
        f"t{n}": Blob([layout.block_size, count], kind, raw.tobytes())
        for n, (count, raw) in enumerate(zip(counts, data, strict=True))
    }
    model = Model.open(File(tensors=tensors).write(path))
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_MOST_PARTS", 1)
        alone = scan.scan_model(model, no_progress).scans
    assert scan.scan_model(model, no_progress).scans == alone
