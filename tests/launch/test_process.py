import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.http import fetch
from infersweep.core.launch import Server
from infersweep.launch.base import Cancelled
from infersweep.launch.endpoint import EndpointLauncher
from infersweep.launch.inputs import version_in
from infersweep.launch.node import free_port
from infersweep.launch.process import ProcessFleet, ProcessLauncher
from tests.support import eventually, write_files
from tests.support.gpus import FakeGpus
from tests.support.launches import job_of, point_of, python_server

# Like vLLM while it loads: the port accepts, and nothing answers.
SILENT = "import socket, sys, time; s = socket.create_server((sys.argv[1], int(sys.argv[2]))); time.sleep(100)"


@pytest.fixture
def launcher():
    return ProcessLauncher(ProcessFleet("local"))


def test_a_server_is_started_with_its_files_and_stopped(launcher, context):
    server = python_server(env={"OPTIONS": "@@DIR@@/options.yaml"}, files={"options.yaml": "port: @@PORT@@"})
    with launcher.boot(job_of(server), context) as running:
        assert running.wait_ready() is None
        assert running.failure() is None
        assert running.telemetry == ()
    options = context.folder / "launch/server/options.yaml"
    assert f"OPTIONS={options}\n" in (context.folder / "server.log").read_text()
    assert options.read_text() == f"port: {running.url.rpartition(':')[2]}"
    assert fetch(running.url).status is None


def test_death_at_boot_gives_the_code_and_the_log(launcher, context):
    with launcher.boot(job_of(python_server("print('unknown flag'); exit(2)")), context) as running:
        reason = running.wait_ready()
    assert reason.code == "engine_exited"
    assert "exited with code 2" in reason.detail
    assert reason.detail.endswith("unknown flag")


def test_a_silent_server_meets_its_deadline(launcher, context):
    with launcher.boot(job_of(python_server(SILENT), boot_timeout_s=0.3), context) as running:
        assert running.wait_ready().code == "boot_timeout"


def test_another_thread_can_cancel_the_wait(launcher, context):
    threading.Timer(0.2, context.cancel.set).start()
    with pytest.raises(Cancelled), launcher.boot(job_of(python_server(SILENT)), context) as running:
        running.wait_ready()


def test_a_missing_engine_is_refused_before_the_boot(launcher, context):
    job = job_of(Server("server", ("no-such-engine",)))
    with pytest.raises(InfersweepError, match="no-such-engine was not found"), launcher.boot(job, context):
        pass


def test_threads_boot_on_their_own_gpus_and_sample_only_those(launcher, context, tmp_path, monkeypatch):
    gpus = FakeGpus(tmp_path, count=4).install(monkeypatch)

    def boot(first):
        own = replace(context, folder=context.folder / str(first), gpus=tuple(gpus.uuids[first : first + 2]))
        with launcher.boot(job_of(python_server(gpus=2)), own) as running:
            assert running.wait_ready() is None
            samples = running.telemetry[0].path.read_text()
        assert f"CUDA_VISIBLE_DEVICES={first},{first + 1}\n" in (own.folder / "server.log").read_text()
        return [uuid for uuid in gpus.uuids if uuid in samples]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(boot, [0, 2])) == [gpus.uuids[:2], gpus.uuids[2:]]


def test_busy_or_too_few_gpus_are_refused_unless_the_job_is_for_the_cpu(launcher, context, tmp_path, monkeypatch):
    FakeGpus(tmp_path, count=2).install(monkeypatch).occupy(0, pid=os.getpid())
    for gpus, message in [(1, f"process {os.getpid()}"), (4, "needs 4 GPUs")]:
        with pytest.raises(InfersweepError, match=message), launcher.boot(job_of(python_server(gpus=gpus)), context):
            pass
    with launcher.boot(job_of(python_server(), points=[point_of(runner="cpu")]), context) as running:
        assert running.wait_ready() is None


def test_the_environment_follows_the_engine_and_the_weights(launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    job = job_of(python_server(), version_argv=(sys.executable, "-c", "print('INFO 09:14 cuda\\n0.35.0')"))
    assert launcher.environment(job).engine_version == "0.35.0"
    assert launcher.environment(job).model_revision is None
    write_files(tmp_path, {"models--org--tiny/refs/main": "abc123", "local/model.safetensors": "one"})
    assert launcher.environment(job).model_revision == "abc123"
    local = job_of(python_server(), points=[point_of(model=str(tmp_path / "local"))])
    before = launcher.environment(local)
    write_files(tmp_path, {"local/model.safetensors": "two"})
    assert launcher.environment(local) != before


def test_llama_cpp_states_its_version_amid_other_lines():
    assert version_in("", "load_backend: CPU\nversion: 1 (3c585b3)\nbuilt with GNU\n") == "version: 1 (3c585b3)"


def test_an_endpoint_is_neither_started_nor_stopped(paced, context):
    server = paced()
    with EndpointLauncher(f"{server.url}/v1/").boot(job_of(points=[point_of(model="paced")]), context) as running:
        assert running.wait_ready() is None
    assert running.url == server.url
    eventually(lambda: fetch(f"{server.url}/health").status == 200)


def test_an_endpoint_where_nothing_listens_is_named(context, monkeypatch):
    monkeypatch.setattr("infersweep.launch.endpoint._SILENCE_S", 0)
    with EndpointLauncher(f"127.0.0.1:{free_port()}").boot(job_of(), context) as running:
        assert running.wait_ready().code == "endpoint_unreachable"


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://me:hunter22@127.0.0.1"])
def test_a_bad_endpoint_is_refused_without_echoing_a_password(url):
    with pytest.raises(UsageError, match="--endpoint") as refusal:
        EndpointLauncher(url)
    assert "hunter22" not in str(refusal.value)
