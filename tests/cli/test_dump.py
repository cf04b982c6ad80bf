import csv
import json
import re

import pytest
from gguf import GGUFReader
from hypothesis import given
from markdown_it import MarkdownIt

from fixtures.build import t5_shapes
from tests.support import strategies
from tests.support.builder import (
    File,
    Quant,
    Type,
    array,
    blob,
    hole,
    llama,
    minimal,
    strings,
    u32,
    weights,
)
from tests.support.running import cli
from tests.support.stock import assert_superset, stock_dump

T5_LINES = [
    "## Tensors Overview ~61M Elements",
    "Total number of elements in all tensors: 60506880 Elements",
    *(f"- [Decoder Block {n} Tensor Group - ~4M Elements](#dec_blk_{n})" for n in range(6)),
    "- [Decoder Tensor Group - 512 Elements](#dec) (outside blocks)",
    *(f"- [Encoder Block {n} Tensor Group - ~3M Elements](#enc_blk_{n})" for n in range(6)),
    "- [Encoder Tensor Group - 512 Elements](#enc) (outside blocks)",
    "- [Base Tensor Group - ~16M Elements](#base)",
]


def overview(text):
    section = text[text.index("## Tensors Overview") : text.index("### Tensor Data Offset")]
    return [line for line in section.splitlines() if line]


def write_t5_small(path):
    shapes = t5_shapes(blocks=6, width=512, hidden=2048, heads=8, tokens=32128)
    del shapes["enc.blk.0.attn_rel_b.weight"], shapes["token_embd.weight"]
    shapes |= {"enc.blk.0.attn_rel_b.weight": [8, 32], "token_embd.weight": [512, 32128]}
    tensors = {name: hole(dims, Quant.F16) for name, dims in shapes.items()}
    return File({"general.architecture": "t5"}, tensors).write(path)


def test_the_overview_of_t5_small(path):
    assert overview(cli("dump", write_t5_small(path), "--markdown").out) == T5_LINES


def test_each_stack_has_its_total_near_the_top(path):
    expected = {"encoder": 18_881_280, "decoder": 25_176_064, "shared": 16_449_536}
    report = cli("dump", write_t5_small(path), "--json").json
    assert {
        name: sums["elements"] for name, sums in report["summary"]["stacks"].items()
    } == expected
    assert {"Encoder", "Decoder"} < {group["title"] for group in report["groups"]}
    for flags in ([], ["--markdown"], ["--html"]):
        text = cli("dump", path, "--summary", *flags).out
        assert all(f"{count:,}" in text for count in expected.values())
    assert "Encoder, outside blocks" in cli("dump", path).out


@pytest.mark.parametrize(
    ("names", "stacks"),
    [
        (["blk.0.x", "token_embd", "a"], []),
        (["v.blk.0.x", "v.norm", "a.blk.0.x", "mm.0"], ["vision", "audio", "projector"]),
        (["blk.0.x", "v.blk.0.x", "token_embd"], ["text", "vision", "shared"]),
    ],
)
def test_which_stacks_a_file_has(path, names, stacks):
    File(tensors={name: hole([8]) for name in names}).write(path)
    assert list(cli("dump", path, "--json").json["summary"]["stacks"]) == stacks


def test_active_parameters_count_shared_experts_and_only_the_used_ones(path):
    keys = {"general.architecture": "x", "x.expert_count": u32(8), "x.expert_used_count": u32(2)}
    tensors = {"blk.0.ffn_up_exps.weight": hole([32, 10, 8]), "blk.0.ffn_up_shexp": hole([32, 20])}
    File(keys, tensors).write(path)
    assert cli("dump", path, "--json").json["summary"]["active_parameters"] == 32 * (2 * 10 + 20)
    assert "1.3K (1,280) for each token" in cli("dump", path).out
    assert "Active" not in cli("dump", llama().write(path)).out


def test_long_arrays_are_cut_unless_full_or_one_for_each_block(path):
    model = llama()
    model.keys |= {"llama.block_count": u32(80), "heads": array(Type.INT32, range(100, 180))}
    model.write(path)
    for flags in ([], ["--markdown"]):
        text = cli("dump", path, *flags).out
        assert (text.count(" 6,") < 50, "178, 179]" in text) == (True, True)
        assert cli("dump", path, "--full", *flags).out.count(" 6,") == 255


def test_compact_markdown_folds_blocks_and_has_no_offsets(path):
    text = cli("dump", llama(blocks=80).write(path), "--markdown", "--compact").out
    assert len(text.splitlines()) < 65
    assert ("Blocks 0-79" in text, "Share of elements" in text) == (True, True)
    assert "offset" not in text.lower()


def test_csv_has_the_tensors_of_the_stock_reader(path):
    model = llama()
    model.tensors["=1+1"] = blob(weights(32, 2), Quant.Q4_0)
    rows = csv.DictReader(cli("dump", model.write(path), "--format", "csv").out.splitlines())
    assert [(r["name"], r["type"], int(r["elements"]), int(r["bytes"])) for r in rows] == [
        (t.name.replace("=", "'="), t.tensor_type.name, t.n_elements, t.n_bytes)
        for t in GGUFReader(path).tensors
    ]


def test_a_fallback_is_explained_only_where_it_happened(path):
    def dumped(row, kind):
        tensors = {"blk.0.attn_q.weight": hole([row, 4], kind), "x_norm.weight": hole([8, 4])}
        return cli("dump", File({"general.file_type": u32(15)}, tensors).write(path)).out

    line = "Q4_K needs rows that are a multiple of 256, so 1 tensor with rows of 576 is"
    assert f"{line} Q5_0 instead\n" in dumped(576, Quant.Q5_0)
    assert "Fallback" not in dumped(512, Quant.Q5_0) + dumped(576, Quant.Q4_1)


@pytest.mark.parametrize(
    "flags", ["--summary", "--markdown --summary", "--markdown --compact", "--html --summary"]
)
@pytest.mark.parametrize("folder", ["/home/ann/work/", "C:\\Users\\ann\\", "~ann/"])
def test_what_goes_into_a_card_has_no_local_path(path, flags, folder):
    file = llama()
    file.keys["general.name"] = f"{folder}tuned"
    file.keys["quantize.imatrix.file"] = f"{folder}imatrix.gguf"
    file.keys["imatrix.datasets"] = strings([f"{folder}wiki.txt", f"{folder}code.txt"])
    file.keys["general.url"] = "https://example.org/owner/model"
    text = cli("dump", file.write(path), *flags.split()).out
    assert "tuned" in text and not re.search(r"\bann\b", text) and str(path.parent) not in text
    if "compact" in flags:
        assert '["wiki.txt", "code.txt"]' in text and "https://example.org/owner/model" in text
    assert cli("dump", path, "--json").json["summary"]["name"] == f"{folder}tuned"


@pytest.mark.parametrize("flags", ["", "--summary", "--markdown", "--markdown --compact"])
def test_a_cut_download_says_so_first(path, flags):
    path.write_bytes(llama().write(path).read_bytes()[:-100])
    assert "the file is incomplete" in "".join(
        cli("dump", path, *flags.split()).out.split("\n")[:5]
    )


@pytest.mark.models
def test_the_overview_of_the_real_t5_small(models):
    assert overview(cli("dump", models / "gguf/t5-small-F16.gguf", "--markdown").out) == T5_LINES


@pytest.mark.models
def test_every_real_model_dumps_in_every_format(models):
    paths = sorted(models.glob("gguf/**/*.gguf"))
    assert paths
    for path in paths:
        assert cli("dump", path, "--json").json["problems"] == []
        for flag in ("--full", "--markdown", "--html"):
            assert path.name in cli("dump", path, flag).out


def test_markdown_has_the_figures_of_gguf_dump(path):
    model = llama(blocks=3)
    model.tensors["output.weight"] = model.tensors.pop("output.weight")
    model.tensors["blk.1.ffn_up.weight"] = blob(weights(32, 64), Quant.Q4_0)
    model.write(path)
    ours, theirs = cli("dump", path, "--markdown").out, stock_dump(path, "--markdown")
    assert overview(ours) == overview(theirs)
    figures = r"(?m)^(?:- (?:Total|Perc|Bits)|Total BPW|There are|### <a).*|\b0x[0-9a-f]+ "
    assert re.findall(figures, ours) == re.findall(figures, theirs.replace("( ", "("))
    assert str(path.parent) not in ours


@given(strategies.files())
def test_json_is_a_superset_of_gguf_dump(tmp_path_factory, file):
    path = file.write(tmp_path_factory.mktemp("file") / "m.gguf")
    for flags in ([], ["--json-array"], ["--no-tensors"]):
        ours = cli("dump", path, "--json", *flags).json
        theirs = json.loads(stock_dump(path, "--json", *flags))
        assert_superset(ours, theirs)
        assert list(ours["tensors"]) == list(theirs["tensors"])
    for flag in ("--data-offset", "--data-alignment"):
        assert cli("dump", path, flag).out == stock_dump(path, flag)


@given(strategies.files())
def test_every_link_lands_on_its_own_anchor(tmp_path_factory, file):
    path = file.write(tmp_path_factory.mktemp("file") / "m.gguf")
    text = cli("dump", path, "--markdown", "--group", "Summary=^x").out
    page = MarkdownIt().enable("table").render(text)
    anchors = re.findall(r'<a name="([a-z0-9_]+)">', page)
    assert re.findall(r'<a href="#(.*?)">', page) == anchors
    assert len({*anchors, "summary"}) == len(anchors) + 1
    assert bool(anchors) == bool(file.tensors)


def test_short_arrays_come_whole_and_long_ones_on_request(path):
    File({"short": strings("ab"), "long": strings(["x"] * 513)}).write(path)
    metadata = cli("dump", path, "--json").json["metadata"]
    assert metadata["short"]["value"] == ["a", "b"]
    assert ("value" in metadata["long"], metadata["long"]["length"]) == (False, 513)
    assert len(cli("dump", path, "--json", "--json-array").json["metadata"]["long"]["value"]) == 513


def test_measured_bits_stand_beside_the_label(path):
    keys = {"general.file_type": u32(15)}
    File(keys, {"w": hole([32, 64], Quant.Q8_0)}).write(path)
    summary = cli("dump", path, "--json").json["summary"]
    assert (summary["file_type"], summary["bits_per_weight"]) == ("Q4_K_M", 8.5)
    assert summary["types"]["Q8_0"]["bytes"] == 64 * 34
    assert "8.50 measured; labelled Q4_K_M" in cli("dump", path).out


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"general.type": "adapter"}, "adapter"),
        ({"general.architecture": "clip"}, "projector"),
        ({"general.type": "mmproj"}, "projector"),
        ({"general.type": "imatrix"}, "imatrix"),
        ({"general.architecture": "controlvector"}, "control-vector"),
        ({"tokenizer.ggml.tokens": strings("ab")}, "vocabulary"),
        ({}, "model"),
    ],
)
def test_kinds(path, keys, kind):
    assert cli("dump", File(keys).write(path), "--json").json["summary"]["kind"] == kind


def test_the_summary_alone_fits_a_model_card(path):
    text = cli("dump", llama().write(path), "--markdown", "--summary").out
    assert "bos 1 `<s>`, eos 2 `</s>`" in text
    assert "blk.0" not in text
    assert len(text.splitlines()) < 30


def test_match_narrows_and_totals(path):
    names = [f"blk.{n}.ffn_{role}.weight" for n in range(12) for role in ("up_exps", "norm")]
    File(tensors={name: hole([32, 64, 2]) for name in names}).write(path)
    report = cli("dump", path, "--json", "--match", r"blk\.1\d\..*_exps").json
    assert list(report["tensors"]) == ["blk.10.ffn_up_exps.weight", "blk.11.ffn_up_exps.weight"]
    assert report["match"]["bytes"] == 2 * 32 * 64 * 2 * 4
    text = cli("dump", path, "--match", "_exps").out
    assert "matches 12 of 24 tensors: 49,152 elements, 196,608 bytes" in text
    assert "blk.11.ffn_up_exps.weight" in text


def test_eighty_layers_take_two_screens_and_keep_their_differences(path):
    model = llama(blocks=80)
    for layer in (0, 1, 2, 40):
        model.tensors[f"blk.{layer}.ffn_down.weight"] = hole([64, 32], Quant.Q8_0)
    text = re.sub(r"\x1b\[[\d;]*m", "", cli("dump", model.write(path), terminal=True).out)
    assert len(text.splitlines()) < 60
    assert max(map(len, text.splitlines())) <= 80
    assert "Blocks 0-79" in text
    assert "ffn_down.weight  Q8_0 in 0-2, 40; else F32" in text
    full = cli("dump", path, "--full").out
    assert all(name in full for name in model.tensors)


def test_dimension_order_is_labelled(path):
    File(tensors={"t": hole([10, 4])}).write(path)
    for flag in ("--full", "--markdown", "--html"):
        assert "4 rows of 10" in cli("dump", path, flag).out


def test_verbose_speaks_only_on_standard_error(path):
    result = cli("dump", minimal().write(path), "--json", "--verbose")
    assert result.out == cli("dump", path, "--json").out
    assert "header of 102 bytes" in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--group", "nothing"], "TITLE=REGEX"),
        (["--group", "A=("], "not a regular expression"),
        (["--match", "*"], "--match"),
        (["--json", "--markdown"], "more than one format"),
        (["--format", "yaml"], "--format"),
        (["--json", "--compact"], "--compact"),
        (["--format", "csv", "--summary"], "only tensors"),
        (["--jsn"], "--json"),
    ],
)
def test_usage_errors(path, flags, words):
    assert words in cli("dump", minimal().write(path), *flags).refusal
