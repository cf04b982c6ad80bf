"""Exit 0 means that nothing was found, and that nothing was left out unless it was waived."""

import csv
import pickle

import numpy as np
import pytest

import ggufscope
from ggufscope.compare.diff import diff
from ggufscope.model.model import Model
from tests.support.builder import File, Quant, blob, f32, u32, weights
from tests.support.checkpoints import decoder
from tests.support.places import server  # noqa: F401
from tests.support.running import cli
from tests.support.tokenized import TEMPLATE, byte_pairs

CHAT = "tokenizer.chat_template"
UP, DOWN = "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"
SOURCE = {UP: weights(256, 64), DOWN: weights(256, 64, seed=1)}


def write(path, tensors=SOURCE, kind=Quant.F32, keys=()):
    tensors = {n: v if not isinstance(v, np.ndarray) else blob(v, kind) for n, v in tensors.items()}
    return File({"general.file_type": u32(int(kind)), **dict(keys)}, tensors).write(path)


def moved(values, share):
    noise = np.random.default_rng(0).standard_normal(values.shape, np.float32)
    return values + noise * np.float32(share * values.std())


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source.gguf")


@pytest.mark.parametrize(
    "wrong",
    [weights(256, 64, seed=2), SOURCE[UP] * np.nan, SOURCE[UP] * (np.arange(64) < 32)[:, None]],
    ids=["random", "NaN", "half zeros"],
)
def test_other_values_differ_with_no_flag(path, source, wrong):
    result = cli("diff", write(path, SOURCE | {UP: wrong}), source, "--json")
    assert (result.code, result.json["verdict"], result.json["quant"]) == (1, "differs", None)
    assert not ggufscope.diff(path, source)


@pytest.mark.parametrize("against", ["gguf", "checkpoint"])
def test_unread_tensors_never_match(tmp_path, source, against):
    pair = (source, source) if against == "gguf" else decoder().write(tmp_path)
    result = cli("diff", *pair, "--no-values", "--json")
    assert (result.code, result.json["verdict"]) == (0, "matches")
    tensors = result.json["tensors"].values()
    assert {(found["ok"], found["verdict"]) for found in tensors} == {(False, "not-verified")}
    rows = csv.DictReader(cli("diff", *pair, "--no-values", "--format", "csv").out.splitlines())
    assert {row["verdict"] for row in rows if row["kind"] == "tensor"} == {"not-verified"}
    found = ggufscope.diff(*pair, values=False)
    assert {item.verdict for item in found.items if item.kind == "tensor"} == {"not-verified"}
    assert found and not found.failures


@pytest.mark.parametrize("remote", [0, 1])
def test_a_remote_gguf_is_read_only_on_request(server, path, remote):  # noqa: F811
    names = [write(path, {UP: weights(32, 2**16)})] * 2  # 8 MiB
    names[remote] = server.add(path)
    result = cli("diff", *names, "--json")
    assert (result.code, result.json["verdict"]) == (1, "not-verified")
    assert "--values" in result.json["summary"] and server.sent <= 2**20
    assert [cli("diff", *names, flag).code for flag in ("--no-values", "--values")] == [0, 0]
    assert server.sent > 2**23


QUANTS = {
    "sound": (SOURCE, [], "sound"),
    "a near fine-tune": (SOURCE | {UP: moved(SOURCE[UP], 0.03)}, [], "other-weights"),
    "a tensor less": ({UP: SOURCE[UP]}, [], "other-weights"),
    "other dims": (SOURCE | {UP: SOURCE[UP].reshape(32, 512)}, [], "other-weights"),
    "an axis of one": (SOURCE | {UP: SOURCE[UP][None]}, [], "not-verified"),
    "unread": (SOURCE, ["--no-values"], "not-verified"),
    "some tensors": (SOURCE, ["--match", "ffn_up"], "not-verified"),
    "a tolerance": (SOURCE, ["--tolerance", "20%"], "not-verified"),
}
LINES = {"sound": "a sound quant", "other-weights": "from other weights"}


@pytest.mark.parametrize("name", QUANTS)
def test_a_quant_differs_from_its_source_and_the_verdict_says_how(path, source, name):
    tensors, flags, expected = QUANTS[name]
    write(path, tensors, Quant.Q4_0)
    for pair in (path, source), (source, path):
        result = cli("diff", *pair, *flags, "--json")
        report = result.json
        assert (result.code, report["verdict"], report["quant"]) == (1, "differs", expected)
        assert LINES.get(expected, "not verified") in report["summary"]
        assert report["summary"] in " ".join(cli("diff", *pair, *flags).out.split())


def test_a_quant_that_only_its_bound_can_judge_is_not_called_sound(path, source, tmp_path):
    huge = {name: values.copy() for name, values in SOURCE.items()}
    huge[UP] *= np.float32(1e15)  # past what the order test can sum
    pair = write(path, huge, Quant.MXFP4), write(tmp_path / "huge.gguf", huge)
    assert ggufscope.diff(*pair).quant == "not-verified"


def test_tensors_of_one_type_in_two_quants_may_both_be_right(path, tmp_path):
    """As with and without an importance matrix."""
    other = {UP: SOURCE[UP], DOWN: blob(moved(SOURCE[DOWN], 1e-4), Quant.F16)}
    write(path, SOURCE | {DOWN: blob(SOURCE[DOWN], Quant.F16)}, Quant.Q4_0)
    assert ggufscope.diff(path, write(tmp_path / "b.gguf", other)).quant == "not-verified"


def test_a_sound_quants_line_names_the_keys_that_quantizing_does_not_change(path, source):
    assert "key" not in ggufscope.diff(write(path, SOURCE, Quant.Q8_0), source).summary
    found = ggufscope.diff(write(path, SOURCE, Quant.Q8_0, {"x.rope.freq_base": f32(1)}), source)
    assert found.quant == "sound" and found.summary.endswith("1 key: x.rope.freq_base")


def test_as_a_source_a_gguf_passes_its_quant_and_no_other(path, source):
    for tensors, ok in (SOURCE, True), (QUANTS["a near fine-tune"][0], False):
        with Model.open(write(path, tensors, Quant.Q4_0)) as a, Model.open(source) as b:
            assert diff(a, b, ignore=["file_type"], as_source=True).ok == ok


def test_a_cut_file_is_not_verified_even_without_values(path, source):
    path.write_bytes(source.read_bytes()[:-100])
    for pair in (path, source), (source, path):
        assert ggufscope.diff(*pair, values=False).verdict == "not-verified"


def test_waiving_values_excuses_no_missing_tensor(path, source):
    found = ggufscope.diff(write(path, {UP: SOURCE[UP]}), source, values=False)
    assert (found.verdict, [item.name for item in found.failures]) == ("differs", [DOWN])


@pytest.mark.parametrize("hidden", ["shard", "key", "tensor"])
def test_a_file_that_is_partly_hidden_does_not_match_even_itself(path, hidden):
    file = File({"k": u32(1)}, {name: blob(values) for name, values in SOURCE.items()})
    if hidden == "shard":
        path, second = file.write_shards(path.parent, [1, 1])
        second.unlink()
    else:
        file.more_keys += [("k", u32(2))] * (hidden == "key")
        file.more_tensors += [(UP, blob(SOURCE[DOWN]))] * (hidden == "tensor")
        file.write(path)
    assert ggufscope.diff(path, path).verdict == "not-verified"


def test_a_result_can_be_pickled_and_compared(path, source):
    write(path, SOURCE, Quant.Q4_0)
    assert pickle.loads(pickle.dumps(ggufscope.diff(path, source))) == ggufscope.diff(path, source)


@pytest.mark.parametrize("against", ["checkpoint", "gguf"])
def test_prompts_explain_a_changed_template_and_excuse_it_only_on_request(tmp_path, against):
    pair = byte_pairs()
    model, checkpoint = pair.write(tmp_path)
    b = checkpoint if against == "checkpoint" else model.rename(tmp_path / "b.gguf")

    def said(spelling, *flags):
        pair.keys[CHAT] = TEMPLATE.replace("m.content", spelling)
        pair.write(tmp_path)
        result = cli("diff", model, b, *flags)
        return result.code, " ".join(result.out.split())

    code, out = said("m['content']")
    assert code == 1 and "the same prompts" in out and "--render accepts" in out
    assert (CHAT in cli("diff", model, b, "--json").json["keys"]) == (against == "gguf")
    code, out = said("m.role")
    assert code == 1 and "another prompt" in out and "--render accepts" not in out
    code, out = said("m.role", "--no-render")
    assert code == 1 and "another prompt" not in out


@pytest.mark.parametrize(
    "name", ["model.gguf", "config.json", "tokenizer.json", "model.safetensors"]
)
def test_neither_side_is_written_over(tmp_path, name):
    model, checkpoint = byte_pairs().write(tmp_path)
    target = model if name == "model.gguf" else checkpoint / name
    before = target.read_bytes()
    for b, flags in (checkpoint, []), (checkpoint / "model.safetensors", ["--ignore", "("]):
        assert cli("diff", model, b, *flags, "--json", "-o", target).code == 2
    assert target.read_bytes() == before


def test_a_damaged_shard_is_not_written_over(tmp_path, source):
    file = File({}, {name: blob(values) for name, values in SOURCE.items()})
    first, second = file.write_shards(tmp_path, [1, 1])
    second.write_bytes(damaged := b"junk" + second.read_bytes()[4:])
    for pair in (first, source), (source, first):
        assert cli("diff", *pair, "-o", second).code == 2
    assert second.read_bytes() == damaged
