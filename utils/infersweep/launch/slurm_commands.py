"""Slurm's own commands: holding an allocation, and cancelling exactly our jobs."""

import os
import re
import socket
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.job import WRAP_UP_MIN
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import count, say
from infersweep.core.secrets import without_secrets
from infersweep.launch.base import BootContext

JOB_LEASE = "slurm-job"
SLURM_CREDENTIAL = "SLURM_JWT"
SLURM_PROGRAMS = ("salloc", "srun", "squeue", "scancel")
_EVERY_STEP = ("--overlap", "--cpu-bind=none", "--export=ALL", "--kill-on-bad-exit")
_LEAVE_QUEUE_S = 300
_SALLOC_GRACE_S = 0.5  # on SIGTERM it gives the nodes back, and then sometimes hangs
# salloc gives the nodes back when this ends, and its supervisor ends it even if the harness is killed.
_HOLDER = 'echo "holding $SLURM_JOB_ID on $SLURM_JOB_NODELIST"; exec sleep 2000000000'
_HELD = re.compile(r"^holding (\S*) on (\S*)\n", re.MULTILINE)
# These describe the job or the host that we run in, and would steer our own jobs and queries.
_INHERITED = re.compile(r"SLURM_(?!CONF|JWT|CLUSTERS).*|(SQUEUE|SCANCEL)_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES")


@dataclass(frozen=True)
class SlurmSettings:
    gpus_per_node: int
    partition: str | None = None
    account: str | None = None
    time_limit_min: int = 480 - WRAP_UP_MIN  # a workflow ends a multi-node job after 480 at the soonest
    exclusive: bool = True
    exclude: tuple[str, ...] = ()
    interface: str | None = None
    python: str = sys.executable
    salloc_args: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()


def slurm_env(secrets: Collection[str] = ()) -> dict[str, str]:
    """Return the environment for Slurm's clients, which export it to the nodes: of our secrets, these and its own."""
    kept = without_secrets(os.environ, keep={*secrets, SLURM_CREDENTIAL})
    return {name: value for name, value in kept.items() if not _INHERITED.fullmatch(name)}


def require_slurm(*programs: str) -> None:
    for program in programs:
        children.require_program(program, "run this fleet from a login node of its cluster")


def run_slurm(*argv: str) -> str:
    return children.run(argv, env=slurm_env(), inherit_env=False).stdout


def slurm_child(
    argv: Sequence[str],
    log: Path,
    env: dict[str, str] | None = None,
    cwd: Path | None = None,
    secrets: Collection[str] = (),
) -> Child:
    return Child(argv, log, env=slurm_env(secrets) | (env or {}), inherit_env=False, cwd=cwd)


def queued(name: str) -> list[str]:
    """List the ids of this user's jobs of this name, those that are still ending included."""
    return run_slurm("squeue", "--noheader", f"--user={os.getuid()}", f"--name={name}", "--format=%i").split()


def cancel_jobs(name: str, spare: Collection[str] = ()) -> str | None:
    """Cancel this user's jobs of this name, wait until they have left the queue, and say how many there were."""

    def ours() -> list[str]:
        return [job for job in queued(name) if job not in spare]

    if not (found := ours()):
        return None
    children.run(["scancel", *found], env=slurm_env(), inherit_env=False, check=False)  # one may just have ended
    if not children.wait_until(lambda: not ours(), _LEAVE_QUEUE_S):
        raise InfersweepError(f"job {found[0]} is still in the queue {_LEAVE_QUEUE_S} s after scancel")
    return count(len(found), "Slurm job")


def queue_options(slurm: SlurmSettings) -> list[str]:
    named = {"partition": slurm.partition, "account": slurm.account, "exclude": ",".join(slurm.exclude)}
    return [f"--time={slurm.time_limit_min}", *(f"--{name}={value}" for name, value in named.items() if value)]


def partition_hardware(slurm: SlurmSettings) -> str | None:
    """List the kinds of GPU that Slurm knows, such as gpu:h200:8: all that is known without an allocation."""
    partition = [f"--partition={slurm.partition}"] if slurm.partition else []
    try:
        listed = run_slurm("sinfo", "--noheader", "--format=%G", *partition)
    except InfersweepError:
        return None  # if the cluster is out of reach, the boot says so
    return ",".join(sorted({line.partition("(")[0] for line in listed.split()} - {""})) or None


def address_of(node: str) -> str:
    name = node
    with suppress(InfersweepError):  # a site may hide its nodes from users, and most go by their names
        if found := re.search(r"\bNodeAddr=(\S+)", run_slurm("scontrol", "--oneliner", "show", "node", node)):
            name = found[1]
    try:
        return socket.gethostbyname(name)
    except OSError:
        raise InfersweepError(f"this host cannot resolve the node {name}; set `slurm.interface` in the fleet") from None


@dataclass(frozen=True)
class Allocation:
    job_id: str
    nodes: tuple[str, ...]
    gres: tuple[str, ...]

    def srun(self, nodes: Sequence[str], tasks_per_node: int = 1) -> list[str]:
        """Build a step's srun. Each shares all the job's GPUs of its nodes, so that every step numbers them alike."""
        where = [f"--jobid={self.job_id}", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}"]
        tasks = [f"--ntasks={len(nodes) * tasks_per_node}", f"--ntasks-per-node={tasks_per_node}"]
        return ["srun", *where, *tasks, *self.gres, *_EVERY_STEP]


def _whole_nodes(slurm: SlurmSettings) -> list[str]:
    """Return the options for whole nodes. --exclusive gives only the default share of memory; --mem may come once."""
    if not slurm.exclusive:
        return []
    asks_for_memory = any(re.match(r"--mem(-per-[cg]pu)?(=|$)", word) for word in slurm.salloc_args)
    return ["--exclusive"] if asks_for_memory else ["--exclusive", "--mem=0"]


@contextmanager
def allocate(slurm: SlurmSettings, nodes: int, gpus: int, tasks: int, context: BootContext) -> Iterator[Allocation]:
    """Wait in the queue for nodes with this many GPUs and tasks each. Leaving the block empties them."""
    gres = (f"--gres=gpu:{gpus}",) if gpus else ()
    size = [f"--nodes={nodes}", f"--ntasks-per-node={tasks}", *gres, *_whole_nodes(slurm)]
    with leased(JOB_LEASE, unique_name(), cancel_jobs) as name:
        options = [*size, *queue_options(slurm), f"--comment={context.runner_name}", *slurm.salloc_args]
        argv = ["salloc", *options, f"--job-name={name}", "sh", "-c", _HOLDER]
        with Child(
            argv, context.folder / "slurm.log", env=slurm_env(), inherit_env=False, grace_s=_SALLOC_GRACE_S
        ) as salloc:
            job_id, node_list = _granted(salloc, context)
            yield Allocation(job_id, _node_names(node_list, nodes), gres)


def _node_names(node_list: str, wanted: int) -> tuple[str, ...]:
    """Spell out a list of nodes. Only one with ranges, such as n[1-4], needs Slurm for that."""
    names = run_slurm("scontrol", "show", "hostnames", node_list).split() if "[" in node_list else node_list.split(",")
    if len(names) < wanted:
        raise InfersweepError(f"the job needs {count(wanted, 'node')}, and Slurm gave {node_list}; check `salloc-args`")
    return tuple(names)


def _granted(salloc: Child, context: BootContext) -> tuple[str, str]:
    announced = False
    while not (held := _HELD.search(output := salloc.output())):
        if salloc.poll() is not None:
            raise InfersweepError(f"Slurm gave no allocation: salloc {salloc.exit_summary()}")
        if not announced and (pending := re.search(r"Pending job allocation (\d+)", output)):
            say(f"waiting in Slurm's queue as job {pending[1]}")
            announced = True
        context.pause(0.05)
    if not all(held.groups()):
        raise InfersweepError("salloc set no SLURM_JOB_ID or no SLURM_JOB_NODELIST; a wrapper around it must keep them")
    return held[1], held[2]
