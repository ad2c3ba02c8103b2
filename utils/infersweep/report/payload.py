"""The data that the page's scripts draw. What many points share is stored once, as a context."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import orjson

from infersweep.results.reading.identity import Series
from infersweep.results.reading.metrics import INTERACTIVITY_FIELDS, LATENCY_FIELDS, POWER_FIELDS, number_in, section
from infersweep.results.reading.points import latest
from infersweep.results.reading.records import Record, encode, texts_in
from infersweep.results.reading.scores import Score
from infersweep.results.reading.sources import Loaded
from infersweep.results.trends import trends

_METRICS = (*INTERACTIVITY_FIELDS, *LATENCY_FIELDS, *POWER_FIELDS)
_UNLISTED = ("endpoint", "inputs")  # of an environment: these name hosts and files
_PROJECTION_NOTES = {"anchors": "Anchors", "extrapolates": "Extrapolates along", "notes": "Notes"}


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _facts(record: Record) -> dict[str, str]:
    """What the details of a point list, by label."""
    environment = section(record.ours, "environment")
    facts = {"Checkpoint": record.checkpoint, "Image": record.image, "Config": record.config_key}
    facts |= {"Runner": record.runner, "Power": record.power_problem or ""}
    listed = ((name, value) for name, value in environment.items() if value and name not in _UNLISTED)
    facts |= {name.replace("_", " ").capitalize(): str(value) for name, value in listed}
    if record.ours.get("shared_host"):
        facts["Host"] = "shared with other jobs"
    if record.projected:
        facts |= {label: "; ".join(texts_in(record.ours.get(name))) for name, label in _PROJECTION_NOTES.items()}
    point = record.identity
    return {label: text for label, text in facts.items() if text not in ("", point.model, point.hardware)}


def _context(record: Record, public: Callable[[str], str]) -> dict[str, Any]:
    return {
        **record.identity.series._asdict(),
        "layout": record.identity.setup,
        "gpus": record.identity.gpus,
        "verdict": record.verdict,
        "command": public(record.command),
        "facts": {label: public(text) for label, text in _facts(record).items()},
        "changelog": [{"description": entry.description, "link": entry.link} for entry in record.changelog],
    }


def _requests(record: Record) -> str:
    requests = section(record.ours, "requests")
    if "planned" in requests:
        return f"{requests.get('completed')} of {requests['planned']} completed"
    done = record.row.get("num_requests_successful")
    return "" if done is None else f"{done} completed"


def _spread(record: Record) -> dict[str, list[float | None]]:
    """Each figure in every repeat; for a projection, the ends of its interval."""
    if record.projected:
        intervals = section(record.ours, "intervals").items()
        return {name: list(map(number_in, ends)) for name, ends in intervals if isinstance(ends, list)}
    repeated = ((name, record.repeats(name)) for name in section(record.ours, "repeats"))
    return {name: list(map(_rounded, values)) for name, values in repeated if len(values) > 1}


def _point(record: Record, metrics: Sequence[str], public: Callable[[str], str]) -> dict[str, Any]:
    point = {
        "conc": record.identity.conc,
        "tput": _rounded(record.throughput),
        "outputTput": _rounded(record.output_throughput),
        "estimated": bool(record.estimated_tput_per_gpu),
        "figures": [_rounded(record.metrics.get(name)) for name in metrics],
        "date": record.date,
        "requests": _requests(record),
        "spread": _spread(record),
        "extra": {name: public(text) for name, text in (record.settings | record.extra).items()},
        "warnings": list(map(public, record.warnings)),
    }
    return {name: value for name, value in point.items() if value or name == "figures"}


def _score(score: Score) -> dict[str, Any]:
    point = score.identity
    return {
        **dict(zip(Series._fields, point.series, strict=True)),
        **{"layout": point.setup, "conc": point.conc, "task": score.task, "percent": score.percent},
        **{"score": score.score, "gate": score.gate},
    }


def _trends(records: Sequence[Record]) -> list[list[tuple[int, float | None, bool]]]:
    """For each point that was measured more than once: each run's place among the points, its change, if a step."""
    places = {id(record): place for place, record in enumerate(records)}
    return [
        [(places[id(sample.record)], _rounded(sample.change), sample.is_step) for sample in trend.samples]
        for trend in trends(records)
        if trend.samples[0].record.date != trend.samples[-1].record.date
    ]


def payload(loaded: Loaded, prices: Mapping[str, float], public: Callable[[str], str]) -> str:
    """JSON that is safe inside a script element."""
    records = [record for record in loaded.records if record.valid]
    present = {name for record in records for name in record.metrics}
    metrics = [name for name in _METRICS if name in present]
    newest = set(map(id, latest(records)))
    contexts: dict[bytes, int] = {}
    points = [
        _point(record, metrics, public)
        | {"context": contexts.setdefault(encode(_context(record, public)), len(contexts))}
        | ({} if id(record) in newest else {"superseded": True})
        for record in records
    ]
    data = {
        "seriesFields": Series._fields,
        "metrics": metrics,
        "contexts": [orjson.Fragment(context) for context in contexts],
        "points": points,
        "scores": list(map(_score, loaded.scores)),
        "trends": _trends(records),
        "prices": dict(prices),
    }
    return orjson.dumps(data).decode().replace("<", "\\u003c")
