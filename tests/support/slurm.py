"""A real Slurm of two nodes with four fake GPUs each, private to the tests and listening on loopback alone."""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.children import Child
from infersweep.launch.node import free_port
from tests.support import eventually, program
from tests.support.gpus import FakeGpus

NODES = ("n1", "n2")
_CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")

# Slurm listens on whatever the host's name resolves to, and resolves nothing where loopback is the only interface.
_LOOPBACK_SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
int gethostname(char *name, size_t size) { snprintf(name, size, "localhost"); return 0; }
int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    struct addrinfo ours = hints ? *hints : (struct addrinfo){0};
    ours.ai_flags &= ~AI_ADDRCONFIG;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(node, service, &ours, found);
}
"""


def _configuration(root):
    user = getpass.getuser()
    nodes = [
        f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} CPUs=8 Gres=gpu:4"
        " RealMemory=1000"
        for name in NODES
    ]
    settings = f"""
        ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={free_port()}
        SlurmUser={user} SlurmdUser={user} AuthInfo=socket={root}/munge.sock
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny StateSaveLocation={root}/state SlurmdSpoolDir={root}/%n
        SlurmctldPidFile={root}/ctld.pid SlurmdPidFile={root}/%n.pid ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none MpiDefault=none GresTypes=gpu SelectType=select/cons_tres SelectTypeParameters=CR_Core
        SlurmdParameters=config_overrides ReturnToService=2 KillWait=3 MessageTimeout=60
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1 DefMemPerNode=100
    """
    return "\n".join([*settings.split(), *nodes, "PartitionName=gpu Nodes=n[1-2] Default=YES State=UP\n"])


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@dataclass
class Cluster:
    root: Path

    @property
    def env(self):
        return {"SLURM_CONF": str(self.root / "slurm.conf"), "PATH": f"{self.root}/bin{os.pathsep}{os.environ['PATH']}"}

    def run(self, *argv):
        return subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True, timeout=90).stdout

    def queue(self, columns="%j"):
        return self.run("squeue", "--noheader", f"--format={columns}").split()

    def fake_drivers(self, folder, vendor="nvidia"):
        """Each node's own fake GPUs, and a Python for `slurm.python` that sees them."""
        gpus = {name: FakeGpus(folder, 4, vendor, 100 * n, n, counters=False) for n, name in enumerate(NODES, start=1)}
        env = gpus["n1"].env | {"FAKE_GPUS": f"{folder}/fake-gpus-${{SLURMD_NODENAME#n}}.json"}
        settings = " ".join(f'{name}="{value}"' for name, value in env.items())
        return gpus, write_program(folder / "node-python", f'#!/bin/sh\n{settings} exec {sys.executable} "$@"\n')


def _lay_out(root):
    root.chmod(0o755)
    for name in ("state", "dev", *NODES):
        (root / name).mkdir()
    for number in range(4):  # with plain files, jobs run but CUDA_VISIBLE_DEVICES stays empty
        (root / f"dev/gpu{number}").symlink_to("/dev/null")
    (root / "munge.key").write_bytes(os.urandom(128))
    (root / "munge.key").chmod(0o400)
    (root / "slurm.conf").write_text(_configuration(root))
    (root / "gres.conf").write_text(f"NodeName=n[1-2] Name=gpu File={root}/dev/gpu[0-3]\n")
    compile_shim = [program("cc"), "-shared", "-fPIC", "-o", root / "loopback.so", "-x", "c", "-", "-ldl"]
    subprocess.run(compile_shim, input=_LOOPBACK_SHIM, text=True, check=True)
    for name in (*_CLIENTS, "slurmctld", "slurmd"):
        write_program(root / "bin" / name, f'#!/bin/sh\nLD_PRELOAD={root}/loopback.so exec {program(name)} "$@"\n')


@contextmanager
def slurm_cluster():
    cluster = Cluster(root := Path(tempfile.mkdtemp(prefix="slurm-")))  # a socket's path must be short
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root)
        _lay_out(root)

        def start(*argv):
            stack.enter_context(Child(argv, root / "daemons.log", env=cluster.env, grace_s=0.5))

        files = [f"--{name}-file={root}/munge.{name}" for name in ("key", "pid", "seed")]
        start(program("munged"), "--foreground", "--force", f"--socket={root}/munge.sock", *files)
        eventually((root / "munge.sock").exists)
        start("slurmctld", "-D")
        for name in NODES:
            start("slurmd", "-D", "-N", name)
        try:
            eventually(lambda: cluster.run("sinfo", "--noheader", "--Node", "--format=%t").split() == ["idle"] * 2, 90)
        except AssertionError as error:
            raise AssertionError(f"Slurm did not start:\n{(root / 'daemons.log').read_text()[-4000:]}") from error
        yield cluster
