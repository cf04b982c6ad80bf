"""Every projector that llama.cpp's converter makes here, loaded and run by the real libmtmd."""

import json

import gguf
import numpy as np
import pytest

import ggufscope
from ggufscope.model.model import Model
from tests.loader.builds import OLDER
from tests.projectors.builds import run_projector
from tests.support.convert_tiny import stock_conversions
from tests.support.findings import faults, only_fault
from tests.support.stock_models import STOCK_MODELS

pytestmark = [pytest.mark.converter, pytest.mark.models, pytest.mark.llama]

BREAK = "v.token_embd.img_break"
# The converter skips the language model's embedding, which has the row for BREAK.
SOUND = [name for name, stock in STOCK_MODELS.items() if stock.projector and name != "pixtral"]


@pytest.fixture(scope="module")
def corpus(models, tmp_path_factory):
    return stock_conversions(models, tmp_path_factory.mktemp("converted"))


def runs(path, folder):
    return run_projector(OLDER, path, folder / "model.gguf").sound


def mended(folder, path, without=None):
    """The pixtral projector with its row of the embedding, less one other tensor."""
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    [row] = (token["id"] for token in added if token["content"] == "[IMG_BREAK]")
    with gguf.utility.SafetensorsLocal(folder / "model.safetensors") as stored:
        [matrix] = (one for name, one in stored.items() if "embed_tokens" in name)
        bits = matrix.mmap_bytes().view(np.uint16).reshape(matrix.shape)[row]
    reader, writer = gguf.GGUFReader(folder / "mmproj.gguf"), gguf.GGUFWriter(path, "clip")
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    tensors[BREAK] = (bits.astype(np.uint32) << 16).view(np.float32)
    for name in tensors.keys() - {without}:
        writer.add_tensor(name, tensors[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", SOUND)
def test_it_runs_and_passes(corpus, name):
    folder = corpus / name
    result = ggufscope.check(folder / "mmproj.gguf", base=folder / "model.gguf", strict=True)
    assert (result.ok, "projector" in result.passed) == (True, True), result.findings
    assert runs(folder / "mmproj.gguf", folder)


def test_the_pixtral_projector_lacks_a_tensor(corpus):
    folder = corpus / "pixtral"
    found = only_fault(folder / "mmproj.gguf", "projector", "error", f"missing: {BREAK}")
    assert "language_model" in found.hint
    assert (
        f"unable to find tensor {BREAK}"
        in run_projector(OLDER, folder / "mmproj.gguf", folder / "model.gguf").log
    )


def test_mended_it_runs_passes_and_matches(corpus, path):
    folder = corpus / "pixtral"
    assert (runs(mended(folder, path), folder), faults(path)) == (True, [])
    assert ggufscope.diff(path, folder).verdict == "matches"


def test_five_of_its_six_other_tensors_outside_the_blocks_are_needed(corpus, path):
    folder, needed = corpus / "pixtral", []
    with Model.open(folder / "mmproj.gguf") as model:
        names = [name for name in model.tensors_by_name if ".blk." not in name]
    for name in names:
        if not runs(mended(folder, path, name), folder):
            needed.append(only_fault(path, "projector", "error", f"missing: {name}"))
        else:
            only_fault(path, "projector", "warning", f"missing: {name}")
    assert (len(needed), len(names)) == (5, 6)
