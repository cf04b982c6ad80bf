"""`dump` for diffusion and speech models."""

import csv
import math

import pytest

from tests.support import state_dicts as sd
from tests.support.running import cli
from tests.support.state_dicts import converted, filled, under

NAME = "input_blocks.2.0.op.weight"


def size(shapes):
    return sum(map(math.prod, shapes.values()))


def test_original_shapes_are_folded_and_shown_with_their_tensors(path):
    file = converted(filled(sd.unet()), "sdxl")
    file.write(path)
    (line,) = [line for line in cli("dump", path).out.splitlines() if "orig_shape" in line]
    assert f"{len(file.keys) - 1} keys" in line
    assert "[3, 3, 32, 32]" in cli("dump", path, "--match", NAME).out
    report = cli("dump", path, "--json").json
    assert report["tensors"][NAME]["original_dims"] == [3, 3, 32, 32]
    assert report["tensors"][NAME]["shape"] == [256, 36]
    assert "original_dims" not in report["tensors"]["out.0.bias"]
    assert f"comfy.gguf.orig_shape.{NAME}" in report["metadata"]
    lines = cli("dump", path, "--format", "csv").out.splitlines()
    rows = {row["name"]: row for row in csv.DictReader(lines)}
    assert rows[NAME]["original_dims"] == "[3, 3, 32, 32]"


@pytest.mark.parametrize(
    ("shapes", "parts"),
    [
        (sd.sdxl_checkpoint(), {"unet": sd.unet(), "text_encoder": sd.clip(), "vae": sd.vae()}),
        (sd.unet() | sd.clip(), {"unet": sd.unet(), "text_encoder": sd.clip()}),
        (sd.flux() | under("vae.", sd.vae()), {"transformer": sd.flux(), "vae": sd.vae()}),
        (sd.flux(), {}),
        (
            under("model.", sd.whisper()),
            {
                "encoder": sd.without(sd.whisper(), "decoder"),
                "decoder": sd.without(sd.whisper(), "encoder"),
            },
        ),
    ],
)
def test_totals_by_component(shapes, parts, path):
    report = cli("dump", converted(filled(shapes), None).write(path), "--json").json
    totals = {name: sums["elements"] for name, sums in report["summary"]["stacks"].items()}
    assert totals == {name: size(part) for name, part in parts.items()}


def test_the_overview_names_the_family_of_a_file_with_no_keys(path):
    assert "diffusion model (Wan)" in cli(converted(filled(sd.wan()), None).write(path)).out
