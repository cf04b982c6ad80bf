"""What a template provides for, and that llama.cpp runs the commands that the overview prints."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from ggufscope.describe.usage import template_features
from tests.support import builder, chat_templates
from tests.support.llama import prefix
from tests.support.places import hub, server  # noqa: F401
from tests.support.running import cli
from tests.support.tiny import build_tiny

ONLY_TWO_ROLES = (
    "{% for m in messages %}{% if m['role'] == 'user' %}[INST]{{ m['content'] }}[/INST]"
    "{% elif m['role'] == 'assistant' %}{{ m['content'] }}{% endif %}{% endfor %}"
)
TEMPLATES = [
    (chat_templates.turns(), ["system"]),
    (chat_templates.NO_SYSTEM, []),
    (ONLY_TWO_ROLES, []),
    (chat_templates.TOOLS, ["system", "tools", "thinking"]),
    ("{# tools #}{{ 'You have no tools.' }} No tools." + chat_templates.turns(), ["system"]),
]
# What a test adds, so that a program takes one short turn on one thread.
BRIEF = {
    # It aborts on a reply that is not UTF-8, which random weights would give.
    "llama-cli": ["-t", "1", "-st", "-p", "hi", "-n", "2", "--grammar", "root ::= [a-z]+"],
    "llama-completion": ["-t", "1", "-n", "2", "--temp", "0"],
    "llama-embedding": ["-t", "1"],
    "llama-diffusion-cli": ["-t", "1", "--diffusion-steps", "2"],
    "llama-tokenize": [],
    "llama-quantize": ["1"],
}


@pytest.mark.parametrize(("template", "features"), TEMPLATES)
def test_template_features(template, features):
    assert template_features(template) == features


@pytest.mark.llama
@pytest.mark.parametrize(("template", "features"), TEMPLATES)
def test_llama_cpp_finds_the_same_features(template, features, tmp_path):
    (path := tmp_path / "template.jinja").write_text(template)
    command = [prefix() / "bin/llama-template-analysis", "--template-file", path]
    # The program can exit before its logging thread has written anything.
    logs = (subprocess.check_output(command, stderr=subprocess.STDOUT) for _ in range(20))
    log = next(log for log in logs if b"supports_system_role" in log and b"supports_tools" in log)
    plain = re.sub(r"\x1b\[[\d;]*m", "", log.decode(errors="replace"))
    for feature, name in ("system", "supports_system_role"), ("tools", "supports_tools"):
        assert re.search(rf"{name}: (\w+)", plain)[1] == str(feature in features).lower()


def printed(source, purpose, base=None):
    report = cli("overview", source, "--json").json
    assert report["purpose"] == purpose
    program, *words = (str(base) if w == "MODEL.gguf" else w for w in report["command"])
    return [str(prefix() / "bin" / program), *words]


def run(command, folder, sign="", times=1):
    """llama.cpp's programs can exit before their log is written, so a short one is run again."""
    for _ in range(20):
        if (log := run_once(command, folder)).count(sign) >= times:
            break
    assert sign in log, log[-2000:]
    return log


def run_once(command, folder):
    done = subprocess.run(
        [*command, *BRIEF[Path(command[0]).name]],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=folder,
        env=os.environ | {"LLAMA_CACHE": str(folder), "HF_HUB_CACHE": str(folder)},
        timeout=300,
    )
    log = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and not re.search("(?i)failed to|error", log), log[-2000:]
    return log


def converted(name):
    if not os.environ.get("GGUFSCOPE_CORPUS"):
        pytest.skip("GGUFSCOPE_CORPUS is not set")
    return Path(os.environ["GGUFSCOPE_CORPUS"], name)


@pytest.mark.llama
@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "purpose", "sign"),
    [
        ("SmolLM2-135M-Instruct-Q4_K_M", "chat", "Generation"),
        ("split/SmolLM2-135M-Instruct-Q4_K_M-00002-of-00003", "chat", "Generation"),
        ("gpt2-F16", "base", "Once upon a time"),
        ("t5-small-Q8_0", "encoder-decoder", "Einmal"),
        ("all-MiniLM-L6-v2-F16", "embedding", "embedding 0:"),
    ],
)
def test_the_command_runs_a_real_model(models, tmp_path, name, purpose, sign):
    run(printed(models / f"gguf/{name}.gguf", purpose), tmp_path, sign)


@pytest.mark.llama
@pytest.mark.parametrize(
    ("name", "purpose", "sign"),
    [
        ("bert/model.gguf", "embedding", "embedding 0:"),
        ("t5encoder/model.gguf", "embedding", "embedding 0:"),
        ("qwen3-embedding/model.gguf", "embedding", "embedding 0:"),
        ("qwen35-vision/model.gguf", "chat", "vision"),
        ("qwen35-vision/mmproj.gguf", "projector", "vision"),
    ],
)
def test_the_command_runs_a_conversion(tmp_path, name, purpose, sign):
    run(printed(converted(name), purpose), tmp_path, sign)


@pytest.mark.llama
@pytest.mark.parametrize("name", ["roberta-reranker", "qwen3-reranker"])
def test_a_reranker_s_server_scores_documents(name):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*printed(converted(name) / "model.gguf", "reranker"), "-t", "1", "--port", str(port)]
    body = json.dumps({"query": "a", "documents": ["a", "b"]}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answer = None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            for _ in range(300):
                with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/rerank", body) as got:
                    answer = json.load(got)
                if answer or child.poll() is not None:
                    break
                time.sleep(0.2)
        finally:
            child.kill()
    assert len(answer["results"]) == 2


@pytest.mark.llama
def test_a_diffusion_model_runs_only_with_a_mask_token(path, tmp_path):
    source = converted("dream") / "model.gguf"
    assert "mask_token_id" in cli("overview", source, "--json").json["unrunnable"]
    edit = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", source, path]
    subprocess.run([*edit, "--special-token-by-id", "mask", "3"], check=True, capture_output=True)
    run(printed(path, "text-diffusion"), tmp_path)


@pytest.mark.llama
def test_a_classifier_gives_a_score_for_each_label(tmp_path):
    model = build_tiny("bert", keys={"classifier.output_labels": ["a", "b", "c"]})
    width = model.keys["bert.embedding_length"]
    model.tensors["cls.output.weight"] = np.ones((3, width), np.float32)
    model.tensors["cls.output.bias"] = np.ones(3, np.float32)
    path = model.write(tmp_path / "m.gguf")
    log = run(printed(path, "classifier"), tmp_path, "rerank score 0", 3)
    assert log.count("rerank score 0") == 3


@pytest.mark.llama
@pytest.mark.parametrize("purpose", ["adapter", "control-vector", "vocabulary"])
def test_the_command_uses_a_file_that_is_no_model(tmp_path, purpose):
    base = builder.llama(2)
    pair = {"lora_a": builder.weights(32, 2), "lora_b": builder.weights(2, 32)}
    file = {
        "adapter": builder.File(
            {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"},
            {f"blk.0.attn_q.weight.{half}": builder.blob(one) for half, one in pair.items()},
        ),
        "control-vector": builder.File(
            {"general.architecture": "controlvector"}, {"direction.1": builder.blob([0.1] * 32)}
        ),
        "vocabulary": builder.File(base.keys, {}),
    }[purpose]
    command = printed(file.write(tmp_path / "f.gguf"), purpose, base.write(tmp_path / "m.gguf"))
    run(command, tmp_path, "->" if purpose == "vocabulary" else "Generation")


@pytest.mark.llama
@pytest.mark.models
def test_the_command_quantizes_with_an_importance_matrix(models, tmp_path):
    base = models / "gguf/SmolLM2-135M-Instruct-F16.gguf"
    program, *words = printed(models / "gguf/SmolLM2-imatrix.gguf", "imatrix", base)
    run([program, "--dry-run", *words], tmp_path, "importance matrix entries")


@pytest.mark.llama
@pytest.mark.parametrize("name", ["hf://owner/repo:Q8_0", "hf://owner/repo@v2/q/m-Q8_0.gguf"])
def test_the_command_fetches_a_remote_model(hub, path, tmp_path, name):  # noqa: F811
    files = {"q/m-Q8_0.gguf": builder.llama().write(path).read_bytes(), "m-Q4_K_M.gguf": b"other"}
    hub.create("owner/repo", files).push(files, "v2")
    run(printed(name, "base"), tmp_path, "Once")
