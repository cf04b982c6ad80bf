"""Tokenizers that load, and then give a prompt the wrong tokens."""

import string
import subprocess
from itertools import product

import pytest

from tests.support.findings import faults, only_fault
from tests.support.llama import prefix
from tests.support.tiny import write_tiny
from tests.support.tokenized import KINDS, llama_ids, sentencepiece
from tests.support.vocabularies import NORMAL

EOS = "tokenizer.ggml.add_eos_token"
RULES = ("tokenizer-algorithm", "name-strips-space")


def found(pair, folder):
    return [f for f in faults(pair.write(folder)[0]) if f.rule in RULES]


def with_words():
    pair = sentencepiece()
    words = sorted(
        {*map("".join, product(string.ascii_lowercase[:7], repeat=2))} - {*pair.keys["tokens"]}
    )
    pair.keys["tokens"] += words
    pair.keys["token_type"] += [NORMAL] * len(words)
    pair.keys["scores"] = [-float(n) for n in range(len(pair.keys["tokens"]))]
    return pair


def named(name, *more):
    pair = sentencepiece()
    pair.keys["general.name"] = name
    for at, text in enumerate(("<|endoftext|>", *more), 1):
        pair.keys["tokens"][pair.id(f"<0x0{at}>")] = text
    return pair


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_tokenizer_passes(kind, tmp_path):
    assert not found(KINDS[kind](), tmp_path)


def test_eos_after_every_prompt(path):
    only_fault(write_tiny("llama", path, keys={EOS: True}), "eos-in-prompt", "error", "abort")


@pytest.mark.parametrize(
    ("model", "keys"), [("t5", {}), ("bert", {}), ("qwen3", {"pooling_type": 3})]
)
def test_encoders_and_embedding_models_may_add_eos(path, model, keys):
    assert not faults(write_tiny(model, path, keys=keys | {EOS: True}))


@pytest.mark.llama
@pytest.mark.parametrize("adds", [True, False])
def test_llama_completion_aborts_on_it(path, adds):
    write_tiny("llama", path, keys={EOS: adds})
    command = [prefix() / "bin" / "llama-completion", "-m", path, "-p", "a", "-n", "1", "-t", "1"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert (b"llama_vocab_get_add_eos" in done.stderr) == adds == bool(done.returncode)


def test_scores_that_are_all_alike(tmp_path):
    pair = with_words()
    assert not found(pair, tmp_path)
    pair.keys["scores"] = [-1000.0] * len(pair.keys["scores"])
    [finding] = found(pair, tmp_path)
    assert finding.severity == "error" and "every score is -1000" in finding.message
    pair.keys["merges"] = pair.tokenizer["model"]["merges"]
    assert '"gemma4"' in found(pair, tmp_path)[0].hint


def test_the_scores_of_a_unigram_model(tmp_path):
    pair = with_words()
    pair.keys["scores"] = [score / 1024 - 3.0001 for score in pair.keys["scores"]]
    [finding] = found(pair, tmp_path)
    assert finding.severity == "warning" and "Unigram" in finding.message


def test_sentencepiece_tokens_run_as_byte_pairs(tmp_path):
    pair = sentencepiece()
    pair.keys |= {"model": "gpt2", "pre": "gpt-2", "merges": pair.tokenizer["model"]["merges"]}
    assert "leaves every space out" in found(pair, tmp_path)[0].message


def test_a_name_that_holds_phi_3(tmp_path):
    assert [f.rule for f in found(named("Delphi-3B"), tmp_path)] == ["name-strips-space"]
    assert not found(named("Delphi 3B"), tmp_path)
    assert not found(named("Phi-3 as Llama", "<|assistant|>", "<|end|>"), tmp_path)


@pytest.mark.llama
def test_the_name_changes_the_ids(tmp_path):
    ids = [llama_ids(named(n).write(tmp_path)[0], "</s>\nthe") for n in ("Delphi-3B", "Delphi 3B")]
    assert len(ids[0]) < len(ids[1])
