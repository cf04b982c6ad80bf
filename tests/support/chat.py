"""Asks the real llama.cpp what it makes of a chat template."""

import atexit
import functools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.llama import prefix
from tests.support.tiny import write_tiny
from tests.support.vocabularies import CONTROL, byte_pairs

QUIET = {"GGML_NO_BACKTRACE": "1"}


class RefusedError(Exception):
    """llama.cpp could not parse or run the template."""


@functools.cache
def _driver(process_id):
    folder = Path(tempfile.mkdtemp(prefix="chat-driver-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = Path(__file__).with_name("chat_driver.cpp"), prefix() / "lib"
    paths = ["-idirafter", prefix() / "include", f"-L{library}", f"-Wl,-rpath,{library}"]
    compiler = [os.environ.get("CXX", "c++"), source, "-o", folder / "driver"]
    subprocess.run([*compiler, *paths, "-lllama-common", "-lllama"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([folder / "driver"], **pipes)
    atexit.register(process.communicate)
    return process


def ask_engine(request, source=""):
    """`parse` only parses. `jinja` and `legacy` format llama.cpp's own example conversation."""
    process = _driver(os.getpid())
    process.stdin.write(f"{request}\0{source}\0".encode())
    process.stdin.flush()
    answer = b""
    while answer.count(0) < 2:
        answer += (more := process.stdout.read1())
        assert more, "the driver has crashed"
    status, text, _ = answer.decode(errors="replace").split("\0")
    if status != "ok":
        raise RefusedError(text)
    return text


def engine_tables():
    """The built-in templates, the global functions, and what each type of value has."""
    lines = (line.split() for line in ask_engine("tables").splitlines())
    return {table: set(names) for table, *names in lines}


@contextmanager
def llama_server(model):
    """Gives a function from a chat request to the prompt that llama-server makes of it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, body):
        url = f"http://127.0.0.1:{port}/{route}"
        with opener.open(url, json.dumps(body).encode(), timeout=60) as reply:
            return json.load(reply)

    def prompt(request):
        try:
            return post("apply-template", request)["prompt"]
        except urllib.error.HTTPError as error:
            raise RefusedError(error.read().decode()) from None

    prompt.tokens = lambda text: post("tokenize", {"content": text})["tokens"]
    options = ["-c", "64", "-t", "1", "-np", "1", "-fit", "off", "--no-warmup", "--jinja"]
    place = ["--host", "127.0.0.1", "--port", str(port), "--no-prefill-assistant"]
    command = [prefix() / "bin/llama-server", "-m", model, *options, *place]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | QUIET)
        try:
            for _ in range(1200):
                if server.poll() is not None:
                    log.seek(0)
                    raise RefusedError(log.read().decode(errors="replace")[-2000:])
                try:
                    prompt.tokens("a")
                    break
                except OSError:
                    time.sleep(0.05)
            yield prompt
        finally:
            server.kill()
            server.wait()


def write_chat(path, template, added=(), eos="<|im_end|>", keys=None, token_type=CONTROL):
    """A tiny model with this template, and these tokens besides <|endoftext|> and <|im_end|>."""
    base = byte_pairs()
    tokens = list(dict.fromkeys([*base["tokenizer.ggml.tokens"], *added]))
    types = base["tokenizer.ggml.token_type"]
    sizes = {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types + [token_type] * (len(tokens) - len(types)),
    }
    own = {"tokenizer.chat_template": template, "tokenizer.ggml.eos_token_id": tokens.index(eos)}
    return write_tiny("llama-3", path, sizes=sizes, keys=own | (keys or {}))


def request_of(conversation):
    """A conversation of ours, as a client would send it."""
    request = {
        "messages": conversation.messages,
        "add_generation_prompt": conversation.add_generation_prompt,
        "chat_template_kwargs": dict(conversation.variables),
    }
    return request | ({"tools": conversation.tools} if conversation.tools else {})
