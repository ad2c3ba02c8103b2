"""The seam between the executor and the places where a launch can run."""

import fcntl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import BLANK, PEER_BLANK, Launch, Server
from infersweep.core.repository import Repository
from infersweep.core.result import Environment, Reason
from infersweep.engines.failures import FailureCause, causes_of
from infersweep.formats.power_logs import NodeLog
from infersweep.launch.fleet import Fleet
from infersweep.launch.labels import FoundLabels
from infersweep.launch.node import listener_at

SHORT_COMMAND_S = 300
LAUNCH_FOLDER, TASK = "launch", "task"  # a boot's folder has the first, with a DIR for each process under its role


class Cancelled(BaseException):
    """`BootContext.cancel` was set. Like KeyboardInterrupt, it passes `except Exception` and runs every `finally`."""


@dataclass(frozen=True)
class BootContext:
    """What the executor gives a launcher for one boot."""

    folder: Path  # absolute, and the job's own; logs and telemetry go here
    runner_name: str
    gpus: tuple[str, ...] | None = None  # the UUIDs that --parallel chose; None leaves the choice to the launcher
    cancel: threading.Event = field(default_factory=threading.Event)  # any thread sets it to end every wait
    causes: tuple[FailureCause, ...] = field(default_factory=lambda: causes_of({}))  # why the job's engine may fail

    def pause(self, seconds: float) -> None:
        """Sleep between two polls, or raise Cancelled."""
        if self.cancel.wait(seconds):
            raise Cancelled

    def wait_for(self, child: Child, timeout_s: float) -> int | None:
        """Wait for a child, and return its exit code, or None if it outlasts the time."""
        deadline = time.monotonic() + timeout_s
        while (code := child.wait(0.1)) is None and time.monotonic() < deadline:
            self.pause(0)
        return code

    def complete(self, what: str, child: Child, timeout_s: float) -> str:
        """Wait for a step of a boot, and return its output. One that fails or is late refuses the job."""
        with child:
            if self.wait_for(child, timeout_s) != 0:
                raise InfersweepError(f"{what} {child.exit_summary()}")
        return child.output()

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """Hold this file against every other run, waiting for it as long as it takes."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                self.pause(0.2)
            yield


@dataclass(frozen=True)
class FinishedTask:
    """What a command left that was run in a server's place."""

    failure: Reason | None  # it exited with an error, or outlasted its time
    output: str  # the end of what it printed
    folder: Path  # its DIR/output
    telemetry: Sequence[NodeLog]


class Running(ABC):
    """A deployment that was started."""

    url: str = ""  # where requests go, such as http://127.0.0.1:8888; known once it is ready
    worker_url: str | None = None  # of the one worker behind a router
    api_key: str | None = ""  # the job's own, or "" for none; None is the user's, for the user's server
    telemetry: Sequence[NodeLog] = ()

    @property
    def engine_url(self) -> str:
        """Where the engine's metrics are."""
        return self.worker_url or self.url

    @property
    def metrics_urls(self) -> dict[str, str]:
        """Each server whose metrics tell of the deployment, with its role."""
        return {self.engine_url: "server"}

    @property
    def server_logs(self) -> Sequence[Path]:
        return ()

    def engine_pid(self) -> int | None:
        """Find the engine's process that takes the requests, where it is on this host and we may see it."""
        address = urlsplit(self.engine_url)
        found = listener_at(address.hostname or "", address.port or 80)
        return found.pid if found else None

    @abstractmethod
    def wait_ready(self) -> Reason | None:
        """Block until it serves. Otherwise say why not, as soon as it dies or its deadline passes."""

    def wait_finished(self, timeout_s: float) -> FinishedTask:
        """Block until a command that serves nothing has ended."""
        raise InfersweepError("only a fleet that infersweep launches itself can run a command")

    @abstractmethod
    def failure(self) -> Reason | None:
        """Say how a server ended, if one has. It is cheap enough to ask often."""

    def fatal_error(self, point_failed: bool) -> Reason | None:
        """Look, after each point, for an error that ended the serving though no exit shows it."""
        return None


class Launcher(ABC):
    """Starts a job's servers, for the executor to measure. Several threads may use one launcher at once."""

    fleet: Fleet | None = None  # a server that somebody else started has none
    runs_image = False  # rather than whatever engine is installed

    @abstractmethod
    def environment(self, job: Job) -> Environment:
        """Find what this job would run on, without booting it.

        Ask again once it is ready: a first boot downloads the model or the image, whose identity is None before.
        """

    @abstractmethod
    def boot(self, job: Job, context: BootContext) -> AbstractContextManager[Running]:
        """Start the servers without waiting for them. Leaving the block stops all that was started.

        What is known to be wrong beforehand (a busy GPU, a missing image) raises InfersweepError.
        """

    def survey(self, job: Job, cancel: threading.Event) -> None:  # noqa: B027 (most have nothing to wait for)
        """Learn, without a boot, what can be known of the nodes only after a wait in a queue."""

    def found(self, job: Job, gpus: tuple[str, ...] | None = None) -> FoundLabels:
        """Return what is known of the GPUs and the model that the job would meet. `gpus` is as a boot's."""
        return FoundLabels()

    def launch_for(self, job: Job) -> Launch | None:
        """Return the job's own launch, unless this launcher starts the servers from another description."""
        return job.launch

    def why_no_setup(self, launch: Launch) -> str | None:
        """Outside a container, a recipe's set-up would change the installed engine."""
        if self.runs_image or not any(server.setup for server in launch.servers):
            return None
        advice = "use a fleet with containers, or install that yourself and remove `setup`"
        return f"a recipe's setup would outlast the job here; {advice}"

    def run_task(self, job: Job, context: BootContext, timeout_s: float) -> FinishedTask:
        """Run a launch whose command ends by itself, on the job's GPUs and in its image."""
        if why := self.why_no_setup(launch_of(job)):
            raise InfersweepError(why)
        with self.boot(job, context) as running:
            return running.wait_finished(timeout_s)

    def output_of(self, job: Job, argv: Sequence[str]) -> str:
        """Run a short command, such as the engine's --help, where the engine would run, and return what it prints."""
        with TemporaryDirectory(dir=Path.cwd()) as folder:  # a cluster's nodes do not share our /tmp
            done = self.run_task(with_command(job, argv), BootContext(Path(folder), ""), SHORT_COMMAND_S)
        if done.failure:
            raise InfersweepError(f"`{' '.join(argv[:2])}`: {done.failure.detail}")
        return done.output

    def local_gpus(self, job: Job) -> int | None:
        """Count the GPUs of this host that the job takes; None where a scheduler chooses them."""
        return 0


def task_folder(boot_folder: Path) -> Path:
    """The DIR of a command that runs in a server's place."""
    return boot_folder / LAUNCH_FOLDER / TASK


def launch_of(job: Job) -> Launch:
    if job.launch is None:
        raise InfersweepError(job.reason or f"job {job.id} has no launch")
    return job.launch


def with_command(job: Job, argv: Sequence[str], files: Mapping[str, str] | None = None, gpus: int = 1) -> Job:
    """Put a command in the place of a job's servers. It keeps the first worker's variables, files and set-up."""
    launch = launch_of(job)
    worker = launch.workers[0]
    env = {
        name: value for name, value in worker.env.items() if not any(map(PEER_BLANK.fullmatch, BLANK.findall(value)))
    }
    task = Server(TASK, tuple(argv), env, {**worker.files, **(files or {})}, min(gpus, worker.gpus), setup=worker.setup)
    return replace(job, launch=replace(launch, servers=(task,), shared_memory=None))


@dataclass(frozen=True)
class ExternalLauncher:
    """A fleet whose own program both launches a job and measures it. The sweep reads the files that it leaves."""

    fleet: Any  # of the kind that it names
    repository: Repository

    def environment(self, job: Job) -> Environment:
        return Environment(fleet=self.fleet.name)


def launch_here(job: Job, endpoint: str | None) -> Launch | None:
    """Fill in a job's launch for this machine. Of an endpoint we know only how to talk to it."""
    launch, what = job.launch, job.deployment
    if endpoint:
        known = launch or Launch(what.framework, what.image, what.model, ())
        return replace(known, servers=(), context_length=None, task=False)
    return launch and launch.filled({"CACHE": str(cache_dir())})
