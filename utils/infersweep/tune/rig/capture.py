"""A short profile from the middle of a warm window."""

import threading
from dataclasses import replace
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.stored import digest
from infersweep.engines.templates import render
from infersweep.launch.base import launch_of
from infersweep.loadgen.endpoint import Endpoint
from infersweep.sweep.measurer import Target
from infersweep.tune.rig.subject import Subject, literal
from infersweep.tune.search.trials import Order

_CAPTURE_S = 2
_WRITING_S = 1800  # stopping a profiler writes out its trace


def trace_folder(trial_folder: Path) -> Path:
    return trial_folder.absolute() / "profile"


class Capture:
    def __init__(self, subject: Subject, trial_folder: Path) -> None:
        self._subject, self._folder = subject, trace_folder(trial_folder)
        self._nsys = subject.task.scope.profile == "nsys"
        self._session = f"infersweep-{digest(str(self._folder))[:12]}"

    def job(self, order: Order) -> Job:
        """The trial's job, with the engine ready to be profiled."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self._nsys:
            recipe = render(self._subject.tuning["torch-profile"], {"trace_dir": literal(str(self._folder))})
            return self._subject.job(order, recipe)
        launch = launch_of(job := self._subject.job(order))
        nsys = ("nsys", "launch", f"--session-new={self._session}", "--trace=cuda", "--cuda-graph-trace=node")
        servers = tuple(replace(server, argv=(*nsys, *server.argv)) for server in launch.servers)
        return replace(job, launch=replace(launch, servers=servers))

    def record(self, target: Target, ended: threading.Event) -> None:
        """For two seconds, or until the window has `ended`."""
        self._switch(target, "start")
        ended.wait(_CAPTURE_S)
        self._switch(target, "stop")

    def _switch(self, target: Target, verb: str) -> None:
        if self._nsys:
            output = [f"--output={self._folder / 'capture'}", "--force-overwrite=true", "--export=sqlite"]
            argv = ["nsys", verb, f"--session={self._session}", *(output if verb == "start" else [])]
            children.run(argv, timeout_s=_WRITING_S)
        elif (
            Endpoint.parse(target.url, "/", api_key=target.api_key).ask("POST", f"/{verb}_profile", _WRITING_S) is None
        ):
            raise InfersweepError(f"POST /{verb}_profile failed")
