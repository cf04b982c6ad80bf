"""Draft models against their target, with llama-speculative as the judge."""

import pytest

import ggufscope
from tests.checks.release.test_fit import program
from tests.support.releases import by_file, faults_by_file, skips
from tests.support.running import cli
from tests.support.tiny import build_tiny, write_tiny
from tests.support.vocabularies import byte_pairs, sentencepiece

G = "tokenizer.ggml."


def model(vocabulary=byte_pairs, more=0, texts=(), **keys):
    """A llama with `more` tokens, other `texts` for some ids, and other tokenizer keys."""
    stored = vocabulary() | {G + name: value for name, value in keys.items()}
    stored[G + "tokens"] += [f"more{n}" for n in range(more)]
    stored[G + "token_type"] += [1] * more
    for number, text in dict(texts).items():
        stored[G + "tokens"][number] = text
    return build_tiny("llama-3" if vocabulary is byte_pairs else "llama", sizes=stored)


ADDS_BOS, ADDS_EOS = {"add_bos_token": True}, {"add_eos_token": True}
# The draft, the target, and what the finding says; nothing if llama.cpp takes the pair.
PAIRS = {
    "same": ({}, {}, ""),
    "128 more": ({"more": 128}, {}, ""),
    "128 fewer": ({}, {"more": 128}, ""),
    "129 more": ({"more": 129}, {}, "it has 388 tokens and the target 259, more than 128 apart"),
    "129 fewer": ({}, {"more": 129}, "it has 259 tokens and the target 388"),
    "token 4": ({"texts": {4: "xy"}}, {}, ""),
    "token 5": ({"texts": {5: "xy"}}, {}, 'token 5 is "xy", and the target\'s "ą"'),
    "last token": ({"more": 2, "texts": {259: "xx", 260: "xy"}}, {"more": 2}, "(2 tokens differ)"),
    "after a NUL": ({"texts": {5: "xy\0a"}}, {"texts": {5: "xy\0b"}}, ""),
    "tokenizer": ({"vocabulary": sentencepiece}, {}, 'is "llama", and the target\'s "gpt2"'),
    "same algorithm": ({"model": "gemma4"} | ADDS_BOS, ADDS_BOS, ""),
    "pre-tokenizer": ({"pre": "qwen2"}, {}, ""),
    "adds BOS": (ADDS_BOS, {}, "add_bos_token is true, and the target's false"),
    "adds BOS by default": ({}, {"pre": "llama-bpe"}, "add_bos_token is false"),
    "adds EOS": ({}, ADDS_EOS, "add_eos_token is false, and the target's true"),
    "unused ids": ({"bos_token_id": 258, "eos_token_id": 258}, {}, ""),
    "BOS id": (ADDS_BOS | {"bos_token_id": 258}, ADDS_BOS, "bos_token_id is 258, and the target"),
    "EOS id": (ADDS_EOS | {"eos_token_id": 258}, ADDS_EOS, "eos_token_id is 258, and the target"),
}
each_pair = pytest.mark.parametrize(("draft", "target", "words"), PAIRS.values(), ids=PAIRS)


def written(folder, draft, target):
    return model(**draft).write(folder / "draft.gguf"), model(**target).write(folder / "big.gguf")


def refusals(draft, target):
    result = ggufscope.check(draft, base=target, select=["base-model"], data=False)
    assert result.findings or "base-model" in result.passed
    return [finding.message for finding in result.findings]


def llama_refuses(draft, target):
    flags = ["-p", "z", "-n", 1, "-t", 1, "-td", 1, "-c", 64, "--spec-draft-n-max", 1]
    # It logs from a thread, and sometimes exits before that has run.
    for _ in range(20):
        code, log = program("llama-speculative", "-m", target, "-md", draft, *flags)
        if code == 0 or "to use speculation" in log:
            return code != 0
    raise AssertionError(log[-800:])


@each_pair
def test_a_draft_model_is_checked_against_its_target(tmp_path, draft, target, words):
    found = refusals(*written(tmp_path, draft, target))
    assert [words in message for message in found] == [True] * bool(words), found


@pytest.mark.llama
@each_pair
def test_llama_speculative_agrees(tmp_path, draft, target, words):
    assert llama_refuses(*written(tmp_path, draft, target)) == bool(words)


def test_the_hint_for_a_key_mends_the_pair(tmp_path):
    draft, target = written(tmp_path, ADDS_BOS, {})
    done = cli("check", draft, "--base", target)
    assert (done.code, "Set that key to false" in done.out) == (1, True)
    assert refusals(model(add_bos_token=False).write(draft), target) == []


def test_models_are_not_drafts_without_a_base_and_the_target_is_not_its_own(tmp_path):
    draft, target = written(tmp_path, {"vocabulary": sentencepiece}, {})
    assert faults_by_file(tmp_path) == {}
    assert "base-model" in by_file(tmp_path)[draft.name]["not_applicable"]
    found = by_file(tmp_path, "--base", tmp_path / ".." / tmp_path.name / target.name)
    assert "base-model" in found[target.name]["not_applicable"]
    assert (found[target.name]["ok"], found[draft.name]["ok"]) == (True, False)


@pytest.mark.parametrize("keys", [{G + "model": "future"}, {"general.architecture": "eagle3"}])
def test_a_pair_that_cannot_be_compared_is_not_verified(tmp_path, path, keys):
    target = write_tiny("llama", tmp_path / "big.gguf")
    write_tiny("llama", path, keys=keys)
    found = by_file(path, "--base", target, "--select", "base-model")[path.name]
    assert (found["ok"], "is not known" in skips(found)["base-model"]) == (False, True)


@pytest.mark.llama
@pytest.mark.models
@pytest.mark.parametrize("name", ["SmolLM2-135M-Instruct-Q4_K_M", "gpt2-F16"])
def test_real_pairs(models, name):
    draft, target = (models / f"gguf/{n}.gguf" for n in (name, "SmolLM2-135M-Instruct-Q8_0"))
    assert bool(refusals(draft, target)) == llama_refuses(draft, target) == ("gpt2" in name)
