"""Handing a row to NVIDIA's srt-slurm, from a checkout at the fleet's pinned commit."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.files import expand_path, write_atomic
from infersweep.core.git import Git
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import plain, say, warn
from infersweep.core.repository import Repository
from infersweep.core.result import Environment, Reason
from infersweep.core.secrets import redact
from infersweep.core.workloads import FixedLength
from infersweep.engines.failures import failure_reason
from infersweep.formats.script_env import free_form_settings
from infersweep.formats.srt_slurm import ClusterFile, SrtRecipe, SrtSlurmSettings, recipe_for, recipe_text
from infersweep.launch.artifacts import copy_tree, pack_logs
from infersweep.launch.base import BootContext, ExternalLauncher, Launcher, Running
from infersweep.launch.fleet import Mount
from infersweep.launch.slurm import SlurmFleet, image_identity, import_image
from infersweep.launch.slurm_commands import (
    JOB_LEASE,
    address_of,
    cancel_jobs,
    partition_hardware,
    queued,
    require_slurm,
    slurm_child,
)

_SUBMIT_TIMEOUT_S = 600
_MAX_POLL_S = 10.0
_MAX_SILENCE_S = 1800  # a busy or restarting controller is no reason to give up hours of work
# srt-slurm first prints the address while the workers are still loading, and again once all have registered.
_SERVING = re.compile(r"server is ready for testing.*?Frontend URL: http://([\w.-]+):(\d+)\s", re.DOTALL)


def _srt(fleet: SlurmFleet) -> SrtSlurmSettings:
    assert fleet.srt_slurm
    return fleet.srt_slurm


def pinned_srtctl(fleet: SlurmFleet) -> Path:
    """Return the program, once it is known to be the pinned producer."""
    checkout, pin = expand_path(_srt(fleet).checkout), _srt(fleet).pin
    program = checkout / ".venv" / "bin" / "srtctl"
    if not program.is_file():
        raise InfersweepError(f"{program} is missing; check out srt-slurm {pin} there, and install it into .venv")
    git, trusted = Git(checkout), ("-c", f"safe.directory={checkout}")  # it may belong to another user
    if (head := git.run(*trusted, "rev-parse", "HEAD")) != pin:
        raise InfersweepError(f"{checkout} is at {head}, but POWER_SRT_SLURM_PIN in {fleet.path} is {pin}")
    if changed := git.run(*trusted, "diff", "--name-only", "HEAD", "--", "src").split():
        raise InfersweepError(f"{checkout / changed[0]} differs from the pinned commit {pin}; restore it")
    return program


def _cluster_file(fleet: SlurmFleet, job: Job, recipe: SrtRecipe, context: BootContext) -> ClusterFile:
    srt, slurm = _srt(fleet), fleet.slurm
    images = srt.containers | {recipe.container: job.deployment.image}
    hours, minutes = divmod(slurm.time_limit_min, 60)
    return ClusterFile(
        default_account=slurm.account,
        default_partition=slurm.partition,
        default_time_limit=f"{hours:02}:{minutes:02}:00",
        gpus_per_node=slurm.gpus_per_node,
        network_interface=slurm.interface,
        srtctl_root=str(expand_path(srt.checkout)),
        default_mounts={str(mount.source): mount.target for mount in map(Mount.parse, fleet.mounts)},
        model_paths=srt.model_paths,
        containers={alias: str(import_image(fleet, image, context)) for alias, image in images.items()},
    )


def _uses_its_client(job: Job) -> bool:
    """Whether srt-slurm measures the job as well. Otherwise it only serves, for our own client."""
    return isinstance(job.first.workload, FixedLength) and not job.is_eval


@dataclass
class SrtJob(Running):
    """A submitted job. srt-slurm watches its workers, and ends it when one fails or its own deadline passes."""

    name: str
    job_id: str
    logs: Path
    context: BootContext
    started: float | None = None  # when it left the queue for its nodes
    _submitted: float = field(default_factory=time.monotonic)
    _answered: float = field(default_factory=time.monotonic)
    _asked: float = 0
    _ended: bool = False
    _failure: Reason | None = None  # finding it reads every log

    @property
    def log(self) -> Path:
        return self.logs / f"sweep_{self.job_id}.log"

    @property
    def seconds(self) -> float:
        """Its time on its nodes, until it was last asked about."""
        return max(0.0, self._asked - self.started) if self.started else 0.0

    def copy_files(self, *, logs: bool = True) -> None:
        copy_tree(self.logs, self.context.folder / "LOGS", logs=logs)

    def has_ended(self) -> bool:
        """Ask the controller, less often as the job ages. Its Slurm time limit is its deadline."""
        now = time.monotonic()
        if self.started is None and self.log.exists():
            self.started = now
        if not self._ended and now - self._asked > min(_MAX_POLL_S, 0.2 + (now - self._submitted) / 20):
            self._asked = now
            try:
                self._ended, self._answered = not queued(self.name), now
            except InfersweepError as error:
                if now - self._answered > _MAX_SILENCE_S:
                    warn(f"giving up on Slurm's job {self.job_id}: {error}")
                    self._ended = True
        return self._ended

    def _log_text(self) -> str:
        with suppress(OSError):
            return self.log.read_text(errors="replace")
        return ""

    def ending(self, code: str) -> Reason:
        """Explain why it ended. The workers' own logs hold the cause more often than srt-slurm's does."""
        tail = redact("\n".join(self._log_text().splitlines()[-40:]))
        ended = f"srt-slurm's job {self.job_id} ended"
        words = f"{ended}; its log is {self.log}\n{tail}" if tail else f"{ended}, and wrote no log"
        logs = [*sorted(self.logs.glob("*.out")), self.log]
        return failure_reason(code, self.context.causes, dict.fromkeys(logs, 0), ended, words)

    def failure(self) -> Reason | None:
        if not self._failure and self.has_ended():
            self._failure = self.ending("engine_exited")
        return self._failure

    def wait_ready(self) -> Reason | None:
        while not (failure := self.failure()):
            if serving := _SERVING.search(self._log_text()):
                self.url = f"http://{address_of(serving[1])}:{serving[2]}"
                break
            self.context.pause(0.5)
        return failure


def _apply(job: Job, fleet: SlurmFleet, recipe: SrtRecipe, program: Path, name: str, context: BootContext) -> SrtJob:
    """Submit the recipe as a Slurm job of this name."""
    folder = context.folder / "launch"
    cluster_file, recipe_file = folder / "srtslurm.yaml", folder / "recipe.yaml"
    write_atomic(cluster_file, _cluster_file(fleet, job, recipe, context).text())
    concs = [planned.point.conc for planned in job.points] if _uses_its_client(job) else []
    text = recipe_text(recipe, _srt(fleet), name=name, concs=concs, exclude=fleet.slurm.exclude, env=fleet.env)
    write_atomic(recipe_file, text)
    env = {
        "SRTSLURM_CONFIG": str(cluster_file),
        "POWER_PRODUCER_SHA": _srt(fleet).pin,
        "RUNNER_NAME": name,  # srtctl names the job after this where it is set, as it is on every GitHub runner
    }
    argv = [str(program), "apply", "-f", str(recipe_file), "--tags", f"infersweep,{fleet.name}"]
    applying = slurm_child(argv, context.folder / "srtctl.log", free_form_settings(job) | env, folder, fleet.pass_env)
    if not (found := re.search(r"\bJob (\d+)", plain(context.complete("srtctl", applying, _SUBMIT_TIMEOUT_S)))):
        raise InfersweepError(f"srtctl named no job: it {applying.exit_summary()}")
    say(f"srt-slurm runs {job.id} as job {found[1]}")
    return SrtJob(name, found[1], expand_path(_srt(fleet).checkout) / "outputs" / found[1] / "logs", context)


@contextmanager
def submit(job: Job, fleet: SlurmFleet, repository: Repository, context: BootContext) -> Iterator[SrtJob]:
    """Submit a job. Leaving the block cancels it, and brings its logs to LOGS/ in the boot's folder."""
    recipe, program = recipe_for(job.first, repository, _srt(fleet)), pinned_srtctl(fleet)
    require_slurm("squeue", "scancel")
    submitted = None
    try:
        with leased(JOB_LEASE, unique_name(), cancel_jobs) as name:
            submitted = _apply(job, fleet, recipe, program, name, context)
            yield submitted
    finally:
        if submitted:
            submitted.copy_files()
            pack_logs(context.folder, sorted((context.folder / "LOGS").glob("*")))


class SrtSlurmLauncher(Launcher):
    """For eval and agentic jobs: srt-slurm serves the row's recipe, and we measure it."""

    fleet: SlurmFleet

    def __init__(self, fleet: SlurmFleet, repository: Repository) -> None:
        self.fleet, self._repository = fleet, repository

    def local_gpus(self, job: Job) -> None:
        return None

    def environment(self, job: Job) -> Environment:
        version = image_identity(self.fleet, job.deployment.image)
        return Environment(self.fleet.name, partition_hardware(self.fleet.slurm), engine_version=version)

    def launch_for(self, job: Job) -> Launch:
        srt, what, workload = _srt(self.fleet), job.deployment, job.first.workload
        served = recipe_for(job.first, self._repository, srt).served_model(srt.model_paths)
        context = workload.max_model_len
        return Launch(what.framework, what.image, served, (), context_length=context, prefix_cache=not context)

    @contextmanager
    def boot(self, job: Job, context: BootContext) -> Iterator[Running]:
        with submit(job, self.fleet, self._repository, context) as submitted:
            try:
                yield submitted
            finally:
                submitted.copy_files()  # we may be killed before it has left the queue


def srt_slurm_launcher(fleet: SlurmFleet, job: Job, repository: Repository) -> Launcher | ExternalLauncher:
    return ExternalLauncher(fleet, repository) if _uses_its_client(job) else SrtSlurmLauncher(fleet, repository)
