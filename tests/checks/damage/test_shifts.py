import numpy as np
import pytest

import ggufscope
from tests.support.builder import File, Quant, blob, weights

RULES = ["data-shifted", "far-value"]


def layers(kind, norm=lambda values: values, vector="ffn_norm.weight"):
    tensors = {}
    for number in range(8):
        values = norm(1 + weights(128, seed=number))
        tensors[f"blk.{number}.ffn_up.weight"] = blob(weights(128, 16, seed=number), kind)
        tensors[f"blk.{number}.{vector}"] = blob(values)
    tensors["output.weight"] = blob(weights(128, 16), kind)
    return File({}, tensors)


def shift(path, distance, first=0, same_length=False):
    """Moves the data from that tensor on."""
    content, start = path.read_bytes(), ggufscope.open(path).tensors[first].data_offset
    moved = bytes(max(0, distance)) + content[start - min(0, distance) :] + bytes(max(0, -distance))
    path.write_bytes((content[:start] + moved)[: len(content) if same_length else None])
    return path


def findings(path):
    return ggufscope.check(path, select=RULES).findings


def from_bf16(values):
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize("kind", [Quant.F16, Quant.BF16, Quant.Q8_0])
@pytest.mark.parametrize("vector", ["ffn_norm.weight", "ffn_up.bias"])
@pytest.mark.parametrize(
    ("distance", "words"), [(32, "32 bytes after"), (-32, "32 bytes before"), (8, "8 bytes after")]
)
def test_a_shift_is_one_finding_with_its_distance(path, kind, vector, distance, words):
    assert findings(layers(kind, from_bf16, vector).write(path)) == ()
    [finding] = findings(shift(path, distance))
    assert (finding.rule, finding.severity) == ("data-shifted", "error")
    assert f"lies about {words} its offsets" in finding.message


@pytest.mark.parametrize("distance", [1, -3, 1024])
def test_a_shift_that_spoils_whole_norms_has_no_distance(path, distance):
    [finding] = findings(shift(layers(Quant.F16).write(path), distance))
    assert "does not lie at its offsets" in finding.message


def test_a_shift_that_begins_half_way_is_placed(path):
    [finding] = findings(shift(layers(Quant.F16).write(path), 32, first=8))
    assert finding.tensors == ("blk.4.ffn_norm.weight",)
    assert "4 of 4" in finding.message


def test_dead_channels_and_tiny_biases_are_no_shift(path):
    def dead(values):
        values[::9] = 1e-12
        values[1:8] = 0
        return values

    assert findings(layers(Quant.F16, dead).write(path)) == ()
    assert findings(layers(Quant.F16, lambda v: v * 1e-9, "attn_k.bias").write(path)) == ()


def test_a_file_that_cannot_show_a_shift_does_not_pass_the_rule(path):
    assert "data-shifted" not in ggufscope.check(layers(Quant.F32).write(path), select=RULES).passed
    assert "data-shifted" in ggufscope.check(layers(Quant.F16).write(path), select=RULES).passed


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "distance", "same_length"),
    [
        ("SmolLM2-135M-Instruct-F16", 32, False),
        ("SmolLM2-135M-Instruct-F16", 32, True),
        ("t5-small-Q4_K_M", 32, True),
        ("all-MiniLM-L6-v2-F16", -32, True),
    ],
)
def test_real_models(models, path, name, distance, same_length):
    path.write_bytes((models / f"gguf/{name}.gguf").read_bytes())
    [finding] = findings(shift(path, distance, same_length=same_length))
    assert "lies about 32 bytes" in finding.message
