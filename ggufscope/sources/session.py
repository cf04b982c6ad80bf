"""HTTP requests: connections, redirects, timeouts, retries, and which host gets a token."""

import logging
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http.client import responses
from threading import Event, Lock, Thread
from typing import TypeVar

import httpx2

from ggufscope.errors import MissingSourceError, SourceError, UsageError
from ggufscope.version import __version__

PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each further try of one request."""
# The Hub counts requests in windows of 300 seconds: one whole window, and a margin.
MAX_WAIT_SECONDS = 360
MAX_WAIT_VARIABLE = "GGUFSCOPE_MAX_WAIT"

TRY_LATER = "Check the address and the connection, or try again later."


class UnreachableError(SourceError):
    """The server gave no usable answer, and may give one later."""


class TransientError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class _WaitNotice:
    """Logs one warning when several threads meet the same rate limit."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._quiet_until = 0.0

    def give(self, message: str, wait: float) -> None:
        with self._lock:
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + wait
                logging.getLogger(__name__).warning(message)


_NOTICE = _WaitNotice()


class Retries:
    """The tries of one request: `while True: with retries.attempt(): return ...`."""

    def __init__(self, name: str, closed: Event) -> None:
        self._name = name
        self._closed = closed
        self._failures = 0
        self._waited = 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Catch a transient error and pause, until the tries are used up."""
        try:
            yield
        except TransientError as fault:
            self._pause(str(fault), fault.wait)
        except httpx2.RequestError as error:
            self._pause(str(transport_error(error, self._name)), 0)

    def _pause(self, cause: str, wait: float) -> None:
        self._failures += 1
        if self._failures <= len(PAUSES):
            if wait > 0:
                self._accept(cause, wait)
            if not self._closed.wait(max(wait, PAUSES[self._failures - 1])):
                return
        message = f"{cause}; gave up after {self._failures} tries"
        raise UnreachableError(message, source=self._name, remedy=TRY_LATER) from None

    def _accept(self, cause: str, wait: float) -> None:
        """Announce a wait that the server asks for, or refuse it."""
        asked, most = f"{cause}, and asks for a wait of {wait:,.0f} s", _max_wait()
        self._waited += wait
        if self._waited > most:
            remedy = f"Try again then, or raise {MAX_WAIT_VARIABLE} from {most:,} seconds."
            raise UnreachableError(asked, source=self._name, remedy=remedy) from None
        _NOTICE.give(f"{self._name}: {asked}. Waiting; {MAX_WAIT_VARIABLE}=0 would not.", wait)


def _max_wait() -> int:
    text = os.environ.get(MAX_WAIT_VARIABLE, "").strip() or str(MAX_WAIT_SECONDS)
    if not (seconds := re.fullmatch(r"([0-9]{1,6}) ?s?", text)):
        message = f"{MAX_WAIT_VARIABLE} is '{text}', not a number of seconds below a million"
        raise UsageError(message, remedy="Write it as 600, or as 0 never to wait.") from None
    return int(seconds[1])


def requested_wait(headers: httpx2.Headers) -> float:
    """Seconds, from Retry-After in either form, or from the RateLimit header of the Hub."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return mktime_tz(date) - time.time()
    used_up = re.search(r"\br=0\s*;\s*t=([0-9]+)", headers.get("ratelimit", ""))
    return float(used_up[1]) if used_up else 0


def transport_error(error: Exception, name: str) -> TransientError:
    """Describe a failed request. Raise SourceError if the cause is a certificate.

    It goes by class names, since huggingface_hub's versions use requests, httpx and httpx2.
    Their other messages are not shown, as they can quote a header or a signed link.
    """
    if _is_untrusted(error):
        raise SourceError(
            "the server's certificate could not be verified",
            source=name,
            remedy="If a private authority signed it, name that in SSL_CERT_FILE.",
        ) from None
    kind = type(error).__name__
    if "Timeout" in kind:
        return TransientError("the server timed out")
    if kind in ("ConnectError", "ProxyError") and not isinstance(error, OSError):
        return TransientError(f"cannot connect: {error}")
    return TransientError("the connection failed or was dropped, or the answer was garbled")


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


TIMEOUT_SECONDS = 10.0
"""Of silence, as in huggingface_hub."""
MAX_REDIRECTS = 10
# A server that trickles never times out. Below this rate a header would take hours.
MIN_BYTES_PER_SECOND = 1024
# One each for connecting, for the handshake, and for the answer's headers.
_TIMEOUTS_BEFORE_BODY = 3

# Stores send other words here too, such as `aws-chunked` or `utf-8`, over unchanged bytes.
_COMPRESSED = re.compile(r"(?i)\b(gzip|deflate|br|zstd|compress)\b")
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501}


Result = TypeVar("Result")


class Session:
    """The connections that a model's shards or a repo's files share, across threads."""

    def __init__(self, timeout: float | None = None) -> None:
        self.timeout = timeout or TIMEOUT_SECONDS
        self._closed = Event()
        try:
            self._client = httpx2.Client(
                headers={"user-agent": f"ggufscope/{__version__}", "accept-encoding": "identity"},
                timeout=self.timeout,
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

    def get(
        self, url: httpx2.URL, headers: Mapping[str, str], name: str, resolve: bool = False
    ) -> httpx2.Response:
        """Follow any redirects, and return the response with its body unread. The caller closes it.

        With `resolve`, the final address is wanted for later requests too. httpx2 could follow
        redirects itself, but it reads each one's body, however long.
        """
        earlier: list[httpx2.Response] = []
        first = url
        for _ in range(MAX_REDIRECTS + 1):
            redirect = self._signed_redirect(url, name) if resolve else None
            response = redirect or self._send("GET", url, headers, name)
            if response.next_request is None:
                response.history = earlier
                return response
            response.close()
            earlier.append(response)
            url = _with_password(response.next_request.url, first)
        message = f"the server redirected more than {MAX_REDIRECTS} times"
        raise SourceError(message, source=name, remedy="Check the address.")

    def body(self, response: httpx2.Response) -> Iterator[bytes]:
        deadline = time.monotonic() + self.timeout
        for chunk in response.iter_raw():
            deadline += len(chunk) / MIN_BYTES_PER_SECOND
            if time.monotonic() > deadline:
                raise TransientError("the server sends too slowly")
            yield chunk

    def require_success(self, response: httpx2.Response, name: str) -> None:
        if response.status_code in _TRANSIENT_STATUSES:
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
        """Return the error for a status that another try will not change."""
        message = answered(response)
        if response.status_code in (404, 410):
            return MissingSourceError(message, source=name, remedy="Check the address.")
        if response.status_code in (401, 403):
            remedy = "Check that you have access. A signed link expires, and opens one file only."
            return SourceError(message, source=name, remedy=remedy)
        return SourceError(message, source=name, remedy="Check the address.")

    def credentials(self, url: httpx2.URL) -> dict[str, str]:
        """Return the headers for this address alone. It is called for each redirect."""
        return {}

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def signs_ranges(self, url: httpx2.URL) -> bool:
        """Whether this address may redirect to a link that serves only the range asked for."""
        return False

    def in_time(self, request: Callable[[], Result], name: str) -> Result:
        """Make a request with a deadline. Timeouts are for one read, so a trickle outlasts them."""
        answer: Future[Result] = Future()

        def send() -> None:
            try:
                answer.set_result(request())
            except BaseException as error:
                answer.set_exception(error)

        # If left behind, it ends with its connection or with the process.
        Thread(target=send, daemon=True).start()
        most = self.timeout * _TIMEOUTS_BEFORE_BODY
        try:
            return answer.result(most)
        except TimeoutError:
            message = f"the server took over {most:g} s to answer"
            raise UnreachableError(message, source=name, remedy=TRY_LATER) from None

    def _signed_redirect(self, url: httpx2.URL, name: str) -> httpx2.Response | None:
        """Ask for a redirect with no range. HEAD fetches nothing if the file is served directly."""
        if not self.signs_ranges(url):
            return None
        response = self._send("HEAD", url, {}, name)
        response.read()  # it is empty, and reading it keeps the connection open
        return response if response.next_request else None

    def _send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], name: str
    ) -> httpx2.Response:
        if self._closed.is_set():
            raise SourceError("it has been closed", source=name, remedy="Open it again.")
        if url.scheme not in ("http", "https") or not url.host:
            raise bad_address(name)
        try:
            request = self._client.build_request(
                method, url, headers={**headers, **self.credentials(url)}
            )
            return self.in_time(lambda: self._client.send(request, stream=True), name)
        except (httpx2.InvalidURL, ValueError, OverflowError):
            raise bad_address(name) from None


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
