"""Checkpoints that are themselves quantized."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.builder import Blob, File, Quant
from tests.support.checkpoints import Pair
from tests.support.running import cli

SOURCE, NAME = "model.layers.0.mlp.up_proj.weight", "blk.0.ffn_up.weight"
# From table 2 of OCP's 8-bit floating point specification: zero, the least and greatest
# subnormal, the least and greatest normal; and 1 and -1.5.
E4M3 = {0x00: 0, 0x01: 2**-9, 0x07: 0.875 * 2**-6, 0x08: 2**-6, 0x7E: 448, 0x38: 1, 0xBC: -1.5}


def fp8(rows=6, columns=10):
    pair = Pair("qwen3", {"quantization_config": {"quant_method": "fp8"}}, type=Quant.F32)
    codes = np.random.default_rng(0).choice(list(E4M3), (rows, columns)).astype(np.uint8)
    pair.source[SOURCE] = ("F8_E4M3", codes)
    return pair, np.vectorize(E4M3.get, otypes=[np.float32])(codes)


@given(*[st.integers(1, 9)] * 4)
def test_fp8_with_a_scale_for_each_block(tmp_path, rows, columns, height, width):
    pair, values = fp8(rows, columns)
    pair.config["quantization_config"]["weight_block_size"] = [height, width]
    scales = pair.add(f"{SOURCE}_scale_inv", None, (-(-rows // height), -(-columns // width)))
    pair.converted[NAME] = values * np.kron(scales, np.ones((height, width)))[:rows, :columns]
    assert pair.faults(tmp_path) == {}


@pytest.mark.parametrize("shape", [(1,), (6, 1)])
def test_fp8_with_one_scale_or_one_for_each_row(tmp_path, shape):
    pair, values = fp8()
    pair.converted[NAME] = values * pair.add(f"{SOURCE}_scale", None, shape)
    pair.add(SOURCE.replace("weight", "input_scale"), None, (1,))
    assert pair.faults(tmp_path) == {}
    pair.converted[NAME] = values
    assert pair.faults(tmp_path) == {NAME: "differs"}


@pytest.mark.parametrize("scales", [f"{SOURCE}_scale_inv", f"{SOURCE}_factors"])
def test_scales_that_do_not_fit_or_are_not_found(tmp_path, scales):
    pair, pair.converted[NAME] = fp8()
    pair.add(scales, None, (4, 3))
    assert set(pair.faults(tmp_path).values()) == {"not-verified"}


def test_a_packing_that_is_not_decoded(tmp_path):
    pair = Pair("qwen3", {"quantization_config": {"quant_method": "gptq"}})
    pair.add(SOURCE.replace("weight", "qweight"), NAME, (4, 8))
    assert set(pair.faults(tmp_path).values()) == {"not-verified"}
    assert "Compare with the unquantized one" in pair.said(tmp_path)


def test_mxfp4_must_be_repacked_exactly(tmp_path):
    random, stem = np.random.default_rng(0), "model.layers.0.mlp.experts.down_proj"
    codes = random.integers(16, size=(3, 8, 2, 32), dtype=np.uint8)
    scales = random.integers(120, 124, size=(3, 8, 2), dtype=np.uint8)
    pair, name = Pair("gpt-oss"), "blk.0.ffn_down_exps.weight"
    pair.source[f"{stem}_blocks"] = ("U8", codes[..., ::2] | codes[..., 1::2] << 4)
    pair.source[f"{stem}_scales"] = ("U8", scales)
    blocks = np.concatenate([scales[..., None], codes[..., :16] | codes[..., 16:] << 4], axis=-1)
    pair.converted[name] = gguf.dequantize(blocks.reshape(3, 8, -1), Quant.MXFP4)
    assert pair.faults(tmp_path) == {}

    path, folder = pair.write(tmp_path)
    for change, code in ((0, 0), (1, 1)):
        blocks[0, 0, 0, 5] ^= change
        tensor = Blob([64, 8, 3], Quant.MXFP4, blocks.tobytes())
        File({"general.architecture": "gpt-oss"}, {name: tensor}).write(path)
        assert cli("diff", path, folder).code == code
