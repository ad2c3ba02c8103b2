"""Asking a server whether it is ready."""

import http.client
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from infersweep.core import limits
from infersweep.core.children import wait_until
from infersweep.core.launch import Launch
from infersweep.core.result import Reason
from infersweep.launch.layout import Placed

_ANSWER_TIMEOUT_S = 30  # SGLang's /health generates a token first
_RANKS_TIMEOUT_S = 10
# Dynamo names a decode worker's component after its engine. Others, such as a router, have a `generate` endpoint too.
_DYNAMO_ROLES = {"prefill": "prefill", "decode": "decode", "backend": "decode", "tensorrt_llm": "decode"}


@dataclass(frozen=True)
class Answer:
    status: int | None  # None where nothing answered
    body: bytes = b""
    error: str = ""

    def __str__(self) -> str:
        return f"HTTP {self.status}" if self.status else f"no answer ({self.error})"


def ask(url: str, timeout_s: float = _ANSWER_TIMEOUT_S, api_key: str = "") -> Answer:
    """One GET, past any proxy of the environment and without following redirects."""
    parts = urlsplit(url)
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = connect(parts.hostname or "", parts.port, timeout=timeout_s)
    try:
        connection.request("GET", parts.path, headers={"Authorization": f"Bearer {api_key}"} if api_key else {})
        reply = connection.getresponse()
        return Answer(reply.status, reply.read(limits.MIB))
    except (OSError, http.client.HTTPException) as error:
        return Answer(None, error=getattr(error, "strerror", None) or str(error))
    except ValueError:
        return Answer(None, error="the address holds a character that HTTP forbids")
    finally:
        connection.close()


def unhealthy(url: str, key: str = "") -> str | None:
    """What the health route says, unless that is 200."""
    answer = ask(url, api_key=key)
    return None if answer.status == http.client.OK else f"{url} gives {answer}"


def _listing(answer: Answer, read: Callable[[Any], Iterable[str]]) -> Counter[str]:
    """How often each name occurs in a JSON answer; a router that is still starting lists none."""
    try:
        return Counter(read(json.loads(answer.body)))
    except (ValueError, LookupError, TypeError, AttributeError):
        return Counter()


def _dynamo_workers(listing: Any) -> Iterator[str]:
    components = (found.get("component") for found in listing["instances"] if found.get("endpoint") == "generate")
    return (_DYNAMO_ROLES[component] for component in components if component in _DYNAMO_ROLES)


def _router_workers(listing: Any) -> list[str]:
    stats = Counter(listing["stats"])
    return [*["prefill"] * stats["prefill_count"], *["decode"] * (stats["decode_count"] + stats["regular_count"])]


def _lacking(found: Counter[str], workers: Sequence[Placed]) -> str | None:
    """A worker that serves whole requests counts as a decode worker."""
    planned = Counter("prefill" if worker.server.role == "prefill" else "decode" for worker in workers)
    counts = (f"{found[role]} of {wanted} {role}" for role, wanted in planned.items())
    return None if found >= planned else f"the router has {' and '.join(counts)} workers"


def _dynamo_lacks(launch: Launch, url: str, workers: Sequence[Placed], key: str) -> str | None:
    """The frontend lists a worker some time before it has loaded the tokenizer, and refuses requests meanwhile."""
    if lack := _lacking(_listing(ask(f"{url}/health", api_key=key), _dynamo_workers), workers):
        return lack
    if (answer := ask(f"{url}/v1/models", api_key=key)).status == http.client.NOT_FOUND:
        return None  # a frontend without this route has no more to tell
    models = _listing(answer, lambda listing: (model["id"] for model in listing["data"]))
    return None if launch.served_model in models else f"the router does not serve {launch.served_model}"


def _router_lacks(launch: Launch, url: str, workers: Sequence[Placed], key: str) -> str | None:
    """This router was told its workers, and may count one that is not healthy yet."""
    sick = (unhealthy(worker.url + launch.health_path, key) for worker in workers)
    listed = _listing(ask(f"{url}/workers", api_key=key), _router_workers)
    return _lacking(listed, workers) or next(filter(None, sick), None)


_REGISTRIES = {"dynamo": _dynamo_lacks, "sglang-router": _router_lacks}


def internal_roles(launch: Launch) -> set[str]:
    """Those to which we send no request, neither for their health nor for their metrics."""
    behind_dynamo = launch.workers if launch.registry == "dynamo" else []
    return {server.role for server in launch.servers if server.service or server in behind_dynamo}


def not_serving(launch: Launch, leaders: Sequence[Placed], key: str = "") -> str | None:
    """What a deployment still lacks. A router answers 200 long before it has all its workers."""
    *workers, front = leaders
    if launch.registry:
        return _REGISTRIES[launch.registry](launch, front.url, workers, key)
    return next(filter(None, (unhealthy(each.url + launch.health_path, key) for each in leaders)), None)


def unseen_ranks(launch: Launch, leaders: Sequence[Placed], key: str) -> Reason | None:
    """A router that takes a worker for one rank serves well enough, but spreads each session over all their caches."""
    *workers, front = leaders
    wanted = launch.ranks_per_worker * len(workers)

    def listed() -> int:
        return _listing(ask(f"{front.url}/workers", api_key=key), _router_workers).total()

    if launch.ranks_per_worker == 1 or wait_until(lambda: listed() >= wanted, _RANKS_TIMEOUT_S):
        return None
    seen = f"the router knows {listed()} of {wanted} DP ranks, so it cannot keep a session on one"
    return Reason("launch_refused", f"{seen}; use an image whose router and engine agree, or remove `router`")
