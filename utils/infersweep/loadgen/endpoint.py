"""Where requests go, and what precedes each body on the wire."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from infersweep.core.errors import InfersweepError
from infersweep.core.http import HttpResponse, ServerUrl, fetch, users_key, without_key
from infersweep.core.version import __version__

ROUTES = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
WRITING_S = 1800  # stopping a profiler writes out its trace
_SIDE_TIMEOUT_S = 5


@dataclass(frozen=True)
class Endpoint:
    tls: bool
    host: str
    port: int
    root: str  # the path under which the server's routes lie, usually empty
    path: str
    keep_alive: bool = True
    api_key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # the user's, which may hold a key

    @classmethod
    def parse(cls, url: str, path: str, keep_alive: bool = True, api_key: str | None = None) -> "Endpoint":
        """Make the route `path` of the server at `url`. With no `api_key` it gets the user's, where that is safe."""
        server = ServerUrl.parse(url)
        api_key = users_key(url) if api_key is None else api_key
        root, path = (quote("/" + each.strip("/"), safe="/%?=&:").rstrip("/") for each in (server.path, path))
        if path.startswith("/v1/"):  # OpenAI's own clients take a base URL that ends in /v1
            root = root.removesuffix(path).removesuffix("/v1")
        return cls(server.scheme == "https", server.host, server.port, root, path, keep_alive, api_key)

    def beside(self, url: str | None) -> "Endpoint":
        """The same route of the server at `url`, where there is another."""
        return Endpoint.parse(url, self.path, self.keep_alive, self.api_key) if url else self

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.root}{self.path}"

    def head(self) -> bytes:
        """A request's head, up to the value of its Content-Length."""
        headers = {"Host": self.authority, "User-Agent": f"infersweep/{__version__}"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        headers |= {"Content-Type": "application/json", "Accept": "text/event-stream"}
        headers["Accept-Encoding"] = "identity"  # or a proxy is free to compress the stream
        if not self.keep_alive:
            headers["Connection"] = "close"
        replaced = {name.lower() for name in self.headers}
        headers = {name: text for name, text in headers.items() if name.lower() not in replaced} | dict(self.headers)
        lines = [
            f"POST {self.root + self.path or '/'} HTTP/1.1",
            *(f"{name}: {text}" for name, text in headers.items()),
        ]
        return "\r\n".join([*lines, "Content-Length: "]).encode()

    def resolve(self) -> tuple[int, Any]:
        """An address family and an address. Of several, as `localhost` has, the first that accepts a connection."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise InfersweepError(f"{self.url}: cannot look up {self.host} ({error.strerror}); check the URL") from None
        addresses = [(family, address) for family, _, _, _, address in found]
        return next((each for each in addresses if len(addresses) == 1 or _accepts(*each)), addresses[0])

    def fetch(self, method: str, path: str, timeout_s: float = _SIDE_TIMEOUT_S) -> HttpResponse:
        """Send a plain request to another route of the server."""
        url = replace(self, path=path).url
        return fetch(url, method=method, api_key=self.api_key, headers=self.headers, timeout_s=timeout_s)

    def switch_profiler(self, verb: str) -> None:
        """`verb` is "start" or "stop"."""
        if (response := self.fetch("POST", f"/{verb}_profile", WRITING_S)).status != HTTPStatus.OK:
            advice = "start the engine with its profiler on" if verb == "start" else "the trace may be missing"
            raise InfersweepError(f"POST /{verb}_profile gave {response}; {advice}")

    def without_keys(self, text: str) -> str:
        """Blank the key and the user's headers in what the server said."""
        for secret in (self.api_key, *self.headers.values()):
            text = without_key(text, secret.rpartition(" ")[2])
        return text


def _accepts(family: int, address: Any) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.settimeout(_SIDE_TIMEOUT_S)
            probe.connect(address)
    except OSError:
        return False
    return True
