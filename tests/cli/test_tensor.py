import numpy as np
import pytest

from ggufscope.values import data
from tests.support.builder import Blob, File, Quant, blob, hole, llama, weights
from tests.support.running import cli, process
from tests.support.server import Server


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(data, "PIECE", 32)
    monkeypatch.setattr(data, "SPAN", 96)


def holding(path, values):
    return File({}, {"t": blob(values)}).write(path)


def test_a_q8_0_tensor_written_out_by_hand(path):
    File({}, {"t": Blob([32, 2], Quant.Q8_0, (b"\x00\x38" + bytes(range(32))) * 2)}).write(path)
    report = cli("tensor", path, "t", "--rows", "0-1", "--json").json
    assert report["values"] == [[n / 2 for n in range(32)]] * 2
    assert (report["dims"], report["shape"]) == ([32, 2], [2, 32])
    found = report["statistics"]
    assert (found["sum"], found["mean"], found["max"], found["zeros"]) == (496, 7.75, 15.5, 2)
    lines = [line.split() for line in cli("tensor", path, "t").out.splitlines()]
    assert ["1", "0", "0.5", "1", "…", "14.5", "15", "15.5"] in lines
    assert ["Sum", "496"] in lines


def test_preview_has_the_corners(path):
    values = weights(50, 9)
    preview = cli("tensor", holding(path, values), "t", "--edge", 2, "--json").json["preview"]
    assert (preview["rows"], preview["columns"]) == ([0, 1, 7, 8], [0, 1, 48, 49])
    assert preview["values"] == values[[0, 1, 7, 8]][:, [0, 1, 48, 49]].tolist()


def test_rows_carry_their_tokens_in_the_order_given(path):
    llama().write(path)
    report = cli("tensor", path, "token_embd.weight", "--rows", "1,84,9", "--json").json
    assert report["tokens"] == ["<s>", "<0x51>", "<0x06>"]
    assert report["values"] == weights(32, 259)[[1, 84, 9]].tolist()
    assert report["statistics"]["count"] == 96
    assert '"<0x51>"' in cli("tensor", path, "token_embd.weight", "--rows", 84, "--markdown").out
    assert cli("tensor", path, "blk.0.attn_q.weight", "--rows", 1, "--json").json["tokens"] is None


def test_non_finite_values_are_located_and_left_out_of_the_sum(path):
    values = np.ones((6, 50), np.float32)
    values[1, 3], values[4] = -np.inf, np.nan
    report = cli("tensor", holding(path, values), "t", "--json").json
    assert (report["non_finite"]["row_count"], report["non_finite"]["rows"]) == (2, [1, 4])
    assert report["non_finite"]["first"][:2] == [
        {"row": 1, "column": 3, "value": "-Infinity"},
        {"row": 4, "column": 0, "value": "NaN"},
    ]
    assert [report["statistics"][name] for name in ("sum", "nan", "inf")] == [249, 50, 1]
    assert "51 in 2 rows: 1, 4." in cli("tensor", path, "t").out
    assert "50 in 1 row: 4." in cli("tensor", path, "t", "--rows", "0,4").out


@pytest.mark.parametrize(
    ("flags", "index"),
    [([], ...), (["--expert", 2], 2), (["--expert", 1, "--rows", "3,0"], (1, [3, 0]))],
)
def test_npy_holds_what_was_chosen(path, tmp_path, flags, index):
    values = weights(40, 5, 3)
    assert cli("tensor", holding(path, values), "t", "--npy", tmp_path / "t.npy", *flags).code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "t.npy"), values[index], strict=True)


@pytest.mark.parametrize("dims", [[], [5], [0, 2**40], [2**40, 0]])
def test_scalars_vectors_and_empty_tensors(path, dims):
    File({}, {"t": hole(dims)}).write(path)
    assert cli("tensor", path, "t", "--json").json["statistics"]["count"] == np.prod(dims)
    assert cli("tensor", path, "t").code == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["token_embd"], "Did you mean token_embd.weight"),
        (["output.weight", "--rows", "259"], "0 to 258"),
        (["output.weight", "--expert", "0"], "has no experts"),
        (["experts", "--expert", "-1"], "0 to 1"),
        (["odd"], "Q8_K cannot be decoded"),
    ],
)
def test_refusals(path, arguments, words):
    file = llama()
    file.tensors |= {"experts": hole([4, 4, 2]), "odd": hole([256], Quant.Q8_K)}
    assert words in cli("tensor", file.write(path), *arguments).refusal


def test_npy_never_replaces_the_model(path):
    before = holding(path, weights(4)).read_bytes()
    assert "it is an input" in cli("tensor", path, "t", "--npy", path).refusal
    assert path.read_bytes() == before


def test_rows_out_of_order_from_a_pipe(path):
    values = weights(512, 600)
    given = holding(path, values).read_bytes()
    report = process("tensor", "-", "t", "--rows", "599,2", "--json", input=given).json
    assert report["values"] == values[[599, 2]].tolist()


def test_rows_from_a_url_fetch_little_else(path):
    values = weights(1024, 8192)
    with Server() as server:
        url = server.add(holding(path, values))
        cli("dump", url)
        header = server.sent
        report = cli("tensor", url, "t", "--rows", "8000-8002,5000", "--json").json
        assert server.sent - 2 * header == 4 * 4096
    assert report["values"] == values[[8000, 8001, 8002, 5000]].tolist()
