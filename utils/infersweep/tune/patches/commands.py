"""Programs that a session runs besides servers: those that use the engine's GPUs, and the one that proposes patches."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_text, write_json
from infersweep.core.launch import blank
from infersweep.core.result import Reason
from infersweep.formats.fields import Json
from infersweep.launch.base import BootContext, FinishedTask, with_command
from infersweep.tune.search.space import Setting
from infersweep.tune.search.trials import TrialResult, TrialSpec
from infersweep.tune.trial.target import TuningTarget

CHECK_FOLDER, TIME = "check", "kernel_time"
PROPOSAL = "proposal.yaml"
_MARK = "infersweep reads the time from: "
# A log mixes both streams, and a warning at the end has numbers too.
_MARKING = f"""
said=$("$@"); code=$?
printf '%s\\n' "$said"
[ $code = 0 ] || exit $code
printf '%s\\n' "{_MARK}$(printf '%s\\n' "$said" | tail -n 1)"
"""
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


def run_in_engine(
    target: TuningTarget,
    setting: Setting,
    argv: Sequence[str],
    files: Mapping[str, str],
    folder: Path,
    timeout_s: float,
    gpus: int = 1,
) -> FinishedTask:
    """Run a command as the engine would run under this setting."""
    job = with_command(target.planner.job(TrialSpec(setting, 1)), argv, files, gpus)
    return target.launcher.run_task(job, BootContext(folder.absolute(), ""), timeout_s)


def check_files(target: TuningTarget) -> dict[str, str]:
    return {f"{CHECK_FOLDER}/{path.name}": read_text(path) for path in map(Path, target.task.kernel.files)}


def check_kernel(target: TuningTarget, setting: Setting, folder: Path, timeout_s: float) -> TrialResult:
    """The user's command fails for a wrong kernel. The last number of its last line of stdout is its time."""
    files, job = check_files(target), target.planner.job()
    named = ((word, f"{CHECK_FOLDER}/{Path(word).name}") for word in target.task.kernel.command)
    argv = [f"{blank('DIR')}/{name}" if name in files else word for word, name in named]
    done = run_in_engine(
        target, setting, ["sh", "-c", _MARKING, "sh", *argv], files, folder, timeout_s, job.deployment.gpus
    )
    numbers = _NUMBER.findall("".join(re.findall(f"{_MARK}(.*)", done.output)[-1:]))
    metrics = {TIME: float(numbers[-1])} if numbers and 0 < float(numbers[-1]) < math.inf else {}
    failure = done.failure and Reason("kernel_check_failed", done.failure.headline.detail)
    return TrialResult(metrics, failure, gpus=target.paid_gpus(job))


def propose(argv: Sequence[str], request: Json, trials_folder: Path, name: str, timeout_s: float) -> TrialResult:
    """The proposer is the user's own program, and runs here with their environment."""
    folder = trials_folder / name
    write_json(asked := folder / "request.json", request)
    redirected = ["sh", "-c", 'request=$1 answer=$2; shift 2; exec "$@" <"$request" >"$answer"', "sh"]
    with Child([*redirected, str(asked), str(folder / PROPOSAL), *argv], folder / "proposer.log") as child:
        if child.wait(timeout_s):
            raise InfersweepError(f"the proposer {child.exit_summary()}")
    return TrialResult()
