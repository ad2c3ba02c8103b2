"""Asking a server whether it is ready."""

import http.client
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from infersweep.core import limits

_ANSWER_TIMEOUT_S = 30  # SGLang's /health generates a token first


@dataclass(frozen=True)
class Answer:
    status: int | None  # None where nothing answered
    body: bytes = b""
    error: str = ""

    def __str__(self) -> str:
        return f"HTTP {self.status}" if self.status else f"no answer ({self.error})"


def ask(url: str, timeout_s: float = _ANSWER_TIMEOUT_S) -> Answer:
    """One GET, past any proxy of the environment and without following redirects."""
    parts = urlsplit(url)
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    key = os.environ.get("OPENAI_API_KEY")
    connection = connect(parts.hostname or "", parts.port, timeout=timeout_s)
    try:
        connection.request("GET", parts.path, headers={"Authorization": f"Bearer {key}"} if key else {})
        reply = connection.getresponse()
        return Answer(reply.status, reply.read(limits.MIB))
    except (OSError, http.client.HTTPException) as error:
        return Answer(None, error=getattr(error, "strerror", None) or str(error))
    except ValueError:
        return Answer(None, error="the address or OPENAI_API_KEY holds a character that HTTP forbids")
    finally:
        connection.close()


def unhealthy(url: str) -> str | None:
    """What the health route says, unless that is 200."""
    answer = ask(url)
    return None if answer.status == http.client.OK else f"{url} gives {answer}"


def _dynamo_workers(listing: Any) -> Counter[str]:
    """Dynamo names a decode worker's component after its engine: `decode`, `backend` or `tensorrt_llm`."""
    components = (found["component"] for found in listing["instances"] if found["endpoint"] == "generate")
    return Counter("prefill" if component == "prefill" else "decode" for component in components)


def _router_workers(listing: Any) -> Counter[str]:
    stats = listing["stats"]
    return Counter(prefill=stats["prefill_count"], decode=stats["decode_count"] + stats["regular_count"])


# Where each kind of router lists its workers. One that serves whole requests counts as a decode worker.
_REGISTRIES: dict[str, tuple[str, Callable[[Any], Counter[str]]]] = {
    "dynamo": ("/health", _dynamo_workers),
    "sglang-router": ("/workers", _router_workers),
}


def unregistered(url: str, registry: str, planned: Mapping[str, int]) -> str | None:
    """Which workers the router still lacks. It answers 200 long before it has them all."""
    path, count = _REGISTRIES[registry]
    answer = ask(url + path)
    try:
        found = count(json.loads(answer.body))
    except (ValueError, LookupError, TypeError):
        return f"{url}{path} gives {answer} and no list of workers"
    if all(found[role] >= wanted for role, wanted in planned.items()):
        return None
    counts = (f"{found[role]} of {wanted} {role}" for role, wanted in planned.items())
    return f"the router has {' and '.join(counts)} workers"
