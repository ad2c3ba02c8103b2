"""Judging the results that a site's script or srt-slurm left, by the rules that our own client is held to."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.files import read_json
from infersweep.core.job import PlannedPoint
from infersweep.core.point import FixedLength, Kind, MultiNode
from infersweep.core.repository import Repository
from infersweep.core.result import Observation, Reason
from infersweep.core.stats import finite
from infersweep.core.stored import FORMAT_VERSION
from infersweep.load.metrics import Requests
from infersweep.load.verdict import failures
from infersweep.results.eval_folder import EvalFolder, read_result
from infersweep.results.eval_gate import Thresholds, gate_reasons
from infersweep.results.rows import GpuCounts
from infersweep.sweep.left_replays import judge_replay

RESULT_MISSING = "result_missing"
_GPUS_IN_NAME = re.compile(r"_gpus_(\d+)(?:_ctx_(\d+)_gen_(\d+))?\.json$")
_FIGURES = ("total_token_throughput", "output_throughput", "num_prompts", "completed")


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


def _requests(planned: PlannedPoint, raw: dict[str, Any]) -> Requests:
    """InferenceX's client counts a reply that was cut short as a success; its lengths give it away."""
    workload = planned.point.workload
    shortest = math.floor(workload.osl * planned.load.range_ratio) if isinstance(workload, FixedLength) else 0
    sent, answered, lengths = int(raw["num_prompts"]), int(raw["completed"]), raw.get("output_lens")
    if isinstance(lengths, list) and lengths:
        whole = min(answered, sum((finite(length) or 0) >= shortest for length in lengths))
    elif shortest and (tokens := finite(raw.get("total_output_tokens"))) is not None:
        whole = min(answered, int(tokens // shortest))
    else:
        whole = answered
    by_cause = {cause: n for cause, n in {"unreported": sent - answered, "short": answered - whole}.items() if n > 0}
    errors = {"unreported": "see the client's log", "short": f"under {shortest} output tokens"}
    return Requests(sent, whole, sent - whole, by_cause, {cause: errors[cause] for cause in by_cause})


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
    lacking = [key for key in _FIGURES if (value := finite(raw.get(key))) is None or value < 0]
    if lacking or not raw["completed"] <= raw["num_prompts"] > 0:
        return Observation(None, (Reason("result_malformed", f"{path} has no sound {', '.join(lacking) or 'counts'}"),))
    requests = _requests(planned, raw)
    found = (failures(requests, planned.load.max_failed_share), _topology_mismatch(planned, path))
    reasons = tuple(filter(None, found))
    verdict = {"valid": not reasons, "reasons": list(map(asdict, reasons)), "requests": asdict(requests)}
    if isinstance(theirs := raw.get("infersweep"), dict):  # the script ran `infersweep bench`, which saw more
        said = (each for each in theirs.get("reasons") or () if isinstance(each, dict))
        own = tuple(Reason(str(each.get("code")), str(each.get("detail"))) for each in said)
        return Observation(raw, (*own, *(each for each in reasons if each.code not in {one.code for one in own})))
    return Observation(raw | {"infersweep": {"format_version": FORMAT_VERSION, **verdict}}, reasons)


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
    others = (raw if isinstance(raw, str) else f"one is for {raw.get(conc_key)}" for raw in files.values())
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


# How each kind of point is judged. A job of a kind that is not here is refused before it starts.
JUDGES: dict[Kind, Callable[[PlannedPoint, Left], Observation]] = {
    Kind.THROUGHPUT: _judge_throughput,
    Kind.AGENTIC: _judge_agentic,
    Kind.EVAL: _judge_eval,
}
