"""One result row as a query or as an anchor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import METHOD_VERSION, LoadSettings
from infersweep.core.launch import Launch
from infersweep.core.point import FixedLength, Point
from infersweep.core.result import Result
from infersweep.projection import regime as regimes
from infersweep.projection.question import Anchor, Build, Layout, Query, Regime, Rejection, Statistic
from infersweep.projection.store import spread_of
from infersweep.results.aggregate import aggregate
from infersweep.results.reading.records import Record, record_of
from infersweep.results.rows import identity_fields

# The columns of a table that mean something here, beyond those of any results table.
EXTRA_COLUMNS = (*regimes.LAUNCH_AXES, "weights", "mode", "source")
UNNAMED = "?"  # the row reader wants a model, and an anchor need not name one
LARGEST_SIZE = 10**8  # of a length, a concurrency or a parallel size
_LATENCIES_MS = (1e-6, 1e10)


@dataclass
class Offered:
    """What some inputs hold, before it is checked as curves."""

    anchors: list[Anchor] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def add(self, record: Record, launch: Launch | None = None) -> None:
        if record.identity.is_replay:
            return
        try:
            self.anchors.append(_anchor_of(record, launch))
        except InputError as error:
            self.refuse(error)
        except UnfitError as error:
            self.rejections.append(Rejection(record.origin, str(error), _query_of(record, None)))

    def refuse(self, error: InputError) -> None:
        for fault in error.faults:
            self.rejections.append(Rejection(str(fault).removesuffix(f": {fault.message}"), fault.message))


class UnfitError(Exception):
    """A well-formed row that is no measurement to stand on."""


def _settings(record: Record, launch: Launch | None) -> regimes.Settings | None:
    return regimes.settings_of_launch(launch) if launch else regimes.settings_of_command(record.command)


def _open_loop_rate(record: Record) -> float | None:
    rate = float(record.conditions.get("request_rate", math.inf))
    return None if rate == math.inf else rate


def _regime_of(record: Record, settings: regimes.Settings | None) -> Regime:
    identity, names = record.identity, (record.checkpoint, str(record.row.get("infmax_model_prefix") or ""))
    regime = Regime(
        models=tuple(name for name in names if name not in ("", UNNAMED)),
        engine=identity.framework or None,
        gpu=identity.hardware,
        precision=identity.precision or None,
        speculation=identity.spec if record.row.get("spec_decoding") else None,
        disaggregated=Layout.of(record.topology).prefill is not None,
        prefix_len=int(record.conditions.get("prefix_len", 0)),
        range_ratio=float(record.conditions.get("range_ratio", 0)) or None,
    )
    extra = record.extra
    stated = {axis: str(extra[axis]).lower() for axis in regimes.LAUNCH_AXES if extra.get(axis)}
    regime = regimes.with_launch(regime, settings)
    return regime._replace(**stated) if stated else regime  # type: ignore[arg-type]


def _layout_of(record: Record) -> Layout:
    layout, gpus = Layout.of(record.topology), record.identity.gpus
    if layout.decode.ep > layout.decode.gpus:  # some rows give DP attention's TP of 1, and the width as EP
        layout = layout._replace(decode=replace(layout.decode, tp=layout.decode.ep))
    if layout.prefill and layout.prefill.ep > layout.prefill.gpus:
        layout = layout._replace(prefill=replace(layout.prefill, tp=layout.prefill.ep))
    if layout.prefill:
        return layout._replace(gpus=gpus, prefill_workers=max(layout.prefill_workers, 1))
    return layout._replace(gpus=max(gpus, layout.decode.gpus), workers=max(gpus // layout.decode.gpus, 1))


def case_name(text: str) -> str:
    """pandas writes case 1 as 1.0 in a column that has empty cells."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _query_of(record: Record, settings: regimes.Settings | None) -> Query:
    layout = _layout_of(record)
    for name, size in (("isl", record.isl), ("osl", record.osl), ("conc", record.identity.conc), ("tp", layout.gpus)):
        if not 0 < size <= LARGEST_SIZE:
            raise InputError(Fault(record.origin, None, f"{name} is {size or 'missing'}; give 1 to {LARGEST_SIZE:,}"))
    build, case = Build(record.image, record.date[:10]), case_name(str(record.extra.get("case", "")))
    return Query(_regime_of(record, settings), layout, record.isl, record.osl, record.identity.conc, build, case)


def figures_in(metrics: Mapping[str, float]) -> tuple[float, float | None, Statistic, float | None]:
    """An anchor's TPOT, TTFT, statistic and throughput. TTFT decides the statistic: its median is far from its mean."""
    tpot, ttft = (metrics.get(f"mean_{name}") or metrics.get(f"median_{name}") for name in ("tpot", "ttft"))
    if not tpot:
        raise UnfitError("it has no TPOT above zero (mean_tpot_ms or median_tpot_ms)")
    if not all(_LATENCIES_MS[0] < 1000 * latency < _LATENCIES_MS[1] for latency in (tpot, ttft or tpot)):
        raise UnfitError("its latencies are beyond belief")
    statistic: Statistic = "mean" if f"mean_{'ttft' if ttft else 'tpot'}" in metrics else "median"
    return 1000 * metrics.get(f"{statistic}_tpot", tpot), ttft and 1000 * ttft, statistic, metrics.get("tput_per_gpu")


def _anchor_of(record: Record, launch: Launch | None) -> Anchor:
    settings, metrics, extra = _settings(record, launch), record.metrics, record.extra
    query = _query_of(record, settings)
    if not record.measured:
        raise UnfitError("it is projected, not measured" if record.valid else f"it is invalid ({record.reasons[0]})")
    if rate := _open_loop_rate(record):
        raise UnfitError(f"it ran at {rate:g} requests a second, and only closed loops are projected")
    if (method := record.conditions.get("method_version", METHOD_VERSION)) != METHOD_VERSION:
        raise UnfitError(f"it was measured by method {method:g}, and points are projected for method {METHOD_VERSION}")
    tpot_ms, ttft_ms, statistic, tput_per_gpu = figures_in(metrics)
    repeated = (f"{statistic}_tpot", f"{statistic}_ttft", "tput_per_gpu")
    return Anchor(
        at=query,
        name=record.origin,
        tpot_ms=tpot_ms,
        ttft_ms=ttft_ms,
        statistic=statistic,
        tput_per_gpu=tput_per_gpu,
        dummy_weights=str(extra.get("weights")).lower() == "dummy" or regimes.has_dummy_weights(settings),
        offline=str(extra.get("mode")).lower() == "offline",
        source=str(extra.get("source", "")),
        spread=tuple(spread_of(record.repeats(name), metrics.get(name)) for name in repeated),
    )


def query_of_record(record: Record) -> Query:
    if rate := _open_loop_rate(record):
        message = f"request_rate is {rate:g}, and only closed loops are projected; empty the cell, or measure the point"
        raise InputError(Fault(record.origin, None, message))
    return _query_of(record, _settings(record, None))


def anchors_of_results(results: Sequence[Result]) -> Offered:
    offered, by_fingerprint = Offered(), {result.planned.fingerprint: result for result in results}
    for row in aggregate(results):
        result = by_fingerprint[row["infersweep"]["fingerprint"]]
        point = result.planned.point  # its image stands for the build, as in the points that will be asked about
        offered.add(record_of(row | {"image": point.deployment.image}, str(point)), result.launch)
    return offered


def query_of_point(point: Point, launch: Launch | None, load: LoadSettings | None) -> Query | None:
    """None for a point that is no closed loop of fixed lengths."""
    record = record_of(identity_fields(point) | {"infersweep": {"load": load and load.shape}}, str(point))
    if not isinstance(point.workload, FixedLength) or _open_loop_rate(record):
        return None
    return _query_of(record, regimes.settings_of_launch(launch))
