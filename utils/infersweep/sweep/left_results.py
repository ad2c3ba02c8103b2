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
from infersweep.core.job import LoadSettings, PlannedPoint
from infersweep.core.point import FixedLength, Kind, MultiNode
from infersweep.core.repository import Repository
from infersweep.core.result import Observation, Reason
from infersweep.core.stats import finite
from infersweep.results.evals.folder import EvalFolder, read_result
from infersweep.results.evals.gate import Thresholds, gate_reasons
from infersweep.results.raw import require_throughputs, verdict_of
from infersweep.results.rows import GpuCounts
from infersweep.sweep.left_replays import judge_replay

RESULT_MISSING = "result_missing"
_LABEL_MISMATCH = "label_mismatch"
_TEMPLATE_TOKENS = 64  # that a chat template or another tokenizer may add or take
_TELLING_DRAWS = 10  # so many equal lengths were not drawn from a range
_HUB_ID = re.compile(r"\w[\w.-]*/([\w.-]+)")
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


def _length_mismatch(workload: FixedLength, range_ratio: float, raw: dict[str, Any]) -> Reason | None:
    """Short replies count as failed requests instead."""
    if not (completed := finite(raw.get("completed"))):
        return None
    sent = max(finite(raw.get("num_prompts")) or 0, completed)  # a client may count the tokens of failed ones
    limits = {"input": (workload.isl * range_ratio, workload.isl), "output": (0, workload.osl)}
    for side, (least, most) in limits.items():
        total, slack = finite(raw.get(f"total_{side}_tokens")), _TEMPLATE_TOKENS + most / 10
        if total and not (least - slack) * completed <= total <= (most + slack) * sent:
            seen = f"its requests had {total / completed:.0f} {side} tokens on average, and the row says {most}"
            return Reason(_LABEL_MISMATCH, f"{seen}; make the client use the config's lengths")
    return None


def _model_mismatch(model: str, raw: dict[str, Any]) -> Reason | None:
    """A script may serve a folder, an alias or another publisher's build, so only a plain other model is judged."""
    names = [_HUB_ID.fullmatch(str(name).lower()) for name in (raw.get("model_id"), model)]
    if not (names[0] and names[1] and re.search(r"\d", names[0][1])):
        return None
    found, wanted = (re.findall(r"[a-z]+|[\d.]+b?", name[1]) for name in names if name)
    sizes = [{word for word in words if re.fullmatch(r"[\d.]+b", word)} for words in (found, wanted)]
    is_related = set(found[:3]) <= set(wanted) or set(wanted[:3]) <= set(found)
    if is_related and (sizes[0] <= sizes[1] or sizes[1] <= sizes[0]):
        return None
    return Reason(_LABEL_MISMATCH, f"it measured {raw['model_id']:.100}, and the row says {model}; make them agree")


def _load_made(load: LoadSettings, osl: int, raw: dict[str, Any]) -> dict[str, float | None]:
    """The script or the srt-slurm recipe chooses the load, and the row says what the result shows of it."""
    shape = load.shape
    if rate := finite(raw.get("request_rate")):
        shape |= {"request_rate": rate, "burstiness": finite(raw.get("burstiness")) or 1}
    lengths = raw.get("output_lens")
    if isinstance(lengths, list) and len(lengths) >= _TELLING_DRAWS and lengths.count(osl) == len(lengths):
        shape["range_ratio"] = 1
    return shape


def _judged(planned: PlannedPoint, path: Path, raw: dict[str, Any]) -> Observation:
    try:
        require_throughputs(raw, path)
    except InputError as error:
        return Observation(None, (Reason("result_malformed", str(error)),))
    workload, load = planned.point.workload, planned.load
    assert isinstance(workload, FixedLength)
    shortest = math.floor(workload.osl * load.range_ratio)
    mismatches = (
        _topology_mismatch(planned, path),
        _length_mismatch(workload, load.range_ratio, raw),
        _model_mismatch(planned.point.deployment.model, raw),
    )
    verdict = verdict_of(raw, shortest, load.max_failed_share, also=list(filter(None, mismatches)))
    verdict = {"load": _load_made(load, workload.osl, raw)} | verdict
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
