"""Sites wrap and imitate Docker and Slurm. Only what a launch cannot do without is required of them."""

import shutil

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.launch.docker import DockerFleet, DockerLauncher, DockerSettings
from infersweep.launch.slurm import SlurmFleet, SlurmLauncher
from infersweep.launch.slurm_commands import SlurmSettings
from tests.support.launches import job_of, python_server
from tests.support.slurm import write_program

RUN_THE_REST = 'while case $1 in -*) ;; *) false; esac; do shift; done; exec "$@"'
SLURM = {"srun": RUN_THE_REST, "squeue": "", "scancel": ""}
CLUSTER = SlurmFleet("lab", vendor="none", slurm=SlurmSettings(gpus_per_node=1))
BOX = DockerFleet("box", vendor="none", min_free_gb=0, docker=DockerSettings(pull=False))


@pytest.fixture
def only(tmp_path, monkeypatch):
    """Leave these scripts and a few basic programs on PATH, and nothing else."""

    def install(**scripts):
        for name, script in scripts.items():
            write_program(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n")
        for name in ("sh", "env", "sleep"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    return install


def test_one_node_needs_neither_sinfo_nor_scontrol(only, context):
    only(salloc=f"export SLURM_JOB_ID=7 SLURM_JOB_NODELIST=127.0.0.1; {RUN_THE_REST}", **SLURM)
    launcher, job = SlurmLauncher(CLUSTER), job_of(python_server())
    assert launcher.environment(job).hardware is None
    with launcher.boot(job, context) as running:
        assert running.wait_ready() is None


@pytest.mark.parametrize(
    ("salloc", "message"),
    [
        (RUN_THE_REST, "no SLURM_JOB_ID"),
        ("echo Granted job allocation 7", "gave no allocation"),
        (f"export SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1; {RUN_THE_REST}", "needs 2 nodes, and Slurm gave n1"),
    ],
)
def test_an_allocation_that_is_of_no_use_is_refused_rather_than_waited_for(only, context, salloc, message):
    only(salloc=salloc, **SLURM)
    with pytest.raises(InfersweepError, match=message):
        SlurmLauncher(CLUSTER).boot(job_of(python_server(replicas=2)), context).__enter__()


def test_nothing_is_allocated_that_could_not_be_cancelled(only, context):
    only(salloc="", srun="", squeue="")
    with pytest.raises(InfersweepError, match="scancel was not found"):
        SlurmLauncher(CLUSTER).boot(job_of(python_server()), context).__enter__()


def test_a_docker_that_tells_neither_its_disk_nor_the_image_s_id_still_runs(only):
    only(docker="case $1 in info) exit 1;; run) echo ran;; esac")
    launcher, job = DockerLauncher(BOX), job_of(python_server())
    assert (launcher.output_of(job, ["engine"]), launcher.environment(job).engine_version) == ("ran\n", None)


def test_a_daemon_that_is_out_of_reach_is_not_called_a_missing_image(only, context):
    only(docker="echo permission denied >&2; exit 1")
    with pytest.raises(InfersweepError, match="permission denied"):
        DockerLauncher(BOX).boot(job_of(python_server()), context).__enter__()
