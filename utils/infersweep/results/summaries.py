"""From a run's results to summaries, and results held against their plan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from infersweep.core.job import Plan
from infersweep.core.load import Load
from infersweep.core.metrics import METRICS, OWN_METRICS, interactivities
from infersweep.core.point import Point
from infersweep.core.point_key import PointKey, device_name
from infersweep.core.privacy import scrub
from infersweep.core.result import Reason, Repeats, Result
from infersweep.core.summary import MISSING, Provenance, ResultSet, Shortfall, ShortfallKind, Summary, impossible_figure
from infersweep.formats.agg_row import point_row
from infersweep.formats.eval_row import scores_of
from infersweep.formats.fields import Json, utc_date
from infersweep.formats.point_fields import is_replay, row_settings
from infersweep.results.points import group, reconcile


def valid_repeats(results: Iterable[Result]) -> list[Repeats]:
    """Group the valid results of each point that measures speed."""
    valid: dict[str, dict[int, Result]] = defaultdict(dict)
    for result in results:
        if result.valid and not result.planned.point.is_eval:
            valid[result.planned.fingerprint][result.repeat] = result
    return [Repeats.of(repeats.values()) for repeats in valid.values()]


def aggregate(results: Iterable[Result]) -> list[Json]:
    """Make the rows of `agg_bmk.json`: one for each point that has a valid repeat."""
    return list(map(point_row, valid_repeats(results)))


def _load(result: Result) -> Load:
    """The load that the client states, else the planned one. A site's script chooses its own."""
    point, stated = result.point, result.measurement.load or Load(0)
    if stated.request_rate is None and result.launch:
        return point.load(result.planned.load)
    return stated._replace(conc=point.conc)


def summary_of_point(point: Point, load: Load, origin: str) -> Summary:
    """Summarize a point that has no figures yet."""
    what = point.deployment
    provenance = Provenance(
        origin,
        checkpoint=what.model,
        model_prefix=what.model_prefix,
        spec_decoding=what.spec_decoding,
        runner=point.runner,
        image=what.image,
        router=what.router.name if what.router else "",
        config_key=point.config_key,
        recipe_fingerprint=point.recipe_fingerprint,
    )
    isl, osl = point.workload.lengths
    return Summary(PointKey.of(point, load), what.topology, isl, osl, load, provenance, settings=row_settings(point))


def _provenance(planned: Provenance, result: Result) -> Provenance:
    return replace(
        planned,
        image=result.image,
        fingerprint=result.planned.fingerprint,
        command=result.public_command,
        environment=result.environment,
        device=device_name(result.environment.hardware or "", planned.runner),
        method_version=float(result.method_version),
        host=result.host,
        shared_host=result.shared_host,
        finished_at=result.finished_at,
        one_off=scrub(result.one_off, result.private_paths or {}),
        varied=scrub(result.planned.point.varied, result.private_paths or {}),
        data=result.measurement.data,
    )


def _table_metrics(result: Result) -> dict[str, float]:
    """Those of the metric table. As in a row, a zero in one of InferenceX's stands for no figure."""
    known = {name: value for name, value in result.metrics.items() if name in METRICS}
    metrics = {name: value for name, value in known.items() if value or name in OWN_METRICS}
    return metrics | interactivities(metrics)


def summary_of(repeats: Repeats, origin: str = "run") -> Summary:
    """Summarize a point by its median repeat. Reading its row gives the same summary."""
    result = repeats.median
    point, measurement, load = result.point, result.measurement, _load(result)
    key = PointKey.of(point, load, device=result.environment.hardware or "", short=measurement.short)
    planned, metrics = summary_of_point(point, load, origin), _table_metrics(result)
    return replace(
        planned,
        key=key,
        provenance=_provenance(planned.provenance, result),
        date=utc_date(result.finished_at),
        metrics=metrics,
        repeats=repeats.spread,
        intervals=measurement.intervals_with(result.metrics),
        after_opening=measurement.after_opening,
        minutes=measurement.minutes,
        diagnosis=measurement.diagnosis,
        output_gpus=0 if key.is_replay else point.deployment.topology.decode_gpus,
        requests=measurement.requests,
        ttft_samples=measurement.ttft_samples,
        checked=True,
        reasons=result.reasons or impossible_figure({k: v for k, v in metrics.items() if k not in OWN_METRICS}),
        warnings=repeats.warnings,
        source=repeats,
    )


def objections(result: Result | None, require_power: bool = False) -> tuple[Reason, ...]:
    """Say why a result does not settle its point; nothing if it does."""
    if result is None:
        return (Reason(MISSING, "it was not measured"),)
    point = result.planned.point
    # InferenceX's scripts take no power of a replay on several nodes.
    unsampled = is_replay(point) and point.deployment.topology.multi_node and not result.launch
    needs_power = require_power and not point.is_eval and not unsampled
    if result.valid and needs_power and not (result.power and result.power.valid):
        return (Reason("power_invalid", f"power is required; power_validation_{result.name}.json says what failed"),)
    return result.reasons


def shortfalls(plan: Plan, results: Iterable[Result], require_power: bool = False) -> list[Shortfall]:
    """List each repeat of the plan that is missing or invalid."""
    by_key = {result.key: result for result in results}
    return [
        Shortfall.of(planned, reasons, repeat)
        for planned in plan.points
        for repeat in range(plan.repeats)
        if (reasons := objections(by_key.get((planned.fingerprint, repeat)), require_power))
    ]


def _point_shortfalls(plan: Plan, results: Sequence[Result]) -> list[Shortfall]:
    """One for each point that fell short, however many of its repeats did."""
    tried = {result.planned.fingerprint: utc_date(result.finished_at)[:10] for result in results}
    points = []
    for fingerprint, short in group(shortfalls(plan, results), lambda each: each.fingerprint).items():
        reasons = tuple(dict.fromkeys(reason for repeat in short for reason in repeat.reasons))
        kind: ShortfallKind = "invalid" if fingerprint in tried else "missing"
        if all(each.kind == "skipped" for each in short):
            kind = "skipped"
        if (valid := plan.repeats - len(short)) > 0:
            kind, reasons = "incomplete", (Reason(f"{valid} of {plan.repeats} repeats valid", ""), *reasons)
        points.append(replace(short[0], kind=kind, reasons=reasons, repeat=0, day=tried.get(fingerprint or "", "")))
    return points


def points_without_rows(plan: Plan, loaded: ResultSet) -> list[Shortfall]:
    """List what a folder lacks that has the plan and the rows, but not the results behind them."""
    held = [(each.provenance.fingerprint, False, each.key.bare) for each in loaded.summaries]
    held += [(each.fingerprint, True, each.key.bare) for each in loaded.scores]
    # A row of another harness has no fingerprint, and stands for whichever point has its key.
    present = {fingerprint or (is_eval, key) for fingerprint, is_eval, key in held}
    reasons = (Reason("no result was recorded", ""),)
    every = (Shortfall(PointKey.planned(planned), "missing", reasons, planned) for planned in plan.points)
    return [each for each in every if present.isdisjoint((each.fingerprint, (each.is_eval, each.key.bare)))]


def summarize_run(plan: Plan, results: Sequence[Result], origin: str = "run") -> ResultSet:
    points = enumerate(valid_repeats(results), start=1)
    summaries = [summary_of(repeats, f"{origin} row {number}") for number, repeats in points]
    reconcile(summaries)
    attempts = group((each for each in results if not each.is_skipped), lambda each: each.planned.fingerprint).values()
    failed = (each[0] for each in attempts if not (each[0].planned.point.is_eval or any(one.valid for one in each)))
    failures = [summary_of(Repeats.of([each]), origin) for each in failed]
    short = _point_shortfalls(plan, results)
    return ResultSet(summaries, short, failures, scores_of(results), list(results))
