import os
import re
import subprocess

import pytest

from ggufscope.model.model import Model
from ggufscope.model.tokenizer import STOP_TEXTS, read_vocabulary, stop_tokens
from tests.support import builder
from tests.support.vocabularies import byte_pairs

# The tokens from id 259 on, more keys, and what stops beside 257 and 258, which always do.
CASES = {
    "plain": (["<|done|>", "[DONE]", "<|user|>"], {}, []),
    "by key": (["a1", "a2", "a3"], {"eos": 259, "eot": 260, "eom": 261}, [259, 260, 261]),
    "by text": (["<|end|>", "</s>", "<|done|>"], {}, [259, 260]),
    "out of range": ([], {"eos": 999}, [11]),
    "fill in the middle": (["[PAD]", "<reponame>", "<|file_sep|>", "<PRE>"], {}, [259, 260, 261]),
    "a key before a text": (["[PAD]", "pad"], {"fim_pad": 260}, [260]),
    "harmony": (["<|end|>", "<|return|>", "<|call|>"], {"eos": 259}, [260, 261]),
    "solar": (["<|end|>", "<|flush|>", "<|calls|>"], {}, [260, 261]),
    "gemma 4": (["</s>", "<|tool_response>"], {}, [260]),
    "every text": (
        [t for t in STOP_TEXTS if t not in ("<|endoftext|>", "<|im_end|>", "<|end|>", "</s>")],
        {},
        range(259, 276),
    ),
}


def write(path, tokens, ids):
    file = builder.llama()
    file.keys = {k: v for k, v in file.keys.items() if not k.startswith("tokenizer.")}
    file.keys |= byte_pairs()
    file.keys["tokenizer.ggml.tokens"] = builder.strings(
        file.keys["tokenizer.ggml.tokens"] + tokens
    )
    file.keys["tokenizer.ggml.merges"] = builder.strings(["a b"])
    del file.keys["tokenizer.ggml.token_type"]
    for role, number in ({"bos": 257, "eos": 257} | ids).items():
        file.keys[f"tokenizer.ggml.{role}_token_id"] = builder.u32(number)
    return file.write(path)


@pytest.mark.parametrize("case", CASES)
def test_the_ids_that_stop(case, path):
    tokens, ids, more = CASES[case]
    with Model.open(write(path, tokens, ids)) as model:
        assert list(stop_tokens(read_vocabulary(model))) == sorted([257, 258, *more])


@pytest.mark.llama
@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_stops_at_the_same(case, path):
    tokens, ids, more = CASES[case]
    program = f"{os.environ['GGUFSCOPE_LLAMA_CPP']}/bin/llama-tokenize"
    command = [program, "-m", write(path, tokens, ids), "-p", "a"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert sorted(map(int, re.findall(r"EOG token += (\d+)", log))) == sorted([257, 258, *more])
