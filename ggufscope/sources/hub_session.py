"""Requests to Hugging Face, with the token and the endpoint that huggingface_hub is set to."""

import httpx2
from huggingface_hub import constants, get_token

from ggufscope.errors import MissingSourceError, SourceError
from ggufscope.sources.session import Session, answered, origin, parse_url

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class HubSession(Session):
    """huggingface_hub's own requests are not used: they differ in their retries and timeouts."""

    def __init__(self, repo_page: str) -> None:
        self._hub = origin(parse_url(constants.ENDPOINT, "HF_ENDPOINT"))
        self._page = repo_page
        self._token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else _stored_token()
        super().__init__(constants.HF_HUB_DOWNLOAD_TIMEOUT)

    def credentials(self, url: httpx2.URL) -> dict[str, str]:
        is_hub = origin(url) == self._hub
        return {"authorization": f"Bearer {self._token}"} if self._token and is_hub else {}

    def refusal(self, response: httpx2.Response, name: str) -> SourceError:
        if origin(response.url) != self._hub:
            message = f"{answered(response)} after the Hub redirected to it"
            return SourceError(message, source=name, remedy="Try again later.")
        error, message, remedy = self._explain(response)
        return error(message, source=name, remedy=remedy)

    def _explain(self, response: httpx2.Response) -> tuple[type[SourceError], str, str]:
        """The cases are those of huggingface_hub's `hf_raise_for_status`."""
        status, code = response.status_code, response.headers.get("x-error-code")
        words = response.headers.get("x-error-message", "")
        if code == "GatedRepo":
            then = (
                " with the account that your token is for" if self._token else f", then {_LOG_IN}"
            )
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
            access = "use a token that may read it" if self._token else _LOG_IN
            remedy = f"Check the name or, if it is private, {access}."
            return MissingSourceError, "the repo does not exist, or is private", remedy
        if status == 403:
            remedy = "Check that your token may read this repo, and that no proxy blocks it."
            return SourceError, answered(response), remedy
        error = MissingSourceError if status == 404 else SourceError
        return error, answered(response), "Check the name, and HF_ENDPOINT if it is set."


def _stored_token() -> str | None:
    """What goes wrong is not quoted, since it may hold the token."""
    remedy = f"Get a new one, and {_LOG_IN}."
    try:
        token = get_token()
    except Exception as error:  # it reads files, and may ask an identity provider
        message = f"the Hugging Face token cannot be read ({type(error).__name__})"
        raise SourceError(message, remedy=remedy) from None
    if token and not (token.isascii() and token.isprintable()):
        raise SourceError("the Hugging Face token has characters that no token has", remedy=remedy)
    return token
