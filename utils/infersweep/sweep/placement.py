"""Running independent jobs at once, each on its own GPUs."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from infersweep.core.job import Job
from infersweep.gpu.devices import Device, detect
from infersweep.gpu.idle import occupant
from infersweep.launch.base import ExternalLauncher, Launcher

Work = Callable[[Job, tuple[str, ...] | None], None]

# A scheduler finds the GPUs, but every job's load still comes from this host.
_MAX_SCHEDULED_JOBS = 4


@dataclass(frozen=True)
class _Request:
    job: Job
    gpus: int | None  # of this host; None where a scheduler chooses, 0 for a job that must run alone


def _request(job: Job, launcher: Launcher | ExternalLauncher, usable: int) -> _Request:
    gpus = 0 if job.canary or isinstance(launcher, ExternalLauncher) else launcher.local_gpus(job)
    return _Request(job, 0 if gpus and gpus > usable else gpus)  # alone, its launcher says what is lacking


def _block(free: Sequence[bool], size: int) -> range | None:
    """Neighbours, starting at a multiple of their number, so that a job stays on one switch and one socket."""
    blocks = (range(start, start + size) for start in range(0, len(free) - size + 1, size))
    return next((block for block in blocks if all(free[place] for place in block)), None)


class _Placer:
    def __init__(self, devices: Sequence[Device], work: Work, pool: ThreadPoolExecutor) -> None:
        self._uuids = [device.uuid for device in devices]
        self._work, self._pool = work, pool
        self._running: dict[Future[None], tuple[str, ...]] = {}

    def _gpus_for(self, request: _Request) -> tuple[str, ...] | None:
        if request.gpus is None:
            return () if len(self._running) < _MAX_SCHEDULED_JOBS else None
        taken = {uuid for uuids in self._running.values() for uuid in uuids}
        block = _block([uuid not in taken for uuid in self._uuids], request.gpus)
        return tuple(self._uuids[place] for place in block) if block else None

    def run(self, requests: Sequence[_Request]) -> None:
        """Largest first, with smaller jobs filling the gaps."""
        waiting = sorted(requests, key=lambda request: -(request.gpus or 0))
        while waiting or self._running:
            waiting = [request for request in waiting if not self._start(request)]
            for done in wait(self._running, return_when=FIRST_COMPLETED).done:
                del self._running[done]
                done.result()

    def _start(self, request: _Request) -> bool:
        if (gpus := self._gpus_for(request)) is not None:
            self._running[self._pool.submit(self._work, request.job, gpus)] = gpus
        return gpus is not None


def run_side_by_side(
    jobs: Sequence[tuple[Job, Launcher | ExternalLauncher]], work: Work, cancel: threading.Event
) -> None:
    """Call `work` with each job and the UUIDs of its GPUs, or with None for a job that has the host to itself.

    GPUs that somebody else is using are left out. An exception or Ctrl-C sets `cancel`, and waits for every job.
    """
    gpus = detect()
    devices = [device for device in (gpus.devices if gpus else ()) if not occupant(device)]
    requests = [_request(job, launcher, len(devices)) for job, launcher in jobs]
    with ThreadPoolExecutor(max(len(devices), _MAX_SCHEDULED_JOBS)) as pool:
        try:
            for request in requests:
                if request.gpus == 0:
                    work(request.job, None)
            _Placer(devices, work, pool).run([request for request in requests if request.gpus != 0])
        except BaseException:
            cancel.set()
            raise
