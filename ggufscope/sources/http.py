"""A file on a web server, read by range requests."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from urllib.parse import quote, unquote

import httpx2

from ggufscope.errors import SourceError
from ggufscope.sources.base import Source, changed
from ggufscope.sources.names import display_name
from ggufscope.sources.session import Session, parse_url

FIRST_BYTES = 2**20
"""What opening a file fetches, to learn its size and start on its header."""
SIBLING_FIRST_BYTES = 2**16
"""Further shards have small headers, and there may be a thousand of them."""

_CONTENT_RANGE = re.compile(r"(?i)bytes ([0-9]{1,20})-([0-9]{1,20})/([0-9]{1,20})")
_EXPIRED = (400, 401, 403, 404, 410)
_DOWNLOAD = "Download the file, and name that."


class HttpSource(Source):
    """Follows redirects once, and checks that every response is for the same file."""

    remote = True

    def __init__(
        self, session: Session, url: httpx2.URL, name: str, first_bytes: int = FIRST_BYTES
    ) -> None:
        self.name = name
        self.filename = _filename(url)
        self.size = None
        self.owns_session = False
        """Whether closing this closes the connections that it shares with its siblings."""
        self._session = session
        self._url = url
        self._location: httpx2.URL | None = None
        """Where the redirects led."""
        self._version: str | None = None
        self._ranges = True
        # A server that ignores ranges answers with the whole file, and the header is read on
        # from that one answer.
        self._first_answer = self._chunks(0, first_bytes, opening=True)
        self._start = _gather(self._first_answer, first_bytes)
        if self._ranges:
            self._start += b"".join(self._first_answer)  # nothing, but frees the connection

    def read_ahead(self, offset: int, least: int, most: int) -> bytes:
        if offset + least <= len(self._start):
            return self._start[offset:]
        if self._ranges:
            return self.read_up_to(offset, most)
        parts = [self._start[offset:]]
        parts.append(_gather(self._first_answer, least - len(parts[0])))
        return b"".join(parts)

    def end_header(self) -> None:
        self._first_answer.close()

    def read_up_to(self, offset: int, size: int) -> bytes:
        end = offset + size if self.size is None else min(offset + size, self.size)
        cached = self._start[offset:end]
        offset += len(cached)
        return b"".join([cached, *self._chunks(offset, end)]) if offset < end else cached

    def sibling(self, filename: str) -> Source:
        path, mark, query = self._url.raw_path.partition(b"?")
        beside = path.rpartition(b"/")[0] + b"/" + quote(filename).encode()
        url = self._url.copy_with(raw_path=beside + mark + query)
        return HttpSource(self._session, url, display_name(str(url)), SIBLING_FIRST_BYTES)

    def close(self) -> None:
        self.end_header()
        if self.owns_session:
            self._session.close()

    def _chunks(self, offset: int, end: int, opening: bool = False) -> Generator[bytes, None, None]:
        """The bytes of a range. After a dropped connection, only the rest is asked for."""
        retries = self._session.retries(self.name)
        while offset < end or not self._ranges:
            with retries.attempt(), closing(self._request(offset, end)) as response:
                if opening and response.status_code == 416 and not offset:
                    self.size = 0
                    return
                for chunk in self._checked_body(response, offset, end, opening):
                    offset += len(chunk)
                    yield chunk
                return

    def _request(self, offset: int, end: int) -> httpx2.Response:
        headers = {"range": f"bytes={offset}-{end - 1}"} if offset < end else {}
        if location := self._location:
            response = self._session.get(location, headers, self.name)
            if location == self._url or response.status_code not in _EXPIRED:
                return response
            response.close()  # a signed link lasts about an hour, and a scan can take longer
        response = self._session.get(self._url, headers, self.name, resolve=True)
        if response.is_success:
            self._resolved(response)
        return response

    def _resolved(self, response: httpx2.Response) -> None:
        self._location = response.url

    def _checked_body(
        self, response: httpx2.Response, offset: int, end: int, opening: bool
    ) -> Iterator[bytes]:
        if response.status_code == 416:
            raise changed(self.name)
        self._session.require_success(response, self.name)
        if response.status_code == 206 and (self._ranges or not opening):
            return self._range_body(response, offset, end)
        length = response.headers.get("content-length")
        self._require_same_file(response, int(length) if length else None)
        if not opening or response.status_code == 206:
            raise SourceError(
                "the server ignores range requests, so only the header can be read",
                source=self.name,
                remedy="Download the file, or pipe it in from `curl -L` and name - instead.",
            )
        self._ranges = False
        return self._whole_body(response, offset)

    def _range_body(self, response: httpx2.Response, offset: int, end: int) -> Iterator[bytes]:
        stated = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
        if not stated:
            raise self._wrong_range(offset, end, "did not say which it sent, or of how many")
        first, last, size = map(int, stated.groups())
        self._require_same_file(response, size)
        end = min(end, size)
        if (first, last) != (offset, end - 1):
            raise self._wrong_range(offset, end, f"sent {first:,} to {last:,}")
        received = 0
        for chunk in self._session.body(response):
            received += len(chunk)
            if received > end - offset:
                raise self._wrong_range(offset, end, "sent more")
            yield chunk
        if received < end - offset:
            raise self._wrong_range(offset, end, f"sent only {received:,} of them")

    def _whole_body(self, response: httpx2.Response, offset: int) -> Iterator[bytes]:
        position = 0
        for chunk in self._session.body(response):
            yield chunk[max(0, offset - position) :]
            position += len(chunk)
        self.size = position

    def _require_same_file(self, response: httpx2.Response, size: int | None) -> None:
        headers = response.headers
        version = headers.get("etag", "").removeprefix("W/") or headers.get("last-modified")
        self._version = self._version or version
        self.size = size if self.size is None else self.size
        if version not in (None, self._version) or size not in (None, self.size):
            raise changed(self.name)

    def _wrong_range(self, offset: int, end: int, what: str) -> SourceError:
        message = (
            f"the server was asked for the range of bytes {offset:,} to {end - 1:,}, but {what}"
        )
        return SourceError(message, source=self.name, remedy=_DOWNLOAD)


def open_url(text: str) -> Source:
    name = display_name(text)
    url = parse_url(text, name)
    session = Session()
    try:
        source = HttpSource(session, url, name)
    except BaseException:
        session.close()
        raise
    source.owns_session = True
    return source


def _filename(url: httpx2.URL) -> str:
    return unquote(url.raw_path.partition(b"?")[0].rpartition(b"/")[2])


def _gather(chunks: Iterator[bytes], least: int) -> bytes:
    gathered = bytearray()
    while len(gathered) < least and (chunk := next(chunks, None)) is not None:
        gathered += chunk
    return bytes(gathered)
