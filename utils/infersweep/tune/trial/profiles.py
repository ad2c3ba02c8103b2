"""A trial that is profiled, by PyTorch or Nsight Systems."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from infersweep.core.children import wait_until
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.launch import TRACE_FOLDER, Server, blank
from infersweep.engines.profilers import profiling_recipe
from infersweep.launch.base import launch_of
from infersweep.launch.process import ProcessLauncher
from infersweep.loadgen.endpoint import WRITING_S
from infersweep.tune.search.trials import TrialSpec
from infersweep.tune.trial.target import TuningTarget
from infersweep.workloads.capture import CAPTURE_S, switch_torch
from infersweep.workloads.measurer import Target

_NSYS_S = 10  # its trace is small beside PyTorch's, and so can hold prefills as well as decode steps
_ROOMY_TRIALS = 20  # a smaller budget has no boot to spare
# An nsys session answers only inside its container, so we ask through files in the one folder that we share with it.
_UNDER_NSYS = """
folder=$1 session=infersweep-$$; shift
on() {
    until [ -e "$folder/$1" ]; do sleep 0.1; done
    verb=$1; shift; nsys "$verb" --session=$session "$@"; echo $? > "$folder/$verb.code"
}
{ on start --output="$folder/capture" --force-overwrite=true --export=sqlite; on stop; } &
exec nsys launch --session-new=$session --trace=cuda --cuda-graph-trace=node "$@"
"""


def has_nsys(target: TuningTarget) -> bool:
    with suppress(InfersweepError):
        return bool(target.launcher.output_of(target.planner.job(), ["sh", "-c", "command -v nsys"]))
    return False


def may_profile(target: TuningTarget) -> bool:
    """Whether the task asks for a profile, or leaves it to us and has GPUs and the budget for one."""
    task = target.task
    if task.scope.profile or task.engine.external_url or task.workload.images:
        return task.scope.profile not in (None, "none")
    has_gpus = target.gpus if isinstance(target.launcher, ProcessLauncher) else target.variables({})["vendor"]
    return bool(has_gpus) and task.engine.nodes == 1 and task.budget.trials >= _ROOMY_TRIALS


def profiler_of(target: TuningTarget) -> str | None:
    if not may_profile(target):
        return None
    if target.task.scope.profile:
        return target.task.scope.profile
    if target.variables({})["vendor"] == "nvidia" and has_nsys(target):
        return "nsys"
    return "torch" if "torch-profile" in target.planner.tuning else None


def _under_nsys(server: Server) -> Server:
    wrapper = ("sh", "-c", _UNDER_NSYS, "sh", f"{blank('DIR')}/{TRACE_FOLDER}")
    span = server.span and replace(server.span, leader=(*wrapper, *server.span.leader))
    return replace(server, argv=(*wrapper, *server.argv), span=span)


class Capture:
    def __init__(self, target: TuningTarget, trial_folder: Path, profiler: str) -> None:
        self._planner, self._folder, self._nsys = target.planner, trial_folder, profiler == "nsys"
        self.seconds = target.task.scope.profile_s or (_NSYS_S if self._nsys else CAPTURE_S)

    def job(self, order: TrialSpec) -> Job:
        """The trial's job, with the engine ready to be profiled."""
        if not self._nsys:
            return self._planner.job(order, profiling_recipe(self._planner.engine))
        launch = launch_of(job := self._planner.job(order))
        servers = tuple(_under_nsys(each) if each in launch.workers else each for each in launch.servers)
        return replace(job, launch=replace(launch, servers=servers))

    def switch(self, target: Target, verb: str) -> None:
        if not self._nsys:
            switch_torch([], target, verb)
            return
        folders = self._folder.glob(f"jobs/**/launch/*/{TRACE_FOLDER}")
        codes = [folder / f"{verb}.code" for folder in folders]
        for code in codes:
            code.with_suffix("").touch()

        def answers() -> set[str]:
            return {code.read_text().strip() if code.exists() else "" for code in codes}

        wait_until(lambda: all(answers()) or not target.watch(0, 0), WRITING_S)
        if answers() != {"0"}:
            raise InfersweepError(f"`nsys {verb}` failed; see the server's log")
