import json
import os
import pickle
import struct
import venv
from contextlib import ExitStack

import numpy as np
import pytest
from safetensors.numpy import save_file

from ggufscope.compare.checkpoint.files import open_either
from tests.support.checkpoints import decoder
from tests.support.running import cli

INDEX = "model.safetensors.index.json"
NORM = "model.norm.weight"


@pytest.fixture
def written(tmp_path):
    return decoder().write(tmp_path)


def by_hand(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_a_sharded_folder_is_read_through_its_index(written):
    model, folder = written
    source, places = decoder().source, {}
    for part in range(2):
        names = list(source)[part::2]
        save_file({name: source[name] for name in names}, folder / f"model-{part}.safetensors")
        places |= dict.fromkeys(names, f"model-{part}.safetensors")
    assert "is in both" in cli("diff", model, folder).refusal
    (folder / "model.safetensors").unlink()
    (folder / INDEX).write_text(json.dumps({"weight_map": places}))
    assert cli("diff", model, folder).code == 0
    (folder / "model-1.safetensors").unlink()
    assert "model-1.safetensors" in cli("diff", model, folder).refusal


def test_an_index_cannot_lead_outside_its_folder(written):
    model, folder = written
    outside = (folder / "model.safetensors").rename(folder.parent / "outside.safetensors")
    for place in ("../outside.safetensors", str(outside)):
        (folder / INDEX).write_text(json.dumps({"weight_map": {NORM: place}}))
        assert "not in its folder" in cli("diff", model, folder).refusal
    (folder / INDEX).write_text('{"weight_map": [1]}')
    assert "weight_map" in cli("diff", model, folder).refusal


def test_one_file_uses_the_config_beside_it_or_says_there_is_none(written):
    model, folder = written
    assert cli("diff", model, folder / "model.safetensors", "--json").json["config"]
    (folder / "config.json").unlink()
    result = cli("diff", model, folder / "model.safetensors")
    assert result.code == 1 and "config.json not verified" in result.out
    assert cli("diff", model, folder / "model.safetensors", "--ignore", "config.json").code == 0


@pytest.mark.parametrize(
    ("dtype", "raw"),
    [("BF16", "c03f"), ("F16", "003e"), ("F8_E4M3", "3c"), ("F8_E5M2", "3e"), ("U8", "01")],
)
def test_source_types(tmp_path, dtype, raw):
    pair = decoder()
    pair.converted = {"output_norm.weight": np.full(2, 1.5)}
    model, folder = pair.write(tmp_path)
    data = bytes.fromhex(raw) * 2
    header = {NORM: entry([2], [0, len(data)], dtype), "__metadata__": {"format": "pt"}}
    (folder / "model.safetensors").write_bytes(by_hand(header, data))
    [found] = cli("diff", model, folder, "--json").json["tensors"].values()
    assert found["status"] == ("unverified" if dtype == "U8" else "equal")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (struct.pack("<Q", 2**39) + b"{}", "claims to be"),
        (struct.pack("<Q", 99) + b"{}", "ends before"),
        (by_hand(b'{"a": \xff}'), "JSON"),
        (by_hand(b'{"a": ' + b"[" * 100_000), "JSON"),
        (by_hand({"a": 1}), "malformed"),
        (by_hand({"a": entry([-2])}), "malformed"),
        (by_hand({"a": entry(offsets=[-8, 0])}), "malformed"),
        (by_hand({"a": entry([2**40])}, bytes(8)), "shape and type"),
        (by_hand({"a": entry()}, bytes(7)), "ends before"),
        (by_hand({"a": entry(), "b": entry()}, bytes(8)), "overlaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_lies_is_refused(written, content, words):
    model, folder = written
    (folder / "model.safetensors").write_bytes(content)
    assert words in cli("diff", model, folder).refusal


def test_a_pickle_needs_a_python_with_torch(written, tmp_path):
    model, folder = written
    (folder / "model.safetensors").unlink()
    assert "no safetensors files" in cli("diff", model, folder).refusal
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    venv.create(tmp_path / "bare", symlinks=os.name != "nt")
    for name in (folder, folder / "pytorch_model.bin"):
        refusal = cli("diff", model, name, "--python", tmp_path / "bare").refusal
        assert "lacks torch" in refusal and "--python" in refusal
    assert "only `diff` reads" in cli("check", model, "--reference", folder).refusal


def test_whole_weights_come_before_a_stale_index_and_a_lora_beside_them(written):
    model, folder = written
    index = {"weight_map": {"x": "model-00001-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "adapter_config.json").write_text("{}")
    factor = {"base_model.model.lm_head.lora_A.weight": np.zeros((2, 4), np.float32)}
    save_file(factor, folder / "adapter_model.safetensors")
    assert cli("diff", model, folder).code == 0
    with ExitStack() as closing:
        assert list(open_either(str(folder), closing, adapter=True).tensors) == list(factor)


def test_the_checkpoint_comes_second_and_is_never_written_over(written):
    model, folder = written
    assert "Put the GGUF first" in cli("diff", folder, model).refusal
    assert "an input" in cli("diff", model, folder, "-o", folder / "config.json").refusal
