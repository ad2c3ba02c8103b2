"""A server that somebody else starts and stops."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from itertools import pairwise

import psutil

from infersweep.core.http import KEY_ADVICE, HttpResponse, ServerUrl, fetch, users_key
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.result import Environment, Reason
from infersweep.core.secrets import redact
from infersweep.core.stored import digest
from infersweep.formats.fields import count_in, text_in
from infersweep.launch.base import BootContext, Launcher, Running
from infersweep.launch.labels import FoundLabels, require_labels
from infersweep.launch.node import listener_at

_ALIAS_FLAG = re.compile(r"--served[-_]model[-_]name|--alias")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/[^/]+$")
# A file's format, its shard and its quantisation, as GGUF files and their repositories and tags spell them.
_GGUF_ENDING = re.compile(r"([-._:](gguf|latest|\d{5}-of-\d{5}|(ud-)?i?q\d(_[a-z0-9]{1,3})*|b?f(16|32)|mxfp4))+$")
_SILENCE_S = 3.0  # how long nothing may listen
_LOADING_S = 3600.0  # how long it may answer 503, as llama.cpp does while it loads
# These stay while the server behind them changes.
_FORWARDERS = {"ssh", "kubectl", "docker-proxy", "rootlesskit", "rootlessport", "socat", "nginx", "haproxy", "envoy"}


@dataclass(frozen=True)
class ServedModel:
    """One entry of /v1/models."""

    name: str  # which requests must carry
    root: str | None  # what vLLM loaded under that name
    context: int | None = None  # vLLM and SGLang state it

    def __str__(self) -> str:
        return self.name if self.root in (None, self.name) else f"{self.name} ({self.root})"

    @property
    def model(self) -> str:
        """The name that tells most. A folder's may be anything, whereas one of the Hub's is the model's."""
        return self.root if self.root and _HUB_ID.fullmatch(self.root) else self.name


def models_in(listing: HttpResponse) -> list[ServedModel]:
    """Read an answer of /v1/models; empty where it is no list of models."""
    with suppress(LookupError, TypeError, AttributeError):
        entries = listing.json()["data"]
        return [
            ServedModel(str(each["id"]), text_in(each, "root") or None, count_in(each.get("max_model_len")))
            for each in entries
        ]
    return []


def _names_of(job: Job) -> Iterator[str]:
    """Yield the config's name for the model, and those that its engine file and recipes give it or its weights."""
    yield job.deployment.model
    if job.launch:
        yield job.launch.served_model
        for flag, word in (pair for worker in job.launch.workers for pair in pairwise(worker.argv)):
            is_weights = flag in ("serve", "--model", "--model-path", "--hf-repo")
            if is_weights or _ALIAS_FLAG.fullmatch(flag):
                yield word


def _bare_name(name: str, precision: str) -> str:
    """Reduce a name to the model's own, whichever owner, folder or file holds it."""
    name = name.lower().rstrip("/")
    name = found[1] if (found := _SNAPSHOT.search(name)) else name.rpartition("/")[2].rpartition("--")[2]
    return re.sub("[-_: ]", "", _GGUF_ENDING.sub("", name)).removesuffix(precision.lower())


def match_model(job: Job, listed: Sequence[ServedModel]) -> ServedModel | None:
    """Find the entry that is the job's model: under a name of its own if there is one, else under another spelling."""
    names = set(_names_of(job))
    bare = {_bare_name(name, job.deployment.precision) for name in names}

    def is_ours(each: ServedModel) -> bool:
        return any(_bare_name(name, job.deployment.precision) in bare for name in (each.model, each.root) if name)

    return min(filter(is_ours, listed), key=lambda each: each.name not in names, default=None)


class EndpointLauncher(Launcher):
    def __init__(self, url: str, planned: Job | None = None) -> None:
        """`planned` is the job with the launch that we would have started, which knows the model's other names."""
        self._address, self._planned = ServerUrl.parse(url, "--endpoint"), planned
        self.url = self._address.base

    def get(self, path: str) -> HttpResponse:
        return fetch(self.url + path, timeout_s=10, api_key=users_key(self.url))

    def process(self) -> psutil.Process | None:
        """Find the server's own process, where it is on this host and ours to see."""
        found = listener_at(self._address.host, self._address.port)
        with suppress(psutil.Error):
            return found if found and found.name() not in _FORWARDERS else None
        return None

    def _served(self, job: Job) -> tuple[ServedModel | None, list[ServedModel]]:
        """Return the job's model, and all that are listed."""
        listed = models_in(self.get("/v1/models"))
        return match_model(self._planned or job, listed), listed

    def _version(self) -> str | None:
        """Describe the release that it states, as vLLM does, and the command that started it."""
        facts = []
        with suppress(LookupError, TypeError):
            facts.append(str(self.get("/version").json()["version"])[:80])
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

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> FoundLabels:
        ours, listed = self._served(job)
        return FoundLabels(self.url, other_models=[] if ours else list(dict.fromkeys(each.model for each in listed)))

    def launch_for(self, job: Job) -> Launch | None:
        """Return the launch with the model's name as the server knows it, for requests to carry, and its context."""
        if not (job.launch and (ours := self._served(job)[0])):
            return job.launch
        return replace(job.launch, served_model=ours.name, context_length=None if job.is_eval else ours.context)

    def boot(self, job: Job, context: BootContext) -> AbstractContextManager[Running]:
        return nullcontext(_Endpoint(self, job, context))


class _Endpoint(Running):
    api_key = None

    def __init__(self, server: EndpointLauncher, job: Job, context: BootContext) -> None:
        self.server, self.job, self.context, self.url = server, job, context, server.url
        self._process: psutil.Process | None = None
        self._served: str | None = None
        self._failure: Reason | None = None

    def _wait_for_answer(self) -> Reason | None:
        """Wait until it lists its models, as any OpenAI-style server does, whatever its health route is."""
        started = time.monotonic()
        while True:
            answer = self.server.get("/v1/models")
            if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return Reason("endpoint_refused", f"{self.url} gives {answer}; {KEY_ADVICE}")
            if answer.status and answer.status != HTTPStatus.SERVICE_UNAVAILABLE:
                return None
            if time.monotonic() - started > (_LOADING_S if answer.status else _SILENCE_S):
                return Reason("endpoint_unreachable", f"{self.url} gives {answer}; start the server first")
            self.context.pause(0.25)

    def wait_ready(self) -> Reason | None:
        if reason := self._wait_for_answer():
            return reason
        require_labels(self.job, self.server.found(self.job))  # it may have been loading until now, or be a new one
        self._process, self._served = self.server.process(), self.server.served_model(self.job)
        return None

    def engine_pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _changed(self, seen: str) -> None:
        self._failure = Reason("server_changed", f"{seen}; leave the server alone while it is measured, and --resume")

    def failure(self) -> Reason | None:
        """Notice that its process has ended. Where we cannot see that, the requests fail."""
        if self._process and not self._failure and not _is_alive(self._process):
            self._changed(f"the process that served {self.url} has ended")
        return self._failure

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """Notice that it now serves another model, which is all that we can see without its logs."""
        if (served := self.server.served_model(self.job)) and self._served not in (None, served):
            self._changed(f"{self.url} served {self._served}, and now serves {served}")
        return self._failure


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
