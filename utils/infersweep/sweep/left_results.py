"""Judging the results that a site's script or srt-slurm left, by the rules that our own client is held to."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_json
from infersweep.core.job import PlannedPoint
from infersweep.core.point import FixedLength, Kind, MultiNode
from infersweep.core.repository import Repository
from infersweep.core.result import Observation, Reason
from infersweep.results.evals.folder import EvalFolder, read_result
from infersweep.results.evals.gate import Thresholds, gate_reasons
from infersweep.results.raw import require_throughputs, verdict_of
from infersweep.results.rows import GpuCounts
from infersweep.sweep.left_replays import judge_replay

RESULT_MISSING = "result_missing"
_GPUS_IN_NAME = re.compile(r"_gpus_(\d+)(?:_ctx_(\d+)_gen_(\d+))?\.json$")


@dataclass(frozen=True)
class Left:
    """What one run of a delegate left."""

    folder: Path  # laid out as the checkout was: eval files at its top, `results/` and `LOGS/` below
    results: tuple[Path, ...]  # the files named after RESULT_FILENAME, or srt-slurm's for each concurrency
    repository: Repository


def _readable(left: Left) -> Iterator[tuple[Path, dict[str, Any] | str]]:
    for path in left.results:
        try:
            raw = read_json(path)
        except InputError as error:
            yield path, str(error)
        else:
            yield path, raw if isinstance(raw, dict) else f"{path} is not a JSON object"


def _topology_mismatch(planned: PlannedPoint, path: Path) -> Reason | None:
    """Per-GPU figures divide by the row's GPUs, so those must be the ones that ran."""
    if not isinstance(planned.point.deployment.topology, MultiNode):
        return None
    if not (found := _GPUS_IN_NAME.search(path.name)):
        return Reason("topology_mismatch", f"{path.name} does not end in _gpus_<total>[_ctx_<prefill>_gen_<decode>]")
    ran = GpuCounts(int(found[2]), int(found[3])) if found[2] else GpuCounts(int(found[1]))
    if ran == (row := GpuCounts.of(planned.point.deployment)):
        return None
    seen = f"{ran.prefill} prefill and {ran.decode} decode GPUs ran, and the row has {row.prefill} and {row.decode}"
    return Reason("topology_mismatch", f"{seen}; make the config and the script agree")


def _judged(planned: PlannedPoint, path: Path, raw: dict[str, Any]) -> Observation:
    try:
        require_throughputs(raw, path)
    except InputError as error:
        return Observation(None, (Reason("result_malformed", str(error)),))
    workload, load, mismatch = planned.point.workload, planned.load, _topology_mismatch(planned, path)
    assert isinstance(workload, FixedLength)
    shortest = math.floor(workload.osl * load.range_ratio)
    verdict = verdict_of(raw, shortest, load.max_failed_share, also=[mismatch] if mismatch else [])
    return Observation(raw | {"infersweep": verdict}, tuple(Reason(**reason) for reason in verdict["reasons"]))


def _judge_own(
    planned: PlannedPoint, left: Left, conc_key: str, judge: Callable[[PlannedPoint, Path, dict[str, Any]], Observation]
) -> Observation:
    """A result belongs to the point whose concurrency it states, whatever its file is called."""
    conc, files = planned.point.conc, dict(_readable(left))
    own = {path: raw for path, raw in files.items() if isinstance(raw, dict) and raw.get(conc_key) == conc}
    if len(own) == 1:
        return judge(planned, *own.popitem())
    if own:
        names = " and ".join(path.name for path in own)
        return Observation(None, (Reason("result_malformed", f"{names} each claim concurrency {conc}"),))
    others = (
        raw if isinstance(raw, str) else f"one has {conc_key} {raw.get(conc_key)!r:.40}" for raw in files.values()
    )
    detail = "; ".join([f"no result was left for concurrency {conc}", *others])
    return Observation(None, (Reason(RESULT_MISSING, detail),))


def _judge_throughput(planned: PlannedPoint, left: Left) -> Observation:
    return _judge_own(planned, left, "max_concurrency", _judged)


def _judge_agentic(planned: PlannedPoint, left: Left) -> Observation:
    return _judge_own(planned, left, "conc", partial(judge_replay, left=left.folder))


def _judge_eval(planned: PlannedPoint, left: Left) -> Observation:
    point = planned.point
    try:
        if not (path := EvalFolder.read(left.folder).newest().get(point.conc)):
            return Observation(None, (Reason(RESULT_MISSING, f"no score was left for concurrency {point.conc}"),))
        raw = read_result(path)
        return Observation(raw, gate_reasons(raw, Thresholds.of(left.repository), point.deployment.model_prefix))
    except InputError as error:
        return Observation(None, (Reason("result_malformed", str(error)),))


JUDGES: dict[Kind, Callable[[PlannedPoint, Left], Observation]] = {
    Kind.THROUGHPUT: _judge_throughput,
    Kind.AGENTIC: _judge_agentic,
    Kind.EVAL: _judge_eval,
}
