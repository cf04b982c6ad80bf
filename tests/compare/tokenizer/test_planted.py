"""Whatever makes llama.cpp and `tokenizers` give other ids for a varied text must be reported."""

import copy
import json

import pytest
from tokenizers import Tokenizer

from tests.support.tokenized import (
    CONTROL,
    KINDS,
    NORMAL,
    UNUSED,
    USER,
    llama_ids,
    reference_ids,
)

COMMON = {"gpt2": "he", "llama": "56", "t5": "▁the", "bert": "▁the"}
"""A token that the text needs."""
ALL = tuple(KINDS)


def common(pair):
    return pair.id(COMMON[pair.keys["model"]])


def key(name, value):
    return lambda pair: pair.keys.update({name: value})


def flipped(name, default=False):
    return lambda pair: pair.keys.update({name: not pair.keys.get(name, default)})


def without(name):
    return lambda pair: pair.keys.pop(name)


def item(name, value, text=None):
    def plant(pair):
        pair.keys[name][pair.id(text) if text else common(pair)] = value

    return plant


def exchanged(pair):
    tokens, at = pair.keys["tokens"], common(pair)
    tokens[at], tokens[at + 1] = tokens[at + 1], tokens[at]


def reverse(name):
    return lambda pair: pair.keys[name].reverse()


def last_token_lost(pair):
    for name in {"tokens", "token_type", "scores"} & pair.keys.keys():
        pair.keys[name].pop()


def stage(name, step):
    """Puts a step first in a stage of tokenizer.json."""

    def plant(pair):
        steps = [step, *filter(None, [pair.tokenizer[name]])]
        pair.tokenizer[name] = {"type": "Sequence", f"{name.replace('_', '')}s": steps}

    return plant


def setting(part, **values):
    return lambda pair: pair.tokenizer[part].update(values)


def added(**values):
    return lambda pair: pair.tokenizer["added_tokens"][-1].update(values)


def new_token(pair):
    last = copy.copy(pair.tokenizer["added_tokens"][-1])
    pair.tokenizer["added_tokens"].append(last | {"id": last["id"] + 1, "content": "weather"})
    pair.files["config.json"]["vocab_size"] += 1


def whole_word(pair):
    """A word that is a token, though no merge makes it."""
    vocab, at = pair.tokenizer["model"]["vocab"], pair.id("Ā")
    vocab["Ġweather"] = vocab.pop("Ā")
    pair.keys["tokens"][at] = "Ġweather"
    pair.tokenizer["model"]["ignore_merges"] = True


LOWERCASE = {"type": "Lowercase"}
DIGITS = {"type": "Digits", "individual_digits": True}
REPLACE = {"type": "Replace", "pattern": {"String": "the"}, "content": "a"}
PLANTS = {
    # In the GGUF.
    "two tokens exchanged": (ALL, exchanged),
    "a token respelled": (ALL, item("tokens", "zzz")),
    "a token made padding": (ALL, item("tokens", "[PAD7]")),
    "the last token lost": (ALL, last_token_lost),
    "a special token made normal": (
        ("gpt2", "llama", "bert"),
        item("token_type", NORMAL, "<|done|>"),
    ),
    "an added token made normal": (ALL, item("token_type", NORMAL, "<tool>")),
    "an added token made unused": (ALL, item("token_type", UNUSED, "<tool>")),
    "a normal token made special": (("gpt2", "llama"), item("token_type", CONTROL)),
    "a normal token made added": (("gpt2", "llama"), item("token_type", USER)),
    "no types": (ALL, without("token_type")),
    "BOS flipped": (("gpt2", "llama", "t5"), flipped("add_bos_token")),
    "EOS flipped": (("llama", "t5"), flipped("add_eos_token")),
    "the space flipped": (("llama", "t5"), flipped("add_space_prefix", True)),
    "spaces squeezed": (("t5",), key("remove_extra_whitespaces", True)),
    "another BOS": (("llama", "bert"), key("bos_token_id", 3)),
    "another EOS": (("t5",), key("eos_token_id", 3)),
    "another separator": (("bert",), key("seperator_token_id", 3)),
    "no separator": (("bert",), without("seperator_token_id")),
    "another unknown": (("t5", "bert"), key("unknown_token_id", 3)),
    "no unknown": (("t5", "bert"), without("unknown_token_id")),
    "a score": (("llama", "t5"), item("scores", -900.0)),
    "no scores": (("llama", "t5"), without("scores")),
    "merges reversed": (("gpt2",), reverse("merges")),
    "a merge lost": (("gpt2",), lambda pair: pair.keys["merges"].pop(0)),
    "no pre-tokenizer": (("gpt2",), without("pre")),
    **{f"pre {n}": (("gpt2",), key("pre", n)) for n in ("llama-bpe", "qwen2", "smollm", "falcon")},
    "another kind": (("llama",), key("model", "t5")),
    # In the checkpoint, as if after the conversion.
    "a new token": (ALL, new_token),
    "lowercased": (("gpt2", "llama", "t5"), stage("normalizer", LOWERCASE)),
    "a word replaced": (ALL, stage("normalizer", REPLACE)),
    "cased": (("bert",), setting("normalizer", lowercase=False)),
    "accents kept": (("bert",), setting("normalizer", strip_accents=False)),
    "ideographs kept together": (("bert",), setting("normalizer", handle_chinese_chars=False)),
    "digits split": (("gpt2", "llama", "bert"), stage("pre_tokenizer", DIGITS)),
    "a space first": (("gpt2",), setting("pre_tokenizer", add_prefix_space=True)),
    "no space first": (("t5",), setting("pre_tokenizer", prepend_scheme="never")),
    "no splitting": (("gpt2",), setting("pre_tokenizer", use_regex=False)),
    "no byte fallback": (("llama",), setting("model", byte_fallback=False)),
    "whole words first": (("gpt2",), whole_word),
    "an added token only as a word": (ALL, added(single_word=True)),
    "nothing around a text": (("llama", "t5", "bert"), lambda p: p.tokenizer.pop("post_processor")),
}
# No GGUF can hold these, and with these tokens they change only rare text.
LIMITS = {
    "an added token only as a word": 'a word beside "<tool>"',
    "ideographs kept together": "Chinese",
}
CASES = [(kind, name) for name, (kinds, _) in PLANTS.items() for kind in kinds]


def planted(kind, name):
    pair = KINDS[kind]()
    PLANTS[name][1](pair)
    return pair


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_tokenizer_matches(kind, tmp_path):
    faults, report = KINDS[kind]().faults(tmp_path)
    assert not faults and report["tokens_compared"]


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_each_change_is_reported(kind, name, tmp_path):
    pair = planted(kind, name)
    if name in LIMITS:
        assert LIMITS[name] in [limit.name for limit in pair.compared(tmp_path).limits]
    else:
        assert pair.faults(tmp_path)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_format_that_tokenizers_now_saves(kind, tmp_path):
    for name in None, "nothing around a text", "no space first", "a space first", "digits split":
        if name is None or kind in PLANTS[name][0]:
            pair = planted(kind, name) if name else KINDS[kind]()
            before, _ = pair.faults(tmp_path)
            pair.files["tokenizer.json"] = Tokenizer.from_str(json.dumps(pair.tokenizer)).to_str()
            assert pair.faults(tmp_path)[0].keys() == before.keys()


@pytest.mark.llama
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_pair_gives_the_same_ids(kind, tmp_path):
    model, checkpoint = KINDS[kind]().write(tmp_path)
    assert llama_ids(model) == reference_ids(checkpoint)


@pytest.mark.llama
@pytest.mark.parametrize(("kind", "name"), CASES)
def test_each_change_alters_the_ids(kind, name, tmp_path):
    model, checkpoint = planted(kind, name).write(tmp_path)
    assert llama_ids(model) not in (None, reference_ids(checkpoint))
