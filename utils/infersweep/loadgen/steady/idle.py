"""Waiting until a server has dropped the requests that a steady run left with it."""

import time
from collections.abc import Callable

from infersweep.loadgen.client import Client, StreamRequest
from infersweep.loadgen.endpoint import Endpoint
from infersweep.loadgen.prometheus import requests_held

_PAUSE_S = 0.1


def wait_until_idle(
    endpoint: Endpoint,
    engine: Endpoint,
    metrics_path: str | None,
    probe: bytes,
    limit_s: float,
    alive: Callable[[], bool],
) -> None:
    """`probe` asks for one token. Its answer comes after all that was queued, and makes an engine renew its gauges.

    `limit_s` is the time in which even an engine that does not notice a hang-up ends its requests.
    """
    deadline, pause_s = time.monotonic() + limit_s, _PAUSE_S
    while alive():
        with Client(endpoint, limit_s) as client:
            client.send(StreamRequest(probe), lambda _: None)
            client.run(lambda: not alive())
        if not requests_held(engine, metrics_path) or time.monotonic() + pause_s > deadline:
            return
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 2)
