"""What a run says while it works: bars on a terminal, plain lines in a log."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infersweep.core.messages import plain, say
from infersweep.core.secrets import redact

Advance = Callable[[int, int], None]  # done and total


class Progress:
    """Says nothing; the base of those that do."""

    def say(self, message: str) -> None:
        pass

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        yield lambda _done, _total: None


class _Lines(Progress):
    def say(self, message: str) -> None:
        say(redact(message))


class _Bars(_Lines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        # Drawn only when told to: a refreshing thread would take the interpreter from the loop that times tokens.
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
            yield lambda done, total: self._bars.update(bar, completed=done, total=total, refresh=True)
        finally:
            with self._lock:
                self._bars.remove_task(bar)
                if not self._bars.tasks:
                    self._bars.stop()


def progress_for(quiet: bool) -> Progress:
    if quiet:
        return Progress()
    return _Bars() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _Lines()
