"""The real converter's output matches its checkpoint, and stops matching where it is changed."""

import os
import random
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from ggufscope.architectures import all_specs
from ggufscope.architectures.converting.common import conversion_for
from ggufscope.compare.checkpoint import conversion
from ggufscope.compare.checkpoint.conversion import ConversionComparison
from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.sources import diff_sources
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.progress import no_progress
from tests.support.convert_tiny import stock_conversions
from tests.support.running import cli
from tests.support.stock_models import STOCK_MODELS

pytestmark = [pytest.mark.converter, pytest.mark.models]

FILES = [f"{name}/model.gguf" for name in STOCK_MODELS]
FILES += [f"{name}/mmproj.gguf" for name, stock in STOCK_MODELS.items() if stock.projector]
# What llama.cpp computes otherwise than transformers, as their outputs show.
WRONG = {
    "afmoe": "mup_enabled",
    "bamba": "attn_rotary_emb",
    "bert-classifier": "classifier cls.weight cls.bias",  # the converter drops the pooler
    "exaone4": "sliding_window",
    "gemma3n": "activation_sparsity_pattern",
    "gpt-oss": "truncate",
    "gpt-oss-mxfp4": "truncate",
    "mistral4": "mistral4.attention.temperature_scale mistral4.attention.temperature_length",
    "modern-bert-reranker": "classifier_pooling",
    "phimoe": "model_type",
}
LOSSES = {f"{name}/model.gguf": set(items.split()) for name, items in WRONG.items()}
LOSSES["pixtral/mmproj.gguf"] = {"v.token_embd.img_break"}  # the converter skips its source


@pytest.fixture(scope="module")
def corpus(models, tmp_path_factory):
    return stock_conversions(models, tmp_path_factory.mktemp("converted"))


def faults(tensors, settings):
    failed = {name for name, tensor in tensors.items() if not tensor.ok}
    return failed | {item.name for item in settings if not item.ok}


def compared(path, folder):
    """The tensors and settings. The tokenizer would take most of the time."""
    with ExitStack() as closing:
        sides = (open_either(str(name), closing) for name in (path, folder))
        comparison = ConversionComparison(*sides, values=True)
        return comparison.tensors(re.compile(""), None, no_progress), comparison.settings


def damage(path, tensor):
    """One value moves by a twentieth of the largest. In MXFP4, one changes its sign."""
    if tensor.type == "MXFP4":
        np.memmap(path, np.uint8, "r+", tensor.data_offset, 17)[1:] ^= 0x08
        return
    dtype = {"F32": np.float32, "F16": np.float16}[tensor.type]
    values = np.memmap(path, dtype, "r+", tensor.data_offset, int(np.prod(tensor.shape)))
    values[len(values) // 3] += np.abs(values).max() / 20


@pytest.mark.parametrize("name", FILES)
def test_it_matches(corpus, name):
    found = diff_sources(str(corpus / name), str((corpus / name).parent))
    assert faults(found.tensors, found.settings) == LOSSES.get(name, set())
    assert all(item.verdict == "differs" for item in found.failures if item.kind != "tokenizer")
    assert not found.problems
    assert sum(item.values is not None for item in found.settings) >= 5


def test_the_conversions_called_tried_are_those_that_are_made_here(corpus):
    with ExitStack() as closing:
        paths = (str(corpus / name / "model.gguf") for name in STOCK_MODELS)
        made = {open_either(path, closing).architecture for path in paths}
    assert made == {name for name in {*all_specs(), *made} if conversion_for(name).tried}


@pytest.mark.parametrize("name", FILES)
def test_planted_faults_are_found_in_their_tensors_alone(corpus, path, name):
    """One tensor, then half of the rest, then the others: so each tensor has its turn."""
    with ExitStack() as closing:
        tensors = list(open_either(str(corpus / name), closing).tensors)
    random.Random(name).shuffle(tensors)
    for chosen in (tensors[:1], tensors[1::2], tensors[2::2]):
        shutil.copy(corpus / name, path)
        for tensor in chosen:
            damage(path, tensor)
        found = faults(*compared(path, (corpus / name).parent))
        assert found == {tensor.name for tensor in chosen} | LOSSES.get(name, set())


@pytest.mark.parametrize("name", FILES)
def test_a_change_to_any_compared_number_is_found(corpus, monkeypatch, name):
    with ExitStack() as closing:
        model, checkpoint = (
            open_either(str(p), closing) for p in (corpus / name, (corpus / name).parent)
        )

        def settings(assumed):
            monkeypatch.setattr(
                conversion, "Hyperparameters", lambda m: Hyperparameters(m, assumed)
            )
            return ConversionComparison(model, checkpoint, values=False).settings

        for item in settings({}):
            value = item.values and item.values.value
            if item.name in model.fields and isinstance(value, int | float):
                key = item.name.removeprefix(f"{model.architecture}.")
                changed = {key: max(value, 0) * 2 + 1}
                assert item.name in {each.name for each in settings(changed) if not each.ok}


def test_a_classifier_without_its_pooler_is_named(corpus):
    folder = corpus / "bert-classifier"
    report = " ".join(cli("diff", folder / "model.gguf", folder).out.split())
    assert "the GGUF lacks bert.pooler.dense.bias, bert.pooler.dense.weight" in report


@pytest.mark.llama
@pytest.mark.parametrize(
    "name", ["qwen3-fp8", "deepseek3", "falcon-h1", "gpt-oss-mxfp4", "qwen35moe", "gemma3n"]
)
def test_a_quant_of_a_transformed_source_matches(corpus, path, name):
    quantize = Path(os.environ["GGUFSCOPE_LLAMA_CPP"], "bin", "llama-quantize")
    command = [quantize, "--allow-requantize", corpus / name / "model.gguf", path, "Q8_0", "1"]
    subprocess.run(command, check=True, capture_output=True)
    tensors, settings = compared(path, corpus / name)
    assert faults(tensors, settings) == LOSSES.get(f"{name}/model.gguf", set())
    assert any(tensor.test == "order" for tensor in tensors.values())
