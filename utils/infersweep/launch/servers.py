"""The started processes of one deployment, whichever launcher started them."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from infersweep.core.children import Child
from infersweep.core.result import Reason
from infersweep.launch.base import Site, Telemetry

_WATCH_S = 0.05
_SLOWEST_PROBE_S = 1.0


class _Prober(threading.Thread):
    """Asks in the background, since a booting engine may accept a connection and leave it unanswered."""

    def __init__(self, not_ready: Callable[[], str | None]) -> None:
        super().__init__(daemon=True)
        self._not_ready = not_ready
        self.state: str | None = "its health check was not answered"
        self.give_up = threading.Event()

    def run(self) -> None:
        started = time.monotonic()
        while state := self._not_ready():
            self.state = state
            if self.give_up.wait(min(_SLOWEST_PROBE_S, 0.02 + (time.monotonic() - started) / 50)):
                return
        self.state = None


@dataclass
class Servers:
    """A `Running` deployment."""

    site: Site
    url: str
    not_ready: Callable[[], str | None]  # what is still lacking, or None
    boot_timeout_s: float
    children: dict[str, Child]  # by name; the last one serves `url`
    telemetry: Telemetry = field(default_factory=Telemetry)
    _failure: Reason | None = None

    def wait_ready(self) -> Reason | None:
        deadline = time.monotonic() + self.boot_timeout_s
        prober = _Prober(self.not_ready)
        prober.start()
        try:
            while not self.failure() and (state := prober.state):
                if time.monotonic() > deadline:
                    name, child = list(self.children.items())[-1]
                    detail = f"not ready within {self.boot_timeout_s:g} s: {state}; {name} {child.obituary()}"
                    return Reason("boot_timeout", detail)
                prober.join(_WATCH_S)
                self.site.pause(0)
        finally:
            prober.give_up.set()
        return self.failure()

    def failure(self) -> Reason | None:
        for name, child in self.children.items():
            if not self._failure and child.poll() is not None:
                self._failure = Reason("engine_exited", f"{name} {child.obituary()}")
        return self._failure

    def failed(self, reason: Reason) -> Self:
        self._failure = reason
        return self
