"""Making prompts while the engine boots, when the GPUs would wait anyway."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from infersweep.core.limits import MIB
from infersweep.sweep.measurer import Measurer

_MEMORY_BUDGET_BYTES = 2048 * MIB  # points beyond it prepare when their turn comes


class Prefetch:
    def __init__(self, measurers: Sequence[Measurer]) -> None:
        self._prepared: set[int] = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, args=(list(measurers),), daemon=True)

    def _work(self, measurers: list[Measurer]) -> None:
        process = psutil.Process()
        ceiling = process.memory_info().rss + _MEMORY_BUDGET_BYTES
        for measurer in measurers:
            if self._stop.is_set() or process.memory_info().rss > ceiling:
                return
            with suppress(Exception):  # it fails again, and is reported, when its turn comes
                self.prepare(measurer)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._stop.set()

    def join(self) -> None:
        """Nothing may be measured while the thread still competes for the interpreter."""
        if self._thread.is_alive():
            self._thread.join()

    def prepare(self, measurer: Measurer) -> None:
        if id(measurer) not in self._prepared:
            measurer.prepare()
            self._prepared.add(id(measurer))
