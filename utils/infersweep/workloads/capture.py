"""Running a profiler for a few seconds of a warm load."""

import threading
from collections.abc import Callable
from dataclasses import replace

from infersweep.core.errors import InfersweepError
from infersweep.core.load import NO_LIMIT
from infersweep.core.result import Measurement
from infersweep.loadgen.endpoint import Endpoint
from infersweep.workloads.measurer import Measurer, Target

CAPTURE_S = 2

Switch = Callable[[Target, str], None]  # is told "start" and "stop"


def switch_torch(urls: list[str], target: Target, verb: str) -> None:
    for url in urls or [target.engine_url or target.url]:
        Endpoint.parse(url, "/", api_key=target.api_key).switch_profiler(verb)


def measure_with_capture(
    measurer: Measurer, target: Target, switch: Switch, then_stop: bool = False, seconds: float = CAPTURE_S
) -> Measurement:
    """Capture once the load is warm. With `then_stop`, the load is there for nothing else."""
    load, conc = measurer.task.planned.load, measurer.task.planned.point.conc
    warmups = (1 if load.method == "steady" else load.warmups_per_conc) * (1 if conc == NO_LIMIT else conc)
    warm, ended, captured, errors = threading.Event(), threading.Event(), threading.Event(), list[InfersweepError]()

    def watch(done: int, total: int) -> bool:
        if done >= max(warmups, 1):
            warm.set()
        return target.watch(done, total) and not (then_stop and captured.is_set())

    def capture() -> None:
        warm.wait()
        try:
            if not ended.is_set():
                switch(target, "start")
                ended.wait(seconds)
                captured.set()
                switch(target, "stop")
        except InfersweepError as error:
            errors.append(error)
        captured.set()

    (thread := threading.Thread(target=capture, daemon=True)).start()
    try:
        seen = measurer.measure(replace(target, watch=watch))
    finally:
        ended.set()
        warm.set()
    thread.join()
    if errors:
        raise errors[0]
    return seen
