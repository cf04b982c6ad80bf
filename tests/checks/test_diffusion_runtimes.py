"""The diffusion records and rules against stable-diffusion.cpp and diffusers themselves.

GGUFSCOPE_SD_CLI names an `sd-cli`, and GGUFSCOPE_DIFFUSERS a Python that has diffusers.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as Quant
from safetensors.numpy import load_file

import ggufscope
from ggufscope.architectures.diffusion import FAMILIES
from tests.support import state_dicts as sd
from tests.support.findings import faults
from tests.support.state_dicts import converted, filled, saved, under, without

SD_CLI, DIFFUSERS = os.environ.get("GGUFSCOPE_SD_CLI"), os.environ.get("GGUFSCOPE_DIFFUSERS")
needs_sd_cli = pytest.mark.skipif(not SD_CLI, reason="GGUFSCOPE_SD_CLI is not set")
needs_diffusers = pytest.mark.skipif(not DIFFUSERS, reason="GGUFSCOPE_DIFFUSERS is not set")
PREFIX = "model.diffusion_model."
# It recognizes a family by parts of names. These are no real tensors, so it lists all as missing.
PROBES = {
    "flux": ["double_blocks.0.x", "x.single_blocks.0.norm.key_norm.scale"],
    "sd3": ["joint_blocks.23.x"],
    "wan": ["blocks.0.cross_attn.norm_k.weight.x", "blocks.29.x"],
    "qwen_image": ["transformer_blocks.0.img_mod.1.weight.x"],
    "lumina2": ["cap_embedder.0.weight.x"],
    "cosmos": ["llm_adapter.blocks.0.cross_attn.q_proj.weight.x", "blocks.0.x"],
    "sdxl": ["input_blocks.0.x", "middle_block.1.x", "conditioner.embedders.1.x"],
}


def sd_cli(*arguments, folder):
    command = [SD_CLI, *map(str, arguments), "--threads", "1"]
    done = subprocess.run(command, capture_output=True, cwd=folder, timeout=600, check=False)
    return (done.stdout + done.stderr).decode(errors="replace")


@needs_sd_cli
@pytest.mark.parametrize("architecture", PROBES)
def test_stable_diffusion_cpp_needs_every_tensor_of_a_record(architecture, path):
    family = next(family for family in FAMILIES if architecture in family.architectures)
    converted(filled(dict.fromkeys(PROBES[architecture], (4,))), None).write(path)
    log = sd_cli("--diffusion-model", path, "--prompt", "x", folder=path.parent)
    needed = set(re.findall(rf"tensor '{PREFIX}(?:net\.)?(\S+)' not in model file", log))
    assert [choices for choices in family.required if needed.isdisjoint(choices)] == [], log[-999:]


@needs_sd_cli
@pytest.mark.parametrize("kind", ["f16", "q4_0"])
@pytest.mark.parametrize("model", [sd.flux, sd.wan, sd.z_image, sd.sd3, sd.sdxl_checkpoint])
def test_its_own_conversions_pass_and_match(model, kind, path):
    source = saved(filled(model()), path.parent)
    sd_cli("-M", "convert", "-m", source, "-o", path, "--type", kind, folder=path.parent)
    assert faults(path) == []
    assert ggufscope.diff(path, source).failures == ()


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    """Also loads the tests' own Wan into diffusers, to show that it is whole."""
    folder = tmp_path_factory.mktemp("diffusers")
    saved(filled(sd.wan()), folder, "original-wan")
    script = Path(sd.__file__).with_name("make_diffusers.py")
    subprocess.run([DIFFUSERS, script, folder], check=True, timeout=900)
    return folder


@needs_diffusers
@pytest.mark.parametrize(
    ("name", "architecture", "block"),
    [
        ("flux", "flux", "transformer_blocks.1."),
        ("sd3", "sd3", "transformer_blocks.1."),
        ("wan", "wan", "blocks.1."),
        ("qwen_image", "qwen_image", "transformer_blocks.1."),
        ("unet", "sdxl", "down_blocks.0."),
        ("whisper", "whisper", "model.encoder.layers.1."),
        ("bart", "bart", "model.decoder.layers.1."),
    ],
)
def test_tiny_models_pass_and_match_until_they_lose_a_block(
    tiny_models, name, architecture, block, path
):
    (source,) = (tiny_models / name).glob("*.safetensors")
    tensors = load_file(source)
    assert faults(converted(tensors, architecture, Quant.Q8_0).write(path)) == []
    assert ggufscope.diff(path, source.parent).failures == ()
    assert ggufscope.diff(path, saved(under(PREFIX, tensors), path.parent)).failures == ()
    converted(without(tensors, block), architecture).write(path)
    assert [finding.rule for finding in faults(path)] == ["missing-block"]
    assert ggufscope.diff(path, source).verdict == "differs"
