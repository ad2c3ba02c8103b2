"""What a run says while it works: bars on a terminal, plain lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infersweep.core.messages import plain, say

Advance = Callable[[int, int], None]  # done, and the total or 0 where it is unknown

Watch = Callable[[int, int], bool]  # told the same about once a second; False says to give up at once
_TICK_S = 0.5
_LOG_EVERY_S = 60


class Progress:
    """Says nothing; the base of those that do."""

    def say(self, message: str) -> None:
        pass

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        """Show a step's progress.

        It is drawn only when advanced: a thread of its own would take the interpreter from the loop that times tokens.
        """
        yield lambda _done, _total: None

    @contextmanager
    def waiting(self, title: str) -> Iterator[None]:
        """Show how long a step has lasted. It is for those in which we time nothing."""
        over = threading.Event()
        with self.step(title) as advance:

            def tick() -> None:
                while not over.wait(_TICK_S):
                    advance(0, 0)

            ticker = threading.Thread(target=tick, daemon=True)
            ticker.start()
            try:
                yield
            finally:
                over.set()
                ticker.join()


class _Lines(Progress):
    def say(self, message: str) -> None:
        say(message)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        """A line a minute, so that a log tells a long step from a hung one."""
        started = last_said = time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal last_said
            if (now := time.monotonic()) - last_said >= _LOG_EVERY_S:
                last_said = now
                how_far = f"{done / total:.0%} " if total else f"{done:,} done " if done else "still running "
                self.say(f"  {title}: {how_far}after {(now - started) / 60:.0f} min")

        yield advance


class _Bars(_Lines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bars = progress.Progress(
            progress.TextColumn("  {task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._lock = threading.Lock()

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        with self._lock:
            bar = self._bars.add_task(plain(title), total=None)
            self._bars.start()
        try:
            yield lambda done, total: self._bars.update(bar, completed=done, total=total or None, refresh=True)
        finally:
            with self._lock:
                self._bars.remove_task(bar)
                if not self._bars.tasks:
                    self._bars.stop()


def progress_for(quiet: bool) -> Progress:
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _Lines()


def watcher(advance: Advance, alive: Callable[[], bool] = lambda: True) -> Watch:
    def watch(done: int, total: int) -> bool:
        advance(done, total)
        return alive()

    return watch
