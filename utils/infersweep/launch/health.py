"""Asking a deployment whether it is ready. A router answers 200 long before it has all its workers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from infersweep.core.children import wait_until
from infersweep.core.http import HttpResponse, fetch
from infersweep.core.launch import Launch
from infersweep.core.result import Reason
from infersweep.launch.layout import PlacedServer

_RANKS_TIMEOUT_S = 10
# Dynamo names a decode worker's component after its engine. Others, such as a router, have a `generate` endpoint too.
_DYNAMO_ROLES = {"prefill": "prefill", "decode": "decode", "backend": "decode", "tensorrt_llm": "decode"}
_OTHER_SHAPE = (LookupError, TypeError, AttributeError)  # of an answer, as from a router that is still starting


def ask(url: str, api_key: str = "") -> HttpResponse:
    return fetch(url, api_key=api_key)


def internal_roles(launch: Launch) -> set[str]:
    """Return the roles to which we send no request, neither for their health nor for their metrics."""
    behind_dynamo = launch.workers if launch.registry == "dynamo" else []
    return {server.role for server in launch.servers if server.service or server in behind_dynamo}


@dataclass(frozen=True)
class HealthCheck:
    launch: Launch
    frontend: PlacedServer  # takes the requests
    workers: Sequence[PlacedServer]  # behind it
    api_key: str = field(default="", repr=False)

    def not_ready(self) -> str | None:
        """Say what the deployment still lacks; None once it serves."""
        if self.launch.registry == "dynamo":
            return self._missing_workers(self._dynamo_workers()) or self._missing_model()
        if self.launch.registry == "sglang-router":  # it was told its workers, and may count one that is still loading
            return self._missing_workers(self._router_workers()) or self._unhealthy(self.workers)
        return self._unhealthy([*self.workers, self.frontend])

    def unseen_ranks(self) -> Reason | None:
        """Refuse a router that takes a worker for one rank: it would spread each session over all their caches."""
        if self.launch.ranks_per_worker == 1:
            return None
        wanted = self.launch.ranks_per_worker * len(self.workers)
        if wait_until(lambda: self._router_workers().total() >= wanted, _RANKS_TIMEOUT_S):
            return None
        listed = self._router_workers().total()
        seen = f"the router knows {listed} of {wanted} DP ranks, so it cannot keep a session on one"
        return Reason("launch_refused", f"{seen}; use an image whose router and engine agree, or remove `router`")

    def _get(self, server: PlacedServer, path: str) -> HttpResponse:
        return fetch(server.url + path, api_key=self.api_key)

    def _unhealthy(self, servers: Sequence[PlacedServer]) -> str | None:
        for server in servers:
            if (response := self._get(server, self.launch.health_path)).status != HTTPStatus.OK:
                return f"{server.url}{self.launch.health_path} gives {response}"
        return None

    def _dynamo_workers(self) -> Counter[str]:
        with suppress(*_OTHER_SHAPE):
            instances = self._get(self.frontend, "/health").json()["instances"]
            components = (each.get("component") for each in instances if each.get("endpoint") == "generate")
            return Counter(_DYNAMO_ROLES[component] for component in components if component in _DYNAMO_ROLES)
        return Counter()

    def _router_workers(self) -> Counter[str]:
        with suppress(*_OTHER_SHAPE, ValueError):
            stats = Counter(self._get(self.frontend, "/workers").json()["stats"])
            decode = int(stats["decode_count"] + stats["regular_count"])
            return Counter(prefill=int(stats["prefill_count"]), decode=decode)
        return Counter()

    def _missing_workers(self, listed: Counter[str]) -> str | None:
        """Compare a router's workers with the plan's. One that serves whole requests counts as a decode worker."""
        planned = Counter("prefill" if worker.server.role == "prefill" else "decode" for worker in self.workers)
        counts = (f"{listed[role]} of {wanted} {role}" for role, wanted in planned.items())
        return None if listed >= planned else f"the router has {' and '.join(counts)} workers"

    def _missing_model(self) -> str | None:
        """Ask for the model, since Dynamo lists a worker some time before it has loaded the tokenizer."""
        if (response := self._get(self.frontend, "/v1/models")).status == HTTPStatus.NOT_FOUND:
            return None  # a frontend without this route has no more to tell
        with suppress(*_OTHER_SHAPE):
            if any(model["id"] == self.launch.served_model for model in response.json()["data"]):
                return None
        return f"the router does not serve {self.launch.served_model}"
