"""Requests: connections, redirects, timeouts, and who is shown a token."""

import os
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import cache
from http.client import responses
from threading import Event, Thread

import httpx2

from ggufscope.errors import MissingSourceError, SourceError
from ggufscope.sources.retries import (
    TRY_LATER,
    Retries,
    TransientError,
    UnreachableError,
    requested_wait,
)
from ggufscope.version import __version__

TIMEOUT_SECONDS = 10.0
"""Of silence, as in huggingface_hub."""
MAX_REDIRECTS = 10
# A server that trickles never times out. Below this rate a header would take hours.
MIN_BYTES_PER_SECOND = 1024
# One each for connecting, for the handshake, and for the answer's headers.
_TIMEOUTS_BEFORE_BODY = 3

# Stores send other words here too, such as `aws-chunked` or `utf-8`, over unchanged bytes.
_COMPRESSED = re.compile(r"(?i)\b(gzip|deflate|br|zstd|compress)\b")
_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501}


class Session:
    """Shared by the shards of a model, or the files of a repo, and by their threads."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout or TIMEOUT_SECONDS
        self._closed = Event()
        try:
            self._client = httpx2.Client(
                headers={"user-agent": f"ggufscope/{__version__}", "accept-encoding": "identity"},
                timeout=self._timeout,
                verify=_trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
            )
        except (ImportError, OSError, ValueError, httpx2.InvalidURL):
            raise SourceError(
                "the proxy or certificate settings cannot be used",
                remedy="Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE. "
                "A SOCKS proxy needs the socksio package.",
            ) from None

    def retries(self, name: str) -> Retries:
        return Retries(name, self._closed)

    def get(self, url: httpx2.URL, headers: Mapping[str, str], name: str) -> httpx2.Response:
        """The answer at the end of any redirects, with its body unread. The caller closes it.

        The library would follow redirects too, but reads each one's body, however long.
        """
        earlier: list[httpx2.Response] = []
        first = url
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(url, headers, name)
            if response.next_request is None:
                response.history = earlier
                return response
            response.close()
            earlier.append(response)
            url = _with_password(response.next_request.url, first)
        message = f"the server redirected more than {MAX_REDIRECTS} times"
        raise SourceError(message, source=name, remedy="Check the address.")

    def body(self, response: httpx2.Response) -> Iterator[bytes]:
        deadline = time.monotonic() + self._timeout
        for chunk in response.iter_raw():
            deadline += len(chunk) / MIN_BYTES_PER_SECOND
            if time.monotonic() > deadline:
                raise TransientError("the server sends too slowly")
            yield chunk

    def require_success(self, response: httpx2.Response, name: str) -> None:
        if response.status_code in _PASSING_STATUSES:
            raise TransientError(answered(response), requested_wait(response.headers))
        if response.status_code not in (200, 206):
            raise self.refusal(response, name)
        if _COMPRESSED.search(response.headers.get("content-encoding", "")):
            raise SourceError(
                "the server compressed its answer, though asked not to",
                source=name,
                remedy="Download the file, and name that.",
            )

    def refusal(self, response: httpx2.Response, name: str) -> SourceError:
        """What a status that another try will not change means."""
        message = answered(response)
        if response.status_code in (404, 410):
            return MissingSourceError(message, source=name, remedy="Check the address.")
        if response.status_code in (401, 403):
            remedy = "Check that you have access. A signed link expires, and opens one file only."
            return SourceError(message, source=name, remedy=remedy)
        return SourceError(message, source=name, remedy="Check the address.")

    def credentials(self, url: httpx2.URL) -> dict[str, str]:
        """Headers for this address alone. Asked anew at each step of a redirect."""
        return {}

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _send(self, url: httpx2.URL, headers: Mapping[str, str], name: str) -> httpx2.Response:
        if self._closed.is_set():
            raise SourceError("it has been closed", source=name, remedy="Open it again.")
        if url.scheme not in ("http", "https") or not url.host:
            raise bad_address(name)
        try:
            request = self._client.build_request(
                "GET", url, headers={**headers, **self.credentials(url)}
            )
            return self._headers_in_time(request, name)
        except (httpx2.InvalidURL, ValueError, OverflowError):
            raise bad_address(name) from None

    def _headers_in_time(self, request: httpx2.Request, name: str) -> httpx2.Response:
        """The library's timeouts are for one read, so a trickle of headers would outlast them."""
        answer: Future[httpx2.Response] = Future()

        def send() -> None:
            try:
                answer.set_result(self._client.send(request, stream=True))
            except BaseException as error:
                answer.set_exception(error)

        # If left behind, it ends when the session closes its connection.
        Thread(target=send, daemon=True).start()
        most = self._timeout * _TIMEOUTS_BEFORE_BODY
        try:
            return answer.result(most)
        except TimeoutError:
            message = f"the server took over {most:g} s to send the headers of its answer"
            raise UnreachableError(message, source=name, remedy=TRY_LATER) from None


def origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _with_password(url: httpx2.URL, first: httpx2.URL) -> httpx2.URL:
    """A link's password follows a redirect to the same server, or to its https form."""
    own = origin(url) in (origin(first), ("https", *origin(first)[1:]))
    return url.copy_with(userinfo=first.userinfo) if own and not url.userinfo else url


@cache
def _trust(*settings: str | None) -> ssl.SSLContext:
    """Loading certificates takes longer than reading a header: do it once for each setting."""
    return httpx2.create_ssl_context()


def answered(response: httpx2.Response) -> str:
    """The standard phrase, not the server's own words, which may quote a secret."""
    status = response.status_code
    return f"the server answered {status} {responses.get(status, '')}".rstrip()


def parse_url(text: str, name: str) -> httpx2.URL:
    try:
        return httpx2.URL(text)
    except (httpx2.InvalidURL, ValueError):
        raise bad_address(name) from None


def bad_address(name: str) -> SourceError:
    message = "this address, or one that it redirects to, is not a valid http or https one"
    return SourceError(message, source=name, remedy="Check the address.")
