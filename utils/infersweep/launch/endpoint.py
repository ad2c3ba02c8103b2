"""A server that somebody else starts and stops."""

import json
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from urllib.parse import urlsplit

import psutil

from infersweep.core.api_key import KEY_ADVICE, users_key
from infersweep.core.errors import UsageError
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.result import Environment, Reason
from infersweep.core.secrets import redact
from infersweep.core.stored import digest
from infersweep.launch.base import Launcher, Running, Site, Telemetry
from infersweep.launch.health import Answer, ask
from infersweep.launch.labels import Found, require_labels
from infersweep.launch.ports import listener_at
from infersweep.launch.served import Served, match, served_in

_SILENCE_S = 3.0  # how long nothing may listen
_LOADING_S = 3600.0  # how long it may answer 503, as llama.cpp does while it loads
# These stay while the server behind them changes.
_FORWARDERS = {"ssh", "kubectl", "docker-proxy", "rootlesskit", "rootlessport", "socat", "nginx", "haproxy", "envoy"}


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


class EndpointLauncher(Launcher):
    def __init__(self, url: str, planned: Job | None = None) -> None:
        """`planned` is the job with the launch that we would have started, which knows the model's other names."""
        self.url, self._planned = _base_url(url), planned

    def ask(self, path: str) -> Answer:
        return ask(self.url + path, timeout_s=10, api_key=users_key(self.url))

    def process(self) -> psutil.Process | None:
        """The server itself, where it is on this host and ours to see."""
        parts = urlsplit(self.url)
        found = listener_at(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
        with suppress(psutil.Error):
            return found if found and found.name() not in _FORWARDERS else None
        return None

    def _served(self, job: Job) -> tuple[Served | None, list[Served]]:
        """The job's model, and all that are listed."""
        listed = served_in(self.ask("/v1/models").body)
        return match(self._planned or job, listed), listed

    def _version(self) -> str | None:
        """The release that it states, as vLLM does, and the command that started it."""
        facts = []
        with suppress(ValueError, LookupError, TypeError):
            facts.append(str(json.loads(self.ask("/version").body)["version"])[:80])
        with suppress(psutil.Error):
            if process := self.process():
                facts.append(f"command {digest(redact(' '.join(process.cmdline())))[:12]}")
        return ", ".join(facts) or None

    def served_model(self, job: Job) -> str | None:
        ours, listed = self._served(job)
        return str(ours) if ours else ", ".join(sorted(map(str, listed))[:5]) or None

    def environment(self, job: Job) -> Environment:
        served = self.served_model(job)
        return Environment("endpoint", engine_version=self._version(), endpoint=self.url, served_model=served)

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> Found:
        ours, listed = self._served(job)
        return Found(self.url, other_models=[] if ours else list(dict.fromkeys(each.model for each in listed)))

    def launch_for(self, job: Job) -> Launch | None:
        """Requests carry the name that the server knows."""
        ours = self._served(job)[0]
        return replace(job.launch, served_model=ours.name) if job.launch and ours else job.launch

    def boot(self, job: Job, site: Site) -> AbstractContextManager[Running]:
        return nullcontext(_Endpoint(self, job, site))


@dataclass
class _Endpoint:
    server: EndpointLauncher
    job: Job
    site: Site
    telemetry: Telemetry = field(default_factory=Telemetry)
    api_key: None = None
    _process: psutil.Process | None = None
    _served: str | None = None
    _failure: Reason | None = None

    @property
    def url(self) -> str:
        return self.server.url

    @property
    def engine_url(self) -> str:
        return self.url

    def _answers(self) -> Reason | None:
        """Any OpenAI-style server lists its models, whatever its health route is."""
        started = time.monotonic()
        while True:
            answer = self.server.ask("/v1/models")
            if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return Reason("endpoint_refused", f"{self.url} gives {answer}; {KEY_ADVICE}")
            if answer.status and answer.status != HTTPStatus.SERVICE_UNAVAILABLE:
                return None
            if time.monotonic() - started > (_LOADING_S if answer.status else _SILENCE_S):
                return Reason("endpoint_unreachable", f"{self.url} gives {answer}; start the server first")
            self.site.pause(0.25)

    def wait_ready(self) -> Reason | None:
        if reason := self._answers():
            return reason
        require_labels(self.job, self.server.found(self.job))  # it may have been loading until now, or be a new one
        self._process, self._served = self.server.process(), self.server.served_model(self.job)
        return None

    def _changed(self, seen: str) -> None:
        self._failure = Reason("server_changed", f"{seen}; leave the server alone while it is measured, and --resume")

    def failure(self) -> Reason | None:
        """Where we cannot see its process, the requests fail if it dies."""
        if self._process and not self._failure and not _lives(self._process):
            self._changed(f"the process that served {self.url} has ended")
        return self._failure

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """We cannot see its logs, but it tells what it serves now."""
        if (served := self.server.served_model(self.job)) and self._served not in (None, served):
            self._changed(f"{self.url} served {self._served}, and now serves {served}")
        return self._failure


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
