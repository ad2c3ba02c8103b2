"""A server that somebody else starts and stops."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit

from infersweep.core.api_key import KEY_ADVICE, users_key
from infersweep.core.errors import UsageError
from infersweep.core.job import Job
from infersweep.core.result import Environment, Reason
from infersweep.launch.base import Launcher, Running, Site, Telemetry
from infersweep.launch.health import ask

_SILENCE_S = 3.0  # how long nothing may listen
_LOADING_S = 3600.0  # how long it may answer 503, as llama.cpp does while it loads


def _base_url(url: str) -> str:
    advice = "write it as http://HOST:PORT"
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        _ = parts.port
    except ValueError:
        raise UsageError(f"--endpoint is not an address; {advice}") from None
    if parts.username or parts.password or parts.query:
        raise UsageError(f"--endpoint takes no credentials or query; {advice}, and set OPENAI_API_KEY for a key")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
        raise UsageError(f'--endpoint "{url}" is not an address; {advice}')
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


@dataclass(frozen=True)
class _Endpoint:
    url: str
    site: Site
    telemetry: Telemetry = field(default_factory=Telemetry)
    api_key: None = None

    @property
    def engine_url(self) -> str:
        return self.url

    def wait_ready(self) -> Reason | None:
        """Any OpenAI-style server lists its models, whatever its health route is."""
        started = time.monotonic()
        while True:
            answer = ask(f"{self.url}/v1/models", timeout_s=10, api_key=users_key(self.url))
            if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return Reason("endpoint_refused", f"{self.url} gives {answer}; {KEY_ADVICE}")
            if answer.status and answer.status != HTTPStatus.SERVICE_UNAVAILABLE:
                return None
            if time.monotonic() - started > (_LOADING_S if answer.status else _SILENCE_S):
                return Reason("endpoint_unreachable", f"{self.url} gives {answer}; start the server first")
            self.site.pause(0.25)

    def failure(self) -> Reason | None:
        """We cannot see its process; if it dies, the requests fail."""
        return None

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """We cannot see its logs."""
        return None


class EndpointLauncher(Launcher):
    def __init__(self, url: str) -> None:
        self.url = _base_url(url)

    def environment(self, job: Job) -> Environment:
        return Environment(fleet="endpoint", endpoint=self.url)

    def boot(self, job: Job, site: Site) -> AbstractContextManager[Running]:
        return nullcontext(_Endpoint(self.url, site))
