"""A summary as a query or as an anchor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import METHOD_VERSION
from infersweep.core.launch import Launch
from infersweep.core.load import Load, LoadSettings
from infersweep.core.point import Point
from infersweep.core.result import Result
from infersweep.core.summary import Summary
from infersweep.core.workloads import Dataset, FixedLength, Images
from infersweep.projection import regime as regimes
from infersweep.projection.store import spread_of
from infersweep.projection.types import Anchor, Build, Layout, Query, Regime, Rejection, Statistic
from infersweep.results.summaries import summary_of, summary_of_point, valid_repeats

# The columns of a table that mean something here, beyond those of any results table.
EXTRA_COLUMNS = (*regimes.LAUNCH_AXES, "weights", "mode", "source")
UNNAMED = "?"  # the row reader wants a model, and an anchor need not name one
LARGEST_SIZE = 10**8  # of a length, a concurrency or a parallel size
_LATENCIES_MS = (1e-6, 1e10)


@dataclass
class OfferedAnchors:
    """What some inputs hold, before it is checked as curves."""

    anchors: list[Anchor] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def add(self, summary: Summary, launch: Launch | None = None) -> None:
        if summary.key.is_replay or summary.key.workload.startswith((Dataset.scenario, Images.scenario)):
            return
        try:
            self.anchors.append(_anchor_of(summary, launch))
        except InputError as error:
            self.refuse(error)
        except UnfitError as error:
            self.rejections.append(Rejection(summary.provenance.origin, str(error), _query_of(summary, None)))

    def refuse(self, error: InputError) -> None:
        for fault in error.faults:
            self.rejections.append(Rejection(fault.where, fault.message))


class UnfitError(Exception):
    """A well-formed row that is no measurement to stand on."""


def _settings(summary: Summary, launch: Launch | None) -> regimes.LaunchSettings | None:
    return regimes.settings_of_launch(launch) if launch else regimes.settings_of_command(summary.provenance.command)


def _regime_of(summary: Summary, settings: regimes.LaunchSettings | None) -> Regime:
    key, names = summary.key, (summary.provenance.checkpoint, summary.provenance.model_prefix)
    regime = Regime(
        models=tuple(name for name in names if name not in ("", UNNAMED)),
        engine=key.framework or None,
        gpu=key.hardware,
        precision=key.precision or None,
        speculation=key.spec if summary.provenance.spec_decoding else None,
        disaggregated=Layout.of(summary.topology).prefill is not None,
        prefix_len=int(summary.load.prefix_len or 0),
        range_ratio=summary.load.range_ratio or None,
        method=summary.load.method,
    )
    extra = summary.extra
    stated = {axis: str(extra[axis]).lower() for axis in regimes.LAUNCH_AXES if extra.get(axis)}
    regime = regimes.with_launch(regime, settings)
    return regime._replace(**stated) if stated else regime  # type: ignore[arg-type]


def _layout_of(summary: Summary) -> Layout:
    layout, gpus = Layout.of(summary.topology), summary.key.gpus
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


def _query_of(summary: Summary, settings: regimes.LaunchSettings | None) -> Query:
    layout = _layout_of(summary)
    for name, size in (("isl", summary.isl), ("osl", summary.osl), ("conc", summary.key.conc), ("tp", layout.gpus)):
        if not 0 < size <= LARGEST_SIZE:
            raise InputError(
                Fault(summary.provenance.origin, None, f"{name} is {size or 'missing'}; give 1 to {LARGEST_SIZE:,}")
            )
    build, case = Build(summary.provenance.image, summary.day), case_name(str(summary.extra.get("case", "")))
    isl, conc = summary.isl, summary.key.conc
    limits = regimes.limits_of(settings, layout, isl, conc)
    return Query(_regime_of(summary, settings), layout, isl, summary.osl, conc, build, case, limits)


def figures_in(metrics: Mapping[str, float]) -> tuple[float, float | None, Statistic, float | None]:
    """An anchor's TPOT, TTFT, statistic and throughput. TTFT decides the statistic: its median is far from its mean."""
    tpot, ttft = (metrics.get(f"mean_{name}") or metrics.get(f"median_{name}") for name in ("tpot", "ttft"))
    if not tpot:
        raise UnfitError("it has no TPOT above zero (mean_tpot_ms or median_tpot_ms)")
    if not all(_LATENCIES_MS[0] < 1000 * latency < _LATENCIES_MS[1] for latency in (tpot, ttft or tpot)):
        raise UnfitError("its latencies are beyond belief")
    statistic: Statistic = "mean" if f"mean_{'ttft' if ttft else 'tpot'}" in metrics else "median"
    return 1000 * metrics.get(f"{statistic}_tpot", tpot), ttft and 1000 * ttft, statistic, metrics.get("tput_per_gpu")


def _has_own_lengths(load: Load) -> bool:
    return bool(load.isl_stddev or load.osl_stddev)


def _anchor_of(summary: Summary, launch: Launch | None) -> Anchor:
    settings, metrics, extra = _settings(summary, launch), summary.metrics, summary.extra
    query = _query_of(summary, settings)
    if not summary.measured:
        raise UnfitError("it is projected, not measured" if summary.valid else f"it is invalid ({summary.reasons[0]})")
    if rate := summary.load.open_loop_rate:
        raise UnfitError(f"it ran at {rate:g} requests a second, and only closed loops are projected")
    if _has_own_lengths(summary.load):
        raise UnfitError("its lengths are log-normal, and only uniform ones are projected")
    if (method := summary.provenance.method_version or METHOD_VERSION) != METHOD_VERSION:
        raise UnfitError(f"it was measured by method {method:g}, and points are projected for method {METHOD_VERSION}")
    tpot_ms, ttft_ms, statistic, tput_per_gpu = figures_in(metrics)
    repeated = (f"{statistic}_tpot", f"{statistic}_ttft", "tput_per_gpu")
    return Anchor(
        at=query,
        name=summary.provenance.origin,
        tpot_ms=tpot_ms,
        ttft_ms=ttft_ms,
        statistic=statistic,
        tput_per_gpu=tput_per_gpu,
        dummy_weights=str(extra.get("weights")).lower() == "dummy" or regimes.has_dummy_weights(settings),
        offline=str(extra.get("mode")).lower() == "offline",
        source=str(extra.get("source", "")),
        spread=tuple(spread_of(summary.values(name), metrics.get(name)) for name in repeated),
    )


def query_of_summary(summary: Summary) -> Query:
    if rate := summary.load.open_loop_rate:
        message = f"request_rate is {rate:g}, and only closed loops are projected; empty the cell, or measure the point"
        raise InputError(Fault(summary.provenance.origin, None, message))
    return _query_of(summary, _settings(summary, None))


def anchors_of_results(results: Sequence[Result]) -> OfferedAnchors:
    offered = OfferedAnchors()
    for repeats in valid_repeats(results):
        point = repeats.median.planned.point
        summary = summary_of(repeats, str(point))
        # The config's image stands for the build, as in the points that will be asked about.
        summary.provenance.image = point.deployment.image
        offered.add(summary, repeats.median.launch)
    return offered


def query_of_point(point: Point, launch: Launch | None, load: LoadSettings | None) -> Query | None:
    """Make a point's query; None unless it is a closed loop of fixed lengths."""
    summary = summary_of_point(point, point.load(load) if load else Load(point.conc), str(point))
    if not isinstance(point.workload, FixedLength) or summary.load.open_loop_rate or _has_own_lengths(summary.load):
        return None
    return _query_of(summary, regimes.settings_of_launch(launch))
