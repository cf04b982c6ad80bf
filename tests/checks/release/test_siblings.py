"""Quants of one model, compared with each other."""

import json
import os
from dataclasses import asdict

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ggufscope
from ggufscope.checks.siblings import Category, Digest, QuantGroup, Sample, other_weights
from ggufscope.describe.quant_groups import base_name
from ggufscope.model.model import Model
from tests.support.builder import llama
from tests.support.places import hub, server  # noqa: F401
from tests.support.quantizing import WIDE, quantize, write_wide
from tests.support.releases import (
    by_file,
    faults_by_file,
    quant,
    skips,
    the_fault,
    trained,
    write_quants,
)
from tests.support.running import cli
from tests.support.tiny import build_tiny

RULES = {"sibling-keys", "sibling-shapes", "sibling-values"}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"
NORM = "blk.1.ffn_norm.weight"
ROPE = {"rope.freq_base": 5e5}


def tiny(keys=(), **changes):
    return build_tiny("llama", keys={"tokenizer.chat_template": TEMPLATE, **dict(keys)}, **changes)


@pytest.fixture
def folder(tmp_path):
    write_quants(tmp_path / "quants", "F16 Q8_0 Q5_0", tiny())
    return tmp_path / "quants"


def groups(*arguments):
    found = cli("check", *arguments, "--json").json["siblings"]
    return [[os.path.basename(name) for name in group] for group in found]  # noqa: PTH119


def test_honest_quants_pass_and_the_report_names_them(folder):
    assert all(set(model["passed"]) >= RULES for model in by_file(folder).values())
    assert groups(folder) == [["m-F16.gguf", "m-Q8_0.gguf", "m-Q5_0.gguf"]]
    assert "quants of one model: m-F16.gguf, m-Q8_0.gguf" in cli("check", folder).out


def test_a_file_by_itself_does_not_pass_them(folder):
    assert set(by_file(folder / "m-F16.gguf")["m-F16.gguf"]["not_applicable"]) >= RULES


def exchanged():
    tokens = list(tiny().keys["tokenizer.ggml.tokens"])
    tokens[70], tokens[71] = tokens[71], tokens[70]
    return tokens


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("tokenizer.chat_template", TEMPLATE.replace(": ", "> "), "line 1, column 36"),
        ("tokenizer.chat_template.rag", TEMPLATE, "but absent"),
        ("tokenizer.ggml.bos_token_id", 0, "is 0, but 1"),
        ("tokenizer.ggml.tokens", exchanged(), '2 items: item 70 is "<0x44>", against "<0x43>"'),
        ("llama.rope.freq_base", 5e5, "is 500000.0, but 10000.0"),
        ("llama.context_length", 128, "is 128, but 256"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_key_that_differs_is_named_on_the_odd_file(folder, key, value, words):
    write_quants(folder, "Q4_0", tiny({key: value}))
    where = "in m-F16.gguf and 2 other siblings"
    found = the_fault([folder], "m-Q4_0.gguf", "sibling-keys", key, words, where)
    assert (found["keys"], found["severity"]) == ([key], "error")
    assert (folder / "m-Q4_0.gguf").read_bytes()[found["offset"] + 8 :].startswith(key.encode())


def test_the_majority_outvotes_the_widest_type(folder):
    write_quants(folder, "F16", tiny(ROPE))
    the_fault([folder], "m-F16.gguf", "sibling-keys", "in m-Q8_0.gguf and 1 other sibling")


def test_with_no_majority_the_widest_type_is_right(tmp_path):
    write_quants(tmp_path, "Q4_0 Q5_1", tiny())
    write_quants(tmp_path, "Q4_1 Q8_0", tiny(ROPE))
    assert set(faults_by_file(tmp_path)) == {"m-Q4_0.gguf", "m-Q5_1.gguf"}


def test_what_converters_and_quantizers_write_differently_passes(folder):
    keys = {"rope.freq_base": None, "attention.key_length": 32, "vocab_size": 259}
    write_quants(folder, "Q4_0", tiny(keys | {"general.quantized_by": "someone"}))
    assert faults_by_file(folder) == {}


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"output.weight": None}, "lacks 1 tensor of m-F16.gguf"),
        ({"rope_freqs.weight": np.ones(16, np.float32)}, "has 1 tensor not in m-F16.gguf"),
    ],
)
def test_other_tensors(folder, tensors, words):
    write_quants(folder, "Q4_0", tiny(tensors=tensors))
    assert the_fault([folder], "m-Q4_0.gguf", "sibling-shapes", words)["tensors"] == [*tensors]


def test_other_shapes(folder):
    write_quants(folder, "Q4_0", tiny(sizes={"feed_forward_length": 64}))
    arguments = [folder, "--select", "sibling-shapes"]
    the_fault(arguments, "m-Q4_0.gguf", "sibling-shapes", "is [128, 64], but [128, 96]")


@pytest.mark.parametrize("step", [0.02, 0.001])
def test_a_quant_of_an_earlier_checkpoint_has_other_norms(folder, step):
    write_quants(folder, "Q4_0", trained(tiny(), step))
    the_fault([folder], "m-Q4_0.gguf", "sibling-values", "in 5 tensors", "blk.{0-1}.ffn_norm")


def test_it_is_found_though_the_converter_named_it_after_its_folder(folder):
    write_quants(folder, "Q4_0", trained(tiny({"general.name": "Checkpoint 500"})))
    the_fault([folder], "m-Q4_0.gguf", "sibling-values", 'general.name is "Checkpoint 500"')


@pytest.mark.parametrize(
    ("right", "odd", "named"),
    [("F16", "Q4_0", "m-F16.gguf,"), ("Q8_0 Q4_0", "F16", "m-Q8_0.gguf and 1 other sibling")],
)
def test_other_matrices_under_the_same_norms_are_an_error(tmp_path, right, odd, named):
    write_quants(tmp_path, right, tiny())
    write_quants(tmp_path, odd, trained(tiny(), 0.01, norms=False))
    found = the_fault([tmp_path], f"m-{odd}.gguf", "sibling-values", "other weights", named)
    assert (found["severity"], cli("check", tmp_path).code) == ("error", 1)
    assert cli("check", tmp_path, "--no-data").code == 0


def test_other_norms_fail_with_no_flag(folder):
    write_quants(folder, "Q4_0", trained(tiny()))
    assert cli("check", folder).code == 1


def sampled(values, kinds, ordered=True):
    for kind in kinds:
        kind = gguf.GGMLQuantizationType[kind]
        values = gguf.dequantize(gguf.quantize(values, kind), kind)
    return {"w": Sample(values.size, values.reshape(-1, 16), ordered)}


CHAINS = st.lists(
    st.sampled_from(["F16", "BF16", "Q8_0", "Q5_1", "Q4_0", "Q4_1", "TQ2_0", "MXFP4"]), max_size=3
)


@given(CHAINS, CHAINS, st.integers(0, 99))
def test_no_chain_of_roundings_looks_like_other_weights(a, b, seed):
    values, other = np.random.default_rng(seed).standard_t(4, (2, 4, 256)).astype(np.float32)
    assert other_weights(sampled(values, a), sampled(values, b)) == []
    # A ternary type leaves so few of these values that two such samples can show no order.
    if "TQ2_0" not in a or "TQ2_0" not in b:
        assert other_weights(sampled(values, a), sampled(other, b)) == ["w"]


def test_a_codebook_type_is_told_only_from_unrelated_weights_and_has_no_vote_otherwise():
    source, noise, other = np.random.default_rng(0).standard_normal((3, 32, 256), np.float32)
    coarse = source + noise / 2

    def outliers(**files):
        digests = [Digest(n, n, (), -i, samples=s) for i, (n, s) in enumerate(files.items())]
        return [d.name for d in digests if QuantGroup(digests).other_weights(d)]

    iq, q8, q4 = sampled(coarse, [], False), sampled(source, ["Q8_0"]), sampled(source, ["Q4_0"])
    assert outliers(q8=q8, iq=iq, requantized=sampled(coarse, ["Q4_0"])) == []
    assert outliers(q8=q8, iq=sampled(other, [], False)) == ["iq"]
    assert outliers(tuned=sampled(source + other / 50, []), q8=q8, q4=q4, a=iq, b=iq) == ["tuned"]


def test_card_and_check_agree_on_the_quants_of_a_model(folder):
    write_quants(folder, "Q4_0 Q4_1", tiny(), "tuned")
    models = cli("card", folder, "--json").json["models"]
    on_card = [sorted(quant["files"][0]["filename"] for quant in m["quants"]) for m in models]
    assert on_card == list(map(sorted, groups(folder))) and len(on_card) == 2


def test_the_library_fails_the_release_that_the_command_fails(folder):
    [odd] = write_quants(folder, "Q4_0", trained(tiny(), norms=False))
    report = cli("check", folder, "--json").json
    for source in (folder, sorted(folder.iterdir())):
        result = ggufscope.check(source)
        assert (bool(result), result.verdict, result.complete) == (False, "failed", True)
        assert json.loads(json.dumps([asdict(m) for m in result.models])) == report["models"]
        assert list(map(list, result.siblings)) == report["siblings"]
    assert ggufscope.check(odd) and ggufscope.check(folder, exclude="*Q4_0*")


def test_one_changed_value_is_located(folder):
    model = tiny()
    model.tensors[NORM][77] += 0.25
    write_quants(folder, "Q4_0", model)
    the_fault([folder], "m-Q4_0.gguf", "sibling-values", f"value 77 of {NORM}")


@pytest.mark.parametrize("kind", [gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.BF16])
def test_the_same_checkpoint_saved_in_16_bits_passes(folder, kind):
    model = tiny()
    for name, values in model.tensors.items():
        model.tensors[name] = gguf.dequantize(gguf.quantize(values, kind), kind)
    write_quants(folder, "Q4_0", model)
    assert "sibling-values" in by_file(folder)["m-Q4_0.gguf"]["passed"]


@pytest.mark.parametrize("flags", [[], ["--no-data"]])
@pytest.mark.parametrize(
    ("place", "stem", "labels", "keys"),
    [
        (".", "m-chat", "Q4_0", {}),
        (".", "m-v2", "Q8_0 Q4_0", {}),
        ("tuned", "m", "Q4_0", {}),
        ("run-bf16", "m", "Q4_0", {}),
        (".", "m", "Q4_0 Q4_1", {"general.finetune": "chat"}),
    ],
)
def test_a_fine_tune_is_not_joined_to_its_base(folder, place, stem, labels, keys, flags):
    tuned = trained(tiny(ROPE | keys), norms=False)
    write_quants(folder / place, labels, tuned, stem)
    assert faults_by_file(folder, *flags) == {}
    assert ["m-F16.gguf", "m-Q8_0.gguf", "m-Q5_0.gguf"] in groups(folder, *flags)


@pytest.mark.parametrize(("stem", "labels"), [("m", "F16 Q8_0"), ("ggml-model", "F16 Q8_0 Q5_0")])
def test_files_of_one_name_that_say_they_are_other_models_are_left_apart(tmp_path, stem, labels):
    write_quants(tmp_path, labels, tiny(), stem)
    write_quants(tmp_path, "Q4_0", trained(tiny({"general.name": "tuned"})), stem)
    found = by_file(tmp_path)[f"{stem}-Q4_0.gguf"]
    assert (found["ok"], found["complete"]) == (True, False)
    assert (
        f"named like {stem}-F16.gguf, but has another general.name" in skips(found)["sibling-keys"]
    )


@pytest.mark.parametrize(
    "name",
    [
        "a/My-1.5B.gguf",
        "a/my-1.5b.i1-iq2_xxs.GGUF",
        "a/My-1.5B-UD-Q4_K_XL.gguf",
        "a/My-1.5B-f16-Q4_0.gguf",
        "a/Q8_0/My-1.5B-Q8_0-00001-of-00002.gguf",
        "a/My-1.5B-Q6_K/My-1.5B-Q6_K-00001-of-00002.gguf",
        "a/Q4_0/My-1.5B.gguf",
        "a/b/../My-1.5B-Q4_0.gguf",
        "a/My-1.5B-Q4_0_4_8.gguf",
        "a/My-1.5B-Q4_K_M-pure.gguf",
        "a/My-1.5B_q4km.gguf",
        "a/My-1.5B.Q8.gguf",
        "a/My-1.5B-4bit.gguf",
        "a/My-1.5B-IQ4_XS-4.25bpw.gguf",
    ],
)
def test_names_that_publishers_use(name):
    assert base_name(name) == base_name("a/My-1.5B-F16.gguf") != base_name("a/My-15B-F16.gguf")


def test_llama_quantizes_default_name_goes_with_the_one_input_beside_it(tmp_path):
    write_quants(tmp_path, "F16", tiny())
    write_quants(tmp_path, "Q4_0", tiny(ROPE), "ggml-model")
    the_fault([tmp_path], "ggml-model-Q4_0.gguf", "sibling-keys", "m-F16.gguf")
    write_quants(tmp_path, "F16", tiny(ROPE), "merged")
    assert groups(tmp_path) == []


def test_a_default_name_claims_nothing(folder):
    write_quants(folder, "Q4_0", trained(tiny({"general.name": "other"})), "ggml-model")
    assert faults_by_file(folder) == {}
    assert all(model["complete"] for model in by_file(folder).values())


def test_siblings_of_one_file_name_are_told_apart(tmp_path):
    for label, keys in (("F16", {}), ("Q4_0", ROPE)):
        write_quants(tmp_path / label, label, tiny(keys))
        (tmp_path / label / f"m-{label}.gguf").rename(tmp_path / label / "m.gguf")
    said = " ".join(cli("check", tmp_path).out.split())
    assert f"10000.0 in {tmp_path / 'F16' / 'm.gguf'}" in said
    assert f"one model: {tmp_path / 'F16' / 'm.gguf'}, " in said


def test_ollama_tags_and_links():
    assert base_name("ollama://m:8b-q4_K_M") == base_name("ollama://m:8b-fp16")
    assert base_name("ollama://m:8b-q4_K_M") != base_name("ollama://m:8b-text-fp16")
    assert base_name("http://h/m-F16.gguf?key=1") == base_name("http://h/m-Q4_0.gguf?key=2")


def test_a_hub_repo_is_judged_by_its_headers_and_a_sample(folder, hub):  # noqa: F811
    write_quants(folder, "Q4_0", tiny(ROPE))
    write_quants(folder, "Q4_1", trained(tiny()))
    hub.create("org/m", sorted(folder.iterdir()))
    found = faults_by_file("hf://org/m")
    assert [f["rule"] for f in found.pop("m-Q4_0.gguf")] == ["sibling-keys"]
    assert [f["rule"] for f in found.pop("m-Q4_1.gguf")] == ["sibling-values"] and not found
    assert "only sampled" in skips(by_file("hf://org/m")["m-Q4_1.gguf"])["sibling-values"]
    assert set(faults_by_file("hf://org/m", "--data")) == {"m-Q4_0.gguf", "m-Q4_1.gguf"}


def test_a_damaged_sibling_fails_alone_and_is_not_called_odd(folder):
    (folder / "m-Q4_1.gguf").write_text("<html>")
    cut = folder / "m-F16.gguf"
    cut.write_bytes(cut.read_bytes()[:100_000])
    found = by_file(folder)
    assert {name for name, model in found.items() if model["ok"]} == {"m-Q8_0.gguf", "m-Q5_0.gguf"}
    assert not RULES & {f["rule"] for model in found.values() for f in model["findings"]}
    assert "ends too early" in skips(found["m-F16.gguf"])["sibling-values"]


def test_shards_count_as_one_file_and_missing_ones_are_said(tmp_path):
    llama().write(tmp_path / "m.gguf")
    shards = llama().write_shards(tmp_path / "F32", [6, 6], "m-F32")
    assert set(by_file(tmp_path)["m.gguf"]["passed"]) >= RULES
    shards[1].unlink()
    found = by_file(tmp_path)
    assert found["m.gguf"]["ok"]
    assert "sibling-shapes" in skips(found["m.gguf"]).keys() & skips(found[shards[0].name]).keys()


def test_a_sibling_that_vanishes_leaves_the_finding(folder, monkeypatch):
    write_quants(folder, "Q4_0", tiny(ROPE))
    close = Model.close

    def close_and_delete(model):
        close(model)
        (folder / "m-F16.gguf").unlink(missing_ok=True)

    monkeypatch.setattr(Model, "close", close_and_delete)
    the_fault([folder], "m-Q4_0.gguf", "sibling-keys", "m-F16.gguf", "no such file")


def test_settings_and_baselines_apply(folder, tmp_path):
    write_quants(folder, "Q4_0", tiny(ROPE))
    config, known = tmp_path / "ggufscope.toml", tmp_path / "known.json"
    config.write_text('[[overrides]]\nfiles = "*-Q4_0.gguf"\nignore = ["sibling-keys"]')
    assert cli("check", folder, "--json", "-o", known).code == 1

    def code(*flags):
        return cli("check", folder, "--strict", *flags).code

    assert (code(), code("--select", "sibling-keys")) == (1, 1)
    assert code("--ignore", "sibling-keys") == code("--select", "sibling-values") == 0
    assert code("--config", config) == code("--exclude", "*Q4_0*") == 0
    assert code("--baseline", known) == 0
    write_quants(folder, "Q4_0", tiny(ROPE | {"context_length": 128}))
    assert code("--baseline", known) == 1


@pytest.mark.parametrize("form", ["markdown", "html", "csv", "github", "junit", "sarif"])
def test_every_format_has_the_finding(folder, form):
    quant(tiny(ROPE), "Q4_0").write(folder / "m-Q4_0.gguf")
    assert "500000.0" in cli("check", folder, "--format", form).out


@given(st.lists(st.integers(0, 2), min_size=2, max_size=7).flatmap(st.permutations), st.randoms())
def test_the_vote_does_not_depend_on_the_order_of_the_files(values, random):
    files = [Digest(str(n), "", (), -n, {Category.KEYS: {"k": m}}) for n, m in enumerate(values)]
    random.shuffle(files)
    odd = {file.name for file in files if QuantGroup(files).differences(file, Category.KEYS)}
    right = next((value for value in values if 2 * values.count(value) > len(values)), values[0])
    assert odd == {str(n) for n, value in enumerate(values) if value != right}


@pytest.mark.llama
@pytest.mark.parametrize("name", ["llama-moe", "t5"])
def test_what_llama_quantize_makes_passes(tmp_path, name):
    source = write_wide(name, tmp_path / "m.gguf")
    for label in ("Q8_0", "Q3_K_M"):
        quantize(source, tmp_path / f"m-{label}.gguf", label)
    found = by_file(tmp_path, "--reference", source)
    assert all(set(model["passed"]) >= RULES for model in found.values())
    assert "reference" in found["m-Q3_K_M.gguf"]["passed"]


@pytest.mark.llama
def test_eight_quants_with_six_faults(tmp_path):
    source = write_wide("llama", tmp_path / "m-F16.gguf", block_count=1)
    stale = trained(
        build_tiny("llama", sizes=WIDE | {"rope.dimension_count": None, "block_count": 1})
    )
    quant(stale, "Q5_1").write(tmp_path / "m-Q5_1.gguf")
    for named, label, *override in (
        ("Q4_K_M", "Q4_K_M"),
        ("Q6_K", "Q2_K"),
        ("Q8_0", "Q2_K", "general.file_type=int:7"),
        ("Q4_0", "Q4_0", "tokenizer.chat_template=str:chatml"),
        ("Q5_0", "Q5_0", "tokenizer.ggml.bos_token_id=int:0"),
        ("Q4_1", "Q4_1", "llama.rope.freq_base=float:500000"),
    ):
        flags = ["--override-kv", *override] if override else []
        quantize(*flags, source, tmp_path / f"m-{named}.gguf", label)
    found = {name[2:-5]: [f["rule"] for f in own] for name, own in faults_by_file(tmp_path).items()}
    assert found == {
        "Q6_K": ["file-name-label"],
        "Q8_0": ["file-type-label"],
        **{label: ["sibling-keys"] for label in ("Q4_0", "Q5_0", "Q4_1")},
        "Q5_1": ["sibling-values"],
    }


@pytest.mark.models
def test_the_real_models_pass_together(models):
    found = cli("check", models / "gguf", "--select", ",".join(RULES), "--strict", "--json")
    assert (found.code, list(map(len, found.json["siblings"]))) == (0, [3, 3])


@pytest.mark.parametrize(
    ("changes", "rule"),
    [({"keys": ROPE}, "sibling-keys"), ({"tensors": {"output.weight": None}}, "sibling-shapes")],
)
def test_a_broken_quant_that_passes_alone_fails_beside_its_siblings(folder, changes, rule):
    [broken] = write_quants(folder, "Q4_0", tiny(**changes))
    assert cli("check", broken).code == 0
    assert cli("check", folder).code == 1
    the_fault([folder], broken.name, rule)
