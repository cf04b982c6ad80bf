"""Wrongly packed blocks and experts out of order are named."""

import gguf
import numpy as np
import pytest

from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.running import cli

EXPERTS = "blk.0.ffn_up_exps.weight"


def diagnoses(folder, wrong, source):
    a = File({"general.architecture": "llama"}, wrong).write(folder / "a.gguf")
    tensors = {name: blob(values) for name, values in source.items()}
    b = File({"general.architecture": "llama"}, tensors).write(folder / "b.gguf")
    found = cli("diff", a, b, "--json").json["tensors"]
    return {name: (one["cause"], one["diagnosis"]) for name, one in found.items()}


def neighbours(levels):
    return levels[:, 0::2] | levels[:, 1::2] << 4


def halves(levels):
    return levels[:, :16] | levels[:, 16:] << 4


def signed(levels):
    return ((levels.astype(np.int8) - 8) & 15).astype(np.uint8)


def repacked(values, kind, pack):
    """gguf's own blocks, with the 32 levels in their last 16 bytes laid out by `pack`."""
    blocks = gguf.quantize(values, kind).reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]).copy()
    blocks[:, -16:] = pack(np.hstack([blocks[:, -16:] & 15, blocks[:, -16:] >> 4]))
    return Blob(list(values.shape)[::-1], kind, blocks.tobytes())


@pytest.mark.parametrize(
    ("kind", "pack", "words"),
    [
        *((kind, neighbours, "two neighbours, where") for kind in (Quant.Q4_0, Quant.Q4_1)),
        *((kind, neighbours, "two neighbours, where") for kind in (Quant.Q5_0, Quant.MXFP4)),
        (Quant.Q4_0, lambda q: q[:, 1::2] | q[:, 0::2] << 4, "high nibble first"),
        (Quant.Q5_1, lambda q: q[:, 16:] | q[:, :16] << 4, "nibbles are swapped"),
        (Quant.Q4_0, lambda q: halves(signed(q)), "wrongly: levels are two's complement"),
        (Quant.Q4_0, lambda q: neighbours(signed(q)), "i + 16; levels are two's complement"),
    ],
)
def test_wrong_packing_is_named_alike_in_every_tensor(tmp_path, kind, pack, words):
    source = {f"blk.{n}.ffn_up.weight": weights(96, 20 + n) for n in range(3)}
    wrong = {name: repacked(values, kind, pack) for name, values in source.items()}
    [(cause, text)] = set(diagnoses(tmp_path, wrong, source).values())
    assert cause == "packing" and words in text and kind.name in text


def test_right_packing_gets_no_diagnosis(tmp_path):
    values = weights(96, 20)
    found = diagnoses(tmp_path, {"t": repacked(values, Quant.Q4_0, halves)}, {"t": values})
    assert found == {"t": (None, None)}


def test_unsigned_q8_0_is_named(tmp_path):
    values = weights(96, 20)
    blocks = gguf.quantize(values, Quant.Q8_0).reshape(-1, 34).copy()
    blocks[:, 2:] = blocks[:, 2:].view(np.int8).astype(int) + 128
    found = diagnoses(tmp_path, {"t": Blob([96, 20], Quant.Q8_0, blocks.tobytes())}, {"t": values})
    assert "128 added" in found["t"][1]


@pytest.mark.parametrize("kind", [Quant.F16, Quant.Q4_0], ids=lambda kind: kind.name)
@pytest.mark.parametrize(
    ("order", "text"),
    [
        (
            [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9],
            "0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9: they were sorted as text, not by number",
        ),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 10], "…, 8, 9, 11, 10"),
    ],
)
def test_the_order_of_experts_is_named(tmp_path, kind, order, text):
    values = weights(32, 24, 12)
    found = diagnoses(tmp_path, {EXPERTS: blob(values[order], kind)}, {EXPERTS: values})
    assert found[EXPERTS] == ("expert-order", f"experts are in the order {text}")


def test_other_experts_are_not_taken_for_misplaced_ones(tmp_path):
    wrong = {EXPERTS: blob(weights(32, 24, 12, seed=1))}
    assert diagnoses(tmp_path, wrong, {EXPERTS: weights(32, 24, 12)})[EXPERTS][0] == "unknown"
