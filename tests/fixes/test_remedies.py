"""Follows the advice of every rule that advises a change to metadata.

Afterwards `check` has nothing to say, and llama.cpp runs the file.
"""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
import pytest

import ggufscope
from ggufscope.checks.rule import all_rules
from ggufscope.compare.sources import upstream_of
from ggufscope.model.model import Model
from tests.support.builder import Quant, Type, array, blob, llama, u32, weights
from tests.support.findings import check, faults
from tests.support.llama import prefix, run_llama
from tests.support.running import cli
from tests.support.tiny import build_tiny, write_tiny
from tests.support.vocabularies import NORMAL, byte_pairs, sentencepiece

BY_ITSELF = "`fix` has the one right answer"
AS_HINTED = "the hint has the whole command"
FROM_SOURCE = "the hint says to take it from the source"
TEMPLATE, TYPES = "tokenizer.chat_template", "tokenizer.ggml.token_type"
CHATML = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
CHAT = {TEMPLATE: CHATML, "tokenizer.ggml.eos_token_id": 258}
OWN_END = {
    "tokenizer.ggml.tokens": [*byte_pairs()["tokenizer.ggml.tokens"][:-1], "<|done|>"],
    TEMPLATE: CHATML.replace("<|im_end|>", "<|done|>{{ '\\n' }}"),
}
KV = "attention.head_count_kv"


@dataclass(frozen=True)
class Remedy:
    rule: str
    model: str
    keys: dict
    """The fault."""
    advice: str | tuple
    """One of the three above, or the flags that a reader of the hint would type."""
    sizes: dict = field(default_factory=dict)
    """Of the sound model."""
    restores: bool = True
    """Whether the result has the sound model's keys."""

    def __str__(self):
        return f"{self.rule}-{'-'.join(self.keys)}"


REMEDIES = [
    Remedy("architecture", "llama", {"general.architecture": "lama"}, BY_ITSELF),
    Remedy("architecture", "llama", {"general.architecture": "qwen2"}, AS_HINTED),
    Remedy("missing-key", "llama", {"context_length": None}, FROM_SOURCE),
    Remedy("key-type", "llama", {"context_length": np.int64(256)}, BY_ITSELF),
    Remedy("key-type", "llama", {"rope.freq_base": 10000}, BY_ITSELF),
    Remedy("key-type", "llama", {"attention.layer_norm_rms_epsilon": np.float64(1e-5)}, BY_ITSELF),
    Remedy("key-type", "llama", {TYPES: np.array(sentencepiece()[TYPES], np.int64)}, BY_ITSELF),
    Remedy("key-type", "bert", {"attention.causal": np.uint8(0)}, BY_ITSELF),
    Remedy("key-type", "llama", {"block_count": "2"}, ("--set", "llama.block_count:u32=2")),
    Remedy("per-layer-array", "llama", {KV: [2, 2, 2]}, BY_ITSELF, {KV: [2, 2]}),
    Remedy("per-layer-array", "llama", {KV: [2, 1]}, BY_ITSELF),
    Remedy(
        "per-layer-array",
        "openelm",
        {"attention.head_count": [2, 2, 4], KV: [1, 2, 2], "feed_forward_length": [64, 80, 96]},
        BY_ITSELF,
    ),
    Remedy("per-layer-array", "openelm", {KV: [1]}, ("--set", f"openelm.{KV}=[1,2]")),
    Remedy("block-count", "llama", {"block_count": 3}, AS_HINTED),
    Remedy("block-count", "llama", {"block_count": 1}, AS_HINTED),
    Remedy(
        "block-count",
        "glm4",
        {"block_count": 3, "nextn_predict_layers": 1},
        BY_ITSELF,
        restores=False,
    ),
    Remedy("size-mismatch", "llama", {"feed_forward_length": 64}, BY_ITSELF),
    Remedy("size-mismatch", "qwen3", {"embedding_length": 64}, BY_ITSELF),
    Remedy("size-mismatch", "llama-moe", {"expert_count": 8}, BY_ITSELF),
    Remedy("size-mismatch", "llama", {KV: 4}, AS_HINTED),
    Remedy("head-count", "llama", {KV: 3}, AS_HINTED),
    Remedy("expert-count", "llama-moe", {"expert_used_count": 9}, FROM_SOURCE),
    Remedy("rope-dimension", "llama", {"rope.dimension_count": 33}, FROM_SOURCE),
    Remedy("key-value", "llama", {"attention.layer_norm_rms_epsilon": -1.0}, FROM_SOURCE),
    Remedy("vocabulary-size", "llama", {"vocab_size": 300}, BY_ITSELF, {"vocab_size": 259}),
    Remedy(
        "file-type-label", "llama", {"general.file_type": 15}, BY_ITSELF, {"general.file_type": 0}
    ),
    Remedy("rope-base", "llama", {"rope.freq_base": 0.0}, FROM_SOURCE),
    Remedy("rope-scaling", "llama", {"rope.scaling.factor": 0.25}, FROM_SOURCE),
    Remedy("rope-sections", "qwen2vl", {"rope.dimension_sections": [4, 6, 6]}, BY_ITSELF),
    Remedy("ranking-head", "bert", {"pooling_type": 4}, ("--set", "bert.pooling_type=mean")),
    Remedy("tokenizer-model", "qwen2", {"tokenizer.ggml.model": "gtp2"}, FROM_SOURCE),
    Remedy("token-arrays", "llama", {"tokenizer.ggml.scores": None}, FROM_SOURCE),
    Remedy("merges", "qwen2", {"tokenizer.ggml.merges": None}, FROM_SOURCE),
    Remedy("pre-tokenizer", "qwen2", {"tokenizer.ggml.pre": None}, FROM_SOURCE),
    Remedy("special-token", "qwen2", {"tokenizer.ggml.eos_token_id": 999}, FROM_SOURCE),
    Remedy(
        "special-token",
        "qwen2",
        {"tokenizer.ggml.bos_token_id": 999},
        ("--set", "tokenizer.ggml.bos_token_id=<|endoftext|>"),
    ),
    Remedy("special-token", "qwen2", {"general.name": "Delphi-3B"}, ("--set", "general.name=tiny")),
    Remedy(
        "duplicate-token",
        "qwen2",
        {"tokenizer.ggml.tokens": [*byte_pairs()["tokenizer.ggml.tokens"][:-1], "<|endoftext|>"]},
        ("--set", "tokenizer.ggml.tokens[258]=<|im_end|>"),
    ),
    Remedy("chat-template", "qwen2", {TEMPLATE: "{% if %}"}, FROM_SOURCE, CHAT),
    Remedy(
        "template-engine",
        "qwen2",
        {TEMPLATE: CHATML.replace("m.content", "m.content | wordwrap")},
        ("--set", f"{TEMPLATE}={CHATML}"),
        CHAT,
    ),
    Remedy(
        "render",
        "qwen2",
        {TEMPLATE: CHATML.replace("m.content", "m.text")},
        ("--set", f"{TEMPLATE}={CHATML}"),
        CHAT,
    ),
    Remedy("turn-marker", "qwen2", {TYPES: [*byte_pairs()[TYPES][:-1], NORMAL]}, BY_ITSELF, CHAT),
    Remedy("end-of-turn", "qwen2", OWN_END, BY_ITSELF, restores=False),
    Remedy("end-of-turn", "qwen2", {TEMPLATE: CHATML}, BY_ITSELF, restores=False),
]


def stored(path):
    return {k: (f.types, f.contents()) for k, f in gguf.GGUFReader(path).fields.items()}


def follow(remedy, path):
    """Plant the fault and follow the advice. Return the sound model."""
    sound = write_tiny(remedy.model, path.with_name("sound.gguf"), sizes=remedy.sizes)
    write_tiny(remedy.model, path, sizes=remedy.sizes, keys=remedy.keys)
    finding = next(each for each in faults(path) if each.rule == remedy.rule)
    assert bool(finding.edits) == (remedy.advice == BY_ITSELF)
    if remedy.advice == AS_HINTED:
        flags = shlex.split(re.search("`ggufscope fix (.+?)`", finding.hint)[1])
    elif remedy.advice == FROM_SOURCE:
        assert "fix --from" in finding.hint or finding.unverified
        flags = ["--from", sound]
    else:
        flags = () if remedy.advice == BY_ITSELF else remedy.advice
    result = cli("fix", path, *flags, "--in-place", "--no-config")
    assert result.code == 0, result
    return sound


@pytest.mark.parametrize("remedy", REMEDIES, ids=str)
def test_the_advice_corrects_the_fault(path, remedy):
    sound = follow(remedy, path)
    assert faults(path) == []
    assert (stored(path) == stored(sound)) == remedy.restores


@pytest.mark.llama
@pytest.mark.parametrize("remedy", REMEDIES, ids=str)
def test_llama_cpp_runs_the_file_afterwards(path, remedy):
    follow(remedy, path)
    verdict = run_llama(path)
    assert verdict.sound, verdict.reason
    if remedy.rule == "end-of-turn":
        assert re.search(r"EOG token += 258", verdict.log)


def test_every_rule_that_advises_fix_has_its_advice_followed():
    advising = {name for name, rule in all_rules().items() if "ggufscope fix" in rule.hint}
    followed_below = {"no-source", "sibling-keys", *CONTAINER_FAULTS}
    assert advising - {remedy.rule for remedy in REMEDIES} <= followed_below


CONTAINER_FAULTS = {
    "nested-array": (("deep", array(Type.ARRAY, [array(Type.INT8, [1])])), "--remove=deep"),
    "empty-key": (("", u32(1)), "--remove="),
    "duplicate-key": (("llama.block_count", u32(9)), "--set=llama.block_count=1"),
}


@pytest.mark.parametrize("rule", CONTAINER_FAULTS)
def test_a_key_that_ggml_cannot_read_is_dropped(path, rule):
    key, flag = CONTAINER_FAULTS[rule]
    file = llama()
    sound = file.write(path).read_bytes()
    file.more_keys.append(key)
    assert rule in [finding.rule for finding in faults(file.write(path))]
    assert cli("fix", path, flag, "--in-place").code == 0
    assert path.read_bytes() == sound


def test_a_key_that_repeats_with_one_value_needs_no_flag(path):
    file = llama()
    sound = file.write(path).read_bytes()
    file.more_keys.append(("llama.block_count", u32(1)))
    assert "1, stored 2 times → 1" in cli("fix", file.write(path), "--in-place").out
    assert path.read_bytes() == sound


def test_a_quant_that_names_no_source_gets_a_note_until_it_does(path):
    file = llama()
    file.keys["general.quantization_version"] = u32(2)
    assert "no-source" in check(file.write(path)).not_applicable
    file.tensors["output.weight"] = blob(weights(32, 259), Quant.Q8_0)
    [note] = check(file.write(path)).findings
    assert (note.rule, note.severity) == ("no-source", "note")
    cli("fix", path, "--set", f"{note.keys[0]}=https://huggingface.co/own/base", "--in-place")
    assert check(path).findings == ()
    with Model.open(path) as model:
        assert upstream_of(model).repo == "hf://own/base"


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.llama)])
def test_a_quant_takes_the_keys_of_its_sibling(tmp_path, runs):
    right = write_tiny("qwen2", tmp_path / "m-F32.gguf", sizes=CHAT)
    stale = build_tiny("qwen2", sizes=CHAT, keys={TEMPLATE: CHATML.replace(": ", " says ")})
    stale.tensors = {n: t.astype(np.float16) if t.ndim > 1 else t for n, t in stale.tensors.items()}
    path = stale.write(tmp_path / "m-F16.gguf")
    assert [f.rule for f in ggufscope.check(tmp_path).findings if f.severity != "note"] == [
        "sibling-keys"
    ]
    assert cli("fix", path, "--from", right, "--in-place").code == 0
    assert run_llama(path).sound if runs else ggufscope.check(tmp_path, strict=True)


def test_faults_that_hide_each_other_are_corrected_in_one_run(path):
    keys = {
        "general.architecture": "lama",
        "context_length": np.int32(256),
        "feed_forward_length": 8,
    }
    write_tiny("llama", path, keys=keys)
    assert cli("fix", path, "--in-place").code == 0
    assert path.read_bytes() == write_tiny("llama", path.with_name("sound.gguf")).read_bytes()


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("llama", {"context_length": np.int64(2**40)}),
        ("llama", {"context_length": 2.5}),
        ("llama", {"block_count": 3}),  # or the last block was lost
        ("llama", {"tokenizer.ggml.eos_token_id": 999}),
        ("openelm", {KV: [2, 1, 4]}),  # no entries fit in their order
    ],
)
def test_it_never_guesses(path, model, keys):
    original = write_tiny(model, path, keys=keys).read_bytes()
    report = cli("fix", path, "--in-place", "--json").json
    assert path.read_bytes() == original
    assert report["models"][0]["findings"]


def test_set_by_itself_changes_only_its_key_and_says_what_is_left(path):
    write_tiny("llama", path, keys={"context_length": np.int32(256)})
    result = cli("fix", path, "--set", "general.name=New", "--in-place")
    assert result.code == 1
    assert "`fix` corrects this when" in result.out
    assert [finding.rule for finding in faults(path)] == ["key-type"]


def test_a_rule_that_the_settings_ignore_is_not_applied(path, monkeypatch):
    original = write_tiny("llama", path, keys={"vocab_size": 300}).read_bytes()
    path.with_name("ggufscope.toml").write_text('ignore = ["vocabulary-size"]')
    monkeypatch.chdir(path.parent)
    assert cli("fix", path, "--in-place").code == 0
    assert path.read_bytes() == original


@pytest.mark.llama
@pytest.mark.skipif("GGUFSCOPE_CORPUS" not in os.environ, reason="GGUFSCOPE_CORPUS is not set")
def test_a_pruned_hybrid_model_runs_again(path):
    source = Path(os.environ["GGUFSCOPE_CORPUS"], "lfm2/model.gguf")
    quantize = [prefix() / "bin/llama-quantize", "--prune-layers", "3"]
    if not quantize[0].exists():
        pytest.skip("this build has no llama-quantize")
    subprocess.run([*quantize, source, path, "F16", "1"], check=True, capture_output=True)
    assert not run_llama(path).sound
    assert cli("fix", path, "--in-place").code == 0
    assert stored(path)[f"lfm2.{KV}"][1] == stored(source)[f"lfm2.{KV}"][1][:3]
    assert run_llama(path).sound
