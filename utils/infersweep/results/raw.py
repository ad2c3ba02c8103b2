"""A raw result that some client left: reading it, and the verdict that its own counts allow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json
from infersweep.core.job import LoadSettings
from infersweep.core.result import Reason, reasons_in
from infersweep.core.stats import exceeds_share, finite
from infersweep.core.stored import FORMAT_VERSION, require_known_version, to_plain

_RATES = ("total_token_throughput", "output_throughput")
_UNCOUNTED = Reason("requests_uncounted", "the result has no num_prompts and completed, so failures cannot be seen")


def _count(value: object) -> int | None:
    number = finite(value)
    return int(number) if number is not None and number >= 0 and number.is_integer() else None


def _own_verdict(raw: Mapping[str, Any]) -> dict[str, Any]:
    """What `infersweep bench` said of its own run; empty for any other client."""
    return verdict if isinstance(verdict := raw.get("infersweep"), dict) else {}


def _require(raw: Mapping[str, Any], path: Path, usable: Mapping[str, bool]) -> None:
    if bad := [f"{name} is {str(raw.get(name, 'missing'))[:40]}" for name, fits in usable.items() if not fits]:
        raise InputError(Fault(path, None, f"is not a whole benchmark result: {', '.join(bad)}; see the client's log"))


def require_throughputs(raw: Mapping[str, Any], path: Path) -> None:
    """Raises InputError unless a row's figures can be made from it."""
    if own := _own_verdict(raw):
        require_known_version(own.get("format_version"), path)
    if any(isinstance(raw.get(name), dict) for name in _RATES):
        raise InputError(Fault(path, None, "is another client's summary, and not in the format of vLLM's benchmark"))
    _require(raw, path, {name: (rate := finite(raw.get(name))) is not None and rate >= 0 for name in _RATES})


def read_raw(path: Path) -> dict[str, Any]:
    """Raises InputError unless the file has a row's figures, its model and its concurrency."""
    raw = read_json(path)
    if not isinstance(raw, dict):
        raise InputError(Fault(path, None, "is not a benchmark result, which is one JSON object"))
    require_throughputs(raw, path)
    conc, model = raw.get("max_concurrency"), raw.get("model_id")
    if conc is None and "max_concurrency" in raw:
        advice = "measure with --max-concurrency, high enough that it holds no request back"
        raise InputError(Fault(path, None, f"has no max_concurrency, and a row needs one; {advice}"))
    _require(raw, path, {"max_concurrency": type(conc) is int and conc > 0, "model_id": isinstance(model, str)})
    return raw


def too_many_failures(completed: int, by_cause: Mapping[str, Any], most_share: float) -> Iterator[Reason]:
    failed = sum(by_cause.values())
    if failed and (not completed or exceeds_share(failed, failed + completed, most_share)):
        causes = ", ".join(f"{number} {cause}" for cause, number in by_cause.items())
        seen = f"{failed} of {failed + completed} requests failed (the limit is {most_share:.0%}): {causes}"
        yield Reason("requests_failed", seen)
    elif not completed:
        yield Reason("nothing_completed", "no request completed in the time measured; measure for longer")


def _whole_replies(raw: Mapping[str, Any], answered: int, shortest: int) -> int:
    """Other clients count a reply that broke off as a success. Its length gives it away, or else the total does."""
    if isinstance(lengths := raw.get("output_lens"), list) and lengths:
        return min(answered, sum((_count(length) or 0) >= max(shortest, 1) for length in lengths))
    if shortest and (tokens := _count(raw.get("total_output_tokens"))) is not None:
        return min(answered, tokens // shortest)
    return answered


def _requests(raw: Mapping[str, Any], shortest: int) -> dict[str, Any] | None:
    """None where the result does not count them."""
    planned, answered = _count(raw.get("num_prompts")), _count(raw.get("completed"))
    if planned is None and isinstance(lengths := raw.get("output_lens"), list):
        planned = len(lengths) or None
    if planned is None or answered is None:
        return None
    whole = _whole_replies(raw, answered, shortest)
    causes = {"unanswered": planned - answered, "short": answered - whole}
    by_cause = {cause: number for cause, number in causes.items() if number > 0}
    return {"planned": planned, "completed": whole, "failed": sum(by_cause.values()), "by_cause": by_cause}


def _faults(raw: Mapping[str, Any], shortest: int, most_failed_share: float) -> Iterator[Reason]:
    requests = _requests(raw, shortest)
    if requests and (not requests["planned"] or raw["completed"] > requests["planned"]):
        yield Reason("result_malformed", f"it has {raw['completed']} of {requests['planned']} requests completed")
    elif requests:
        by_cause = requests["by_cause"]
        meaning = f" (under {max(shortest, 1)} output tokens)" if "short" in by_cause else ""
        for reason in too_many_failures(requests["completed"], by_cause, most_failed_share):
            yield Reason(reason.code, f"{reason.detail}{meaning}; see the client's and the server's logs")
    if not raw["output_throughput"]:
        yield Reason("requests_failed", "no request gave any output")
    if raw["total_token_throughput"] < raw["output_throughput"]:
        yield Reason("result_malformed", "its output_throughput is above its total_token_throughput")


def verdict_of(
    raw: Mapping[str, Any],
    shortest_reply: int = 0,
    max_failed_share: float = LoadSettings.max_failed_share,
    also: Sequence[Reason] = (),
) -> dict[str, Any]:
    """The `infersweep` object for a result that has its throughputs. `shortest_reply` is the fewest tokens asked for.

    Where our own client made the result, it saw more than the counts show, so its findings come first.
    """
    own, requests = _own_verdict(raw), _requests(raw, shortest_reply)
    found = list(reasons_in(own))
    for reason in (*_faults(raw, shortest_reply, max_failed_share), *also):
        if reason.code not in {each.code for each in found}:
            found.append(reason)
    counts = {"requests": requests} if requests else {"warnings": [asdict(_UNCOUNTED)]}
    return {"format_version": FORMAT_VERSION, **counts, **own, "valid": not found, "reasons": to_plain(found)}
