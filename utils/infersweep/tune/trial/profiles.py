"""A trial that is profiled, by PyTorch or Nsight Systems."""

from dataclasses import replace
from pathlib import Path

from infersweep.core import children
from infersweep.core.job import Job
from infersweep.core.stored import digest
from infersweep.engines.profilers import profiling_recipe
from infersweep.launch.base import launch_of
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.planner import TrialPlanner
from infersweep.workloads.capture import WRITING_S, switch_torch
from infersweep.workloads.measurer import Target


class Capture:
    def __init__(self, planner: TrialPlanner, trial_folder: Path) -> None:
        self._planner, self._folder = planner, trial_folder.absolute() / "profile"
        self._nsys = planner.task.scope.profile == "nsys"
        self._session = f"infersweep-{digest(str(self._folder))[:12]}"

    def job(self, order: TrialSpec) -> Job:
        """The trial's job, with the engine ready to be profiled."""
        if not self._nsys:
            return self._planner.job(
                order, profiling_recipe(self._planner.catalog.engine(self._planner.task.engine.framework))
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        launch = launch_of(job := self._planner.job(order))
        nsys = ("nsys", "launch", f"--session-new={self._session}", "--trace=cuda", "--cuda-graph-trace=node")
        servers = tuple(replace(server, argv=(*nsys, *server.argv)) for server in launch.servers)
        return replace(job, launch=replace(launch, servers=servers))

    def switch(self, target: Target, verb: str) -> None:
        if not self._nsys:
            switch_torch([], target, verb)
            return
        output = [f"--output={self._folder / 'capture'}", "--force-overwrite=true", "--export=sqlite"]
        children.run(
            ["nsys", verb, f"--session={self._session}", *(output if verb == "start" else [])], timeout_s=WRITING_S
        )
