"""`diff` for files that keep their checkpoint's tensor names."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

import ggufscope
from ggufscope.compare.checkpoint.by_name import renamed
from ggufscope.errors import UsageError
from tests.support import state_dicts as sd
from tests.support.builder import array, u32
from tests.support.checkpoints import Pair, save_raw
from tests.support.running import cli
from tests.support.state_dicts import converted, filled, saved, under, without

FLUX = filled(sd.flux())
PREFIX = "model.diffusion_model."


@pytest.fixture
def compare(tmp_path):
    def run(file, source, **options):
        return ggufscope.diff(file.write(tmp_path / "m.gguf"), saved(source, tmp_path), **options)

    return run


def failed(result):
    return {name: found.status for name, found in result.tensors.items() if not found.ok}


@pytest.mark.parametrize("quant", [Quant.F16, Quant.Q8_0, Quant.Q4_0])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("", ""), ("", PREFIX), (PREFIX, ""), (PREFIX, "net.")]
)
def test_flux_matches_under_any_prefix(compare, ours, theirs, quant):
    result = compare(converted(under(ours, FLUX), "flux", quant), under(theirs, FLUX))
    assert result.verdict == "matches"
    assert sum(found.difference is not None for found in result.tensors.values()) == len(FLUX)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(FLUX)), st.sampled_from(["", PREFIX, "a.b.c."]), st.booleans())
def test_any_one_random_or_absent_tensor_differs(tmp_path_factory, name, prefix, absent):
    folder, other = tmp_path_factory.mktemp("pair"), filled({name: FLUX[name].shape}, seed=1)
    file = converted(without(FLUX, name) | ({} if absent else other), "flux", Quant.Q8_0)
    result = ggufscope.diff(file.write(folder / "m.gguf"), saved(under(prefix, FLUX), folder))
    assert (result.verdict, failed(result)) == (
        "differs",
        {name: "only-b" if absent else "different"},
    )


def test_a_whole_stack_is_not_left_out_on_purpose(compare):
    assert compare(converted(without(FLUX, "single_blocks."), "flux"), FLUX).verdict == "differs"


def test_a_misnamed_tensor_differs_in_a_diffusion_model(compare):
    file = converted(without(FLUX, "img_in.bias") | {"img_in.b": FLUX["img_in.bias"]}, "flux")
    assert failed(compare(file, FLUX)) == {"img_in.b": "only-a", "img_in.bias": "only-b"}


def test_the_moving_average_is_not_taken_for_the_model(compare):
    source = under("model_ema.x.", filled(sd.flux(), seed=1)) | under(PREFIX, FLUX)
    assert compare(converted(FLUX, "flux"), source | {"alphas_cumprod": np.ones(4)}).ok


def sdxl():
    source = filled(sd.sdxl_checkpoint())
    return source, {n.removeprefix(PREFIX): v for n, v in source.items() if n.startswith(PREFIX)}


@pytest.mark.parametrize("quant", [Quant.F16, Quant.Q4_0])
def test_original_shapes_are_used_and_other_components_are_one_reason_each(compare, quant):
    source, unet = sdxl()
    result = compare(converted(unet, "sdxl", quant), source)
    assert result.verdict == "matches"
    assert result.tensors["input_blocks.2.0.op.weight"].a.shape == (32, 32, 3, 3)
    assert sorted(set(result.dropped.values())) == [
        "the VAE (4 tensors), which the GGUF leaves out",
        "the text encoder (19 tensors), which the GGUF leaves out",
    ]


@pytest.mark.parametrize("shape", [None, (32, 3, 3, 32), (32, 32, 3)])
def test_a_lost_or_wrong_original_shape_differs(compare, shape):
    (source, unet), name = sdxl(), "input_blocks.2.0.op.weight"
    file = converted(unet, "sdxl")
    del file.keys[f"comfy.gguf.orig_shape.{name}"]
    if shape:
        file.keys[f"comfy.gguf.orig_shape.{name}"] = array(Type.INT32, shape)
    assert failed(compare(file, source)) == {name: "reshaped"}


def test_a_component_that_is_partly_there_must_be_whole(compare):
    source, _ = sdxl()
    assert compare(converted(source, None), source).ok
    name = "first_stage_model.decoder.conv_out.bias"
    assert failed(compare(converted(without(source, name), None), source)) == {name: "only-b"}


def test_a_component_that_the_checkpoint_lacks_is_not_verified(compare):
    source, unet = sdxl()
    result = compare(converted(source, None), unet)
    assert (result.verdict, len(failed(result))) == ("not-verified", len(source) - len(unet))


@pytest.mark.parametrize(("shapes", "architecture"), [(sd.wan(), "wan"), (sd.clip(), "sdxl")])
def test_names_that_llama_cpps_converter_would_drop_are_paired(compare, shapes, architecture):
    source = filled(shapes)
    result = compare(converted(source, architecture), source)
    assert (result.verdict, result.tensors.keys()) == ("matches", source.keys())


def test_a_lost_axis_of_one_differs(compare):
    source = filled(sd.z_image())
    file = converted(source | {"x_pad_token": source["x_pad_token"][0]}, "lumina2")
    result = compare(file, source)
    assert (result.verdict, failed(result)) == ("differs", {"x_pad_token": "reshaped"})
    assert "axes of 1" in result.tensors["x_pad_token"].diagnosis.text


def test_stable_diffusion_cpps_own_shapes_match_only_in_its_files(compare):
    source = filled(sd.wan())
    stored = {name: v[0] if name.endswith("modulation") else v for name, v in source.items()}
    stored["patch_embedding.weight"] = source["patch_embedding.weight"].reshape(-1, 1, 2, 2)
    result = compare(converted(stored, None), source)
    assert result.ok
    assert "PyTorch's loaders may refuse" in result.notes[-1]
    assert len(failed(compare(converted(stored, "wan"), source))) == 5


def test_fp8_with_comfyuis_scales(tmp_path):
    name, shape = "img_in.weight", FLUX["img_in.weight"].shape
    ones = ("F8_E4M3", np.full(shape, 0x38, np.uint8))
    save_raw(
        tmp_path / "s.safetensors", FLUX | {name: ones, "img_in.scale_weight": np.array([0.5])}
    )
    file = converted(FLUX | {name: np.full(shape, 0.5)}, "flux").write(tmp_path / "m.gguf")
    assert ggufscope.diff(file, tmp_path / "s.safetensors").ok


def test_a_diffusers_folder_with_a_precision_variant(tmp_path):
    for variant in ("", ".fp16"):
        saved(FLUX, tmp_path / "unet", f"diffusion_pytorch_model{variant}.safetensors")
    assert ggufscope.diff(converted(FLUX, "flux").write(tmp_path / "m.gguf"), tmp_path / "unet").ok


@pytest.mark.parametrize("tied", [True, False])
def test_a_head_may_be_left_out_only_if_it_is_the_embedding(compare, tied):
    tensors = filled(sd.whisper())
    head = tensors["decoder.embed_tokens.weight"] + (not tied)
    file = converted(tensors, "whisper")
    file.keys["whisper.block_count"] = u32(4)
    result = compare(file, under("model.", tensors) | {"proj_out.weight": head})
    assert failed(result) == ({} if tied else {"proj_out.weight": "only-b"})
    assert "whisper.block_count" in result.notes[1]


@pytest.mark.parametrize(("old", "new"), [("fc1", "up"), ("layers", "blocks")])
def test_other_names_are_not_verified_until_renamed(tmp_path, old, new):
    source = filled(sd.whisper())
    file = converted({name.replace(old, new): v for name, v in source.items()}, "whisper")
    sides = file.write(tmp_path / "m.gguf"), saved(source, tmp_path)
    before = cli("diff", *sides)
    assert (before.code, "not verified" in before.out, "--rename" in before.out) == (1, True, True)
    assert cli("diff", *sides, "--rename", rf"\.{old}\.=.{new}.").code == 0


def test_renaming():
    assert renamed({"a.0": 1, "b": 2}, [r"a\.(?=\d)(\d)=c\1", "^b$="]) == {"c0": 1}
    for rule in ("a", "=a", "(=a", r"a=\2", r"a=\g<x>", ".+=same"):
        with pytest.raises(UsageError, match="--rename"):
            renamed({"a": 1, "b": 2}, [rule])


def gpt2(linear):
    """The GGUF holds matrices as Linear layers do, whatever the checkpoint has."""
    pair = Pair("gpt2", config={})
    pair.add("transformer.wte.weight", "token_embd.weight", (50, 32))
    roles = {
        "attn.c_attn": ("attn_qkv", (96, 32)),
        "attn.c_proj": ("attn_output", (32, 32)),
        "mlp.c_fc": ("ffn_up", (128, 32)),
        "mlp.c_proj": ("ffn_down", (32, 128)),
    }
    for source, (role, shape) in roles.items():
        how = (shape, np.copy) if linear else (shape[::-1], np.transpose)
        pair.add(f"transformer.h.0.{source}.weight", f"blk.0.{role}.weight", *how)
    return pair


@pytest.mark.parametrize("linear", [True, False])
@pytest.mark.parametrize(
    "wrong", [(), ("attn_output",), ("attn_qkv", "attn_output", "ffn_up", "ffn_down")]
)
def test_gpt2_with_linear_or_conv1d_layers(tmp_path, linear, wrong):
    pair, names = gpt2(linear), {f"blk.0.{role}.weight" for role in wrong}
    pair.converted |= {name: pair.converted[name].T for name in names}
    result = ggufscope.diff(*pair.write(tmp_path))
    assert (len(result.tensors), failed(result).keys()) == (5, names)
