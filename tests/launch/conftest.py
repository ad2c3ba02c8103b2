import os

import pytest

from infersweep.launch.base import BootContext
from tests.support import eventually
from tests.support.slurm import slurm_cluster
from tests.support.stand_ins import install


@pytest.fixture(autouse=True)
def own_leases(tmp_path, monkeypatch):
    """Leftovers are looked for among this test's leases alone."""
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def context(tmp_path):
    return BootContext(tmp_path / "job", "test_0")


@pytest.fixture(scope="session")
def slurm_daemons():
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(slurm_daemons, monkeypatch):
    """The two-node Slurm, for this process and its children. A test must leave its queue empty."""
    for name, value in slurm_daemons.env.items():
        monkeypatch.setenv(name, value)
    yield slurm_daemons
    left = slurm_daemons.queue("%i")
    if left:
        slurm_daemons.run("scancel", *left)
        eventually(lambda: not slurm_daemons.queue(), 90)
    assert not left


@pytest.fixture
def enroot(cluster, tmp_path, monkeypatch):
    """Stand-ins for enroot and pyxis; their folder gets `imports` and `steps`, a line for each."""
    folder = tmp_path / "enroot"
    install("enroot", folder / "bin/enroot", folder / "imports")
    install("pyxis", folder / "bin/srun", cluster.root / "bin/srun", folder / "steps")
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    return folder
