"""The demo's set-up and a sweep on the real llama.cpp."""

import json
import shutil
import subprocess
import urllib.request

import pytest

from infersweep.launch.node import free_port
from infersweep.workspace.demo import REPOSITORY
from tests.support import ROOT, eventually, infersweep
from tests.support.sweeps import rows_of


@pytest.mark.parametrize("name", ["configs/local-master.yaml", "benchmarks/smollm2.yaml"])
def test_the_checkout_and_the_wheel_hold_the_same_demo(name):
    assert (ROOT / name).read_text() == (REPOSITORY.root / name).read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("llama")
def test_the_demos_config_runs_on_the_real_engine(tmp_path):
    shutil.copytree(REPOSITORY.root, tmp_path, dirs_exist_ok=True)
    flags = ["--config-files", "configs/local-master.yaml", "--max-conc", 2, "--out", "out"]
    infersweep("run", "full-sweep", *flags, cwd=tmp_path)
    rows = rows_of(tmp_path / "out")
    assert [row["conc"] for row in rows] == [1, 2]
    for row in rows:
        assert row["infersweep"]["method"] == "steady"
        assert "version" in row["infersweep"]["environment"]["engine_version"]
        assert 0 < row["mean_ttft"] < row["mean_e2el"]


@pytest.mark.slow
def test_the_converted_model_still_knows_things(llama):
    """Which token comes first may depend on the CPU. A botched conversion ranks this one at random among 49,152."""
    port = free_port()
    body = json.dumps({"prompt": "The capital of France is", "max_tokens": 1, "logprobs": 50}).encode()

    def answer():
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/completions", body) as reply:
                return json.load(reply)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        except OSError:
            return None

    flags = ["-m", llama.gguf, "--host", "127.0.0.1", "--port", str(port), "-t", "1", "-c", "256"]
    with subprocess.Popen([llama.server, *flags], stderr=subprocess.DEVNULL) as server:
        try:
            assert " Paris" in [each["token"] for each in eventually(answer, timeout=120)]
        finally:
            server.kill()
