"""What a run shows while it waits."""

import io
import sys

import pytest

from infersweep.core import progress
from tests.support import eventually


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.slow
def test_the_clock_runs_on_a_terminal_while_the_engine_boots(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_for(quiet=False).waiting("waiting for vllm"):
        eventually(lambda: screen.getvalue().count("waiting for vllm") >= 3)


def test_a_log_gets_a_line_only_from_a_long_step(monkeypatch, capsys):
    with progress.progress_for(quiet=False).step("conc 4") as advance:
        advance(1, 8)
        monkeypatch.setattr(progress, "_LOG_EVERY_S", 0)
        advance(2, 8)
        advance(0, 0)
        advance(3, 0)
    lines = [line.partition(" after ")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["  conc 4: 25%", "  conc 4: still running", "  conc 4: 3 done"]
