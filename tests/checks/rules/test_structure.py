"""The rules that compare the numbered blocks of a model with no record."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.checks.rules.structure import gaps, odd_tensors, stacks_in
from tests.support import state_dicts as sd
from tests.support.builder import llama, strings, u32
from tests.support.findings import check, faults, only_fault
from tests.support.state_dicts import converted, filled, layer, stack, under, without

RULES = ("missing-block", "odd-block")


def written(shapes, architecture, path):
    return converted(filled(shapes), architecture).write(path)


@pytest.mark.parametrize("architecture", ["whisper", "bart", "some-asr"])
def test_a_speech_model_with_llama_cpps_keys_passes(architecture, path):
    file = converted(filled(sd.whisper()), architecture)
    file.keys[f"{architecture}.block_count"] = u32(4)
    file.keys |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": strings("abc")}
    result = check(file.write(path))
    assert result.ok
    assert [finding.severity for finding in result.findings] == ["note"]


@pytest.mark.parametrize(
    ("shapes", "architecture", "block"),
    [
        (sd.flux(), "flux", "double_blocks.1"),
        (sd.flux(), "flux", "double_blocks.0"),
        (sd.flux(double=2), None, "double_blocks.0"),
        (sd.unet(), "sdxl", "input_blocks.2"),
        (sd.unet(), "sdxl", "middle_block.1.transformer_blocks.1"),
        (sd.whisper(), "whisper", "decoder.layers.1"),
    ],
)
def test_a_missing_block(shapes, architecture, block, path):
    written(without(shapes, f"{block}."), architecture, path)
    assert only_fault(path, "missing-block", "error", f"{block} is absent").tensors


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(4, 30), st.data())
def test_the_gaps_are_the_blocks_that_were_taken_out(count, data):
    start = data.draw(st.integers(1, count - 3))
    gone = range(start, data.draw(st.integers(start + 1, count - 2)))
    shapes = stack("h", count, sd.transformer_block())
    assert not [*gaps(stacks_in(shapes)), *odd_tensors(stacks_in(shapes))]
    assert [*gaps(stacks_in(without(shapes, *(f"h.{n}." for n in gone))))] == [("h", [gone])]


def test_a_huge_number_is_one_range(path):
    shapes = sd.flux() | under("double_blocks.999999999.", sd.transformer_block())
    only_fault(written(shapes, "flux", path), "missing-block", "error", "{3-999999998}")


@pytest.mark.parametrize("block", [0, 1, 2])
@pytest.mark.parametrize("part", ["img_mlp.2.bias", "img_mlp.2.weight", "img_mlp.2."])
def test_a_block_that_lacks_a_tensor(block, part, path):
    name = f"double_blocks.{block}.{part}"
    only_fault(
        written(without(sd.flux(), name), "flux", path), "odd-block", "error", name, "absent"
    )


@pytest.mark.parametrize("block", [0, 1, 3])
def test_a_block_with_a_transposed_tensor(block, path):
    name = f"single_blocks.{block}.linear2.weight"
    written(sd.flux() | {name: (320, 64)}, "flux", path)
    only_fault(path, "odd-block", "error", f"{name} is [64, 320], and [320, 64] in like blocks")


def test_it_is_a_warning_outside_diffusion_models(path):
    written(without(sd.whisper(), "encoder.conv1.weight"), "whisper", path)
    only_fault(path, "odd-block", "warning", "encoder.conv1.weight is absent, though its bias")


BLOCK = sd.transformer_block()
IRREGULAR = {
    "a first block with more": stack("h", 4, BLOCK) | {"h.0.self_attn.rel_bias.weight": (8, 4)},
    "a first block with no norm": without(stack("h", 4, BLOCK), "h.0.final_layer_norm"),
    "a narrower input": stack("h", 4, BLOCK) | {"h.0.fc1.weight": (128, 8)},
    "adapters at intervals": without(stack("blocks", 5, BLOCK), "blocks.1", "blocks.3"),
    "a sequence with activations": layer("layers.0", 8, 8) | layer("layers.2", 8, 8),
    "two kinds in turn": without(stack("h", 6, BLOCK), "h.1.fc", "h.3.fc", "h.5.fc"),
    "a distilled UNet": without(sd.unet(), "middle_block", "input_blocks.2"),
    "a LoRA": {f"blocks.{n}.{p}.lora_up.weight": (8, 2) for n in (0, 1, 5) for p in "qk"},
    "a tied head": stack("h", 3, BLOCK) | {"lm_head.bias": (100,)},
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_real_irregularity_passes(name, path):
    assert faults(written(IRREGULAR[name], None, path)) == []


@pytest.mark.parametrize("architecture", ["llama", "newmodel"])
@pytest.mark.parametrize("gone", ["blk.1.", "blk.1.ffn_up"])
def test_a_language_model_gets_no_second_finding(architecture, gone, path):
    file = llama(blocks=4)
    file.keys = {key.replace("llama.", f"{architecture}."): v for key, v in file.keys.items()}
    file.keys["general.architecture"] = architecture
    file.tensors = without(file.tensors, gone)
    rules = [finding.rule for finding in faults(file.write(path)) if finding.rule != "architecture"]
    assert len(rules) == 1
    assert (rules[0] in RULES) == ((architecture, gone) == ("newmodel", "blk.1."))


def test_a_missing_shard_is_no_gap(tmp_path):
    file = converted(filled(sd.flux()), "flux")
    first, second, _ = file.write_shards(tmp_path, [30, 50, len(file.tensors) - 80])
    second.unlink()
    assert [finding.rule for finding in faults(first)] == ["missing-shard"]
