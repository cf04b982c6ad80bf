import subprocess

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ggufscope
from tests.support.builder import Blob, File, Quant, blob, weights
from tests.support.llama import prefix
from tests.support.running import process

SMOL = "gguf/SmolLM2-135M-Instruct-{}.gguf"
# The quant, the tensor of block 15, the byte whose bit 0x40 is flipped, and where its float starts.
FLIPS = [
    ("Q4_K_M", "ffn_down", 144_001, 144_000),
    ("Q8_0", "ffn_down", 34_001, 34_000),
    ("F16", "ffn_down", 2_001, 2_000),
    ("Q8_0", "ffn_norm", 43, 40),
]


def findings(path):
    return ggufscope.check(path, select=["far-value", "non-finite", "data-shifted"]).findings


def blocks(kind=Quant.F32, change=lambda number, values: None, name="blk.{}.ffn_up.weight"):
    tensors = {}
    for number in range(4):
        values = weights(256, 32, seed=number)
        change(number, values)
        tensors[name.format(number)] = blob(values, kind)
    return File({}, tensors)


def flip(path, name, byte):
    """Gives the tensor's offset, by the stock reader."""
    [start] = (t.data_offset for t in gguf.GGUFReader(path).tensors if t.name == name)
    xor(path, start + byte)
    return start


def xor(path, byte):
    with path.open("r+b") as file:
        file.seek(byte)
        flipped = file.read(1)[0] ^ 0x40
        file.seek(byte)
        file.write(bytes([flipped]))


@pytest.mark.parametrize(
    ("kind", "width"),
    [(Quant.F32, 4), (Quant.BF16, 2), (Quant.Q8_0, 2), (Quant.Q4_0, 2), (Quant.Q5_1, 2)],
)
@given(st.integers(0, 255))
def test_any_flip_of_a_top_exponent_bit_is_located(path, kind, width, block):
    byte = block * gguf.GGML_QUANT_SIZES[kind][1]
    start = flip(blocks(kind).write(path), "blk.2.ffn_up.weight", byte + width - 1)
    [finding] = findings(path)
    assert finding.rule == "far-value"
    assert (finding.tensors, finding.offset) == (("blk.2.ffn_up.weight",), start + byte)
    assert f"at byte {start + byte:,}" in finding.message


@pytest.mark.parametrize(("size", "severity"), [(30, []), (150, ["warning"]), (900, ["error"])])
def test_the_limits(path, size, severity):
    def plant(number, values):
        values[7, 9] = -size if number == 1 else 0.1

    found = findings(blocks(change=plant).write(path))  # the level is about 0.17
    assert [finding.severity for finding in found] == severity
    assert all(f"value of size {size} in row 7 at column 9" in f.message for f in found)


def test_an_outlier_that_every_block_has_is_the_models_own(path):
    def plant(number, values):
        values[7, 9] = 500 * (number + 1)

    assert findings(blocks(change=plant).write(path)) == ()


def test_noise_in_a_dead_tensor_passes(path):
    def kill(number, values):
        values[1:] *= 1e-20 if number == 1 else 1

    assert findings(blocks(change=kill, name="t{}.weight").write(path)) == ()


def test_a_tensor_that_is_huge_throughout_is_known_by_its_role(path):
    def scale(number, values):
        values *= 1e12 if number == 3 else 1

    [finding] = findings(blocks(change=scale).write(path))
    assert finding.tensors == ("blk.3.ffn_up.weight",)
    assert "most of the tensor" not in finding.message


@pytest.mark.parametrize("name", ["rope_freqs.weight", "blk.0.ssm_a", "a.weight.in_sum2"])
def test_tensors_that_are_not_weights_may_hold_anything(path, name):
    values = np.ones(256)
    values[-3:] = 1e30
    assert findings(File({}, {name: blob(values)}).write(path)) == ()


def test_a_big_endian_file(path):
    values = weights(256, 32)
    values[3, 4] = 7e4
    tensor = Blob([256, 32], Quant.F32, values.astype(">f4").tobytes())
    [finding] = findings(File({}, {"a.weight": tensor}, order=">").write(path))
    assert "value of size 7e+04 in row 3 at column 4" in finding.message


def test_a_pipe_gives_the_same_place(path):
    start = flip(blocks(Quant.Q8_0).write(path), "blk.2.ffn_up.weight", 35)
    result = process("check", "-", "--select", "far-value", input=path.read_bytes())
    assert (result.code, f"{start + 34:,}" in result.out) == (1, True)


def test_a_shard_is_named(tmp_path):
    paths = blocks(Quant.Q8_0).write_shards(tmp_path, [2, 2])
    start = flip(paths[1], "blk.3.ffn_up.weight", 1)
    [finding] = findings(paths[0])
    assert (finding.shard, finding.offset) == (2, start)
    assert f"of {paths[1].name}" in finding.message


def flipped(models, path, quant, role, byte):
    source = models / SMOL.format(quant)
    path.write_bytes(source.read_bytes())
    start = ggufscope.open(source).tensor(f"blk.15.{role}.weight").data_offset
    xor(path, start + byte)
    return start


@pytest.mark.models
@pytest.mark.parametrize(("quant", "role", "byte", "place"), FLIPS)
def test_a_flip_in_a_real_model(models, path, quant, role, byte, place):
    start = flipped(models, path, quant, role, byte)
    [finding] = findings(path)
    assert (finding.rule, finding.severity, finding.offset) == ("far-value", "error", start + place)


@pytest.mark.models
@pytest.mark.llama
def test_llama_cpp_computes_nonsense_after_the_mildest_flip(models, path):
    def says(model):
        options = ["-p", "One, two, three, four,", "-n", "4", "--temp", "0", "-no-cnv", "-t", "1"]
        command = [prefix() / "bin/llama-completion", "-m", model, *options, "-c", "64"]
        return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).stdout

    flipped(models, path, *FLIPS[0][:3])
    assert b"five" in says(models / SMOL.format("Q4_K_M"))
    assert b"five" not in says(path)


@pytest.mark.models
def test_random_bytes_in_a_real_model(models, path):
    path.write_bytes((models / SMOL.format("Q8_0")).read_bytes())
    start = ggufscope.open(path).tensor("blk.9.ffn_up.weight").data_offset + 70_001
    for seed in range(6):
        with path.open("r+b") as file:
            file.seek(start)
            file.write(np.random.default_rng(seed).bytes(512))
        [finding] = findings(path)
        assert finding.severity == "error"
        assert start - 34 < finding.offset < start + 512
