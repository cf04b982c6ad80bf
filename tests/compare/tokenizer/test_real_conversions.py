"""The real converter's output: none is reported, but for a fine-tuner's usual mistakes."""

import os
import subprocess
from pathlib import Path

import gguf
import pytest

import ggufscope
from tests.support.convert_tiny import stock_conversions
from tests.support.schemas import ROOT
from tests.support.stock_models import STOCK_MODELS
from tests.support.tokenized import TEXT, llama_ids, reference_ids

pytestmark = pytest.mark.models
REAL = ("SmolLM2-135M-Instruct", "gpt2", "t5-small", "all-MiniLM-L6-v2")
# The converter forces these on an architecture, and the tokenizers that the tests lend it differ.
FORCED = {
    "gemma": ["stop-tokens"],
    "nemotron_h": ["tokenizer.ggml.add_bos_token"],
    **{
        name: ["tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_eos_token"]
        for name in ("modern-bert", "modern-bert-reranker")
    },
}
WORDS = ("the", "and")


def faults(model, checkpoint):
    items = ggufscope.diff(model, checkpoint, values=False).items
    compared = [item for item in items if item.kind == "tokenizer"]
    assert "tokenizer.ggml.tokens" in [item.name for item in compared]
    return {item.name: item.message for item in compared if item.verdict != "matches"}


@pytest.mark.llama
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_matches_and_gives_the_same_ids(models, name):
    model, checkpoint = models / f"gguf/{name}-F16.gguf", models / "hf" / name
    assert not faults(model, checkpoint)
    unseen_eos = [1] if name == "t5-small" else []
    assert llama_ids(model, TEXT) + unseen_eos == reference_ids(checkpoint, TEXT)


@pytest.mark.llama
def test_the_limits_of_a_real_word_piece_model(models):
    model, checkpoint = models / f"gguf/{REAL[3]}-F16.gguf", models / "hf" / REAL[3]
    summary = ggufscope.diff(model, checkpoint, values=False).summary
    assert "Hindi, Korean" in summary and "llama.cpp b9222" in summary
    for text in ("मौसम अच्छा है", "오늘 날씨"):
        assert llama_ids(model, text) != reference_ids(checkpoint, text)


@pytest.mark.llama
@pytest.mark.parametrize("name", REAL)
def test_two_tokens_exchanged_in_a_real_model(models, name, path):
    source = models / f"gguf/{name}-F16.gguf"
    with ggufscope.open(source) as model, source.open("rb") as file:
        header = file.read(model.tensors[0].data_offset)
    mark = "Ġ" if name in REAL[:2] else "▁"
    the, other = (len(raw := f"{mark}{w}".encode()).to_bytes(8, "little") + raw for w in WORDS)
    changed, at, to = bytearray(header), header.index(the), header.index(other)
    changed[at : at + len(the)], changed[to : to + len(the)] = other, the
    with path.open("wb") as file:
        file.write(changed)
        file.truncate(source.stat().st_size)
    assert llama_ids(path) not in (None, llama_ids(source))
    assert (
        "2 ids with another token" in faults(path, models / "hf" / name)[gguf.Keys.Tokenizer.LIST]
    )


@pytest.mark.converter
def test_only_wrong_stock_conversions_are_reported(models, tmp_path):
    folder = stock_conversions(models, tmp_path)
    found = {name: faults(folder / name / "model.gguf", folder / name) for name in STOCK_MODELS}
    assert {name: [*said] for name, said in found.items() if said} == FORCED


@pytest.mark.converter
def test_a_fine_tune_with_a_new_end_of_turn(models, tmp_path):
    python = Path(os.environ["GGUFSCOPE_CONVERTER"], "bin", "python")
    command = [python, "-m", "tests.support.convert_tuned", models / "hf" / REAL[0], tmp_path]
    subprocess.run(command, check=True, cwd=ROOT)
    found = {folder.name: faults(folder / "model.gguf", folder) for folder in tmp_path.iterdir()}
    assert not found.pop("right")
    for name, text in (
        ("generation-only", '49152 "<|done|>" (generation_config.json), and llama.cpp will not'),
        ("configs-only", '49152 "<|done|>" (generation_config.json), and llama.cpp will not'),
        ("base-tokenizer", '49152 "[PAD49152]"'),
    ):
        assert text in found[name]["stop-tokens"]
