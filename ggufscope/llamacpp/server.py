"""Runs llama-server on loopback, for what the other programs cannot do: take ids, and embed."""

import http.client
import json
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ggufscope.llamacpp.processes import Argument, Running
from ggufscope.llamacpp.programs import LlamaCpp, RunError, failure, start
from ggufscope.text import shorten

PROGRAM = "llama-server"
_HOST = "127.0.0.1"
_POLL_SECONDS = 0.02
_EXIT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Server:
    model: Path
    running: Running
    port: int
    key: str

    def post(self, path: str, body: object) -> Any:
        try:
            status, answer = self._request("POST", path, json.dumps(body))
        except (OSError, http.client.HTTPException):
            raise failure(PROGRAM, self.model, self.running.wait(_EXIT_SECONDS)) from None
        if status != HTTPStatus.OK:
            said = shorten(answer.decode(errors="replace"), 200)
            cause = f"{PROGRAM} refused the request: {said}"
            raise RunError(cause, source=str(self.model), remedy="`ggufscope check` may say why.")
        return json.loads(answer.decode(errors="replace"))

    def wait_until_ready(self) -> None:
        while self.running.process.poll() is None:
            try:
                if self._request("GET", "/health", None)[0] == HTTPStatus.OK:
                    return
            except (OSError, http.client.HTTPException):
                pass  # it is not listening yet
            time.sleep(_POLL_SECONDS)
        raise failure(PROGRAM, self.model, self.running.wait())

    def _request(self, method: str, path: str, body: str | None) -> tuple[int, bytes]:
        # http.client, unlike httpx, never goes through a proxy.
        connection = http.client.HTTPConnection(_HOST, self.port)
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.key}"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@contextmanager
def serving(llama: LlamaCpp, model: Path, *arguments: Argument) -> Iterator[Server]:
    """Serve a model on a free port, with a key so that no other user of the machine can ask it."""
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    key = secrets.token_hex(16)
    flags: tuple[Argument, ...] = ("--host", _HOST, "--port", port, "-np", 1, "--no-warmup")
    # The model's own chat template is not needed, and a bad one would stop the server.
    flags += ("--no-jinja", "--chat-template", "chatml", "--cache-ram", 0, *arguments)
    with start(llama.require(PROGRAM), "-m", model, *flags, LLAMA_API_KEY=key) as running:
        server = Server(model, running, port, key)
        server.wait_until_ready()
        yield server
