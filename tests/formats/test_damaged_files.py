"""Damage whose cause can be told from the file."""

import random
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builder import Blob, File, hole, llama, minimal, strings
from tests.support.places import piped
from tests.support.running import cli


def findings(*arguments):
    [model] = cli("check", *arguments, "--json").json["models"]
    return model["findings"]


def only(rule, path):
    [finding] = findings(path, "--select", rule)
    return finding


@pytest.mark.parametrize("counts", [[6, 6], [0, 12], [4, 4, 4]])
@pytest.mark.parametrize("name", ["joined.gguf", "j-00001-of-0000{}.gguf"])
def test_shards_joined_with_cat_are_one_finding(tmp_path, counts, name):
    shards = [path.read_bytes() for path in llama().write_shards(tmp_path / "set", counts)]
    (path := tmp_path / name.format(len(counts))).write_bytes(b"".join(shards))
    [finding] = findings(path)
    assert f"another GGUF starts at byte {len(shards[0]):,}" in finding["message"]
    assert (finding["severity"], "llama-gguf-split --merge" in finding["hint"]) == ("error", True)
    with piped(path.read_bytes()):
        assert [one["hint"] for one in findings("-")] == [finding["hint"]]


def test_a_second_model_after_a_whole_one_is_a_warning(path):
    second = minimal().write(path).read_bytes()
    first = llama().write(path).read_bytes()
    path.write_bytes(first + second)
    [finding] = findings(path)
    assert (finding["rule"], finding["severity"]) == ("trailing-bytes", "warning")
    assert f"another GGUF starts at byte {len(first):,}" in finding["message"]


AS_TEXT = {
    "replaced": lambda data: data.decode(errors="replace").encode(),
    "dropped": lambda data: data.decode(errors="ignore").encode(),
    "latin-1": lambda data: data.decode("latin-1").encode(),
    "question marks": lambda data: data.decode("latin-1").encode("ascii", "replace"),
    "utf-16": lambda data: data.decode("latin-1").encode("utf-16"),
    "mark": lambda data: data.decode("latin-1").encode("utf-8-sig"),
    "spaces": lambda data: data.replace(b"\0", b" "),
    "to crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "universal newlines": lambda data: re.sub(b"\r\n?", b"\n", data),
}


@pytest.mark.parametrize("change", AS_TEXT.values(), ids=AS_TEXT)
@pytest.mark.parametrize("template", ["", "a\nb\r\nc"], ids=["plain", "line ends in the header"])
def test_a_file_saved_as_text_is_said_to_be(path, change, template):
    file = llama()
    file.keys["general.description"] = template
    path.write_bytes(change(file.write(path).read_bytes()))
    errors = [one for one in findings(path) if one["severity"] == "error"]
    assert any("as binary" in one["hint"] for one in errors), errors


def test_cr_lf_changed_to_lf_shows_in_the_weights(path):
    whole = File(tensors={"t": hole([2**20])}).write(path).read_bytes()
    whole = whole[: -(2**22)] + random.Random(1).randbytes(2**22)
    path.write_bytes(whole.replace(b"\r\n", b"\n"))
    assert "changed each CR LF to LF" in only("truncated", path)["message"]
    path.write_bytes(whole[:-64])
    assert "as text" not in only("truncated", path)["message"]


@settings(max_examples=25)
@given(cut=st.integers(8, 80_000), extra=st.sampled_from([b"", b"log\r\n" * 20_000]))
def test_a_file_that_is_only_cut_or_added_to_is_not_said_to_be(path, cut, extra):
    file = llama()
    file.keys["general.license"] = "Zeile é\r\n" * 50
    file.keys["odd"] = strings(["\ufffd", "\r\n", "\r\n" * 2, "\n你"] * 40)
    whole = file.write(path).read_bytes()
    path.write_bytes(whole + extra if extra else whole[:cut])
    assert "binary" not in cli("check", path, "--no-data").out


def of_type(type_id, size, dims=(256, 64)):
    tensors = {name: Blob(list(dims), type_id, size) for name in "ab"}
    return File({"general.architecture": "llama"}, tensors | {"norm": hole([8])})


@pytest.mark.parametrize(
    ("type_id", "size", "words", "severity"),
    [
        (42, 128 * 34, "fit the Q2_0 of a fork (128 values in 34 bytes), not", "error"),
        (36, 9000, "fit neither", "error"),
        (36, 512 * 18, "fit IQ4_NL_4_4, not", "error"),
        (36, 4096 + 32, "fit BitNet's I2_S, not", "error"),
    ],
)
def test_the_offsets_tell_which_layout_an_id_has(path, type_id, size, words, severity):
    finding = only("unknown-type", of_type(type_id, size).write(path))
    assert (words in finding["message"], finding["severity"]) == (True, severity)


def test_ggmls_own_layout_for_a_shared_id_is_a_known_type(path):
    report = cli("dump", of_type(42, 256 * 18).write(path), "--json").json
    assert (report["tensors"]["a"]["type"], report["problems"]) == ("Q2_0", [])


# Bytes for each row, as reserved and as needed, from ik_llama.cpp's pull request 2437.
@pytest.mark.parametrize(
    ("type_id", "reserved", "needed"),
    [(144, 2176, 2180), (146, 2048, 2052), (156, 1632, 1634), (157, 1376, 1378)],
)
def test_rows_without_room_for_their_scales_overlap(path, type_id, reserved, needed):
    of_type(type_id, 64 * reserved, (4096, 64)).write(path)
    assert only("tensor-overlap", path)["tensors"] == ["a", "b"]
    of_type(type_id, 64 * needed, (4096, 64)).write(path)
    assert findings(path, "--select", "tensor-overlap") == []


def test_an_imatrix_in_the_older_format_is_not_verified(tmp_path):
    name = b"blk.0.attn_q.weight"
    entry = struct.pack(f"<i{len(name)}sii4f", len(name), name, 1, 4, 1, 2, 3, 4)
    (path := tmp_path / "imatrix.dat").write_bytes(struct.pack("<i", 1) + entry)
    assert "importance matrix in llama.cpp's older .dat format" in cli("dump", path).refusal
    assert [finding["severity"] for finding in findings(path)] == ["note"]
    result = cli("check", path)
    assert (result.code, "NOT VERIFIED" in result.out) == (1, True)
    assert cli("check", path, "--strict", "--ignore", "imatrix").code == 0
    [row] = cli("ls", path, "--json").json["models"]
    assert (row["kind"], row["problems"]) == ("imatrix", [])
