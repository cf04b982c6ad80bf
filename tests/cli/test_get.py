import json

import pytest

from tests.support.builder import f32, llama
from tests.support.running import cli

TEMPLATE = "{% if x %}\r\n\t▁\x1b[0m" * 300 + "\n\n"


@pytest.fixture
def model(path):
    file = llama()
    file.keys |= {"tokenizer.chat_template": TEMPLATE, "raw": b"\xff", "yes": True, "e": f32(1e-5)}
    return file.write(path)


@pytest.mark.parametrize(
    ("key", "printed"),
    [
        ("tokenizer.chat_template", TEMPLATE.encode()),
        ("raw", b"\xff"),
        ("llama.context_length", b"128\n"),
        ("yes", b"true\n"),
        ("e", b"1e-05\n"),
        ("GGUF.version", b"3\n"),
    ],
    ids=range(6),
)
def test_values_are_exact(model, key, printed):
    assert cli("get", model, key).raw == printed


def test_a_terminal_is_protected(model):
    assert "\x1b" not in cli("get", model, "tokenizer.chat_template", terminal=True).out


def test_indexes(model):
    def items(index, *flags):
        return cli("get", model, "tokenizer.ggml.tokens", "--index", index, *flags)

    assert json.loads(items("1,84,9").out) == ["<s>", "<0x51>", "<0x06>"]
    assert items("0-2").out == items("0:3").out == '["<unk>", "<s>", "</s>"]\n'
    assert items("2").out == items("2", "--json").json["value"] == "</s>"
    assert "from 0 to 258" in items("259").refusal
    assert "not an index" in items("x").refusal
    assert "not an array" in cli("get", model, "yes", "--index", "0").refusal


def test_an_absent_key_is_a_negative_answer(model):
    result = cli("get", model, "llama.context_lenght")
    assert (result.code, result.out) == (1, "")
    assert "Did you mean llama.context_length" in result.err


def test_without_the_first_shard_a_key_is_not_said_to_be_absent(tmp_path):
    first, second = llama().write_shards(tmp_path, [6, 6])
    first.unlink()
    assert "first shard" in cli("get", second, "llama.block_count").refusal
