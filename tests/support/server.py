"""A web server on loopback that serves ranges as RFC 9110 says, and can be told to misbehave."""

import re
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

_PIECE = 2**16


@dataclass
class Request:
    path: str
    query: str
    headers: dict
    time: float
    sent: int = 0
    """Bytes of body handed to the network."""


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    drop_after: int | None = None
    """Close the connection after so many bytes of body; at -1, before the status line."""
    length: bool = True
    """Whether to state the body's length. If not, closing the connection ends it."""
    piece: int = _PIECE
    pause: float = 0
    """Seconds before each piece of the body."""
    endless_headers: bool = False


class Server:
    """`files` maps paths to bytes. `faults` change the next answers, one each; `always`, all."""

    def __init__(self):
        self.files = {}
        self.ranges = True
        self.faults = []
        self.always = None
        self.requests = []
        self.connections = []
        self.stopped = threading.Event()
        self._server = _Listener(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, *paths):
        """Serve these local files by their names. Gives the first one's URL."""
        for path in paths:
            self.files[f"/{path.name}"] = path.read_bytes()
        return f"{self.url}/{paths[0].name}"

    @property
    def sent(self):
        return sum(request.sent for request in self.requests)

    def answer(self, request):
        # As the Hub's storage does with a link that was resolved with a range.
        signed = parse_qs(request.query).get("SignedRange")
        if signed and signed != [request.headers.get("range")]:
            return Answer(403, body=b"Auth failed: invalid range")
        if request.path not in self.files:
            return Answer(404, body=b"Not found")
        return self.file_answer(request, self.files[request.path])

    def file_answer(self, request, data):
        headers = {"ETag": _etag(data)}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not (asked and self.ranges):
            return Answer(200, headers, data)
        first, last = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
        if first > last:
            return Answer(416, {"Content-Range": f"bytes */{len(data)}"})
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return Answer(206, headers, data[first : last + 1])


@lru_cache(maxsize=4)
def _etag(data):
    return f'"{zlib.crc32(data):x}"'


class _Listener(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.connections.append(self.client_address)
        with suppress(ConnectionError):  # the client leaves once it has what it needs
            super().handle()

    def do_GET(self):
        owner = self.server.owner
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(unquote(path), query, headers, time.monotonic())
        owner.requests.append(request)
        answer = owner.answer(request)
        if fault := owner.faults.pop(0) if owner.faults else owner.always:
            answer = fault(answer)
        self.close_connection = answer.drop_after is not None or not answer.length
        if answer.drop_after != -1:
            self._send(request, answer)

    def do_HEAD(self):
        self.do_GET()

    def _send(self, request, answer):
        self.send_response(answer.status)
        if answer.endless_headers:
            self.flush_headers()
            while not self.server.owner.stopped.wait(answer.pause):
                self.wfile.write(b"x")
            return
        length = {"Content-Length": len(answer.body)} if answer.length else {}
        for name, value in (length | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        body = memoryview(answer.body)[: 0 if self.command == "HEAD" else answer.drop_after]
        for start in range(0, len(body), answer.piece):
            if self.server.owner.stopped.wait(answer.pause):
                return
            piece = body[start : start + answer.piece]
            request.sent += len(piece)
            self.wfile.write(piece)

    def log_message(self, *arguments):
        pass
