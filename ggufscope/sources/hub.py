"""A repo on Hugging Face and its files, read from the Hub or from the local cache."""

import logging
import posixpath
import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import httpx2
import huggingface_hub
from huggingface_hub import constants, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from ggufscope.errors import MissingSourceError, SourceError, UsageError
from ggufscope.sources.base import Folder, Source, stale_copies_allowed
from ggufscope.sources.http import FIRST_BYTES, SIBLING_FIRST_BYTES, HttpSource
from ggufscope.sources.hub_names import HubName, choose_model, models_among, parse_hub_name
from ggufscope.sources.local import LocalSource
from ggufscope.sources.names import display_name, has_gguf_suffix
from ggufscope.sources.session import (
    Session,
    TransientError,
    UnreachableError,
    answered,
    origin,
    parse_url,
    transport_error,
)
from ggufscope.sources.stores import sha256_in_name

# The Hub advises at most 100,000 files in a repo. Folders count here too.
MAX_ENTRIES = 200_000
_ENTRIES_PER_PAGE = 1000
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


Result = TypeVar("Result")


class HubSession(Session):
    """Requests to the Hub, with the token and the endpoint that huggingface_hub is set to."""

    def __init__(self, repo_page: str) -> None:
        self._hub = origin(parse_url(constants.ENDPOINT, "HF_ENDPOINT"))
        self._page = repo_page
        self.token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else _stored_token()
        super().__init__(constants.HF_HUB_DOWNLOAD_TIMEOUT)

    def credentials(self, url: httpx2.URL) -> dict[str, str]:
        is_hub = origin(url) == self._hub
        return {"authorization": f"Bearer {self.token}"} if self.token and is_hub else {}

    def signs_ranges(self, url: httpx2.URL) -> bool:
        """True of a /resolve/ address on any host, since a mirror may redirect to the Hub."""
        return "/resolve/" in url.path

    def call(self, function: Callable[[], Result], name: str) -> Result:
        """Call huggingface_hub with a deadline, and turn its errors into ours."""
        try:
            return self.in_time(function, name)
        except SourceError:
            raise
        except HfHubHTTPError as error:
            # The type of its response differs between versions.
            status, headers = error.response.status_code, error.response.headers
            response = httpx2.Response(
                status,
                headers=httpx2.Headers(dict(headers), encoding="utf-8"),
                request=httpx2.Request("GET", constants.ENDPOINT),
            )
            self.require_success(response, name)
            raise
        except HFValidationError:
            message = "this is not a valid name for a repo"
            raise UsageError(message, source=name, remedy="Check its spelling.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _bad_listing("is not a list of files", name) from None
        except Exception as error:
            raise transport_error(error, name) from None

    def refusal(self, response: httpx2.Response, name: str) -> SourceError:
        if origin(response.url) != self._hub:
            message = f"{answered(response)} after the Hub redirected to it"
            return SourceError(message, source=name, remedy="Try again later.")
        error, message, remedy = self._explain(response)
        return error(message, source=name, remedy=remedy)

    def _explain(self, response: httpx2.Response) -> tuple[type[SourceError], str, str]:
        """Map the Hub's error codes, for huggingface_hub's requests and for our range requests."""
        status, code = response.status_code, response.headers.get("x-error-code")
        words = response.headers.get("x-error-message", "")
        if code == "GatedRepo":
            then = " with the account that your token is for" if self.token else f", then {_LOG_IN}"
            return SourceError, "the repo is gated", f"Ask for access at {self._page}{then}."
        if code == "RevisionNotFound":
            return MissingSourceError, "the repo has no such revision", "Check the part after @."
        if code == "EntryNotFound":
            remedy = "`ggufscope ls` with the repo's name lists its models."
            return MissingSourceError, "the repo has no such file", remedy
        if words.startswith("Invalid credentials"):
            return SourceError, "the Hub rejected your token", f"Make a new one, and {_LOG_IN}."
        if words.startswith("Access to this resource is disabled"):
            return SourceError, "the Hub has disabled the repo", "Look for another copy."
        # The Hub gives one answer for both, so as not to reveal a private repo.
        if code == "RepoNotFound" or status == 401:
            access = "use a token that may read it" if self.token else _LOG_IN
            remedy = f"Check the name or, if it is private, {access}."
            return MissingSourceError, "the repo does not exist, or is private", remedy
        if status == 403:
            remedy = "Check that your token may read this repo, and that no proxy blocks it."
            return SourceError, answered(response), remedy
        error = MissingSourceError if status == 404 else SourceError
        return error, answered(response), "Check the name, and HF_ENDPOINT if it is set."


def _bad_listing(why: str, name: str) -> SourceError:
    remedy = "Check HF_ENDPOINT, and any proxy or sign-in page on the way."
    return SourceError(f"the Hub's answer {why}", source=name, remedy=remedy)


def _stored_token() -> str | None:
    """Return the user's token. Errors are not quoted, since they may contain it."""
    remedy = f"Get a new one, and {_LOG_IN}."
    try:
        token = get_token()
    except Exception as error:  # it reads files, and may ask an identity provider
        message = f"the Hugging Face token cannot be read ({type(error).__name__})"
        raise SourceError(message, remedy=remedy) from None
    if token and not (token.isascii() and token.isprintable()):
        raise SourceError("the Hugging Face token has characters that no token has", remedy=remedy)
    return token


class Repo(Folder):
    """A repo at one revision, or a folder in it."""

    def __init__(self, place: HubName, name: str) -> None:
        self.name = name
        self.place = place
        self._sha256: dict[str, str | None] = {}
        """By path. `_list` fills it."""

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

    def checksums(self) -> dict[str, str]:
        """Return each file's SHA-256, by path. The Hub lists none for a file kept in Git itself."""
        found = ((path, self._sha256.get(path) or "") for path in self.paths)
        return {path: sha256 for path, sha256 in found if re.fullmatch("[0-9a-f]{64}", sha256)}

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
        self._sha256 = {f.relative_to(self._snapshot).as_posix(): sha256_in_name(f) for f in files}
        return list(self._sha256)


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
        retries = self.session.retries(self.name)
        while True:
            with retries.attempt():
                return self._list_once()

    def _list_once(self) -> list[str]:
        place, session = self.place, self.session
        api = huggingface_hub.HfApi(constants.ENDPOINT, token=session.token or False)
        # The pages do not name their commit. This request also tells of a rate limit.
        describe = partial(
            api.repo_info,
            place.repo,
            repo_type=place.kind,
            revision=self.commit or place.revision,
            timeout=session.timeout,
            expand=["sha"],  # type: ignore[arg-type]  # it is annotated as one name
        )
        self.commit = session.call(describe, self.name).sha
        revision = self.commit or place.revision
        tree = iter(
            api.list_repo_tree(place.repo, repo_type=place.kind, revision=revision, recursive=True)
        )
        entries = []
        try:
            while page := session.call(lambda: list(islice(tree, _ENTRIES_PER_PAGE)), self.name):
                entries += page
                if len(entries) > MAX_ENTRIES:
                    raise _bad_listing(f"lists over {MAX_ENTRIES:,} files and folders", self.name)
        except UnreachableError as error:  # huggingface_hub may be waiting out a rate limit
            raise TransientError(error.message) from None
        files = (one for one in entries if isinstance(one, huggingface_hub.hf_api.RepoFile))
        self._sha256 = {str(f.path): str(f.lfs.sha256) if f.lfs else None for f in files}
        return list(self._sha256)


class _HubSource(HttpSource):
    def __init__(self, repo: _OnlineRepo, path: str, name: str, first_bytes: int) -> None:
        self._repo = repo
        self._path = path
        super().__init__(repo.session, repo.url(path), name, first_bytes)

    def sibling(self, filename: str) -> Source:
        path = posixpath.join(posixpath.dirname(self._path), filename)
        return _HubSource(self._repo, path, self._repo.place.spelled(path), SIBLING_FIRST_BYTES)

    def _resolved(self, response: httpx2.Response) -> None:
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
    try:
        # With every file ignored, it gives the snapshot's folder however little that holds.
        folder = huggingface_hub.snapshot_download(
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
        _accept_cached(error, cached, whole)
        return _as_folder(cached)


def open_hub_file(place: HubName, name: str) -> Source:
    try:
        return _named_file(open_repo(place, name))
    except UnreachableError as error:
        if cached := _cached_repo(place, display_name(name)):
            with suppress(MissingSourceError):
                source = _named_file(cached)
                _accept_cached(error, cached, whole=False)
                return source
        raise


def repo_checksums(name: str) -> dict[str, str] | None:
    """Return the listed SHA-256 of each file that a name covers, by path.

    None if the name is that of a file which is no model, such as a list of checksums.
    """
    if not (place := parse_hub_name(name)):
        return None
    with closing(open_repo(place, name)) as repo:
        if repo.paths == [place.path] and not has_gguf_suffix(place.path):
            return None
        if found := repo.checksums():
            return found
    remedy = f"If the repo is gated, ask for access and {_LOG_IN}. Or name a sha256sum file."
    raise SourceError("the listing has no checksums", source=repo.name, remedy=remedy)


def _accept_cached(error: UnreachableError, repo: _CachedRepo, whole: bool) -> None:
    """Warn that the cache stands in for the Hub, or raise the error if it must not."""
    if whole or not stale_copies_allowed():
        error.remedy += (
            " HF_HUB_OFFLINE=1 reads the local cache's copy, which may be partial or out of date."
        )
        raise error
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
