"""Ctrl-C and its kin always stop a command, and let it clean up first."""

import _thread
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REMINDER = signal.SIGURG  # nobody else sends it, and it does nothing once our handlers are gone
_REMINDER_S = 0.2
# GitHub follows SIGINT with SIGTERM after 7.5 s, and people press Ctrl-C twice: neither may cut the clean-up short.
_GRACE_S = 10.0


class Stopped(BaseException):
    """A signal asked us to stop. Like KeyboardInterrupt, it passes `except Exception` and runs every `finally`."""


def _cleaning_up() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is not None


class _Stopper:
    """An exception from a handler is lost in a finalizer or a C library's callback, so it is raised until it holds."""

    def __init__(self) -> None:
        self.over = False
        self._number = 0
        self._raised_at = -math.inf

    def on_signal(self, number: int, _frame: FrameType | None) -> None:
        impatient = number != _REMINDER and time.monotonic() - self._raised_at > _GRACE_S
        if self.over:
            if impatient:  # all is cleaned up, and a thread that lingers holds the exit
                os._exit(128 + number)
            return
        if impatient and not self._number:
            self._number = number
            _thread.start_new_thread(self._remind, ())  # `threading` takes locks that the interrupted code may hold
        if impatient or (self._number and not _cleaning_up()):
            self._raised_at = time.monotonic()
            raise Stopped(self._number)

    def _remind(self) -> None:
        while not self.over:
            time.sleep(_REMINDER_S)
            signal.pthread_kill(threading.main_thread().ident or 0, _REMINDER)


@contextmanager
def stoppable() -> Iterator[None]:
    """Signals raise Stopped. One that comes after the grace also abandons the step of the clean-up that hangs."""
    stopper, report = _Stopper(), sys.unraisablehook
    sys.unraisablehook = lambda lost: None if isinstance(lost.exc_value, Stopped) else report(lost)
    for number in (*_STOP_SIGNALS, _REMINDER):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means what it says
            signal.signal(number, stopper.on_signal)
    try:
        yield
    finally:
        stopper.over = True
