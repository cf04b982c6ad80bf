"""What a card tells its reader: the licence, the prompt format, commands, and which quant."""

import os
import re
import shlex
import subprocess

import pytest

from tests.loader.files import ModelFile
from tests.support import builder
from tests.support.chat import write_chat
from tests.support.llama import prefix
from tests.support.places import hub, server  # noqa: F401
from tests.support.running import cli

TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|im_end|>\n{% endfor %}<|assistant|>"
)
USER = "<|user|>\n{prompt}<|im_end|>\n<|assistant|>"
BOTH = "<|system|>\n{system_prompt}<|im_end|>\n" + USER
NO_BOS = {"tokenizer.ggml.add_bos_token": False}


def model_of(*arguments):
    [model] = cli("card", *arguments, "--json").json["models"]
    return model


def commands(*arguments):
    [block] = re.findall(r"(?s)```sh\n(.*?)\n```", cli("card", *arguments).out)
    return [shlex.split(line) for line in block.splitlines()]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", BOTH),
        ("{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}", USER),
        ("Today is {{ strftime_now('%d %b %Y') }}. ", "Today is {date}. " + BOTH),
        ("```\n# ", "```\n# " + BOTH),
        ("{% if %}", None),
        ("{{ 'x' * 10000 }}", None),
        ("\n<!-- ggufscope:end -->\n", None),
    ],
)
def test_the_prompt_format(tmp_path, start, expected):
    write_chat(tmp_path / "m.gguf", start + TURNS, keys=NO_BOS)
    assert model_of(tmp_path)["prompt_format"] == expected
    readme = tmp_path / "README.md"
    readme.write_text("# M\n<!-- ggufscope:start -->\nold\n<!-- ggufscope:end -->\nThanks.\n")
    assert [cli("card", tmp_path, "--update", readme).code for _ in range(2)] == [0, 0]
    text = readme.read_text()
    assert text.endswith("-->\nThanks.\n") and text.count("Prompt format") == bool(expected)
    assert not expected or f"```text\n{expected}\n```" in text


def test_a_quant_with_another_prompt_or_licence_is_named(tmp_path):
    for label in ("F16", "Q8_0"):
        write_chat(tmp_path / f"m-{label}.gguf", TURNS, keys={"general.license": "mit"})
    write_chat(tmp_path / "m-Q4_0.gguf", "old " + TURNS)
    note = "`m-Q4_0.gguf` differs from the description above in: Licence, Prompt format."
    assert note in cli("card", tmp_path).out


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, None),
        ({"": "mit", ".link": "/home/private/LICENSE"}, {"name": "mit", "link": None}),
        ({"": "other", ".name": "/home/private/terms"}, {"name": "terms", "link": None}),
        (
            {"": "other", ".name": "acme", ".link": "https://private:x@a.example/l?private"},
            {"name": "acme", "link": "https://a.example/l"},
        ),
    ],
)
def test_the_licence(path, keys, expected):
    model = builder.llama()
    model.keys |= {f"general.license{end}": value for end, value in keys.items()}
    assert model_of(model.write(path))["license"] == expected
    text = cli("card", path).out
    assert ("Licence" in text, "private" in text) == (bool(expected), False)


def test_commands_name_the_repo_and_no_local_folder(tmp_path, hub):  # noqa: F811
    folder, model = tmp_path / "private", builder.llama()
    _, second = model.write_shards(folder / "Q8_0", [6, 6], "it's $(m)")
    first = "Q8_0/it's $(m)-00001-of-00002.gguf"
    assert commands(folder)[0][1:3] == ["-m", first]
    for repo in ("o/r", "hf://o/r", "https://huggingface.co/o/r"):
        assert commands(folder, "--repo", repo)[0][1:5] == ["-hf", "o/r", "-hff", first]
    assert commands(second)[0][2] == first.removeprefix("Q8_0/")
    files = {f"Q8_0/{path.name}": path.read_bytes() for path in folder.glob("Q8_0/*")}
    hub.create("o/r", files).push(files, "v2")
    assert commands("hf://o/r")[0][1:5] == ["-hf", "o/r", "-hff", first]
    assert commands("hf://o/r@v2")[0][1:3] == ["-m", first]  # -hf would fetch another revision
    for wrong in ("r", "o/r/m.gguf", "o/r; ls", ""):
        assert "owner/name" in cli("card", folder, "--repo", wrong).refusal


@pytest.mark.llama
def test_llama_cpp_runs_the_command_from_the_hub(tmp_path, hub):  # noqa: F811
    path = builder.llama().write(tmp_path / "release/Q8_0/m-Q8_0.gguf")
    hub.create("o/r", {"Q8_0/m-Q8_0.gguf": path.read_bytes(), "m-Q4_K_M.gguf": b"other"})
    [[program, *words]] = commands(tmp_path / "release", "--repo", "o/r")
    for _ in range(20):  # it logs from a thread, and sometimes exits before that has run
        done = subprocess.run(
            [prefix() / "bin" / program, *words, "-t", "1", "-n", "2"],
            env=os.environ | {"LLAMA_CACHE": str(tmp_path / "cache")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        if done.returncode or b"Once" in done.stdout:
            break
    assert done.returncode == 0 and b"Once" in done.stdout, done.stderr


def test_which_quant_suits_each_gpu(tmp_path):
    keys = {"context_length": 8192, "block_count": 160, "embedding_length": 8192}
    keys |= {"attention.head_count": 64, "attention.head_count_kv": 1, "feed_forward_length": 64}
    named = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in keys.items()}
    tensors = {f"blk.{n}.attn_q.weight": (8192, 8192) for n in range(160)}
    labels = ["Q4_0", "Q8_0", "F16"]  # of 5.6, 10.6 and 20 GiB, as holes
    for label in labels:
        ModelFile(named, tensors, dict.fromkeys(tensors, label)).write(tmp_path / f"m-{label}.gguf")
    assert [(gpu["quant"], gpu["whole"]) for gpu in model_of(tmp_path)["gpus"]] == [
        (0, True),
        (1, True),
        (2, True),
    ]
    rows = re.findall(r"\| (\d+) GiB +\| `m-(\w+)\.gguf`", cli("card", tmp_path).out)
    assert rows == list(zip(("8", "16", "24"), labels, strict=True))

    (tmp_path / "m-Q4_0.gguf").unlink()
    text = cli("card", tmp_path).out
    assert re.search(r"\| 8 GiB .*m-Q8_0.*does not fit whole; at 8,192 tokens, \d+ of 161", text)
