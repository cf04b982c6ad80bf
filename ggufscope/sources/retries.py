"""Which network faults are worth another try, and how long to wait before it."""

import logging
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Event, Lock

import httpx2

from ggufscope.errors import SourceError, UsageError

PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each further try of one request."""
# The Hub counts requests in windows of 300 seconds: one whole window, and a margin.
MAX_WAIT_SECONDS = 360
MAX_WAIT_VARIABLE = "GGUFSCOPE_MAX_WAIT"

TRY_LATER = "Check the address and the connection, or try again later."


class UnreachableError(SourceError):
    """The server gave no usable answer, and may give one later."""


class TransientError(Exception):
    """A fault that may not happen again."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class _WaitNotice:
    """Threads that meet one rate limit together say so once."""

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
        """Swallows a passing fault and pauses, until the tries are used up."""
        try:
            yield
        except TransientError as fault:
            self._pause(str(fault), fault.wait)
        except httpx2.RequestError as error:
            if _is_untrusted(error):
                raise SourceError(
                    "the server's certificate could not be verified",
                    source=self._name,
                    remedy="If a private authority signed it, name that in SSL_CERT_FILE.",
                ) from None
            self._pause(_in_words(error), 0)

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


def _in_words(error: httpx2.RequestError) -> str:
    # The library's other messages can quote a header or a signed link.
    if isinstance(error, httpx2.TimeoutException):
        return "the server timed out"
    if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
        return f"cannot connect: {error}"
    return "the connection was dropped, or the answer was garbled"


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
