"""Results as one HTML file that needs no network."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

import orjson
from jinja2 import Environment, StrictUndefined

from infersweep.core.files import write_atomic
from infersweep.core.launch import BLANK
from infersweep.core.load import NO_LIMIT
from infersweep.core.messages import count, plain
from infersweep.core.metrics import METRICS, STATISTICS, TOKENS, WORKS
from infersweep.core.point_key import UNKNOWN, Series
from infersweep.core.result import Result
from infersweep.core.secrets import redact
from infersweep.core.summary import EvalScore, Provenance, ResultSet, Summary
from infersweep.core.timeline import SERIES
from infersweep.core.version import __version__
from infersweep.formats.extension import changelog_json
from infersweep.formats.fields import encode
from infersweep.formats.results_csv import setup_columns
from infersweep.report.capacity import capacity_lines
from infersweep.report.listing import warning_lines
from infersweep.report.variants import variant_names
from infersweep.results.launch_changes import launch_settings
from infersweep.results.loading import load
from infersweep.results.points import group, in_time_order, latest
from infersweep.results.trends import ScoreRun, Trend, TrendRun, latest_scores, score_trends, trends

# A point has its throughputs apart, since they may be estimates.
_METRICS = [each for each in METRICS.values() if not (each.group == "throughput" and each.top_level)]

_MOST_TIMELINES = 500  # the newest; each adds some 5 kB to the page


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _facts(summary: Summary) -> dict[str, str]:
    """What the details of a point list, by label."""
    of = summary.provenance
    facts = {"Checkpoint": of.checkpoint, "Image": of.image, "Config": of.config_key, "Runner": of.runner}
    facts |= {"Power": summary.power_problem, "One-off": of.one_off}
    if luck := summary.minutes and summary.minutes.luck:
        facts["Luck of the draw"] = f"other sessions may move its throughput by {luck:.0%}"
    for name, value in (of.environment.facts if of.environment else {}).items():
        if value and name != "endpoint":  # which names a host
            facts[name.replace("_", " ").capitalize()] = value
    if of.shared_host:
        facts["Host"] = "shared with other jobs"
    if basis := summary.projection:
        notes = {"Anchors": basis.anchors, "Extrapolates along": basis.extrapolates, "Notes": basis.notes}
        facts |= {label: "; ".join(texts) for label, texts in notes.items()}
    point = summary.key
    return {label: text for label, text in facts.items() if text not in ("", point.model, point.hardware)}


def _context(summary: Summary, variant: str, public: Callable[[str], str]) -> dict[str, object]:
    series = summary.key.series
    return {
        **series._replace(rig=public(", ".join(filter(None, (series.rig, variant)))))._asdict(),
        "work": summary.key.work.noun,
        "layout": summary.key.setup,
        "gpus": summary.key.gpus,
        "setupColumns": {
            name: public(value) if isinstance(value, str) else value
            for name, value in setup_columns(summary).items()
            if value is not None
        },
        "verdict": summary.verdict,
        "command": public(summary.provenance.command),
        "launch": _launch(summary.provenance.image, summary.provenance.command, public),
        "facts": {label: public(text) for label, text in _facts(summary).items()},
        "changelog": changelog_json(summary.provenance.changelog),
    }


@lru_cache(maxsize=256)
def _launch(image: str, command: str, public: Callable[[str], str]) -> dict[str, str]:
    settings = launch_settings(Provenance("", image=image, command=command))
    return {public(name): public(value) for name, value in settings.items()}


def _requests(summary: Summary) -> str:
    if not (requests := summary.requests):
        return ""
    return f"{requests.completed}{'' if requests.planned is None else f' of {requests.planned}'} completed"


def _spread(summary: Summary) -> Mapping[str, list[float | None]]:
    """Each figure in every repeat; for a projection, the ends of its interval."""
    if summary.projection:
        return summary.projection.intervals
    return {name: list(map(_rounded, values)) for name, values in summary.repeats.items() if len(values) > 1}


def _point(summary: Summary, metrics: Sequence[str], public: Callable[[str], str]) -> dict[str, object]:
    point = {
        "conc": summary.key.conc,
        "rung": list(summary.key.rung) if summary.key.conc == NO_LIMIT else None,
        "tput": _rounded(summary.throughput),
        "outputTput": _rounded(summary.output_throughput),
        "estimated": bool(summary.estimated_tput_per_gpu),
        "figures": [_rounded(summary.metrics.get(name)) for name in metrics],
        "date": summary.date,
        "requests": _requests(summary),
        "spread": _spread(summary),
        "intervals": {name: list(map(_rounded, ends)) for name, ends in summary.intervals.items()},
        "extra": {name: public(text) for name, text in (summary.settings | summary.extra).items()},
        "diagnosis": [vars(each) for each in summary.diagnosis or ()],
        "diagnosed": summary.diagnosis is not None,
        "warnings": [public(str(warning)) for warning in summary.warnings],
    }
    return {name: value for name, value in point.items() if value or name == "figures"}


def _score(score: EvalScore) -> dict[str, object]:
    point = score.key
    return {
        **point.series._asdict(),
        **{
            "work": point.work.noun,
            "layout": point.setup,
            "conc": point.conc,
            "task": score.task,
            "percent": score.percent,
        },
        **{"score": score.score, "gate": score.gate},
    }


def _trends(summaries: Sequence[Summary], failed: Sequence[Summary]) -> list[dict[str, object]]:
    """Each point that was tried more than once. A run has its place among the points, its moves and their causes."""
    places = {id(summary): place for place, summary in enumerate(summaries)}

    def run(sample: TrendRun) -> dict[str, object]:
        moves = {
            name: (_rounded(move.value), _rounded(move.change), move.is_step) for name, move in sample.moves.items()
        }
        causes = changelog_json(sample.causes) if sample.steps else []
        return {"place": places[id(sample.summary)], "moves": moves, "steps": sample.steps, "causes": causes}

    def failures(trend: Trend) -> list[dict[str, object]]:
        runs = (*(each for sample in trend.samples for each in sample.failed_before), *trend.failed_since)
        return [
            {"date": each.date, "code": each.reasons[0].code, "causes": changelog_json(each.provenance.changelog)}
            for each in runs
        ]

    found = ((trend, failures(trend)) for trend in trends([*summaries, *failed]))
    return [
        {"runs": list(map(run, trend.samples)), "failed": lost}
        for trend, lost in found
        if lost or trend.samples[0].summary.date != trend.samples[-1].summary.date
    ]


def _score_run(run: ScoreRun) -> dict[str, object]:
    point = _score(run.score) | {"date": run.score.date}
    return {
        "point": point,
        "moves": {"score": tuple(run.move)},
        "steps": ["score"] * run.move.is_step,
        "causes": changelog_json(run.causes),
    }


def payload(loaded: ResultSet, prices: Mapping[str, float], public: Callable[[str], str]) -> str:
    """JSON that is safe inside a script element."""
    summaries = [summary for summary in loaded.summaries if summary.valid]
    present = {name for summary in summaries for name in summary.metrics}
    metrics = [metric.name for metric in _METRICS if metric.name in present]
    works, variants = {summary.key.work for summary in summaries}, variant_names(summaries)
    newest = {
        id(each) for rows in group(summaries, lambda each: variants.get(id(each))).values() for each in latest(rows)
    }
    contexts: dict[bytes, int] = {}
    points = [
        _point(summary, metrics, public)
        | {
            "context": contexts.setdefault(
                encode(_context(summary, variants.get(id(summary), ""), public)), len(contexts)
            )
        }
        | ({} if id(summary) in newest else {"superseded": True})
        for summary in summaries
    ]
    watched = [(point, each.timeline) for point, each in zip(points, summaries, strict=True) if each.timeline]
    for point, timeline in sorted(watched, key=lambda pair: str(pair[0].get("date")))[-_MOST_TIMELINES:]:
        point["timeline"] = {"step": timeline.step_s, "series": timeline.series}
    data = {
        "seriesFields": Series._fields,
        "works": {work.noun: asdict(work) | {"heading": work.heading} for work in WORKS if work in works},
        "statistics": STATISTICS,
        "metrics": metrics,
        "metricTable": [asdict(METRICS[name]) | {"scale": METRICS[name].unit_scale} for name in metrics],
        "contexts": [orjson.Fragment(context) for context in contexts],
        "points": points,
        "scores": list(map(_score, latest_scores(loaded.scores))),
        "trends": _trends(summaries, [each for each in (*loaded.summaries, *loaded.failures) if not each.valid]),
        "scoreTrends": [list(map(_score_run, runs)) for runs in score_trends(loaded.scores) if len(runs) > 1],
        "timelineSeries": SERIES,
        "capacities": [each.as_json() | {"name": public(each.name)} for each in loaded.capacities],
        "prices": dict(prices),
    }
    return orjson.dumps(data).decode().replace("<", "\\u003c")


_SCRIPTS = (
    *("text.js", "data.js", "address.js", "charts.js", "overlays.js", "export.js", "details.js", "tables.js"),
    *("trends.js", "capacity.js", "controls.js", "main.js"),
)
_MAX_NAMES = 3


def _asset(name: str) -> str:
    return files("infersweep.report").joinpath("assets", name).read_text(encoding="utf-8")


def _names(values: set[str], noun: str) -> str:
    return ", ".join(sorted(values)) if len(values) <= _MAX_NAMES else count(len(values), noun)


def _title(loaded: ResultSet) -> str:
    points = [each.key for found in (loaded.summaries, loaded.shortfalls, loaded.scores) for each in found]
    if not points:
        return "No results"
    hardware = _names({point.hardware.upper() for point in points if point.hardware != UNKNOWN}, "GPU type")
    return _names({point.model for point in points}, "model") + (f" on {hardware}" if hardware else "")


def _period(loaded: ResultSet) -> str:
    days = sorted({summary.day for summary in loaded.summaries} - {""})
    return " to ".join(dict.fromkeys(days[:1] + days[-1:]))


def render(loaded: ResultSet, prices: Mapping[str, float] | None = None, title: str | None = None) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    public = public_text(loaded)
    environment.filters |= {"count": count, "clean": lambda text: plain(public(text))}
    gaps = loaded.gaps
    last_valid = (
        {each.key.as_planned: each.day for each in in_time_order(loaded.summaries) if each.measured} if gaps else {}
    )
    return environment.from_string(_asset("page.html")).render(
        title=title or _title(loaded),
        period=_period(loaded),
        measured=sum(summary.measured for summary in loaded.summaries),
        projected=sum(summary.projected and summary.valid for summary in loaded.summaries),
        has_tokens=any(summary.key.work is TOKENS for summary in loaded.summaries),
        gaps=gaps,
        measured_later=lambda gap: (day := last_valid.get(gap.key.as_planned, "")) > gap.day and day,
        capacities=[(public(each.name), each.slos, capacity_lines(each)) for each in loaded.capacities],
        gap_counts=Counter(gap.kind for gap in gaps),
        scores=sorted(
            latest_scores(loaded.scores), key=lambda score: (score.passed is not False, score.key, score.task)
        ),
        caveats=loaded.caveats,
        warnings=warning_lines(latest(loaded.summaries), loaded.scores),
        version=__version__,
        style=_asset("page.css"),
        chart_licence=_asset("vendor/chart.LICENSE.md"),
        chart_library=_asset("vendor/chart.umd.min.js"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=payload(loaded, prices or {}, public),
    )


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return " · infersweep</title>".encode() in file.read(10_000)


def write_report(
    inputs: Sequence[Path], out: Path, *, prices: Mapping[str, float] | None = None, title: str | None = None
) -> None:
    """`prices` are those of a GPU-hour, by hardware."""
    write_atomic(out, render(load(*inputs), prices, title))


_HOME = re.compile(r"(?<![\w.:/])/(home|Users)/[^\s/'\"]+(?![^\s'\"])")
# All but the last part of a path from the root. The routes of an API are no path.
_FOLDERS = re.compile(r"(?:(?<![\w.:/$}~…-])|(?<=:)(?!//))/(?!v1/)(?:[^\s/:'\"]+/)+(?=[^\s/'\"])")
_URL_HOST = re.compile(r"://(?:[^/@]*@)?([^/:]+)")


def _hosts(loaded: ResultSet) -> set[str]:
    sources: list[Provenance | Result] = [*(summary.provenance for summary in loaded.summaries), *loaded.results]
    endpoints = {each.environment.endpoint or "" for each in sources if each.environment}
    hosts = {each.host for each in sources} | {found[1] for each in endpoints if (found := _URL_HOST.search(each))}
    return hosts - {"", "localhost", "127.0.0.1"} - {summary.key.hardware for summary in loaded.summaries}


def public_text(loaded: ResultSet) -> Callable[[str], str]:
    """Make a function that takes hosts and folders out of any text of these results. A page is passed around."""
    hosts = "|".join(map(re.escape, sorted(_hosts(loaded), key=len, reverse=True)))

    @cache
    def public(text: str) -> str:
        text = _FOLDERS.sub("…/", _HOME.sub("~", redact(text)))
        text = BLANK.sub(lambda found: f"<{found[1].lower()}>", text)  # what a launcher fills in
        return re.sub(rf"(?<![\w-])({hosts})(?![\w-])", "HOST", text) if hosts else text

    return public
