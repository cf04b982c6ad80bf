"""The public library, which later releases must keep."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from html import unescape

import gguf
import numpy as np
import pytest

import ggufscope
from fixtures.build import quantized_llama
from tests.support.builder import blob, llama
from tests.support.checkpoints import decoder
from tests.support.running import cli
from tests.support.tiny import write_tiny

PROMISED = {
    "open": "source groups",
    "check": "source strict data select ignore expect max_size require_complete",
    "diff": "a b upstream values tolerance ignore match",
    "memory": "source context cache_type sequences",
    "find": "source",
    "rotate": "vector positions mode n_dims n_ctx_orig freq_base freq_scale ext_factor attn_factor "
    "beta_fast beta_slow sections freq_factors xpos_base xpos_down",
}


def test_every_public_name_resolves_and_is_documented():
    for name in set(ggufscope.__all__) - {"__version__"}:
        assert getattr(ggufscope, name).__doc__
    with pytest.raises(AttributeError):
        ggufscope.Model  # noqa: B018


@pytest.mark.parametrize("name", PROMISED)
def test_arguments_keep_their_names(name):
    assert set(inspect.signature(getattr(ggufscope, name)).parameters) >= {*PROMISED[name].split()}


def test_values_and_statistics_agree_with_gguf(path):
    stock = gguf.GGUFReader(quantized_llama().write(path)).tensors[0]
    expected = gguf.dequantize(stock.data, stock.tensor_type)
    with ggufscope.open(path) as model:
        np.testing.assert_array_equal(model.values(stock.name), expected)
        rows = np.array([84, 1, 84])
        np.testing.assert_array_equal(model.values(stock.name, rows=rows), expected[rows])
        assert model.statistics(stock.name).std == pytest.approx(expected.std(dtype=np.float64))
        with pytest.raises(ggufscope.GGUFScopeError, match=r"Did you mean token_embd\.weight"):
            model.values("token_embed.weight")


def test_groups_take_patterns(path):
    model = ggufscope.open(llama().write(path), groups={"Norms": "_norm"})
    assert {group.title: len(group.tensors) for group in model.groups} == {
        "Base": 2,
        "Norms": 3,
        "Block 0": 7,
    }


def test_find_names_a_set_once(tmp_path, path):
    first, _ = llama().write_shards(tmp_path, [6, 6])
    assert ggufscope.find(tmp_path) == [str(first)]
    with pytest.raises(ggufscope.GGUFScopeError, match="no such file"):
        ggufscope.check(path)


def test_check_takes_plain_values(path):
    expect = {"llama.block_count": 2, "general.architecture": "llama"}
    result = ggufscope.check(llama().write(path), expect=expect, max_size="1KiB", ignore="merges")
    assert [finding.rule for finding in result.findings] == ["expect", "max-size"]
    assert [skip.rule for skip in result.skipped] == ["merges"]


def test_a_result_is_true_only_if_it_is_ok(tmp_path):
    pair = decoder()
    assert ggufscope.diff(*pair.write(tmp_path))
    pair.converted["blk.1.ffn_up.weight"] *= 2
    result = ggufscope.diff(*pair.write(tmp_path))
    assert not result and (result.verdict, result.worst_tensor) == (
        "differs",
        "blk.1.ffn_up.weight",
    )
    [wrong] = (item for item in result.items if item.verdict != "matches")
    assert (wrong.kind, wrong.relative_error) == ("tensor", pytest.approx(1, rel=1e-3))
    assert "blk.1.ffn_up.weight" in repr(result)  # which is what a failed assert prints
    unread = ggufscope.diff(*pair.write(tmp_path), values=False)
    assert unread and not unread.values_compared and unread.relative_error is None
    assert ggufscope.check(llama().write(tmp_path / "sound.gguf"))
    assert not ggufscope.check(tmp_path / "model.gguf")


def test_memory(path):
    result = ggufscope.memory(llama(3).write(path), context=1024, cache_type="F32", sequences=2)
    # Keys and values, 3 blocks, 2 heads of 8, 4 bytes each.
    assert result.kv_cache_bytes == 2 * 3 * 16 * 4 * 1024 * 2
    assert result.weights_bytes == sum(t.n_bytes for t in gguf.GGUFReader(path).tensors)
    flags = ("--context", 1024, "--cache-type", "f32", "--sequences", 2)
    printed = cli("memory", path, *flags, "--json").json
    assert json.loads(json.dumps(dataclasses.asdict(result))).items() <= printed.items()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.context = 1


@pytest.mark.parametrize(
    "given",
    [
        {"context": 0},
        {"context": "many"},
        {"context": 2**31},
        {"sequences": 257},
        {"cache_type": "q4_k"},
    ],
)
def test_memory_refuses_what_llama_cpp_cannot_have(path, given):
    with pytest.raises(ggufscope.GGUFScopeError, match=f"{next(iter(given))} cannot be"):
        ggufscope.memory(llama().write(path), **given)


def test_memory_takes_a_gpu_and_sizes_as_people_type_them(path):
    result = ggufscope.memory(llama(3).write(path), context="8k", vram="8GiB", fit=2**30)
    assert (result.context, result.vram.bytes, result.fit.ok) == (8192, 2**33, True)
    assert result.arguments[:4] == ("-c", "8192", "-ngl", "4")
    assert "fits whole" in result._repr_html_()
    with pytest.raises(ggufscope.GGUFScopeError, match="no unit"):
        ggufscope.memory(path, vram=8)


@pytest.mark.parametrize("call", ["check(path)", "diff(path, path)", "open(path).tensors[0]"])
def test_a_result_shows_in_a_notebook_whatever_was_used_first(call, path):
    script = f"import sys, ggufscope; path = sys.argv[1]; print(ggufscope.{call}._repr_html_())"
    assert b"<div" in subprocess.check_output([sys.executable, "-c", script, llama().write(path)])


def test_rope_gives_the_keywords_of_rotate(path):
    yarn = {"type": "yarn", "factor": 4.0, "original_context_length": 64}
    write_tiny("qwen2", path, keys={f"rope.scaling.{key}": value for key, value in yarn.items()})
    rope = ggufscope.open(path).rope()
    assert (rope.encoding, rope.mode, rope.freq_scale, rope.n_ctx_orig) == (
        "rope",
        "neox",
        0.25,
        64,
    )
    vector = range(rope.head_size)
    flags = ("--rotate", ",".join(map(str, vector)), "--positions", 9, "--json")
    printed = cli("rope", path, *flags).json["rotated"]
    np.testing.assert_allclose(ggufscope.rotate(vector, [9], **rope.arguments), printed)


def test_rope_of_other_kinds_of_model(path):
    write_tiny("gemma3", path, keys={"rope.freq_base": 1e6})
    rope = ggufscope.open(path).rope()
    assert (rope.freq_base, rope.sliding.freq_base) == (1e6, 1e4)
    assert "Sliding-window" in rope._repr_html_()
    write_tiny("phi3-longrope", path, keys={"rope.scaling.original_context_length": 4096})
    model = ggufscope.open(path)
    for context, name in (4096, "short"), (4097, "long"):
        factors = model.values(f"rope_factors_{name}.weight")
        np.testing.assert_allclose(model.rope(context=context).freq_factors, factors, rtol=1e-6)
    learned = ggufscope.open(write_tiny("gpt2", path)).rope()
    assert (learned.encoding, learned.freq_base, learned.arguments) == ("learned", None, None)


def test_everything_shows_as_a_table_in_a_notebook(tmp_path, path):
    name, file = "<script>x</script>", llama()
    other = file.write(tmp_path / "other.gguf")
    file.keys["general.name"] = name
    file.tensors[name] = blob([1.5, 2.5])
    file.more_keys.append(("general.name", name))
    model, diff = ggufscope.open(file.write(path)), ggufscope.diff(path, other)
    check = ggufscope.check(path, data=False)
    shown = [
        *((one, name) for one in (model, model.metadata, model.tensors, model.summary)),
        *((one, name) for one in (model.tensor(name), model.groups[0], check, diff)),
        *((one, "duplicate-key") for one in (model.problems, model.problems[0])),
        (ggufscope.check([other, path], data=False), "other.gguf"),
        (model.groups, "Block 0"),
        (model.statistics(name), "2.5"),
        (model.rope(), "10000"),
        (ggufscope.memory(path, context=1024), "65,536"),
        (check.findings[0], check.findings[0].rule),
        (check.skipped[0], check.skipped[0].rule),
        (ggufscope.diff(tmp_path, other), "Verdict"),
        (diff.items[0], "general.name"),
        (ggufscope.fix(other, set={"general.name": name}), "other.gguf"),
    ]
    for result, text in shown:
        html = result._repr_html_()
        assert "<table" in html and "<script" not in html
        assert text in unescape(re.sub("<.*?>", "", html)), result
    public = {getattr(ggufscope, name) for name in ggufscope.__all__ if name[0].isupper()}
    assert public - {type(result) for result, _ in shown} == {ggufscope.GGUFScopeError}


def test_a_long_table_is_cut_in_a_notebook(path):
    html = ggufscope.open(llama(30).write(path)).tensors._repr_html_()
    assert html.count("<tr") == 201 and "And 73 more." in html


def test_the_library_loads_only_what_is_used():
    script = (
        "import sys, ggufscope; assert 'numpy' not in sys.modules; ggufscope.open;"
        "assert not {'ggufscope.compare.diff', 'ggufscope.checks', 'typer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_tolerance_is_a_percentage_or_a_fraction_and_a_large_one_is_warned_of(tmp_path):
    model = llama()
    first = model.write(tmp_path / "a.gguf")
    old = model.tensors["output.weight"]
    model.tensors["output.weight"] = blob(1.1 * np.frombuffer(old.data, "f4").reshape(-1, 32))
    second = model.write(tmp_path / "b.gguf")
    verdicts = [ggufscope.diff(first, second, tolerance=t).ok for t in ("5%", 0.05, "12.5 %", 0.2)]
    assert verdicts == [False, False, True, True]
    with pytest.warns(UserWarning, match="500%"):
        assert ggufscope.diff(first, second, tolerance=5)
    with pytest.raises(ggufscope.GGUFScopeError, match="5%"):
        ggufscope.diff(first, second, tolerance="five")
