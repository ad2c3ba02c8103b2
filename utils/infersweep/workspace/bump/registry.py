"""Listing an image's tags through a registry's own API, with no login."""

import json
import re
import time
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import requests
import urllib3

from infersweep.core import limits
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.http import is_loopback
from infersweep.core.version import __version__
from infersweep.workspace.bump.tags import HOST

_TRIES = 3
_MAX_WAIT_S = 30
_TIMEOUT_S = (5, 30)  # to connect, and between two pieces of a reply
_MAX_PAGES = 1000
_PASSING = (429, 500, 502, 503, 504)
_ADVICE = {
    401: "the image is private, or its name is wrong",
    403: "the image is private, or its name is wrong",
    404: "check the image's name",
    429: "that is its rate limit, so try again later",
}


class RegistryError(InfersweepError):
    """A registry refused, or could not be reached."""


def _is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


class Registry:
    def __init__(self, host: str) -> None:
        """`host` may be a URL. Otherwise one on loopback is spoken to in plain HTTP, as Docker does."""
        if not re.fullmatch(rf"(?:https?://)?{HOST}(?::\d+)?/?", host):
            raise UsageError("the mirror is no registry's address; write it like mirror.example:5000, with no login")
        scheme = "http" if _is_local(f"//{host}") else "https"
        self._url = host.rstrip("/") if "://" in host else f"{scheme}://{host}"
        self._host = urlsplit(self._url).netloc
        self._unreachable = ""  # why; it is not waited for a second time
        self._session = requests.Session()
        self._session.trust_env = not _is_local(self._url)  # no proxy can reach our loopback
        self._session.auth = lambda request: request  # or requests would add a login from ~/.netrc
        self._session.headers["User-Agent"] = f"infersweep/{__version__}"

    def tags(self, name: str) -> list[str]:
        """Give every tag or fail, since the newest may be on any page."""
        url, token, tags = f"{self._url}/v2/{name}/tags/list?n=1000", "", list[str]()
        for _ in range(_MAX_PAGES):
            reply = self._get(url, token)
            if reply.status_code == 401 and token:  # it expired, and nvcr.io then names a realm that wants a login
                reply = self._get(url)
            if reply.status_code == 401:
                reply = self._get(url, token := self._token(reply, name))
            page = self._json(reply, name).get("tags", "")
            if page is not None and not isinstance(page, list):
                raise RegistryError(f"{self._host} sent no list of tags for {name}; is it a registry?")
            tags += map(str, page or ())
            if "next" not in reply.links:
                return tags
            url = urljoin(self._url, urlsplit(reply.links["next"]["url"])._replace(scheme="", netloc="").geturl())
        raise RegistryError(f"the tags of {name} go on for more than {_MAX_PAGES} pages")

    def _token(self, refusal: requests.Response, name: str) -> str:
        scheme, _, fields = refusal.headers.get("WWW-Authenticate", "").partition(" ")
        challenge = parse_keqv_list([each for each in parse_http_list(fields) if each.partition("=")[2]])
        realm = challenge.get("realm", "")
        if scheme.lower() != "bearer" or not realm.startswith(("https://", f"{urlsplit(self._url).scheme}://")):
            raise RegistryError(f"{self._host} wants a login for {name}, and only public images can be listed")
        reply = self._json(self._get(realm, service=challenge.get("service"), scope=f"repository:{name}:pull"), name)
        return str(reply.get("token") or reply.get("access_token"))

    def _get(self, url: str, token: str = "", **query: str | None) -> requests.Response:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        for tried in range(_TRIES):
            if self._unreachable:
                raise RegistryError(self._unreachable)
            try:
                reply = self._session.get(url, params=query, headers=headers, timeout=_TIMEOUT_S, stream=True)
            except (requests.RequestException, ValueError) as error:
                if tried == _TRIES - 1:
                    self._unreachable = f"{self._host} could not be reached: {type(error).__name__}"
                    raise RegistryError(self._unreachable) from None
                continue
            asked = reply.headers.get("Retry-After", "")
            wait_s = int(asked) if asked.isdecimal() else 2**tried
            if reply.status_code not in _PASSING or wait_s > _MAX_WAIT_S or tried == _TRIES - 1:
                break
            time.sleep(wait_s)
        return reply

    def _json(self, reply: requests.Response, name: str) -> dict[str, Any]:
        if not reply.ok:
            advice = _ADVICE.get(reply.status_code, "try again later")
            raise RegistryError(f"{self._host} answered {reply.status_code} for {name}; {advice}")
        try:
            value = json.loads(reply.raw.read(limits.HTTP_BODY_BYTES, decode_content=True))
        except (urllib3.exceptions.HTTPError, ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise RegistryError(f"{self._host} sent no whole JSON object for {name}; is it a registry?")
        return value
