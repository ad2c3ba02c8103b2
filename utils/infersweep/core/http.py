"""Plain HTTP to an engine or a router: its URL, single requests, and where the user's key may go."""

import ipaddress
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from infersweep.core import limits
from infersweep.core.errors import UsageError
from infersweep.core.secrets import BLANK
from infersweep.core.version import __version__

_DEFAULT_PORTS = {"http": 80, "https": 443}
_TIMEOUT_S = 30  # SGLang's /health generates a token first


@dataclass(frozen=True)
class ServerUrl:
    scheme: str
    host: str
    port: int
    path: str  # with no slash at its end
    netloc: str  # the host and the port as they were written

    @classmethod
    def parse(cls, text: str, name: str = "the server's URL") -> "ServerUrl":
        """Parse a URL that may lack its scheme. A refusal calls it `name`, and never quotes a password."""
        advice = "write it like http://127.0.0.1:8000"
        try:
            parts = urlsplit(text if "://" in text else f"http://{text}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise UsageError(f"{name} is malformed; {advice}") from None
        if parts.username or parts.password or parts.query:
            raise UsageError(f"{name} may hold no user, password or query; put a key in OPENAI_API_KEY")
        if parts.scheme not in _DEFAULT_PORTS or not host or " " in parts.netloc:
            raise UsageError(f'{name} "{text}" is no HTTP address; {advice}')
        return cls(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme], parts.path.rstrip("/"), parts.netloc)

    @property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port

    @property
    def base(self) -> str:
        """The URL under which the server's routes lie. OpenAI's own clients take one that ends in /v1."""
        return f"{self.scheme}://{self.netloc}{self.path.removesuffix('/v1')}"


@dataclass(frozen=True)
class HttpResponse:
    status: int | None  # None where there was no whole answer
    body: bytes = b""
    error: str = ""
    timed_out: bool = False  # the request was sent, and the answer was late

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """Parse the body; None where it is no JSON."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    def __str__(self) -> str:
        return f"HTTP {self.status}" if self.status else f"no answer ({self.error})"


def fetch(
    url: str,
    *,
    method: str = "GET",
    body: object = None,
    api_key: str = "",
    headers: Mapping[str, str] | None = None,
    timeout_s: float = _TIMEOUT_S,
) -> HttpResponse:
    """Send one request, with `body` as JSON. A failure is returned, never raised.

    urllib3 reads neither proxies nor ~/.netrc, and trusts the system's certificates as the streaming client does.
    """
    import urllib3

    headers = urllib3.HTTPHeaderDict({"User-Agent": f"infersweep/{__version__}", **(headers or {})})
    if api_key:
        headers.setdefault("Authorization", f"Bearer {api_key}")
    if body is not None:
        headers["Content-Type"] = "application/json"
    sent = None if body is None else json.dumps(body)  # urllib3's own encoding fails on a lone surrogate
    try:
        with (
            urllib3.PoolManager(timeout=timeout_s, retries=False) as pool,
            pool.request(method, url, sent, headers=headers, redirect=False, preload_content=False) as response,
        ):
            content = bytearray()
            for piece in response.stream(limits.MIB):
                content += piece
                if len(content) > limits.HTTP_BODY_BYTES:
                    return HttpResponse(None, error=f"it is over {limits.HTTP_BODY_BYTES // limits.MIB} MiB long")
            return HttpResponse(response.status, bytes(content))
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        late = isinstance(error, urllib3.exceptions.ReadTimeoutError)
        return HttpResponse(None, error=_root_cause(error), timed_out=late)


def _root_cause(error: BaseException) -> str:
    """Return the system's own words, such as "Connection refused", from under the library's wrappers."""
    while type(error).__module__.startswith("urllib3") and error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)


KEY_ADVICE = (
    "set OPENAI_API_KEY to the server's key; over plain HTTP to another host, also set OPENAI_BASE_URL to its address"
)


def users_key(url: str) -> str:
    """Return the user's OPENAI_API_KEY for the server at `url`, or nothing.

    Many shells hold a key for some other service, so it crosses a network in clear only to the server that
    OPENAI_BASE_URL names as its own.
    """
    scheme, host, _ = origin = _origin(url)
    if not (scheme == "https" or is_loopback(host) or origin == _origin(os.environ.get("OPENAI_BASE_URL", ""))):
        return ""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY holds a character that cannot go in an HTTP header; set it again")
    return key


def _origin(url: str) -> tuple[str, str, int]:
    try:
        return ServerUrl.parse(url).origin
    except UsageError:
        return "", "", 0


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # InferenceX's scripts reach their own host as 0.0.0.0


def without_key(text: str, api_key: str) -> str:
    """Blank a key, which servers quote when they refuse it. A very short one, such as EMPTY, is a placeholder."""
    return text.replace(api_key, BLANK) if len(api_key) >= len(BLANK) else text
