import json
from contextlib import ExitStack

import pytest

from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts
from tests.loadgen.scripted import scripted_server
from tests.support import infersweep
from tests.support.tokenizer import write_tokenizer


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    return str(write_tokenizer(tmp_path_factory.mktemp("tokenizer")))


@pytest.fixture
def scripted():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(scripted_server(*args, **options))


@pytest.fixture
def measure():
    """Run a small benchmark of token ids in this process, and give its raw result."""

    def run(server, watch=lambda done, total: True, **changes):
        usual = {"prompts": RandomPrompts(100, 4), "requests": 8, "concurrency": 2, "prompt_format": "ids"}
        return Benchmark(BenchmarkSettings("model", **usual | changes)).run(server.url, watch)

    return run


@pytest.fixture
def bench(tmp_path):
    """Run the real command, and give its process and the result that it wrote."""

    def run(server, flags, *more, **options):
        path = tmp_path / "results" / "raw.json"
        where = ["--base-url", server.url, "--save-result", "--result-dir", path.parent, "--result-filename", path.name]
        done = infersweep("bench", "--model", "org/model", *where, *flags.split(), *more, **options)
        return done, json.loads(path.read_text()) if path.exists() else None

    return run
