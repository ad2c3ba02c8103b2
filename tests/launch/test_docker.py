import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.launch.docker import DockerLauncher
from infersweep.launch.fleet import DockerSettings, Fleet
from infersweep.launch.leftovers import remove_leftovers
from tests.support import INFERSWEEP, ROOT, eventually
from tests.support.gpus import FakeGpus
from tests.support.launches import WEB_SERVER, job_of, kill_with_wardens, point_of, python_server
from tests.support.stand_ins.docker import docker_daemon
from tests.support.sweeps import RUN_TOY, dump, paced_engine, results_of, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow

IMAGE = "example/engine:1"
FLEET = Fleet("box", "docker", min_free_gb=0)


@pytest.fixture(autouse=True)
def docker(monkeypatch):
    with docker_daemon() as daemon:
        monkeypatch.setenv("PATH", daemon.env["PATH"])
        daemon.registry[IMAGE] = "sha256:1234"
        yield daemon


@pytest.fixture
def neighbour(docker):
    """Somebody else's container."""
    docker.images["theirs"] = "sha256:99"
    return docker.start(["--entrypoint", "sleep", "theirs", "200"], {}, None, None)[0]


def repository(tmp_path, binary, configs=None, **files):
    fleet = {"runners/box.yaml": dump({"kind": "docker", "min-free-gb": 0})}
    return toy_repository(tmp_path / "repo", binary, configs, files=fleet | files)


def test_a_parallel_sweep_gives_each_container_its_own_gpus(docker, neighbour, tmp_path, paced_binary):
    gpus = FakeGpus(tmp_path, count=4, counters=False)
    configs = {f"tp{tp}": toy_config([2], entry={"tp": tp}) for tp in (1, 2)}
    root = repository(tmp_path, paced_binary, configs)
    run_toy(root, "--parallel", env=gpus.env | {"RUNNER_NAME": "box_01"})
    assert sorted(container.gpus for container in docker.history[1:]) == [gpus.uuids[:2], gpus.uuids[2:3]]
    assert list(docker.containers) == [neighbour]
    assert {row["tp"]: round(row["avg_power_w"]) for row in rows_of(root / "out")} == {2: 305, 1: 320}
    for result in results_of(root / "out"):
        assert (result["environment"]["engine_version"], result["shared_host"]) == ("sha256:1234", True)


def test_a_container_gets_secrets_by_name_and_nothing_writable_of_the_run(docker, site, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    monkeypatch.setenv("UNRELATED", "stays outside")
    site = replace(site, folder=tmp_path / 'a,"b')
    job = job_of(python_server(env={"MODE": "a b=c"}, files={"options.yaml": ""}))
    with DockerLauncher(FLEET).boot(job, site) as running:
        assert running.wait_ready() is None
    (container,) = docker.history
    assert (container.env["HF_TOKEN"], container.env["MODE"]) == ("hf_abcdef123", "a b=c")
    assert "UNRELATED" not in container.env
    assert "hf_abcdef123" not in " ".join(container.argv) + (site.folder / "server.log").read_text()
    assert {mount["source"]: "readonly" in mount for mount in container.mounts} == {
        str(tmp_path / "cache/container-hub"): False,
        str(site.folder / "launch/server"): True,
    }


def test_an_amd_container_gets_only_the_render_nodes_of_its_gpus(docker, site, tmp_path, monkeypatch):
    gpus = FakeGpus(tmp_path, count=4, vendor="amd").install(monkeypatch)
    launcher, job = DockerLauncher(replace(FLEET, vendor="amd")), job_of(python_server(gpus=2))
    with launcher.boot(job, replace(site, gpus=tuple(gpus.uuids[2:]))) as running:
        assert running.wait_ready() is None
    (container,) = docker.history
    chosen = [device.render_node for device in launcher.gpus_for(job).devices[2:]]
    assert container.options.device == ["/dev/kfd", *chosen]
    assert not container.gpus


@pytest.mark.parametrize(
    ("fleet", "image", "message"),
    [
        (FLEET, "example/typo:1", r"(?s)example/typo:1 is missing.*manifest unknown"),
        (replace(FLEET, docker=DockerSettings(pull=False)), IMAGE, "is not on this host"),
        (replace(FLEET, min_free_gb=1e9), IMAGE, "GB free"),
        (replace(FLEET, mounts=("/no/such/models",)), IMAGE, "/no/such/models does not exist"),
        (replace(FLEET, path=ROOT / "runners/box.yaml", mounts=(str(ROOT / "docs"),)), IMAGE, "root's files"),
        (FLEET, "--privileged", "is not the name of an image"),
    ],
)
def test_what_is_known_to_fail_is_refused_before_the_boot(docker, site, fleet, image, message):
    with pytest.raises(InfersweepError, match=message):
        DockerLauncher(fleet).boot(job_of(python_server(), points=[point_of(image=image)]), site).__enter__()
    assert not docker.history


def test_a_short_command_runs_in_the_image(docker):
    assert (
        DockerLauncher(FLEET).output_of(job_of(python_server()), [sys.executable, "-c", "print('usage')"]) == "usage\n"
    )
    assert (len(docker.history), docker.containers) == (1, {})


def test_a_container_that_ignores_sigterm_is_removed(docker, site):
    stubborn = python_server("import signal; signal.signal(15, signal.SIG_IGN)" + WEB_SERVER)
    with DockerLauncher(FLEET).boot(job_of(stubborn), site) as running:
        assert running.wait_ready() is None
    assert (docker.containers, docker.history[0].process.poll()) == ({}, -signal.SIGKILL)


def test_after_sigkill_only_our_own_container_is_removed(docker, neighbour, tmp_path, paced_binary):
    slow_engine = dump(paced_engine(paced_binary) | {"flags": {"--port": "{{ port }}", "--tpot-ms": 9000}})
    root = repository(tmp_path, paced_binary, **{"engines/paced.yaml": slow_engine})
    with subprocess.Popen([*INFERSWEEP, *RUN_TOY, "--fleet", "box"], cwd=root, env=os.environ) as harness:
        try:
            eventually(lambda: len(docker.containers) == 2, 90)
            assert remove_leftovers() == []
        finally:
            kill_with_wardens(harness)
    assert len(docker.containers) == 2
    remove_leftovers()
    assert list(docker.containers) == [neighbour]
