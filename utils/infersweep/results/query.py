"""Choosing among records: by what they measured, and by the limits that they meet."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.metrics import METRICS, STATISTICS, Slo
from infersweep.core.point_key import PointKey, folded
from infersweep.core.summary import TYPICAL, ResultSet, Summary
from infersweep.results.frontier import pareto
from infersweep.results.points import by_series


@dataclass(frozen=True)
class Filters:
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by field of the key; any may match

    def admits(self, key: PointKey, checkpoint: str = "") -> bool:
        return all(self._matches(name, str(getattr(key, name)), checkpoint) for name in self.patterns)

    def _matches(self, name: str, value: str, checkpoint: str) -> bool:
        values = (value, folded(checkpoint)) if name == "model" else (value,)
        patterns = [folded(pattern) for pattern in self.patterns[name]]
        if name == "workload":  # 1k8k has no name of its own
            patterns += [
                re.sub(r"^(\d+)k(\d+)k$", lambda k: f"{int(k[1]) * 1024}_{int(k[2]) * 1024}", each) for each in patterns
            ]
        return any(each == pattern or fnmatchcase(each, pattern) for pattern in patterns for each in values)

    def apply(self, loaded: ResultSet, required: bool = True) -> ResultSet:
        """Filter all that was loaded. Unless a match is `required`, selecting nothing is no error."""
        if not self.patterns:
            return loaded
        kept = replace(
            loaded,
            summaries=[
                summary for summary in loaded.summaries if self.admits(summary.key, summary.provenance.checkpoint)
            ],
            shortfalls=[each for each in loaded.shortfalls if self.admits(each.key)],
            failures=[each for each in loaded.failures if self.admits(each.key, each.provenance.checkpoint)],
            scores=[score for score in loaded.scores if self.admits(score.key)],
        )
        if required and not (kept.summaries or kept.shortfalls or kept.scores):
            self.select(loaded.summaries)
        return kept

    def select(self, summaries: Sequence[Summary]) -> list[Summary]:
        """Filter summaries. Selecting nothing is an error that names the filter at fault."""
        if not (kept := list(summaries)):
            return []
        for name, patterns in self.patterns.items():
            one = Filters({name: patterns})
            choices = {str(getattr(summary.key, name)) for summary in kept}
            others = "" if len(kept) == len(summaries) else " with the other filters"
            if not (kept := [summary for summary in kept if one.admits(summary.key, summary.provenance.checkpoint)]):
                advice = suggestion(patterns[0], choices)
                raise InfersweepError(f"no point matches --{name} {','.join(patterns)}{others}; {advice}")
        return kept


@dataclass(frozen=True)
class Limits:
    statistic: str = TYPICAL
    min_interactivity: float | None = None
    max_ms: Mapping[str, float] = field(default_factory=dict)  # by latency: ttft, tpot or e2el

    def __bool__(self) -> bool:
        return self.min_interactivity is not None or bool(self.max_ms)

    def __str__(self) -> str:
        parts = [f"{name.upper()} <= {limit:g} ms" for name, limit in self.max_ms.items()]
        if self.min_interactivity is not None:
            parts.insert(0, f"interactivity >= {self.min_interactivity:g} tok/s/user")
        return " and ".join(parts) + ("" if self.statistic == TYPICAL else f" ({self.statistic})")

    @property
    def quantities(self) -> list[str]:
        return [*(["intvty"] if self.min_interactivity is not None else []), *self.max_ms]

    def met_by(self, summary: Summary) -> bool:
        floor = {} if self.min_interactivity is None else {"intvty": self.min_interactivity}
        for quantity, limit in {**floor, **self.max_ms}.items():
            metric, value = METRICS[f"mean_{quantity}"], summary.statistic(quantity, self.statistic)
            if not Slo(metric, limit).is_met(value and value * metric.column_scale):
                return False
        return True


def unrecorded(summaries: Sequence[Summary], quantities: Iterable[str], statistic: str) -> str:
    """Says which of these figures no row has, and what the rows have instead. Empty if each is there."""
    lacking = [name for name in quantities if not any(summary.statistic(name, statistic) for summary in summaries)]
    if not (lacking and summaries):
        return ""
    names = " and ".join(dict.fromkeys("TPOT" if name == "intvty" else name.upper() for name in lacking))
    others = [each for each in STATISTICS if any(all(r.statistic(name, each) for name in lacking) for r in summaries)]
    advice = f"; --statistic may be {', '.join(others)}" if others else ""
    return f"{names if statistic == TYPICAL else f'{statistic} of {names}'} was not recorded{advice}"


def _throughput(summary: Summary) -> float:
    return summary.throughput or 0


def best(summaries: Iterable[Summary], limits: Limits) -> list[Summary]:
    """Each series' valid point with the most throughput within the limits, best first for each model and workload."""
    fit = [summary for summary in summaries if summary.valid and summary.throughput and limits.met_by(summary)]
    winners = [
        max(members, key=_throughput)
        for projected in (False, True)
        for members in by_series(summary for summary in fit if summary.projected == projected).values()
    ]
    return sorted(winners, key=lambda summary: (summary.key.model, summary.key.workload, -_throughput(summary)))


def on_frontier(summaries: Iterable[Summary], statistic: str) -> list[Summary]:
    drawn = (r for r in summaries if r.measured and r.throughput and r.speed(statistic))
    return [
        summary
        for members in by_series(drawn).values()
        for summary in pareto(members, key=lambda r: (r.speed(statistic) or 0, _throughput(r)))
    ]


def admit(summaries: Iterable[Summary], *, invalid: bool, projected: bool) -> tuple[list[Summary], Counter[str]]:
    """Keep the measured points and any others that are wanted, and count each kind that is left out."""
    kept, left_out = [], Counter[str]()
    for summary in summaries:
        if summary.projected and not projected:
            left_out["projected"] += 1
        elif not (summary.valid or invalid):
            left_out["invalid"] += 1
        else:
            kept.append(summary)
    return kept, left_out
