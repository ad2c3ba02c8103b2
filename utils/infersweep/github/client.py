"""HTTP to GitHub's REST API: pages, rate limits, bounded retries, and a token that goes nowhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import urlsplit

import requests

from infersweep.core.errors import InfersweepError
from infersweep.core.limits import MIB
from infersweep.core.messages import warn
from infersweep.core.version import __version__

_SECONDARY_LIMIT_WAIT_S = 60
_TRANSIENT_STATUSES = (500, 502, 503, 504)
_MAX_PAGES = 1000
_ADVICE = {
    401: "; set GH_TOKEN to a valid token, or run `gh auth login`",
    403: "; the token lacks a permission for this",
    404: "; check the name, and that the token can see the repository",
}


@dataclass(frozen=True)
class RetryPolicy:
    tries: int
    max_wait_s: float
    timeout_s: tuple[float, float]  # to connect, and between two pieces of a reply


_LONG_RETRIES = RetryPolicy(tries=5, max_wait_s=3700, timeout_s=(10, 60))  # the primary rate limit resets every hour
SHORT_RETRIES = RetryPolicy(tries=3, max_wait_s=10, timeout_s=(3, 15))
ONE_TRY = RetryPolicy(tries=1, max_wait_s=0, timeout_s=(10, 60))  # and so no warning while it waits


class GitHubError(InfersweepError):
    """GitHub refused, or could not be reached; then `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _bearer(token: str | None) -> Callable[[requests.PreparedRequest], requests.PreparedRequest]:
    """Return an `auth` hook. Even one without a token keeps requests from adding a login from ~/.netrc."""

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        return request

    return sign


def _rate_limit_wait_s(reply: requests.Response, tried: int) -> float | None:
    """How long GitHub wants us to wait; None if the reply is about something else."""
    if reply.status_code not in (403, 429):
        return None
    if (seconds := reply.headers.get("retry-after", "")).isdecimal():
        return int(seconds)
    reset = reply.headers.get("x-ratelimit-reset", "")
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    if reply.status_code == 429 or "rate limit" in reply.text.lower():
        return _SECONDARY_LIMIT_WAIT_S * 2.0**tried
    return None


def _refusal(what: str, reply: requests.Response) -> GitHubError:
    message = reply.reason
    with suppress(ValueError, LookupError, TypeError):
        message = reply.json()["message"]
    advice = _ADVICE.get(reply.status_code, "") if _rate_limit_wait_s(reply, 0) is None else "; try again later"
    return GitHubError(f"GitHub answered {reply.status_code} to {what}: {message}{advice}", reply.status_code)


def _json(reply: requests.Response) -> Any:
    try:
        return reply.json() if reply.content else None
    except ValueError:
        raise GitHubError(f"the reply from {reply.url} is not JSON; is GITHUB_API_URL right?") from None


class RestClient:
    """Sends requests to paths under `api_url`."""

    def __init__(self, api_url: str, token: str | None, sleep: Callable[[float], None] = time.sleep) -> None:
        self.api_url = api_url.rstrip("/")
        self.token = token
        self._sleep = sleep
        self._retries = _LONG_RETRIES
        self._is_down = False  # the last request used up its tries, so the next gets only one
        self._session = requests.Session()
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
                "User-Agent": f"infersweep/{__version__}",
            }
        )

    def with_short_retries(self, retries: RetryPolicy = SHORT_RETRIES) -> "RestClient":
        """Return a client that gives up within seconds."""
        client = RestClient(self.api_url, self.token, self._sleep)
        client._retries = retries
        return client

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return _json(self._send(method, f"{self.api_url}/{path}", json=body))

    def pages(self, path: str, key: str | None = None, **params: str) -> Iterator[Any]:
        """Each item of a list, fetched as it is needed. `key` names the list where the reply is an object."""
        reply = self._send("GET", f"{self.api_url}/{path}", params={"per_page": "100", **params})
        for _ in range(_MAX_PAGES):
            page = _json(reply)
            items = page.get(key) if key and isinstance(page, dict) else page
            if not isinstance(items, list):
                raise GitHubError(f"the reply from {reply.url} is not a list; is GITHUB_API_URL right?")
            yield from items
            if "next" not in reply.links:
                return
            reply = self._send("GET", reply.links["next"]["url"])
        raise GitHubError(f"{path} goes on for more than {_MAX_PAGES} pages")

    def download(self, path: str, file: IO[bytes], limit: int) -> None:
        """Write what `path` redirects to. A transfer that breaks starts again, at a fresh address."""
        for tried in range(self._retries.tries):
            file.seek(0)
            file.truncate()
            with suppress(requests.RequestException), self._redirected(f"{self.api_url}/{path}") as reply:
                for piece in reply.iter_content(MIB):
                    if file.tell() + len(piece) > limit:
                        raise GitHubError(f"{path} is larger than the limit of {limit // MIB} MiB")
                    file.write(piece)
                return
            self._pause(2.0**tried, f"the download of {path} broke off")
        raise GitHubError(f"the download of {path} broke off {self._retries.tries} times")

    def _redirected(self, url: str) -> requests.Response:
        reply = self._send("GET", url, allow_redirects=False, stream=True)
        if not reply.is_redirect:
            return reply
        reply.close()
        return self._send("GET", reply.headers["location"], signed=False, stream=True)

    def _send(self, method: str, url: str, signed: bool = True, **options: Any) -> requests.Response:
        """Send a request, with retries. A POST that may have arrived is not repeated: it could start a second sweep."""
        parts = urlsplit(url)
        what = f"{method} {parts.path}"  # a storage address carries its signature in the query
        auth = _bearer(self.token if signed and parts[:2] == urlsplit(self.api_url)[:2] else None)
        tries = 1 if self._is_down else self._retries.tries
        self._is_down = False
        for tried in range(tries):
            wait_s = None if method == "POST" else 2.0**tried
            try:
                reply = self._session.request(method, url, auth=auth, timeout=self._retries.timeout_s, **options)
            except requests.RequestException as error:
                failure = GitHubError(f"{parts.netloc or url} could not be reached for {what}: {type(error).__name__}")
            else:
                if reply.ok:
                    return reply
                failure = _refusal(what, reply)
                wait_s = wait_s if reply.status_code in _TRANSIENT_STATUSES else _rate_limit_wait_s(reply, tried)
            if wait_s is None or wait_s > self._retries.max_wait_s:
                raise failure
            if tried < tries - 1:
                self._pause(wait_s, str(failure))
        self._is_down = failure.status in (None, *_TRANSIENT_STATUSES)
        raise failure

    def _pause(self, seconds: float, why: str) -> None:
        warn(f"{why}; waiting {seconds:.0f} s")
        self._sleep(seconds)
