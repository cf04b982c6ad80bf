"""A remote file's data is sampled in a few small reads."""

import numpy as np
import pytest

import ggufscope
from tests.checks.damage.test_token_rows import with_zero_rows
from tests.support.builder import Quant, blob, llama, weights
from tests.support.server import Server

RULES = ["non-finite", "data-shifted", "zero-weights", "zero-filled"]
UP = "blk.3.ffn_up.weight"


@pytest.fixture
def server():
    with Server() as started:
        yield started


def remote(server, content, **options):
    server.files["/m.gguf"] = bytes(content)
    server.requests.clear()
    return ggufscope.check(f"{server.url}/m.gguf", select=RULES, **options)


def rules(result):
    return [finding.rule for finding in result.findings]


def large(path, up=None):
    """12 blocks, each with a matrix of 1 MiB. Only the rules on data can pass it."""
    model = llama(12)
    for name, tensor in model.tensors.items():
        if len(tensor.dims) == 2:
            values = weights(512, 1024) if "ffn_up" in name else weights(*tensor.dims)
            model.tensors[name] = blob(up if name == UP and up is not None else values, Quant.F16)
    return bytearray(model.write(path).read_bytes())


def test_a_sound_file_passes_in_part_after_a_few_small_reads(server, path):
    content = large(path)
    remote(server, content, data=False)
    for_header = len(server.requests)
    result = remote(server, content)
    assert result.ok and not result.complete and not result.findings
    assert "sampled" in result.skipped[0].reason
    assert 20 < len(server.requests) - for_header <= 64
    assert sum(request.sent for request in server.requests[for_header:]) < 2**21


@pytest.mark.parametrize(("start", "stop"), [(0.5, 1), (0.01, 0.5), (0.4, 0.6)])
def test_a_zeroed_range_is_found_unless_data_is_waived(server, path, start, stop):
    content = large(path)
    start, stop = int(start * len(content)), int(stop * len(content))
    content[start:stop] = bytes(stop - start)
    result = remote(server, content)
    assert not result.ok and rules(result) == ["zero-filled"]
    assert remote(server, content, data=False).ok


@pytest.mark.parametrize(
    ("rows", "value", "expected"),
    [
        (slice(None), 0, ["zero-weights"]),
        (slice(None), np.nan, ["non-finite"]),
        (slice(1, -1), 0, []),
    ],
)
def test_damage_to_one_matrix(server, path, rows, value, expected):
    values = weights(512, 1024)
    values[rows] = value
    result = remote(server, large(path, values))
    assert rules(result) == expected
    assert all(finding.tensors == (UP,) for finding in result.findings)


def test_shifted_data_is_found(server, path):
    content = large(path)
    content[len(content) // 2 : len(content) // 2] = bytes(32)
    assert "data-shifted" in rules(remote(server, content[:-32]))


def test_zero_rows_of_ordinary_tokens_are_found(server, path):
    [finding] = remote(server, with_zero_rows(range(1200, 1400)).write(path).read_bytes()).findings
    assert finding.severity == "error" and '200 ordinary tokens: 1200 "word1200"' in finding.message


def test_a_server_that_ignores_ranges_leaves_the_model_not_verified(server, path):
    server.ranges, content = False, large(path)
    assert remote(server, content).verdict == "not-verified"
    assert remote(server, content, data=False).ok
