"""What the model map shows in a terminal."""

import re

import numpy as np
import pytest

from fixtures.build import quantized_llama, tiny_llama, tiny_t5
from tests.support.builder import Quant, blob, llama
from tests.support.running import cli


def rows(*arguments, **options):
    text = re.sub(r"\x1b\[[\d;]*m", "", cli(*arguments, "--map", **options).out)
    lines = text.partition("Model map")[2].splitlines()
    found = {}
    for role, *cells in (line.split() for line in lines if line):
        found[role] = found.get(role, "") + "".join(cells)
    return found


def test_dump_shows_the_recipe(path):
    found = rows("dump", quantized_llama().write(path))
    assert (found["ffn_down.weight"], found["ffn_up.weight"]) == ("8448", "4444")
    assert (found["4"], found["8"], found["F"]) == ("Q4_0", "Q8_0", "F32")


def test_encoder_and_decoder_stand_apart(path):
    assert {"Encoder", "Decoder"} <= rows("dump", tiny_t5().write(path)).keys()


def test_many_layers_continue_in_bands(path):
    assert rows("dump", llama(blocks=126).write(path), terminal=True)["ffn_up.weight"] == "F" * 126


@pytest.mark.parametrize(("lost", "layers"), [(1, "1-2"), (2, "3")])
def test_the_layers_of_a_missing_shard_are_a_gap(tmp_path, lost, layers):
    model = tiny_llama()
    model.tensors = dict(sorted(model.tensors.items(), key=lambda pair: pair[0].startswith("blk")))
    shards = model.write_shards(tmp_path, [12, 18, 9])
    shards[lost].unlink()
    text = cli("stats", shards[0], "--map").out
    assert f"Blocks {layers}: in a missing shard." in text
    assert re.search(r"\nBlocks +0 1 2 3\n", text)
    assert re.search(r"\nffn_up.weight +" + ("3     3", "3 3 3")[lost - 1] + "\n", text)
    assert cli("stats", shards[0], "--html").out.count('class="gap"') == (18, 9)[lost - 1]


def test_layers_that_match_leaves_out_are_a_gap_and_no_alarm(path):
    text = cli("stats", tiny_llama().write(path), "--map", "--match", r"blk\.[13]\.ffn_up").out
    assert re.search(r"\nBlocks +1 2 3\nffn_up.weight +3   3\n", text) and "shard" not in text


def test_stats_shows_a_bad_layer(path):
    model = tiny_llama()
    model.tensors["blk.1.ffn_up.weight"] = blob(np.full((64, 32), 50.0))
    model.tensors["blk.2.attn_v.weight"] = blob(np.full((16, 32), np.nan))
    found = rows("stats", model.write(path))
    # The others are uniform within ±0.125, an RMS of 0.072.
    assert (found["ffn_up.weight"], found["attn_v.weight"]) == ("3!33", "33N3")
    assert found["3"] == "RMS0.03to0.1"


def test_diff_shows_errors_and_the_wrong_tensor(path, tmp_path):
    model = quantized_llama()
    model.tensors["blk.2.ffn_down.weight"] = blob(np.ones((32, 64)), Quant.Q4_0)
    del model.tensors["blk.0.attn_norm.weight"]
    pair = (model.write(path), tiny_llama().write(tmp_path / "f16.gguf"))
    found = rows("diff", *pair, "--values")
    assert (found["ffn_down.weight"], found["attn_norm.weight"]) == ("25X2", "B===")
    assert rows("diff", *pair, "--no-values")["ffn_norm.weight"] == "····"
