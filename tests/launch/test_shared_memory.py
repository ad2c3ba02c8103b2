"""An engine's KV offload in /dev/shm: room for it before the boot, and no file afterwards."""

import mmap
import os
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import SharedMemory
from infersweep.core.leases import take_lease
from infersweep.launch.leftovers import remove_leftovers
from infersweep.launch.node import SHARED_MEMORY_LEASE, mark_from_now
from infersweep.launch.process import ProcessFleet, ProcessLauncher
from infersweep.launch.slurm import SlurmFleet, SlurmLauncher
from infersweep.launch.slurm_commands import SlurmSettings
from tests.support.launches import WEB_SERVER, job_of, python_server

SHM = Path("/dev/shm")
pytestmark = pytest.mark.skipif(not SHM.is_dir(), reason="this system has no /dev/shm")


@pytest.fixture
def prefix():
    yield (name := f"infersweep-test-{secrets.token_hex(4)}-")
    for path in SHM.glob(f"{name}*"):
        path.unlink()


@pytest.fixture(params=["process", pytest.param("slurm", marks=[pytest.mark.slow, pytest.mark.xdist_group("slurm")])])
def launcher(request):
    if request.param == "process":
        return ProcessLauncher(ProcessFleet("local"))
    request.getfixturevalue("cluster")
    return SlurmLauncher(SlurmFleet("lab", slurm=SlurmSettings(gpus_per_node=4)))


def test_an_offload_that_cannot_fit_is_refused_before_the_boot(launcher, context, prefix):
    with pytest.raises(InfersweepError, match="needs 9,000,000 GB of /dev/shm"):
        launcher.boot(job_of(python_server(), shared_memory=SharedMemory(9e6, prefix)), context).__enter__()
    assert not (context.folder / "server.log").exists()


def test_the_engine_s_file_is_removed_and_nobody_else_s(launcher, context, prefix):
    (older := SHM / f"{prefix}older").touch()
    os.utime(older, (1, 1))
    server = python_server(f"open('{SHM}/{prefix}ours', 'w').close()" + WEB_SERVER)
    with ExitStack() as neighbour:
        with launcher.boot(job_of(server, shared_memory=SharedMemory(0.001, prefix)), context) as running:
            assert running.wait_ready() is None
            (SHM / f"{prefix}in-use").write_text("x")
            neighbour.enter_context(
                mmap.mmap(neighbour.enter_context((SHM / f"{prefix}in-use").open("r+b")).fileno(), 0)
            )
        assert sorted(path.name.removeprefix(prefix) for path in SHM.glob(f"{prefix}*")) == ["in-use", "older"]


def test_the_next_run_removes_the_file_of_a_killed_one(prefix):
    take_lease(SHARED_MEMORY_LEASE, mark_from_now(prefix)).abandon()
    (SHM / f"{prefix}left").touch()
    assert remove_leftovers() == ["1 file in /dev/shm"]
    assert not list(SHM.glob(f"{prefix}*"))
