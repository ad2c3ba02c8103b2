"""A signal always stops a command, and closed standard streams never do."""

import signal
import subprocess
import sys
from unittest.mock import patch

import pytest

from infersweep.loadgen.reply import Reply
from tests.loadgen.scripted import stream, text
from tests.loadgen.test_reply import read
from tests.support import INFERSWEEP, eventually
from tests.support.sweeps import RUN_TOY, rows_of, toy_config, toy_repository

pytestmark = pytest.mark.slow


def test_the_http_parser_does_not_swallow_an_interrupt():
    with patch.object(Reply, "on_body", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        read(stream(text("a")))


@pytest.mark.parametrize(("stop", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGTERM, 2)])
def test_one_signal_stops_a_client_that_is_busy_parsing(paced, stop, workers):
    server = paced(ttft_ms=5, tpot_ms=2)
    flags = f"--port {server.port} --prompt-format ids --random-output-len 100000 --num-prompts 32 --workers {workers}"
    each_chunk = '{"stream_options": {"include_usage": true, "continuous_usage_stats": true}}'
    command = [*INFERSWEEP, "bench", "--model", "m", *flags.split(), "--extra-body", each_chunk]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: server.truth()["tokens"] > 1000)
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == (f"stopped by {stop.name}\n", 128 + stop)
    assert server.truth()["completed"] == 0


PROGRAM = """
import signal, time
from infersweep.cli import main, signals

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def lost():
    Finalized()
    time.sleep(600)

def repeated():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.5)
        print("cleaned up")

def hung():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        try:
            signals._GRACE_S = 0
            signal.raise_signal(signal.SIGTERM)
            time.sleep(600)
        finally:
            print("cleaned up")

main.cli.main = lambda *_, **__: {}()
main.main()
"""


@pytest.mark.parametrize(("case", "said"), [("lost", ""), ("repeated", "cleaned up\n"), ("hung", "cleaned up\n")])
def test_a_signal_that_is_lost_repeated_or_meets_a_clean_up_that_hangs(case, said):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(case)], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (130, said, "stopped by SIGINT\n")


def test_a_run_needs_no_standard_stream(paced_binary, tmp_path):
    toy_repository(tmp_path, paced_binary, {"toy": toy_config(concs=[2])})
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *INFERSWEEP, *RUN_TOY, "--no-evals", "--out", "out"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    assert len(rows_of(tmp_path / "out")) == 1
