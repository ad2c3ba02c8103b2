"""Running a site's own launch script, and taking in what it leaves in the checkout."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from glob import escape
from pathlib import Path

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import Fault, InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.leases import leased
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.core.point import EVAL, hardware_of
from infersweep.core.repository import Repository
from infersweep.core.result import Reason
from infersweep.core.secrets import without_secrets
from infersweep.core.stored import digest
from infersweep.core.workloads import Agentic
from infersweep.engines.failures import failure_reason
from infersweep.formats.artifacts import result_filename
from infersweep.formats.script_env import MODAL_SECRETS, TOPOLOGY_VARIABLES, needs_modal, script_variables
from infersweep.gpu.devices import detect
from infersweep.gpu.idle import require_idle
from infersweep.launch.artifacts import LOG_ARCHIVE, copy_file, is_log, is_plain_file
from infersweep.launch.base import BootContext, ExternalLauncher
from infersweep.launch.docker import labelling_docker
from infersweep.launch.fleet import Fleet, Prerequisite
from infersweep.launch.slurm_commands import JOB_LEASE, SLURM_CREDENTIAL, cancel_jobs, queued

PRODUCER_STAMP = "power-producer-sha.txt"
_LOGS = ("server.log", "gpu_metrics*", "LOGS/**/*", LOG_ARCHIVE, PRODUCER_STAMP)
_RESULT_DIR = ("server.log", "benchmark.log", "gpu_metrics*", "*_command.txt", "agentic_power_*")
_REPLAY_FILES = ("aiperf_artifacts/**/*", "metrics_plots.png", "workload_distribution_*")
_EVAL_FILES = ("meta_env.json", "results_[0-9]*.json", "samples_*.jsonl")
_SWEBENCH_FILES = ("agent_preds.json", "predictions.jsonl", "swebench_report_*.json", "*.traj*")
_OF_KIND = {EVAL: _EVAL_FILES + _SWEBENCH_FILES, Agentic.kind: tuple(f"results/{name}" for name in _REPLAY_FILES)}
# InferenceX uploads these too, but anybody may save a file under such a name.
_COMMON_NAMES = ("results/*.log", "results/*_config.json")
_COMMON_EVAL_NAMES = ("results*.json", "sample*.jsonl")
_USES_SLURM = re.compile(rb"^(?![ \t]*#).*\b(salloc|sbatch|srun|squeue|srtctl)\b", re.MULTILINE)
_USES_DOCKER = re.compile(rb"^(?![ \t]*#).*\bdocker\b", re.MULTILINE)
_SECRETS = ("HF_TOKEN", SLURM_CREDENTIAL)
_PASS_ENV = re.compile(r"^[ \t]*#[ \t]*pass-env:(.*)", re.MULTILINE)
_LATE_FILE_S = 10  # a network file system may show a node's file after its job has ended


class _Checkout:
    """The files that one run of a script wrote or changed in the checkout, under its fixed names."""

    def __init__(self, root: Path, job: Job, name: str) -> None:
        self._root, result, evaluates = root, f"{escape(name)}*.json", job.is_eval
        self._own = (result, *_LOGS, *(f"results/{name}" for name in _RESULT_DIR), *_OF_KIND.get(job.first.kind, ()))
        self._patterns = (*self._own, *_COMMON_NAMES, *(_COMMON_EVAL_NAMES if evaluates else ()))
        self._result_pattern = "results*.json" if evaluates else result
        self._before = self._stamps(self._patterns)

    def _stamps(self, patterns: Sequence[str]) -> dict[Path, tuple[int, int]]:
        found = (path for pattern in patterns for path in self._root.glob(pattern))
        return {
            path: (path.stat().st_ctime_ns, path.stat().st_size) for path in found if is_plain_file(path, self._root)
        }

    def _written(self) -> list[Path]:
        return [path for path, stamp in self._stamps(self._patterns).items() if self._before.get(path) != stamp]

    def has_result(self) -> bool:
        return any(path.parent == self._root and path.match(self._result_pattern) for path in self._written())

    def copy_to(self, folder: Path, *, logs: bool = True) -> set[Path]:
        written = (path for path in self._written() if not path.is_relative_to(folder) and (logs or not is_log(path)))
        return {path for path in written if copy_file(path, folder / path.relative_to(self._root))}

    def move_to(self, folder: Path) -> None:
        """Move the files. One that was there before, or that may be somebody else's, is only copied."""
        for path in self.copy_to(folder).intersection(self._stamps(self._own)).difference(self._before):
            with suppress(OSError):  # a container may have left it to root
                path.unlink()


def _slurm_jobs_cancelled(runner_name: str) -> AbstractContextManager[object]:
    """Cancel afterwards the jobs that begin inside the block under the runner's name, which scripts give them."""
    if not shutil.which("squeue") or runner_name != safe_name(runner_name):
        return nullcontext()
    try:
        earlier = queued(runner_name)
    except InfersweepError as error:
        warn(f"Slurm jobs that the script forgets will not be cancelled: {error}")
        return nullcontext()
    return leased(JOB_LEASE, runner_name, partial(cancel_jobs, spare=earlier))


def _runner_variables(job: Job, script: Path) -> dict[str, str]:
    """Return the runner's own environment, with those of its secrets that the contract or the script asks for."""
    text = script.read_text(errors="replace")
    asked = [name for line in _PASS_ENV.findall(text) for name in re.findall(r"\w+", line)]
    on_modal = needs_modal(job) or (job.is_eval and os.environ.get("EVAL_FRAMEWORK") == "swebench")
    env = without_secrets(os.environ, [*_SECRETS, *asked, *(MODAL_SECRETS if on_modal else ())])
    for name in sorted(os.environ.keys() - env.keys() - set(MODAL_SECRETS)):
        if re.search(rf"\b{re.escape(name)}\b", text):
            warn(f"{script.name} does not get the secret {name}; if it needs it, add the line `# pass-env: {name}`")
    return {name: value for name, value in env.items() if not TOPOLOGY_VARIABLES.fullmatch(name)}


def _require_idle_host(job: Job) -> None:
    uses_this_host = not job.deployment.topology.multi_node and hardware_of(job.first.runner) != "cpu"
    if uses_this_host and (gpus := detect()):
        require_idle(gpus.devices[: job.deployment.gpus])


@dataclass(frozen=True)
class ScriptRun:
    script: Path
    child: Child
    checkout: _Checkout
    context: BootContext

    def wait(self, timeout_s: float) -> bool:
        """Wait for the script, and say whether it succeeded within the time."""
        succeeded = self.context.wait_for(self.child, timeout_s) == 0
        if succeeded:
            children.wait_until(self.checkout.has_result, _LATE_FILE_S)
        return succeeded

    def failure(self, code: str) -> Callable[[], Reason]:
        """Note its state now, and return a function that adds the cause, once the logs are in the boot's folder."""
        folder, name = self.context.folder, self.script.name
        state, exit_summary = f"{name} {self.child.state()}", f"{name} {self.child.exit_summary()}"

        def reason() -> Reason:
            logs = [folder / "server.log", *sorted(folder.glob("results/*.log")), self.child.log]
            return failure_reason(code, self.context.causes, dict.fromkeys(logs, 0), state, exit_summary)

        return cache(reason)

    def copy_files(self, *, logs: bool = True) -> None:
        """Copy what a script has written so far. Stopping it may take longer than we are given."""
        self.checkout.copy_to(self.context.folder, logs=logs)


@contextmanager
def started_script(
    job: Job, script: Path, root: Path, context: BootContext, require_power: bool
) -> Iterator[ScriptRun]:
    """Start a script, one at a time in a checkout. Leaving the block stops it, and collects its files."""
    children.require_program("bash")
    text, log = script.read_bytes(), context.folder / "script.log"
    env = _runner_variables(job, script) | script_variables(job, root, context.runner_name, require_power)
    with context.locked(cache_dir() / "locks" / digest(str(root.resolve()))), ExitStack() as stack:
        checkout = _Checkout(root, job, result_filename(job, context.runner_name))
        stack.callback(checkout.move_to, context.folder)
        if _USES_SLURM.search(text):
            stack.enter_context(_slurm_jobs_cancelled(context.runner_name))
        else:
            _require_idle_host(job)
        if _USES_DOCKER.search(text):
            env |= stack.enter_context(labelling_docker())
        argv = ["bash", str(script)]
        stack.callback(copy_file, log, log)  # `set -x` also prints the secrets that the script itself sets
        child = stack.enter_context(Child(argv, log, env=env, inherit_env=False, cwd=root))
        yield ScriptRun(script, child, checkout, context)


class ScriptFleet(Fleet):
    prerequisites = (Prerequisite("script", ("bash", "-c", "echo bash $BASH_VERSION")),)

    def launcher(self, job: Job, repository: Repository) -> ExternalLauncher:
        return ExternalLauncher(self, repository)

    def job_faults(self, jobs: Iterable[Job], repository: Repository) -> Iterable[Fault]:
        from infersweep.formats.srt_slurm import script_faults

        return (fault for job in jobs for fault in script_faults(job, repository))


FLEET = ScriptFleet
