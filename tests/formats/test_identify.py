import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tests.support.running import cli


def zipped(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(name, b"x")
    return archive.getvalue()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 105454432\n"
CASES = {
    "empty": (b"", "empty file", "run it again"),
    "page": (b"\n<!DOCTYPE html><html>", "web page", "/resolve/"),
    "pointer": (POINTER, "105,454,432 bytes", "git lfs pull"),
    "text": (b"Entry not found\n", '"Entry not found"', "failed download"),
    "safetensors": (safetensors.numpy.save({"w": np.ones(2)}), "safetensors", "convert_hf_to_gguf"),
    "torch": (zipped("archive/data.pkl"), "PyTorch zip", "convert_hf_to_gguf"),
    "zip": (zipped("m.gguf"), "zip archive", "Unpack"),
    "pickle": (pickle.dumps({}), "pickle", "convert_hf_to_gguf"),
    "gzip": (gzip.compress(b"GGUF"), "gzip", "Unpack"),
    "ggjt": (b"tjgg" + struct.pack("<8I", 3, *range(7)), "legacy GGJT v3", "again"),
    "ggmf": (b"fmgg" + struct.pack("<8I", 1, *range(7)), "legacy GGMF v1", "again"),
    "ggml": (b"lmgg" + struct.pack("<7I", *range(7)), "legacy GGML file", "again"),
    "v1": (b"GGUF" + struct.pack("<III", 1, 0, 0), "GGUF v1", "again"),
    "v4": (b"GGUF" + struct.pack("<IQQ", 4, 0, 0), "version 4", "upgrade"),
    "zeros": (bytes(99), "zeros", "Quantizing or merging did not finish"),
    "other": (b"\x01\x02\x03\x04", "01 02 03 04", "Check the path"),
}


@pytest.mark.parametrize(("content", "what", "remedy"), CASES.values(), ids=CASES)
def test_other_files_are_told_apart(path, content, what, remedy):
    path.write_bytes(content)
    line = cli("dump", path).refusal
    assert what in line
    assert remedy in line


def test_a_piece_of_a_file_says_to_join_them(tmp_path):
    piece = tmp_path / "m.gguf.part2of3"
    piece.write_bytes(b"\x01\x02\x03\x04")
    assert "piece 2 of 3: join" in cli("dump", piece).refusal


def test_missing_file_and_folder(tmp_path):
    assert "no such file" in cli("dump", tmp_path / "absent.gguf").refusal
    assert "folder" in cli("dump", tmp_path).refusal
