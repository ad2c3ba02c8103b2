"""Responses without end, at the real limits, through the real command under a cap on its memory."""

import json
import os
import resource
import subprocess
from itertools import chain, repeat

import pytest

from infersweep.core.limits import MIB
from tests.loadgen.scripted import HEAD, chunk, event, stream, text, usage
from tests.support import INFERSWEEP

pytestmark = pytest.mark.slow


@pytest.fixture
def capped(scripted, tmp_path):
    def run(reply):
        flags = f"--base-url {scripted(lambda _: reply).url} --model m --prompt-format ids --num-prompts 1"
        lengths = "--random-input-len 8 --random-output-len 1"
        done = subprocess.run(
            [*INFERSWEEP, "bench", *flags.split(), *lengths.split(), "--result-filename", tmp_path / "raw.json"],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},  # each thread reserves memory
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (512 * MIB,) * 2),
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert (tmp_path / "raw.json").exists(), done.stderr
        return done.returncode, json.loads((tmp_path / "raw.json").read_text())["infersweep"]["requests"]

    return run


@pytest.mark.parametrize(
    ("start", "again", "error"),
    [
        (HEAD + chunk(b"data: "), chunk(b"x" * 60_000), "an event is over 16 MiB"),
        (HEAD, chunk(b"data: 0123456789\n" * 4000), "an event is over 16 MiB"),
        (b"HTTP/1.1 200 OK\r\nx: ", b"x" * 60_000, "the response has over 1 MiB of headers"),
        (HEAD, chunk(event(text(" a"))) * 500, "the stream runs on far past its limit of 1 tokens"),
    ],
    ids=["line", "event", "header", "stream"],
)
def test_what_never_ends_is_refused(capped, start, again, error):
    code, requests = capped(chain([start], repeat(again)))
    assert (code, requests["first_errors"]) == (1, {"malformed_stream": error})


def test_an_event_just_within_the_limit_is_read(capped):
    code, requests = capped(stream(text("x" * (16 * MIB - 100), "length"), usage(1), "[DONE]"))
    assert (code, requests["completed"]) == (0, 1)
