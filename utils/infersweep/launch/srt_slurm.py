"""Handing a row to NVIDIA's srt-slurm, from a checkout at the fleet's pinned commit."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_text, write_atomic
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.leases import leased, unique_name
from infersweep.core.messages import plain, say, warn
from infersweep.core.point import FixedLength, Kind, MultiNode
from infersweep.core.repository import Repository
from infersweep.core.result import Environment, Reason
from infersweep.core.secrets import redact
from infersweep.engines.failures import failure_reason
from infersweep.engines.layers import merged, without_nulls
from infersweep.engines.servers import require_supported_settings
from infersweep.launch.base import Launcher, Running, Site, Telemetry
from infersweep.launch.containers import Mount
from infersweep.launch.enroot import imported
from infersweep.launch.fleet import Fleet, SrtSlurmSettings, site_path
from infersweep.launch.intake import copy_tree, pack_logs
from infersweep.launch.scheduler import JOB_LEASE, address_of, cancel_jobs, queued, require_slurm, slurm_child
from infersweep.launch.script_env import free_form_settings
from infersweep.launch.slurm import image_identity, partition_hardware
from infersweep.launch.srt_recipe import SrtRecipe, recipe_for

_EXPORTER = "dcgm-exporter"
# Power never fails the job there: the audit judges each window by itself.
_TELEMETRY = {"enabled": True, "required": False, "storage_subdir": "power"}
_SAMPLE_PERIOD_S = 1.0  # older releases default to 5, and then refuse that as too slow for power
_PROVIDER_FIELD = re.compile(r"^class TelemetryConfig\b(?:(?!^class ).)*?^    provider:", re.MULTILINE | re.DOTALL)
_SUBMIT_TIMEOUT_S = 600
_SLOWEST_POLL_S = 10.0
_LONGEST_SILENCE_S = 1800  # a busy or restarting controller is no reason to give up hours of work
# srt-slurm first prints the address while the workers are still loading, and again once all have registered.
_SERVING = re.compile(r"server is ready for testing.*?Frontend URL: http://([\w.-]+):(\d+)\s", re.DOTALL)


def _srt(fleet: Fleet) -> SrtSlurmSettings:
    assert fleet.srt_slurm
    return fleet.srt_slurm


def pinned_srtctl(fleet: Fleet) -> Path:
    """The program, once it is known to be the pinned producer."""
    checkout, pin = site_path(_srt(fleet).checkout), _srt(fleet).pin
    program = checkout / ".venv" / "bin" / "srtctl"
    if not program.is_file():
        raise InfersweepError(f"{program} is missing; check out srt-slurm {pin} there, and install it into .venv")
    git = ["git", "-c", f"safe.directory={checkout}", "-C", str(checkout)]
    if (head := children.run([*git, "rev-parse", "HEAD"]).stdout.strip()) != pin:
        raise InfersweepError(f"{checkout} is at {head}, but POWER_SRT_SLURM_PIN in {fleet.path} is {pin}")
    if changed := children.run([*git, "diff", "--name-only", "HEAD", "--", "src"]).stdout.split():
        raise InfersweepError(f"{checkout / changed[0]} differs from the pinned commit {pin}; restore it")
    return program


def _provider(srt: SrtSlurmSettings) -> str | None:
    """Up to v1.0.58 srt-slurm must be told to measure power. Later ones know no other telemetry, and refuse the key."""
    schema = site_path(srt.checkout) / "src" / "srtctl" / "core" / "schema.py"
    return "dcgm-power" if schema.is_file() and _PROVIDER_FIELD.search(read_text(schema)) else None


def _benchmark(job: Job, recipe: SrtRecipe, srt: SrtSlurmSettings) -> dict[str, Any]:
    """A throughput job runs the points that are still wanted. Any other only serves, for our own client."""
    if job.kind is not Kind.THROUGHPUT:
        return {"benchmark": {"type": "manual"}, "telemetry": {"enabled": False}}
    concs = "x".join(str(planned.point.conc) for planned in job.points)
    defaults = {"default_frequency": _SAMPLE_PERIOD_S, "dcgm_exporter": {"container_image": _EXPORTER, "port": 9401}}
    telemetry = merged(defaults, recipe.section("telemetry")) | _TELEMETRY | {"provider": _provider(srt)}
    return {
        "benchmark": recipe.section("benchmark") | {"concurrencies": concs},
        "telemetry": without_nulls(telemetry),
    }


def _cluster_file(fleet: Fleet, job: Job, recipe: SrtRecipe, site: Site) -> dict[str, Any]:
    """The content of srtslurm.yaml."""
    srt, slurm, enroot = _srt(fleet), fleet.slurm, fleet.enroot
    assert slurm and enroot
    own = str(recipe.section("model")["container"])
    images = srt.containers | {own: job.deployment.image}
    hours, minutes = divmod(slurm.time_limit_min, 60)
    settings = {
        "default_account": slurm.account,
        "default_partition": slurm.partition,
        "default_time_limit": f"{hours:02}:{minutes:02}:00",
        "gpus_per_node": slurm.gpus_per_node,
        "network_interface": slurm.interface,
        "srtctl_root": str(site_path(srt.checkout)),
        "default_mounts": {str(mount.source): mount.target for mount in map(Mount.parse, fleet.mounts)},
        "model_paths": srt.model_paths,
        "containers": {alias: str(imported(fleet, enroot, image, site)) for alias, image in images.items()},
    }
    return {name: value for name, value in settings.items() if value}


def _site_settings(fleet: Fleet, recipe: SrtRecipe) -> dict[str, Any]:
    exclude = {"exclude": ",".join(fleet.slurm.exclude)} if fleet.slurm and fleet.slurm.exclude else {}
    sections = {"sbatch_directives": exclude, "environment": fleet.env}
    return {name: values | recipe.section(name) for name, values in sections.items() if values}


@dataclass
class SrtJob:
    """A submitted job; a `Running` deployment where it only serves."""

    name: str
    job_id: str
    logs: Path
    site: Site
    url: str = ""
    telemetry: Telemetry = field(default_factory=Telemetry)
    api_key: str = ""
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
    def engine_url(self) -> str:
        return self.url

    @property
    def seconds(self) -> float:
        """On its nodes, until it was last asked about."""
        return max(0.0, self._asked - self.started) if self.started else 0.0

    def copy_files(self, *, logs: bool = True) -> None:
        copy_tree(self.logs, self.site.folder / "LOGS", logs=logs)

    def has_ended(self) -> bool:
        """Asks the controller less often as the job ages. Its Slurm time limit is its deadline."""
        now = time.monotonic()
        if self.started is None and self.log.exists():
            self.started = now
        if not self._ended and now - self._asked > min(_SLOWEST_POLL_S, 0.2 + (now - self._submitted) / 20):
            self._asked = now
            try:
                self._ended, self._answered = not queued(self.name), now
            except InfersweepError as error:
                if now - self._answered > _LONGEST_SILENCE_S:
                    warn(f"giving up on Slurm's job {self.job_id}: {error}")
                    self._ended = True
        return self._ended

    def _log_text(self) -> str:
        with suppress(OSError):
            return self.log.read_text(errors="replace")
        return ""

    def ending(self, code: str) -> Reason:
        """The workers write logs of their own, which hold the cause more often than srt-slurm's does."""
        tail = redact("\n".join(self._log_text().splitlines()[-40:]))
        ended = f"srt-slurm's job {self.job_id} ended"
        words = f"{ended}; its last lines follow (all in {self.log})\n{tail}" if tail else f"{ended}, and wrote no log"
        logs = [*sorted(self.logs.glob("*.out")), self.log]
        return failure_reason(code, self.site.causes, dict.fromkeys(logs, 0), ended, words)

    def failure(self) -> Reason | None:
        if not self._failure and self.has_ended():
            self._failure = self.ending("engine_exited")
        return self._failure

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """srt-slurm watches the workers itself, and ends the job when one fails."""
        return None

    def wait_ready(self) -> Reason | None:
        """srt-slurm ends the job at its own deadline."""
        while not (failure := self.failure()):
            if serving := _SERVING.search(self._log_text()):
                self.url = f"http://{address_of(serving[1])}:{serving[2]}"
                break
            self.site.pause(0.5)
        return failure


def _apply(job: Job, fleet: Fleet, recipe: SrtRecipe, program: Path, name: str, site: Site) -> SrtJob:
    """Submit the recipe as a Slurm job of this name."""
    folder = site.folder / "launch"
    cluster_file, recipe_file = folder / "srtslurm.yaml", folder / "recipe.yaml"
    write_atomic(cluster_file, yaml.safe_dump(_cluster_file(fleet, job, recipe, site)))
    data = recipe.data | {"name": name} | _site_settings(fleet, recipe) | _benchmark(job, recipe, _srt(fleet))
    write_atomic(recipe_file, yaml.safe_dump(data, sort_keys=False))
    env = {
        "SRTSLURM_CONFIG": str(cluster_file),
        "POWER_PRODUCER_SHA": _srt(fleet).pin,
        "RUNNER_NAME": name,  # srtctl names the job after this where it is set, as it is on every GitHub runner
    }
    argv = [str(program), "apply", "-f", str(recipe_file), "--tags", f"infersweep,{fleet.name}"]
    applying = slurm_child(argv, site.folder / "srtctl.log", free_form_settings(job) | env, folder, fleet.pass_env)
    if not (found := re.search(r"\bJob (\d+)", plain(site.complete("srtctl", applying, _SUBMIT_TIMEOUT_S)))):
        raise InfersweepError(f"srtctl named no job: it {applying.obituary()}")
    say(f"srt-slurm runs {job.id} as job {found[1]}")
    return SrtJob(name, found[1], site_path(_srt(fleet).checkout) / "outputs" / found[1] / "logs", site)


@contextmanager
def submit(job: Job, fleet: Fleet, repository: Repository, site: Site) -> Iterator[SrtJob]:
    """Leaving the block cancels the job, and brings its logs to LOGS/ in the site's folder."""
    assert isinstance(job.deployment.topology, MultiNode)
    require_supported_settings(job.deployment.topology)
    recipe, program = recipe_for(job.first, repository, _srt(fleet)), pinned_srtctl(fleet)
    require_slurm("squeue", "scancel")
    submitted = None
    try:
        with leased(JOB_LEASE, unique_name(), cancel_jobs) as name:
            submitted = _apply(job, fleet, recipe, program, name, site)
            yield submitted
    finally:
        if submitted:
            submitted.copy_files()
            pack_logs(site.folder, sorted((site.folder / "LOGS").glob("*")))


class SrtSlurmLauncher(Launcher):
    """For eval and agentic jobs: srt-slurm serves the row's recipe, and we measure it."""

    def __init__(self, fleet: Fleet, repository: Repository) -> None:
        self.fleet, self._repository = fleet, repository

    def local_gpus(self, job: Job) -> None:
        return None

    def environment(self, job: Job) -> Environment:
        assert self.fleet.slurm
        version = image_identity(self.fleet, job.deployment.image)
        return Environment(self.fleet.name, partition_hardware(self.fleet.slurm), engine_version=version)

    def launch_for(self, job: Job) -> Launch:
        srt, what, workload = _srt(self.fleet), job.deployment, job.first.workload
        served = recipe_for(job.first, self._repository, srt).served_model(srt.model_paths)
        context = workload.max_model_len if isinstance(workload, FixedLength) else None
        return Launch(what.framework, what.image, served, (), context_length=context, prefix_cache=not context)

    @contextmanager
    def boot(self, job: Job, site: Site) -> Iterator[Running]:
        with submit(job, self.fleet, self._repository, site) as submitted:
            try:
                yield submitted
            finally:
                submitted.copy_files()  # we may be killed before it has left the queue
