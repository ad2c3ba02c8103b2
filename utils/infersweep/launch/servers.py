"""The started processes of one deployment, whichever launcher started them."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from infersweep.core.children import Child
from infersweep.core.result import Reason
from infersweep.engines.failures import WORKER_DIED, failure_reason, find_cause
from infersweep.launch.base import Site, Telemetry

_WATCH_S = 0.05
_SLOWEST_PROBE_S = 1.0
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # Docker and srun give the second
_KILLED_ADVICE = "see `dmesg`: the kernel kills a process without a word when the host runs out of memory"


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
    api_key: str = ""
    worker_url: str | None = None  # of the one worker behind a router
    unfit: Callable[[], Reason | None] = lambda: None  # asked once it serves: why it must not be measured
    _failure: Reason | None = None
    _survived: dict[Path, int] = field(default_factory=dict)  # the bytes of each log that hold no fatal error

    @property
    def engine_url(self) -> str:
        return self.worker_url or self.url

    def _logs(self, first: Sequence[Child] = ()) -> dict[Path, int]:
        return {child.log: self._survived.get(child.log, 0) for child in (*first, *self.children.values())}

    def _mark_survived(self) -> None:
        self._survived = {log: log.stat().st_size for log in self._logs() if log.exists()}

    def _reason(self, code: str, seen: str, child: Child) -> Reason:
        """The cause may be in the log of another server, which this one depended on."""
        logs = self._logs(first=[child])
        return failure_reason(code, self.site.causes, logs, f"{seen} {child.state()}", f"{seen} {child.obituary()}")

    def wait_ready(self) -> Reason | None:
        deadline = time.monotonic() + self.boot_timeout_s
        prober = _Prober(self.not_ready)
        prober.start()
        try:
            while not self.failure() and (state := prober.state):
                if time.monotonic() > deadline:
                    name, child = list(self.children.items())[-1]
                    seen = f"not ready within {self.boot_timeout_s:g} s: {state}; {name}"
                    return self._reason("boot_timeout", seen, child)
                prober.join(_WATCH_S)
                self.site.pause(0)
        finally:
            prober.give_up.set()
        if not (failure := self.failure() or self.unfit()):
            self._mark_survived()
        return failure

    def failure(self) -> Reason | None:
        for name, child in self.children.items():
            if not self._failure and child.poll() is not None:
                self._failure = self._reason("engine_exited", name, child)
                if not self._failure.cause and child.poll() in _KILLED:
                    detail = f"{self._failure.detail}\n  try: {_KILLED_ADVICE}"
                    self._failure = replace(self._failure, detail=detail, cause="killed", advice=_KILLED_ADVICE)
        return self._failure

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """An engine's front end may outlive its workers by many seconds, or for ever."""
        found = find_cause(self.site.causes, self._logs()) if point_failed else None
        deaths = [cause for cause in self.site.causes if cause.code == WORKER_DIED]
        if found and (find_cause(deaths, self._logs()) or self.not_ready()):
            self._failure = found.as_reason("server_died", "the server failed while it was being measured")
        else:
            self._mark_survived()
        return self._failure

    def failed(self, reason: Reason) -> Self:
        self._failure = reason
        return self
