"""The recording's format, what a run settles, and the refusals that come before any run."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import ggufscope
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.run.recording import read_recording
from ggufscope.compare.run.result import RunResult
from ggufscope.compare.run.tokens import TokenComparison
from ggufscope.sources.local import LocalSource
from tests.support.runnable import write_checkpoint, write_gguf
from tests.support.running import cli

SOUND = {
    "input_ids": np.array([[5, 6, 7]]),
    "logits": np.ones((1, 3, 10), np.float16),
    "layers.0": np.arange(24, dtype=np.float32).reshape(1, 3, 8),
}


def recording(folder, version="1", **changes):
    tensors = {name: x for name, x in (SOUND | changes).items() if x is not None}
    save_file(tensors, folder / "run.safetensors", {"ggufscope_run": version} if version else None)
    return folder / "run.safetensors"


@pytest.fixture
def build(tmp_path):
    """A llama.cpp that must not be reached."""
    for name in ("llama-results", "llama-tokenize"):
        for suffix in ("", ".exe"):
            (tmp_path / f"{name}{suffix}").touch(0o755)
    return tmp_path


def test_a_batch_axis_is_dropped_and_layers_keep_their_edges(tmp_path):
    found = read_recording(LocalSource(recording(tmp_path)))
    assert (found.ids, found.outputs.shape, found.dtype) == ([[5, 6, 7]], (3, 10), "F16")
    assert found.layers["0"][1].tolist() == [8, 9, 10, 13, 14, 15]


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"version": "2"}, "version 2, and not 1. Upgrade"),
        ({"version": None}, 'lacks "ggufscope_run"'),
        ({"logits": None}, "has no logits"),
        ({"logits": np.ones((1, 10), np.float32)}, "has 1 rows, and not 3"),
        ({"logits": np.ones((2, 3, 10), np.float32)}, "has the shape [2, 3, 10]"),
        ({"input_ids": np.array([1.0, 2, 3])}, "must hold integers"),
        ({"input_ids": np.array([1, -2, 3])}, "must hold integers"),
        ({"layers.0": np.ones((2, 8), np.float32)}, "a row for each of 3 tokens"),
        ({"lengths": np.array([1, 1])}, "lengths do not fit"),
    ],
)
def test_a_bad_recording_gets_one_line(tmp_path, path, changes, line):
    assert line in cli("diff", write_gguf(path), recording(tmp_path, **changes)).refusal


def test_a_recording_is_never_saved_over_another_file(tmp_path, path, build):
    folder = write_checkpoint(tmp_path / "checkpoint")
    for target in (write_gguf(path), folder / "model.safetensors", folder / "config.json"):
        found = cli("diff", path, folder, "--save-run", target, "--llama-cpp", build)
        assert "it exists, and is no recording" in found.refusal


def test_options_that_would_do_nothing_are_refused(tmp_path, path, build):
    write_gguf(path)
    assert "Add --run" in cli("diff", path, path, "--text", path).refusal
    flags = "--llama-cpp", build
    assert "records a checkpoint" in cli("diff", path, path, "--save-run", "x", *flags).refusal
    assert "its own text" in cli("diff", path, recording(tmp_path), "--text", "x", *flags).refusal


@pytest.mark.parametrize(("raw", "line"), [(b" \n", "empty"), ("é".encode("utf-16"), "UTF-8")])
def test_a_text_that_cannot_be_run_is_refused(tmp_path, path, build, raw, line):
    (tmp_path / "text").write_bytes(raw)
    flags = "--run", "--llama-cpp", build, "--text", tmp_path / "text"
    assert line in cli("diff", write_gguf(path), path, *flags).refusal


AGREES = RunResult(
    verdict="matches",
    outputs_verdict="matches",
    kind="logits",
    text="built-in",
    positions=256,
    error=0.001,
    allowed_error=0.5,
    layers=(),
    notes=(),
    **dict.fromkeys(("llama_cpp", "reference", "kl_divergence", "top_token_agreement", "window")),
    **dict.fromkeys(("first_position", "first_layer", "first_part", "perplexity")),
    tokens=TokenComparison(30, 0, 0, ()),
)


@pytest.mark.parametrize(
    ("item", "changes", "verdict"),
    [
        (("setting", "odd_key", "not-verified"), {}, "matches"),
        (("setting", "odd_key", "not-verified"), {"error": 0.2}, "not-verified"),
        (("setting", "odd_key", "not-verified"), {"window": 4096}, "not-verified"),
        (("setting", "odd_key", "differs"), {}, "differs"),
        (("setting", "odd_key", "matches"), {"verdict": "differs"}, "differs"),
        (("setting", "odd_key", "matches"), {"verdict": "not-verified"}, "matches"),
        (("tokenizer", "tokenizer.ggml.pre", "not-verified"), {}, "matches"),
        (("tokenizer", "tokenizer.ggml.pre", "not-verified"), {"tokens": None}, "not-verified"),
        (("tokenizer", "tokenizer.chat_template", "not-verified"), {}, "not-verified"),
    ],
)
def test_a_run_settles_only_what_it_tested(path, item, changes, verdict):
    field = {"setting": "settings", "tokenizer": "tokenizer"}[item[0]]
    files = replace(ggufscope.diff(write_gguf(path), path), **{field: (DiffItem(*item, "why"),)})
    assert files.with_run(replace(AGREES, **changes)).verdict == verdict
