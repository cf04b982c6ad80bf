"""The measurements that docs/debugging-a-conversion.md gives. With -s, each case prints a line."""

import os
import random
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from gguf import GGUFReader

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.run.comparison import compare_runs
from ggufscope.compare.run.recording import read_recording
from ggufscope.compare.run.result import RunOptions
from ggufscope.errors import GGUFScopeError
from ggufscope.model.model import Model
from ggufscope.sources.local import LocalSource
from tests.support.convert_tiny import stock_conversions
from tests.support.llama import prefix
from tests.support.stock_models import STOCK_MODELS
from tests.support.torch_worker import torch_worker

pytestmark = [pytest.mark.llama, pytest.mark.converter, pytest.mark.models]

SOUND = 5e-6
"""The mean squared error of the outputs over their variance, up to which a tiny F16 is sound."""
OUTPUT_MATRICES = {
    "attention": ("attn_output.weight",),
    "feed-forward": ("ffn_down.weight", "ffn_down_exps.weight"),
    None: ("ssm_out.weight",),
}
SMOL = "SmolLM2-135M-Instruct"
REAL = [
    *((SMOL, kind) for kind in ("F16", "BF16", "Q8_0", "Q4_K_M", "Q4_0", "Q2_K")),
    *(("gpt2", kind) for kind in ("F16", "BF16", "Q8_0", "Q6_K", "Q4_K_M", "Q4_0", "Q2_K")),
    *(("all-MiniLM-L6-v2", kind) for kind in ("F16", "Q8_0", "Q4_0")),
    *(("t5-small", kind) for kind in ("F16", "Q8_0", "Q4_K_M")),
]


@pytest.fixture(scope="module")
def serve():
    with torch_worker(os.path.join(os.environ["GGUFSCOPE_CONVERTER"], "bin", "python")) as worker:  # noqa: PTH118
        yield worker


def run(model, reference, serve=None, save=None):
    with ExitStack() as stack:
        other = (
            open_either(str(reference), stack) if serve else read_recording(LocalSource(reference))
        )
        options = RunOptions(prefix(), save_run=save, threads=1, serve=serve)
        return compare_runs(stack.enter_context(Model.open(model)), other, options)


def plant(model, path, seed):
    """Copy a model with one output matrix's rows reversed, and return its layer and part."""
    shutil.copyfile(model, path)
    choices = [
        (tensor, part)
        for tensor in GGUFReader(path, "r+").tensors
        for part, names in OUTPUT_MATRICES.items()
        if tensor.name.split(".", 2)[-1] in names and tensor.name.startswith("blk.")
    ]
    if not choices:
        return None
    tensor, part = random.Random(seed).choice(choices)
    tensor.data[:] = np.flip(tensor.data, -2).copy()
    tensor.data.flush()
    return int(tensor.name.split(".")[1]), part


@pytest.mark.parametrize("name", STOCK_MODELS)
def test_a_stock_conversion_is_judged_by_its_outputs(name, serve, models, tmp_path, path):
    folder, recorded = stock_conversions(models, tmp_path) / name, tmp_path / "run.safetensors"
    try:
        found = run(folder / "model.gguf", folder, serve, recorded)
    except GGUFScopeError as error:
        print(f"\n{name}: not run: {error.message}")
        pytest.skip(error.message)
    print(f"\n{name}: {found.outputs_verdict}, error {found.error}, {found.place}")
    assert (found.outputs_verdict == "matches") == (
        found.error is not None and found.error**2 < SOUND
    )
    if found.outputs_verdict == "matches" and (planted := plant(folder / "model.gguf", path, name)):
        found = run(path, recorded)
        print(f"{name}: planted in {planted}, found in {found.place}", *found.notes)
        assert (found.outputs_verdict, found.first_layer) == ("differs", planted[0])
    recorded.unlink()


@pytest.mark.parametrize(("name", "kind"), REAL)
def test_no_honest_quant_fails(name, kind, serve, models, path):
    command = [prefix() / "bin/llama-quantize", models / f"gguf/{name}-F16.gguf", path, kind]
    subprocess.run(command, check=True, capture_output=True)
    found = run(path, models / "hf" / name, serve)
    print(f"\n{name} {kind}: {found.verdict}, error {found.error} of {found.allowed_error}")
    assert found.verdict != "differs"
    path.unlink()


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K_M"])
def test_a_fault_in_a_real_quant_is_placed(kind, serve, models, tmp_path, path):
    model, recorded = models / f"gguf/{SMOL}-{kind}.gguf", tmp_path / "run.safetensors"
    run(model, models / "hf" / SMOL, serve, recorded)
    placed = []
    for seed in range(5):
        planted, found = plant(model, path, f"{kind}{seed}"), run(path, recorded)
        print(f"\n{kind}: planted in {planted}, found in {found.place}, error {found.error}")
        placed.append(found.first_layer == planted[0])
    assert all(placed)
