"""Choosing among records: by what they measured, and by the limits that they meet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from infersweep.core.errors import InfersweepError, suggestion
from infersweep.results.frontier import by_series, pareto
from infersweep.results.reading.identity import Identity, folded
from infersweep.results.reading.metrics import STATISTICS
from infersweep.results.reading.records import TYPICAL, Record
from infersweep.results.reading.sources import Loaded


@dataclass(frozen=True)
class Filters:
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by field of the identity; any may match

    def admits(self, identity: Identity, checkpoint: str = "") -> bool:
        return all(self._matches(name, str(getattr(identity, name)), checkpoint) for name in self.patterns)

    def _matches(self, name: str, value: str, checkpoint: str) -> bool:
        values = (value, folded(checkpoint)) if name == "model" else (value,)
        patterns = [folded(pattern) for pattern in self.patterns[name]]
        return any(each == pattern or fnmatchcase(each, pattern) for pattern in patterns for each in values)

    def apply(self, loaded: Loaded, required: bool = True) -> Loaded:
        """Unless a match is `required`, selecting nothing is no error."""
        if not self.patterns:
            return loaded
        kept = replace(
            loaded,
            records=[record for record in loaded.records if self.admits(record.identity, record.checkpoint)],
            shortfalls=[gap for gap in loaded.shortfalls if self.admits(gap.identity)],
            scores=[score for score in loaded.scores if self.admits(score.identity)],
        )
        if required and not (kept.records or kept.shortfalls or kept.scores):
            self.select(loaded.records)
        return kept

    def select(self, records: Sequence[Record]) -> list[Record]:
        """Selecting nothing is an error that names the filter at fault."""
        kept = list(records)
        for name, patterns in self.patterns.items() if records else ():
            one = Filters({name: patterns})
            choices = {str(getattr(record.identity, name)) for record in kept}
            others = "" if len(kept) == len(records) else " with the other filters"
            if not (kept := [record for record in kept if one.admits(record.identity, record.checkpoint)]):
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

    def met_by(self, record: Record) -> bool:
        """A figure that was not published meets no limit."""
        slack = 1 + 1e-12  # a figure exactly at its limit stays so through a change of unit
        interactivity = record.statistic("intvty", self.statistic) or 0
        if self.min_interactivity is not None and interactivity * slack < self.min_interactivity:
            return False
        seconds = ((record.statistic(name, self.statistic), limit) for name, limit in self.max_ms.items())
        return all(value is not None and value * 1000 <= limit * slack for value, limit in seconds)


def unrecorded(records: Sequence[Record], quantities: Iterable[str], statistic: str) -> str:
    """Says which of these figures no row has, and what the rows have instead. Empty if each is there."""
    lacking = [name for name in quantities if not any(record.statistic(name, statistic) for record in records)]
    if not (lacking and records):
        return ""
    names = " and ".join(dict.fromkeys("TPOT" if name == "intvty" else name.upper() for name in lacking))
    others = [each for each in STATISTICS if any(all(r.statistic(name, each) for name in lacking) for r in records)]
    advice = f"; --statistic may be {', '.join(others)}" if others else ""
    return f"{names if statistic == TYPICAL else f'{statistic} of {names}'} was not recorded{advice}"


def _throughput(record: Record) -> float:
    return record.throughput or 0


def best(records: Iterable[Record], limits: Limits) -> list[Record]:
    """Each series' valid point with the most throughput within the limits, best first for each model and workload."""
    fit = [record for record in records if record.valid and record.throughput and limits.met_by(record)]
    winners = [
        max(members, key=_throughput)
        for projected in (False, True)
        for members in by_series(record for record in fit if record.projected == projected).values()
    ]
    return sorted(winners, key=lambda record: (record.identity.model, record.identity.workload, -_throughput(record)))


def on_frontier(records: Iterable[Record], statistic: str) -> list[Record]:
    drawn = (r for r in records if r.measured and r.throughput and r.statistic("intvty", statistic))
    return [
        record
        for members in by_series(drawn).values()
        for record in pareto(members, key=lambda r: (r.statistic("intvty", statistic) or 0, _throughput(r)))
    ]
