"""Judging the raw result of another client, by the rules that ours is held to, as far as its counts allow."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import InputError
from infersweep.core.files import read_json
from infersweep.core.job import PlannedPoint
from infersweep.core.load import OPTIONAL_SHAPE, LoadSettings
from infersweep.core.point import Topology
from infersweep.core.result import Measurement, Reason
from infersweep.core.stats import finite
from infersweep.core.validity import failed_requests
from infersweep.core.workloads import FixedLength
from infersweep.formats.extension import KEY, extension_in, verdict_fields
from infersweep.formats.fields import Json, count_in, objects_in, reasons_in
from infersweep.formats.raw_result import fixed_length_measurement, require_throughputs

RESULT_MISSING = "result_missing"
_UNCOUNTED = Reason("requests_uncounted", "the result has no num_prompts and completed, so failures cannot be seen")
_LABEL_MISMATCH = "label_mismatch"
_TEMPLATE_TOKENS = 64  # that a chat template or another tokenizer may add or take
_TELLING_DRAWS = 10  # so many equal lengths were not drawn from a range
_HUB_ID = re.compile(r"\w[\w.-]*/([\w.-]+)")
_GPUS_IN_NAME = re.compile(r"_gpus_(\d+)(?:_ctx_(\d+)_gen_(\d+))?\.json$")


def _whole_replies(raw: Json, answered: int, shortest: int) -> int:
    """Counts the replies that did not break off, by their lengths or else the total. Other clients count them all."""
    if isinstance(lengths := raw.get("output_lens"), list) and lengths:
        return min(answered, sum((count_in(length) or 0) >= max(shortest, 1) for length in lengths))
    if shortest and (tokens := count_in(raw.get("total_output_tokens"))) is not None:
        return min(answered, tokens // shortest)
    return answered


def _requests(raw: Json, shortest: int) -> Json | None:
    """The `requests` of the `infersweep` object; None where the result does not count them."""
    planned, answered = count_in(raw.get("num_prompts")), count_in(raw.get("completed"))
    if planned is None and isinstance(lengths := raw.get("output_lens"), list):
        planned = len(lengths) or None
    if planned is None or answered is None:
        return None
    whole = _whole_replies(raw, answered, shortest)
    causes = {"unanswered": planned - answered, "short": answered - whole}
    by_cause = {cause: number for cause, number in causes.items() if number > 0}
    return {"planned": planned, "completed": whole, "failed": sum(by_cause.values()), "by_cause": by_cause}


def _faults(raw: Json, shortest: int, max_failed_share: float) -> Iterator[Reason]:
    requests = _requests(raw, shortest)
    if requests and (not requests["planned"] or raw["completed"] > requests["planned"]):
        yield Reason("result_malformed", f"it has {raw['completed']} of {requests['planned']} requests completed")
    elif requests:
        meaning = {"short": f"under {max(shortest, 1)} output tokens"}
        if failed := failed_requests(requests["completed"], requests["by_cause"], max_failed_share, meaning):
            yield Reason(failed.code, f"{failed.detail}; see the client's and the server's logs")
    if not raw["output_throughput"]:
        yield Reason("requests_failed", "no request gave any output")
    if raw["total_token_throughput"] < raw["output_throughput"]:
        yield Reason("result_malformed", "its output_throughput is above its total_token_throughput")


def judged(
    raw: Json, shortest_reply: int, max_failed_share: float = LoadSettings.max_failed_share, also: Sequence[Reason] = ()
) -> Json:
    """A copy of a result that has its throughputs, with a verdict. `shortest_reply` is the fewest tokens asked for.

    Where our own client made the result, it saw more than the counts show, so its findings come first.
    """
    ours, requests = extension_in(raw), _requests(raw, shortest_reply)
    found = list(reasons_in(objects_in(ours.get("reasons"))))
    for reason in (*_faults(raw, shortest_reply, max_failed_share), *also):
        if reason.code not in {each.code for each in found}:
            found.append(reason)
    counts: Json = {"requests": requests} if requests else {"warnings": [_UNCOUNTED.as_json()]}
    return raw | {KEY: {**counts, **ours, **verdict_fields(found)}}


def _topology_mismatch(topology: Topology, path: Path) -> Reason | None:
    """Holds the GPUs in a multi-node result's name against the row's, which its figures are divided by."""
    if not topology.multi_node:
        return None
    if not (found := _GPUS_IN_NAME.search(path.name)):
        return Reason("topology_mismatch", f"{path.name} does not end in _gpus_<total>[_ctx_<prefill>_gen_<decode>]")
    prefill, decode = (int(found[2]), int(found[3])) if found[2] else (int(found[1]), 0)
    if (prefill, decode) == (topology.prefill_gpus, topology.decode_gpus):
        return None
    seen = f"{prefill} prefill and {decode} decode GPUs ran"
    wanted = f"the row has {topology.prefill_gpus} and {topology.decode_gpus}"
    return Reason("topology_mismatch", f"{seen}, and {wanted}; make the config and the script agree")


def _length_mismatch(workload: FixedLength, range_ratio: float, raw: Json) -> Reason | None:
    """Holds the mean lengths against the row's. Short replies count as failed requests instead."""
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


def _model_mismatch(model: str, raw: Json) -> Reason | None:
    """Finds a plainly other model. A script may well serve a folder, an alias or another publisher's build."""
    names = [_HUB_ID.fullmatch(str(name).lower()) for name in (raw.get("model_id"), model)]
    if not (names[0] and names[1] and re.search(r"\d", names[0][1])):
        return None
    found, wanted = (re.findall(r"[a-z]+|[\d.]+b?", name[1]) for name in names if name)
    sizes = [{word for word in words if re.fullmatch(r"[\d.]+b", word)} for words in (found, wanted)]
    is_related = set(found[:3]) <= set(wanted) or set(wanted[:3]) <= set(found)
    if is_related and (sizes[0] <= sizes[1] or sizes[1] <= sizes[0]):
        return None
    return Reason(_LABEL_MISMATCH, f"it measured {raw['model_id']:.100}, and the row says {model}; make them agree")


def _load_made(load: LoadSettings, osl: int, raw: Json) -> dict[str, float | str | None]:
    """The load as far as the result shows it, since the script or the srt-slurm recipe chose it."""
    shape = {name: value for name, value in load.shape.items() if name not in OPTIONAL_SHAPE}
    if rate := finite(raw.get("request_rate")):
        shape |= {"request_rate": rate, "burstiness": finite(raw.get("burstiness")) or 1}
    lengths = raw.get("output_lens")
    if isinstance(lengths, list) and len(lengths) >= _TELLING_DRAWS and lengths.count(osl) == len(lengths):
        shape["range_ratio"] = 1
    return shape


def external_measurement(planned: PlannedPoint, path: Path, raw: Json) -> Measurement:
    """Judge what a script or srt-slurm left of a fixed-length point. Raises InputError if it has no figures."""
    require_throughputs(raw, path)
    what, load, workload = planned.point.deployment, planned.load, FixedLength(*planned.point.workload.lengths)
    mismatches = (
        _topology_mismatch(what.topology, path),
        _length_mismatch(workload, load.range_ratio, raw),
        _model_mismatch(what.model, raw),
    )
    shortest_reply = math.floor(workload.osl * load.range_ratio)
    raw = judged(raw, shortest_reply, load.max_failed_share, also=list(filter(None, mismatches)))
    raw[KEY].setdefault("load", _load_made(load, workload.osl, raw))
    return fixed_length_measurement(raw, what.topology)


def stand_ins(planned: Collection[int], paths: Iterable[Path]) -> dict[int, int]:
    """For each planned concurrency without a result, find the nearest that ran unasked. Each serves once."""
    ran = set()
    for path in paths:
        with suppress(InputError):
            ran.add(count_in(raw.get("max_concurrency")) if isinstance(raw := read_json(path), dict) else None)
    pairs = [(asked, other) for asked in planned if asked not in ran for other in ran if other and other not in planned]
    found: dict[int, int] = {}
    for asked, other in sorted(pairs, key=lambda pair: (max(pair) / min(pair), pair)):
        if asked not in found and other not in found.values():
            found[asked] = other
    return found


def result_at(conc: int, paths: Iterable[Path], replay: bool = False) -> tuple[Path, Json] | Reason:
    """Find the result that states this concurrency, whatever its file is called; else say why there is none."""
    key = "conc" if replay else "max_concurrency"
    own, others = {}, []
    for path in paths:
        try:
            raw = read_json(path)
        except InputError as error:
            others.append(str(error))
            continue
        if not isinstance(raw, dict):
            others.append(f"{path} is not a JSON object")
        elif raw.get(key) == conc:
            own[path] = raw
        else:
            others.append(f"one has {key} {raw.get(key)!r:.40}")
    if len(own) > 1:
        return Reason("result_malformed", f"{' and '.join(path.name for path in own)} each claim concurrency {conc}")
    missing = Reason(RESULT_MISSING, "; ".join([f"no result was left for concurrency {conc}", *others]))
    return own.popitem() if own else missing
