"""Every command gives the same results wherever the model is."""

import json
import math
import re
import struct
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from gguf import GGUFReader

from tests.support.builder import Quant, blob, llama, weights
from tests.support.places import piped
from tests.support.running import cli
from tests.support.server import Answer

PLACES = ["url", "hub", "ollama", "pipe"]
COMMANDS = [
    "dump {} --json",
    "get {} tokenizer.ggml.tokens --json",
    "ls {} --json",
    "check {} --data --no-config --json",
    "tensor {} blk.0.attn_q.weight --json",
    "tensor {} large --rows 1500,3,1500 --json",
    "tensor {} large --json",
    "stats {} --json",
    "diff {} {other} --values --json",
    "diff {other} {} --values --json",
    "rope {} --json",
    "memory {} --json",
]
NAMES = {"filename", "source", "ollama_names"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Most of the data lies beyond what is fetched with the header, and the last value is NaN."""
    folder = tmp_path_factory.mktemp("same")
    file = llama()
    file.tensors = {"large": blob(weights(512, 2048), Quant.F16), **file.tensors}
    other = file.write(folder / "other.gguf")
    last = file.tensors["blk.0.ffn_down.weight"]
    last.data = last.data[:-4] + struct.pack("<f", math.nan)
    return file.write(folder / "model.gguf"), other


@pytest.fixture
def at(request):
    """Puts a file in a place, and gives its name there."""

    @contextmanager
    def put(place, path):
        name = "-"
        if place == "url":
            name = request.getfixturevalue("server").add(path)
        elif place == "hub":
            request.getfixturevalue("hub").create("o/r", [path])
            name = f"hf://o/r/{path.name}"
        elif place == "ollama":
            request.getfixturevalue("store").add(model=path.read_bytes())
            name = "ollama://tiny:latest"
        with piped(path.read_bytes()) if place == "pipe" else nullcontext():
            yield name

    return put


def outcome(command, name, other, place):
    result = cli(*(word.format(name, other=other) for word in command.split()))
    assert result.code in (0, 1), result
    # A pipe's length is unknown to a command that stops after the header.
    dropped = NAMES | ({"file_bytes"} if place == "pipe" else set())
    return result.code, json.loads(
        result.out.replace(f": {json.dumps(str(name))}", ': "NAME"'),
        object_hook=lambda entry: {k: v for k, v in entry.items() if k not in dropped},
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_gives_what_it_gives_for_the_local_file(files, at, command, place):
    path, other = files
    with at(place, path) as name:
        found, expected = (outcome(command, source, other, place) for source in (name, path))
    if place == "ollama" and command.startswith("check"):  # a blob's name is its checksum
        found[1]["models"][0]["passed"].remove("checksum")
        expected[1]["models"][0]["not_applicable"].remove("checksum")
    assert found == expected


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("command", [COMMANDS[3], COMMANDS[7], COMMANDS[8]])
def test_a_file_that_is_cut_short_never_passes_for_whole(files, at, path, command, place):
    path.write_bytes(files[1].read_bytes()[:-5000])
    with at(place, path) as name:
        result = cli(*(word.format(name, other=files[1]) for word in command.split()))
    assert re.search("ends before its data|truncated", result.out + result.err)


def test_only_the_rows_asked_for_are_fetched(files, server):
    path = files[0]
    tensor = GGUFReader(path).tensors[0]
    result = cli("tensor", server.add(path), "large", "--rows", "2000,1500,1501", "--json")
    assert np.array_equal(
        np.float16(json.loads(result.out)["values"]), tensor.data[[2000, 1500, 1501]]
    )
    start = tensor.data_offset
    assert {request.headers["range"] for request in server.requests[1:]} == {
        f"bytes={start + 1500 * 1024}-{start + 1502 * 1024 - 1}",
        f"bytes={start + 2000 * 1024}-{start + 2001 * 1024 - 1}",
    }


def test_a_remote_check_with_no_data_reads_only_the_header_and_says_so(files, server):
    result = cli("check", server.add(files[0]), "--no-config", "--no-data")
    assert len(server.requests) == 1
    assert "--no-data" in result.out


def test_a_server_that_ignores_ranges_lets_no_model_pass_unread(files, server):
    arguments = ("check", server.add(files[1]), "--no-config", "--select", "zero-filled")
    assert cli(*arguments).code == 0
    server.ranges = False
    assert cli(*arguments).code != 0


@pytest.mark.parametrize("fault", [lambda answer: Answer(500), lambda answer: Answer(200)])
@pytest.mark.parametrize("command", COMMANDS[3:10])
def test_a_fault_in_the_data_gives_no_result(files, server, command, fault):
    url = server.add(files[0])
    server.faults, server.always = [None], fault
    result = cli(*(word.format(url, other=files[1]) for word in command.split()))
    if command.startswith("check"):  # its report replaces that of an earlier run
        assert (result.code, result.json["ok"], url in result.err) == (2, False, True)
    else:
        assert url in result.refusal


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("filename", ["model.gguf", "missing.gguf", "page.gguf"])
def test_no_output_shows_a_links_password_or_signature(model, server, command, filename):
    server.add(model)
    server.files["/page.gguf"] = b"<html>"
    url = f"{server.url.replace('//', '//me:SECRET@')}/{filename}?Signature=SECRET"
    for form in (command, command.removesuffix(" --json")):
        result = cli(*(word.format(url, other=model) for word in form.split()))
        assert server.requests.pop().query == "Signature=SECRET"
        assert "SECRET" not in result.out + result.err
