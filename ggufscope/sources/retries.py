"""Which network faults are worth another try, and how long to wait before it."""

import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Event

import httpx2

from ggufscope.errors import SourceError

PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each further try of one request."""
# A server that asks for more than this has a limit that the user should hear about.
MAX_WAIT_SECONDS = 60

_TRY_LATER = "Check the address and the connection, or try again later."


class PassingFault(Exception):
    """A fault that may not happen again."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Retries:
    """The tries of one request: `while True: with retries.attempt(): return ...`."""

    def __init__(self, name: str, closed: Event) -> None:
        self._name = name
        self._closed = closed
        self._failures = 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Swallows a passing fault and pauses, until the tries are used up."""
        try:
            yield
        except PassingFault as fault:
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
        if wait > MAX_WAIT_SECONDS:
            message = f"{cause}, and asks for a wait of {wait:,.0f} seconds"
            raise SourceError(message, source=self._name, remedy="Try again then.") from None
        self._failures += 1
        if self._failures > len(PAUSES) or self._closed.wait(max(wait, PAUSES[self._failures - 1])):
            message = f"{cause}; gave up after {self._failures} tries"
            raise SourceError(message, source=self._name, remedy=_TRY_LATER) from None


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
