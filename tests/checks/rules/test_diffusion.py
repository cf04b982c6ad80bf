"""The rules on what ComfyUI-GGUF and stable-diffusion.cpp need."""

import pytest
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as Type

from tests.support import state_dicts as sd
from tests.support.builder import array, blob
from tests.support.findings import check, faults, only_fault
from tests.support.running import cli
from tests.support.state_dicts import converted, filled, under, without

MODELS = {
    "flux": sd.flux(),
    "wan": sd.wan(),
    "lumina2": sd.z_image(),
    "sd3": sd.sd3(),
    "sdxl": sd.unet(),
}
SHAPE_KEY = "comfy.gguf.orig_shape.input_blocks.2.0.op.weight"


def notes(path, rule):
    assert faults(path) == []
    return [finding.message for finding in check(path).findings if finding.rule == rule]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
@pytest.mark.parametrize("declared", [True, False])
def test_a_sound_file_passes_strict(name, prefix, declared, path):
    tensors = filled(under(prefix, MODELS[name]))
    converted(tensors, name if declared else None, Quant.Q8_0).write(path)
    result = cli("check", "--strict", path)
    assert result.code == 0, result.out
    rules = sorted(finding.rule for finding in check(path).findings)
    assert rules == ["architecture", *["diffusion-shape"] * (declared and name == "sdxl")]


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("flux", "img_in.weight"),
        ("flux", "final_layer.linear."),
        ("flux", "single_blocks."),
        ("flux", "double_blocks.0.img_attn.norm.key_norm.scale"),
        ("wan", "head.modulation"),
        ("wan", "patch_embedding.weight"),
        ("lumina2", "cap_embedder.0.weight"),
        ("sd3", "pos_embed"),
        ("sdxl", "input_blocks.0.0.weight"),
    ],
)
@pytest.mark.parametrize("runtime", ["ComfyUI-GGUF", "stable-diffusion.cpp"])
def test_a_tensor_that_the_runtime_looks_for(name, tensor, runtime, path):
    architecture = name if runtime == "ComfyUI-GGUF" else None
    converted(filled(without(MODELS[name], tensor)), architecture).write(path)
    found = only_fault(path, "diffusion-tensor", "error", tensor, runtime)
    assert ("fix_5d" in found.hint) == (bool(architecture) and tensor.startswith("patch"))


def test_a_newer_model_under_a_borrowed_name_gets_a_note(path):
    converted(filled(sd.stack("layers", 3, sd.transformer_block())), "wan").write(path)
    assert "another model" in notes(path, "diffusion-architecture")[0]


@pytest.mark.parametrize(
    ("name", "right"), [("Flux", "flux"), ("flux2", "flux"), ("sd-xl", "sdxl")]
)
def test_a_name_that_comfyui_refuses(name, right, path):
    converted(filled(MODELS[right]), name).write(path)
    found = only_fault(path, "diffusion-architecture", "warning", "ComfyUI-GGUF refuses")
    assert [edit.value for edit in found.edits] == [right]


def test_another_runtimes_name_is_a_note(path):
    converted(filled(sd.flux()), "diffusion").write(path)
    assert len(notes(path, "diffusion-architecture")) == 1


def test_a_prefix_that_comfyui_does_not_know(path):
    converted(filled(under("module.", sd.flux())), "flux").write(path)
    only_fault(path, "diffusion-architecture", "warning", "prefix module")


@pytest.mark.parametrize(
    ("name", "tensor", "shape"),
    [
        ("lumina2", "x_pad_token", (64,)),
        ("sd3", "pos_embed", (16, 64)),
        ("wan", "head.modulation", (2, 64)),
        ("wan", "patch_embedding.weight", (1024, 1, 2, 2)),
    ],
)
def test_a_lost_axis_is_an_error_only_for_comfyui(name, tensor, shape, path):
    tensors = filled(MODELS[name] | {tensor: shape})
    only_fault(converted(tensors, name).write(path), "diffusion-shape", "error", tensor, "ComfyUI")
    assert tensor in notes(converted(tensors, None).write(path), "diffusion-shape")[0]
    file = converted(tensors, name)
    file.keys[f"comfy.gguf.orig_shape.{tensor}"] = array(Type.INT32, MODELS[name][tensor])
    assert notes(file.write(path), "diffusion-shape") == []


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (array(Type.INT32, [32, 32, 3]), "is not a shape of 9,216 values"),
        (array(Type.INT32, [-32, -32, 3, 3]), "is not a shape"),
        ("32x32x3x3", "is not a shape"),
        (array(Type.INT64, [32, 32, 3, 3]), "not an array of i32"),
    ],
)
def test_a_wrong_original_shape(value, words, path):
    file = converted(filled(sd.unet()), "sdxl")
    file.keys[SHAPE_KEY] = value
    assert only_fault(file.write(path), "diffusion-shape", "error", words).keys == (SHAPE_KEY,)


def test_original_shapes_that_were_lost(path):
    file = converted(filled(sd.unet()), "sdxl")
    file.keys = without(file.keys, "comfy.")
    assert "seem to be lost" in only_fault(file.write(path), "diffusion-shape", "error").hint


@pytest.mark.parametrize("quant", [Quant.Q8_0, Quant.BF16])
def test_a_parameter_outside_a_layer_must_not_be_quantized(quant, path):
    tensors, name = filled(sd.wan()), "blocks.1.modulation"
    file = converted(tensors, "wan")
    file.tensors[name] = blob(tensors[name], quant)
    only_fault(file.write(path), "diffusion-type", "error", name, quant.name, "ComfyUI-GGUF")
    del file.keys["general.architecture"]
    assert name in notes(file.write(path), "diffusion-type")[0]


def test_bf16_vectors_pass_and_a_quantized_first_layer_is_a_note(path):
    tensors = filled(sd.flux())
    file = converted(tensors, "flux")
    file.tensors = {name: blob(values, Quant.BF16) for name, values in tensors.items()}
    assert notes(file.write(path), "diffusion-type") == []
    file.tensors["img_in.weight"] = blob(tensors["img_in.weight"], Quant.Q4_0)
    assert "img_in.weight" in notes(file.write(path), "diffusion-type")[0]


@pytest.mark.parametrize(("length", "count"), [(127, 0), (128, 1)])
def test_long_names(length, count, path):
    converted(filled(sd.flux() | {"x" * length: (4,)}), "flux").write(path)
    assert len(notes(path, "tensor-name")) == count
