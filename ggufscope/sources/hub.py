"""A repo on Hugging Face and its files; without the Hub, what the local cache has of them."""

import json
import logging
import posixpath
from abc import abstractmethod
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import httpx2
from huggingface_hub import constants

from ggufscope.errors import MissingSourceError, SourceError
from ggufscope.sources.base import Folder, Source
from ggufscope.sources.http import FIRST_BYTES, SIBLING_FIRST_BYTES, HttpSource
from ggufscope.sources.hub_choice import choose_model, models_among
from ggufscope.sources.hub_names import HubName
from ggufscope.sources.hub_session import HubSession
from ggufscope.sources.local import LocalSource
from ggufscope.sources.names import display_name, has_gguf_suffix
from ggufscope.sources.retries import UnreachableError
from ggufscope.sources.session import parse_url
from ggufscope.text import byte_size

# The Hub allows a repo 100,000 files, whose names take a few MiB.
MAX_LISTING_BYTES = 64 * 2**20


class Repo(Folder):
    """A repo at one revision. As a folder it is the one that its name's path leads to."""

    def __init__(self, place: HubName, name: str) -> None:
        self.name = name
        self.place = place

    @cached_property
    def paths(self) -> list[str]:
        """Every file at or below the name's path, from the repo's root."""
        below = f"{self.place.path}/".lstrip("/")
        paths = sorted(path for path in self._list() if f"{path}/".startswith(below))
        if below and not paths:
            remedy = f"`ggufscope ls {self.place.spelled()}` lists its models."
            raise MissingSourceError("the repo has no such file", source=self.name, remedy=remedy)
        return paths

    def filenames(self) -> list[str]:
        places = map(posixpath.split, self.paths)
        return [filename for folder, filename in places if folder == self.place.path]

    def open(self, filename: str) -> Source:
        path = posixpath.join(self.place.path, filename)
        return self.open_path(path, self.place.spelled(path))

    def models(self) -> list[str]:
        return [self.place.spelled(path) for path in models_among(self.paths)]

    @abstractmethod
    def open_path(self, path: str, name: str) -> Source:
        """The file at a path from the repo's root."""

    @abstractmethod
    def _list(self) -> list[str]: ...


class _CachedRepo(Repo):
    def __init__(self, place: HubName, name: str, snapshot: Path) -> None:
        super().__init__(place, name)
        self._snapshot = snapshot
        self.commit = snapshot.name

    def open_path(self, path: str, name: str) -> Source:
        return LocalSource(self._snapshot / path, name)

    def _list(self) -> list[str]:
        files = (path for path in self._snapshot.rglob("*") if path.is_file())
        return [path.relative_to(self._snapshot).as_posix() for path in files]


class _OnlineRepo(Repo):
    def __init__(self, place: HubName, name: str) -> None:
        super().__init__(place, name)
        self._page = f"{constants.ENDPOINT}/{place.prefix}{place.repo}"
        self.session = HubSession(display_name(self._page))
        self.commit: str | None = None
        """From the first answer, so that a push meanwhile cannot mix two revisions."""

    def url(self, path: str) -> httpx2.URL:
        revision = quote(self.commit or self.place.revision or "main", safe="")
        file = quote(path, errors="replace")
        return parse_url(f"{self._page}/resolve/{revision}/{file}", self.name)

    def open_path(self, path: str, name: str) -> Source:
        return _HubSource(self, path, name, FIRST_BYTES)

    def close(self) -> None:
        self.session.close()

    def _list(self) -> list[str]:
        address = f"{constants.ENDPOINT}/api/{self.place.kind}s/{self.place.repo}"
        if revision := self.commit or self.place.revision:
            address += f"/revision/{quote(revision, safe='')}"
        answer = self._fetch(parse_url(address, self.name))
        try:
            info = json.loads(answer)
            self.commit = str(info.get("sha") or "") or None
            return [str(file["rfilename"]) for file in info["siblings"]]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._no_listing("is not a list of files") from None

    def _fetch(self, url: httpx2.URL) -> bytearray:
        retries = self.session.retries(self.name)
        while True:
            with retries.attempt(), closing(self.session.get(url, {}, self.name)) as response:
                self.session.require_success(response, self.name)
                answer = bytearray()
                for chunk in self.session.body(response):
                    answer += chunk
                    if len(answer) > MAX_LISTING_BYTES:
                        raise self._no_listing(f"is over {byte_size(MAX_LISTING_BYTES)} long")
                return answer

    def _no_listing(self, why: str) -> SourceError:
        remedy = "Check HF_ENDPOINT, and any proxy or sign-in page on the way."
        return SourceError(f"the Hub's answer {why}", source=self.name, remedy=remedy)


class _HubSource(HttpSource):
    def __init__(self, repo: _OnlineRepo, path: str, name: str, first_bytes: int) -> None:
        self._repo = repo
        self._path = path
        super().__init__(repo.session, repo.url(path), name, first_bytes)

    def sibling(self, filename: str) -> Source:
        path = posixpath.join(posixpath.dirname(self._path), filename)
        return _HubSource(self._repo, path, self._repo.place.spelled(path), SIBLING_FIRST_BYTES)

    def _arrived(self, response: httpx2.Response) -> None:
        for step in (*response.history, response):
            self._repo.commit = self._repo.commit or step.headers.get("x-repo-commit")
        self._url = self._repo.url(self._path)
        self._location = response.url if response.history else self._url


def open_repo(place: HubName, name: str) -> Repo:
    name = display_name(name)
    if not constants.HF_HUB_OFFLINE:
        return _OnlineRepo(place, name)
    if cached := _cached_repo(place, name):
        return cached
    message = "offline mode is on, and this is not in the Hugging Face cache"
    raise SourceError(message, source=name, remedy="Unset HF_HUB_OFFLINE to read it from the Hub.")


def _cached_repo(place: HubName, name: str) -> _CachedRepo | None:
    """None if the cache has nothing at the name's path."""
    from huggingface_hub import snapshot_download

    try:
        # With every file ignored, it gives the snapshot's folder however little that holds.
        folder = snapshot_download(
            place.repo,
            repo_type=place.kind,
            revision=place.revision,
            local_files_only=True,
            ignore_patterns="*",
        )
        snapshot = Path(folder)
        return _CachedRepo(place, name, snapshot) if (snapshot / place.path).exists() else None
    except (OSError, ValueError):
        return None


def open_hub_folder(place: HubName, name: str, whole: bool) -> Repo | None:
    """None if the name means one file."""
    if place.quant or has_gguf_suffix(place.path):
        return None
    try:
        return _as_folder(open_repo(place, name))
    except UnreachableError as error:
        if not (cached := _cached_repo(place, display_name(name))):
            raise
        if whole:
            error.remedy += " HF_HUB_OFFLINE=1 reads the part of it that the local cache holds."
            raise
        _say_cached(error, cached)
        return _as_folder(cached)


def open_hub_file(place: HubName, name: str) -> Source:
    try:
        return _named_file(open_repo(place, name))
    except UnreachableError as error:
        if cached := _cached_repo(place, display_name(name)):
            with suppress(MissingSourceError):
                source = _named_file(cached)
                _say_cached(error, cached)
                return source
        raise


def _say_cached(error: UnreachableError, repo: _CachedRepo) -> None:
    logging.getLogger(__name__).warning(
        f"{repo.name}: {error.cause}. Reading the local cache's copy of commit "
        f"{repo.commit[:7]} instead, which may be out of date."
    )


def _as_folder(repo: Repo) -> Repo | None:
    is_folder = False
    try:
        is_folder = repo.paths != [repo.place.path]
    finally:
        if not is_folder:
            repo.close()
    return repo if is_folder else None


def _named_file(repo: Repo) -> Source:
    place = repo.place
    try:
        if has_gguf_suffix(place.path) or repo.paths == [place.path]:
            source = repo.open_path(place.path, repo.name)
        else:
            path = choose_model(repo.paths, place.quant, repo.name)
            source = repo.open_path(path, place.spelled(path))
    except BaseException:
        repo.close()
        raise
    if isinstance(source, HttpSource):
        source.owns_session = True
    return source
