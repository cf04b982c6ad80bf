"""The tokenizer, its special tokens and the chat template."""

import numpy as np
import pytest

from tests.support import builder
from tests.support.findings import case, check, faults, only_fault
from tests.support.tiny import write_tiny
from tests.support.vocabularies import byte_pairs, sentencepiece

SPM, BPE = sentencepiece(), byte_pairs()
TEMPLATE = "tokenizer.chat_template"


def keys(**entries):
    return {f"tokenizer.ggml.{name}": value for name, value in entries.items()}


def replaced(vocabulary, name, index, value):
    items = list(vocabulary[f"tokenizer.ggml.{name}"])
    items[index] = value
    return keys(**{name: items})


def chat(start, end):
    turn = f"{start}{{{{ m.role }}}}\n{{{{ m.content + '{end}' }}}}"
    return {TEMPLATE: f"{{% for m in messages %}}{turn}{{% endfor %}}{start}assistant\n"}


def with_marker(token_type):
    return keys(
        tokens=[*SPM["tokenizer.ggml.tokens"], "<start_of_turn>"],
        scores=[0.0] * 260,
        token_type=[*SPM["tokenizer.ggml.token_type"], token_type],
    )


CASES = [
    case(
        "same up to a NUL",
        "llama",
        "error duplicate-token",
        "0, 1",
        keys=replaced(SPM, "tokens", 0, "<s>\0a"),
    ),
    case("no merges", "llama-3", "error merges", "missing", keys=keys(merges=None)),
    case("stray merge", "llama-3", "warning merges", '"x y"', keys=keys(merges=["a b", "x y"])),
    case("no pre-tokenizer", "llama-3", "warning pre-tokenizer", "missing", keys=keys(pre=None)),
    case(
        "unknown pre-tokenizer",
        "llama-3",
        "warning pre-tokenizer",
        '"llama"',
        "does not know",
        keys=keys(pre="llama"),
        newer=True,
    ),
    case(
        "unknown tokenizer",
        "llama",
        "warning tokenizer-model",
        "spm",
        keys=keys(model="spm"),
        newer=True,
    ),
    case(
        "no byte fallback",
        "llama-3",
        "error tokenizer-model",
        "<0x00>",
        keys=keys(model="llama", scores=[0.0] * 259),
    ),
    case(
        "short charsmap",
        "t5",
        "error tokenizer-model",
        "3 bytes",
        keys=keys(precompiled_charsmap=np.array([0, 180, 2], np.uint8)),
    ),
    case(
        "duplicate",
        "llama",
        "error duplicate-token",
        "<0xFE>",
        "257, 258",
        keys=replaced(SPM, "tokens", 258, "<0xFE>"),
    ),
    case("few scores", "llama", "error token-arrays", "258 entries", keys=keys(scores=[0.0] * 258)),
    case(
        "many scores", "llama", "warning token-arrays", "260 entries", keys=keys(scores=[0.0] * 260)
    ),
    case("no scores", "llama", "error token-arrays", "missing", keys=keys(scores=None), runs=True),
    case(
        "NaN score",
        "llama",
        "warning token-arrays",
        "NaN",
        keys=replaced(SPM, "scores", 9, float("nan")),
    ),
    case(
        "unknown type",
        "llama",
        "warning token-arrays",
        "has 9",
        keys=replaced(SPM, "token_type", 0, 9),
    ),
    case(
        "false byte",
        "llama-3",
        "error token-arrays",
        "BYTE",
        keys=replaced(BPE, "token_type", 256, 6),
    ),
    case(
        "padding id",
        "llama",
        "warning special-token",
        "padding_token_id is 259",
        keys=keys(padding_token_id=259),
    ),
    case("EOS id", "llama", "warning special-token", '2 "</s>"', keys=keys(eos_token_id=999)),
    case("no EOS", "llama-3", "warning special-token", "uses 11", keys=keys(eos_token_id=None)),
    case(
        "BOS asked for", "t5", "error special-token", "every prompt", keys=keys(add_bos_token=True)
    ),
    case(
        "decoder start",
        "t5",
        "error special-token",
        "decoder",
        keys={"decoder_start_token_id": None},
    ),
    case(
        "named Phi-3",
        "llama",
        "error special-token",
        "<|endoftext|>",
        keys={"general.name": "My Phi-3"},
    ),
    case(
        "undeclared end",
        "llama-3",
        "warning end-of-turn",
        '258 "<|im_end|>"',
        '257 "<|endoftext|>"',
        keys=chat("", "<|im_end|>"),
    ),
    case(
        "normal marker",
        "llama",
        "warning turn-marker",
        '259 "<start_of_turn>"',
        "NORMAL",
        sizes=with_marker(1),
        keys=chat("<start_of_turn>", "</s>"),
    ),
    case(
        "absent marker",
        "llama",
        "warning turn-marker",
        "<|im_start|>",
        keys=chat("<|im_start|>", "</s>"),
    ),
    case(
        "no template",
        "llama-3",
        "warning chat-template",
        "Instruct",
        keys={"general.finetune": "Instruct"},
    ),
    case(
        "unclosed",
        "llama-3",
        "error chat-template",
        "line 2",
        "endfor",
        keys={TEMPLATE: "\n{% for m in messages %}{{ m }}"},
        runs=True,
    ),
    case(
        "Go",
        "llama-3",
        "error chat-template",
        "Go template",
        keys={TEMPLATE: "{{ .Prompt }}"},
        runs=True,
    ),
    case(
        "named",
        "llama-3",
        "error chat-template",
        "tool_use",
        keys={f"{TEMPLATE}.tool_use": "{% if %}"},
        runs=True,
    ),
    case(
        "no messages",
        "llama-3",
        "error chat-template",
        "messages",
        keys={TEMPLATE: "User: {prompt}"},
        runs=True,
    ),
]


@pytest.mark.parametrize("fault", CASES, ids=str)
def test_one_fault_gives_one_finding(fault, path):
    fault.assert_found(path)


@pytest.mark.llama
@pytest.mark.parametrize("fault", CASES, ids=str)
def test_the_severity_is_what_llama_cpp_does(fault, path):
    fault.assert_loader_agrees(path)


LOOP = "{% for m in messages %}BODY{% endfor %}"
GOOD = {
    "BOS by flag and in the template": keys(add_bos_token=True)
    | {TEMPLATE: "{{ bos_token }}" + LOOP},
    "extensions": {
        TEMPLATE: LOOP.replace(
            "BODY", "{% generation %}{{ m | tojson }}{% endgeneration %}{% break %}"
        )
    },
    "plain-text roles": chat("<|user|>[INST]", "</s>"),
    "a built-in name": {TEMPLATE: "chatml"},
    "a marker in a comment": {TEMPLATE: "{# <|im_start|> #}" + LOOP},
    "a control marker": with_marker(3) | chat("<start_of_turn>", "</s>"),
    "code that would fail or hang": {
        TEMPLATE: "{{ 'a' * 99999999999 }}{{ raise_exception(1 / 0) }}" + LOOP
    },
}


@pytest.mark.parametrize("name", GOOD)
def test_good_templates_pass_unrendered(name, path):
    assert faults(write_tiny("llama", path, sizes=GOOD[name]), render=False) == []


@pytest.mark.parametrize("declared", ["eos_token_id", "eot_token_id"])
def test_a_declared_end_of_turn_passes(declared, path):
    changes = chat("", "<|im_end|>") | keys(**{declared: 258})
    assert faults(write_tiny("llama-3", path, keys=changes)) == []


@pytest.mark.parametrize(
    "source", ["{{" + "(" * 5000, "{{ " + "9" * 5000 + " }}", "{{ x" + "+x" * 5000 + " }}"]
)
def test_a_hostile_template_does_not_pass(source, path):
    result = check(write_tiny("llama", path, keys={TEMPLATE: source}), select=("chat-template",))
    assert not result.ok and len(result.findings) + len(result.skipped) == 1


def test_a_huge_template_is_skipped(path):
    result = check(write_tiny("llama", path, keys={TEMPLATE: "x" * 200_000}))
    assert not result.ok and "chat-template" in {skip.rule for skip in result.skipped}


def test_tokens_are_compared_as_bytes(path):
    def with_tokens(*last):
        model = builder.llama()
        tokens = model.keys["tokenizer.ggml.tokens"].value
        tokens[0], tokens[1] = last
        return model.write(path)

    assert faults(with_tokens(b"\xe2\x80", b"\xe2\x81")) == []
    assert faults(with_tokens(b"", b"")) == []
    only_fault(with_tokens(b"\xe2\x80", b"\xe2\x80"), "duplicate-token", "error", "0, 1")


def test_lost_merges_are_noticed(path):
    words = ["ab", "ac", "ad", "ae"]
    tokens = BPE["tokenizer.ggml.tokens"] + words[1:]
    sizes = keys(tokens=tokens, token_type=BPE["tokenizer.ggml.token_type"] + [1] * 3)
    only_fault(write_tiny("llama-3", path, sizes=sizes), "merges", "error", "1 of 4")


def test_a_token_written_over_does_not_fault_its_merge_too(path):
    tokens = ["a" if token == "ab" else token for token in BPE["tokenizer.ggml.tokens"]]
    only_fault(write_tiny("llama-3", path, keys=keys(tokens=tokens)), "duplicate-token", "error")


def test_an_eos_out_of_range_does_not_fault_the_template_too(path):
    changes = chat("", "<|im_end|>") | keys(eos_token_id=999)
    only_fault(write_tiny("llama-3", path, keys=changes), "special-token", "error")


@pytest.mark.parametrize(
    ("model", "changes", "severity"),
    [
        ("llama", keys(scores=np.ones(259, np.float64)), "error"),
        ("llama", keys(scores=np.ones(259, np.int32)), "warning"),
        ("llama", keys(token_type=np.array(SPM["tokenizer.ggml.token_type"], np.uint32)), "error"),
        ("llama-3", keys(merges="a b"), "error"),
    ],
)
def test_arrays_of_another_type_follow_the_current_build(model, changes, severity, path):
    only_fault(write_tiny(model, path, keys=changes), "key-type", severity)


@pytest.mark.parametrize(
    ("byte", "severity"), [(0x0A, "error"), (0xC3, "error"), (0xFF, "warning")]
)
def test_an_absent_byte_token_is_an_error_if_text_can_have_the_byte(byte, severity, path):
    tokens = [t.replace(f"<0x{byte:02X}>", "<0x>") for t in SPM["tokenizer.ggml.tokens"]]
    only_fault(write_tiny("llama", path, keys=keys(tokens=tokens)), "tokenizer-model", severity)


@pytest.mark.parametrize(("malformed", "severity"), [(["x"], "warning"), (["x", "y"], "error")])
def test_malformed_merges_are_an_error_if_they_are_most(malformed, severity, path):
    changes = keys(merges=["a b", *malformed])
    only_fault(write_tiny("llama-3", path, keys=changes), "merges", severity, "do not join")
